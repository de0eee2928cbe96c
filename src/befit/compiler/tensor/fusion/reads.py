"""How a stage reaches a value through the ops that are fused into it."""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass, field, replace

from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import Operation, Value
from befit.kernels.views import AFFINE_VIEWS, OVERLAYS, untouched_dims
from befit.passes.simplify.matching import typical_size, wide_dims
from befit.sizes import common_divisor


@dataclass(eq=False)
class Stage:
    """One loop nest, which stores `roots`."""

    roots: list[Value]
    ops: list[Operation] = field(default_factory=list)
    """What it computes."""
    reads: dict[Value, list[Read]] = field(default_factory=dict)
    """The stored values that it loads."""
    anchor: Operation | None = None
    """Its one reduction, product or update in place."""


@dataclass(frozen=True)
class Read:
    stage: Stage
    path: tuple[Operation, ...] = ()
    """The ops on the way that change the position. With none, each element is read where the root's is written."""
    is_repeated: bool = False
    """Whether an element is read more than once."""
    is_plain: bool = False
    """Whether it is read in a product's innermost loop, which has no time for more than an affine address."""
    rows: int = 0
    """Cut into this many equal runs, a run of the root needs only that run of the value. 0 is any number."""
    depth: int = 0
    index_cost: int = 0
    """How tangled the index has become. Each division and each test of a bound multiplies the work of following it."""
    is_flat: bool = False
    """Whether a reshape has merged dimensions, so that the next op to need them apart must divide."""

    def index_cost_through(self, op: Operation) -> int:
        if op.name == "stablehlo.reshape" or keeps_positions(op):
            return self.index_cost
        return self.index_cost + 2 * self.is_flat + (op.name in OVERLAYS or op.name == "stablehlo.gather")

    def through(self, op: Operation, operand: Value, number: int) -> Read:
        """The read of an operand that this read of the op's result leads to."""
        if op.name == "stablehlo.reshape":
            return replace(self, depth=self.depth + 1, is_flat=self.is_flat or not only_splits(op))
        if keeps_positions(op) and operand.shape == op.results[0].shape:
            return replace(self, depth=self.depth + 1)
        is_plain = (op.name == "flow.product" and number == 0) or op.name.startswith("flow.winograd")
        return Read(
            self.stage,
            (*self.path, op),
            self.is_repeated or _repeats(op, operand, number),
            self.is_plain or is_plain,
            common_divisor(self.rows, _shared_rows(op, operand, number)),
            self.depth + 1,
            self.index_cost_through(op),
        )


def only_splits(reshape: Operation) -> bool:
    before, after = (
        set(itertools.accumulate(x.shape, operator.mul, initial=1)) for x in (*reshape.operands, reshape.result)
    )
    return before <= after


def keeps_positions(op: Operation) -> bool:
    return op.name in ELEMENTWISE or op.name in ("stablehlo.bitcast_convert", "flow.stage")


def _repeats(op: Operation, operand: Value, number: int) -> bool:
    match op.name:
        case "flow.product":
            return number == 0
        case "stablehlo.gather" | "flow.winograd_input" | "flow.winograd_output":
            return True
        case name if name in AFFINE_VIEWS:
            return typical_size(op.result) > typical_size(operand)
    return not operand.shape


def _shared_rows(op: Operation, operand: Value, number: int) -> int:
    """The product of the leading dimensions that the op hands through untouched."""
    result = op.results[0].shape
    if op.name in AFFINE_VIEWS or op.name in OVERLAYS:
        source_of = untouched_dims(op, operand)
    elif op.name == "stablehlo.reduce":
        source_of = dict(enumerate(dim for dim in range(len(operand.shape)) if dim not in op.integers("dimensions")))
    elif op.name == "flow.product":
        source_of = {dim: dim for dim, size in enumerate(result[:-1]) if operand.shape[dim] == size}
    else:
        source_of = {}
    rows = 1
    for dim, source in zip(wide_dims(result), wide_dims(operand.shape)):
        if source_of.get(dim) != source:
            break
        rows *= result[dim]
    return rows
