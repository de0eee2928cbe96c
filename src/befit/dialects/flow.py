"""Work that has been cut into kernels. `docs/architecture.md` shows where these ops stand in the pipeline."""

import functools
import math

from befit.dialects import flow_verification as checks
from befit.dialects.schedules import ScheduleSyntax
from befit.dialects.ties import DISPATCH_SYNTAX
from befit.ir import Builder, ComplexType, Dialect, OpDefinition, Operation, TensorType, Trait, Type, Value
from befit.ir.symbols import Symbols
from befit.sizes import Size, ceil_div

REGISTER_ELEMENTS = 32

KERNELS = "kernels"
"""The name of the nested module that holds one function for each distinct kernel."""

ENTRY = "befit.entry"
"""Marks a function that a wrapper calls, which becomes an entry point of the native code."""

DONATED = "befit.donated"
"""On an entry: the arguments that its caller gives up. The stream phase may tie results to them."""

IN_PLACE = "in_place"
"""On an entry: for each result, the argument whose buffer may be passed for it too, or -1."""
SOURCE = "befit.source"
"""On an ensemble, or a loop with an obstacle: its location, which a compiled module does not keep."""

OBSTACLE = "befit.obstacle"
"""On a loop that is not cut into tiles of members: where they meet, for `befit inspect`."""

ROWS = "rows"
"""Cut into so many equal runs, each run of a kernel's stage needs only that run of the stages before it."""

ANCHORS = frozenset({"flow.product", "flow.winograd_input", "flow.winograd_output", "stablehlo.dynamic_update_slice"})
"""The ops that bring loops of their own to a stage."""


def in_registers(type: Type) -> bool:
    """Whether values of this type live in vector registers rather than in memory."""
    if not isinstance(type, TensorType) or isinstance(size := type.size, Size):
        return False
    return size <= REGISTER_ELEMENTS and not isinstance(type.element, ComplexType)


def stage(builder: Builder, value: Value) -> Value:
    """The same value, but stored: nothing is fused across it."""
    return builder.create("flow.stage", [value], [value.type]).result


def product_depth(product: Operation) -> int:
    """The elements in each column of a `flow.product`'s right operand. Unless they are packed, each is one term."""
    return math.prod(product.operands[1].shape[len(product.result.shape) - 1 : -1])


def functions_of_members(module: Operation) -> set[Operation]:
    """The tiles of all ensembles, and the functions that they call."""
    symbols = Symbols(module)
    return set(symbols.reached(symbols.callee(op) for op in module.walk() if op.name == "flow.ensemble"))


def tile_count(ensemble: Operation) -> int:
    return ceil_div(ensemble.integer("members"), ensemble.integer("tile"))


def tied_operands(op: Operation) -> tuple[int, ...]:
    """For each result of a dispatch, a kernel or an entry, the operand whose storage it updates in place, or -1."""
    return op.integers("tied_operands")


_op = functools.partial(OpDefinition, traits=Trait.PURE)

DIALECT = Dialect(
    "flow",
    [
        OpDefinition(
            "flow.dispatch",
            "arguments*",
            "results*",
            "kernel tied_operands",
            traits=Trait.PURE,
            syntax=DISPATCH_SYNTAX,
            verify=checks.verify_dispatch,
            verify_symbols=checks.verify_against_kernel,
        ),
        # Calls a function on each run of `tile` members, in any order. The first `own` operands and all the results
        # have the members in their first dimension. The last run overlaps the one before it, if it must.
        _op(
            "flow.ensemble", "arguments*", "results*", "callee members tile own", verify_symbols=checks.verify_ensemble
        ),
        # The bytes of `source` from `offset` on, read as the result's type. Offsets are in bytes and in bounds.
        _op("flow.tensor.slice", "source offset", "result", verify=checks.verify_slice),
        # `target` with the bytes from `offset` on replaced by those of `update`.
        _op("flow.tensor.update", "target offset update", "result", verify=checks.verify_update),
        # The value that an expression in open sizes has in this call.
        _op("flow.size", "", "result", "value", verify=checks.verify_size),
        # Only within the abi phase: from here on, the size that it names has this value.
        OpDefinition("flow.read_size", "number", "", "befit.found"),
        _op("flow.tensor.empty", "", "result", verify=checks.verify_empty),
        # a * b + c for each element, rounded once on a CPU that can.
        _op("flow.multiply_add", "a b c", "result", verify=checks.verify_multiply_add),
        # For each byte of `source`, taken as unsigned, that entry of the table.
        _op("flow.lookup", "source", "result", "table", verify=checks.verify_lookup),
        # The rest appear inside kernels. A stage computes its operands in one loop nest and stores them.
        _op("flow.stage", "values*", "results*", verify=checks.verify_stage),
        # result[w..., t...] = source[w * strides + t * dilations]: every window, without a copy.
        _op("flow.windows", "source", "result", "strides dilations", verify=checks.verify_windows),
        # `target` with `update` laid over it from `starts` on.
        _op("flow.insert", "target update", "result", "starts", verify=checks.verify_insert),
        # result[o..., n] = sum over k... of left[o..., k...] * right[o..., k..., n]; `right` may have size 1 in any o.
        # With a `packing`, each element holds several terms: see packing.py.
        _op("flow.product", "left right", "result", verify=checks.verify_product),
        # Each block of 64 floats, as the 20 words that a product with this packing takes.
        _op("flow.quantize", "source", "result", "packing", verify=checks.verify_quantize),
        # Only within the tensor phase: weights that are in panels already, seen as a product's right operand.
        _op("flow.panels", "source", "result"),
        # From [image, y, x, channel] to [block, tile, point, point, channel], and back: see winograd.py. `grid` counts
        # the tiles by image, y and x. The last is repeated to fill its block. `low` is the padding before y and x.
        _op("flow.winograd_input", "source", "result", "grid low", verify=checks.verify_winograd_input),
        _op("flow.winograd_output", "sums source kernel", "result", "grid low", verify=checks.verify_winograd_output),
    ],
    ScheduleSyntax(),
)
