"""Finding a function again after the exporter has spelled it out.

JAX 0.10 writes `erfc`, the heart of the exact GELU, as some seventy ops, where befit's own takes a third of the time.
All of those ops carry one location, which bears the function's name. The name is only a hint: the ops are replaced if
they also compute that function, over its whole range.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from befit import reference
from befit.dialects import func
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import F32, Block, Location, Module, NameLocation, Operation, Value
from befit.ir.dtypes import Array, type_of
from befit.passes.simplify.matching import made_by, splat_of

_FUNCTIONS = {"erfc": "chlo.erfc"}
_FEWEST_OPS = 16
_TOLERANCE, _SMALLEST = 2e-5, 1e-36


def recognise_functions(module: Module) -> None:
    for run, name in candidates(module):
        _replace(run, name)


def candidates(module: Module) -> list[tuple[list[Operation], str]]:
    """The runs of ops whose location names a function, each with the op that may replace it."""
    found = []
    for block in (block for op in module.walk() for region in op.regions for block in region.blocks):
        for location, run in _runs(block):
            name = _FUNCTIONS.get(location.name.rpartition("/")[2]) if isinstance(location, NameLocation) else None
            if name and len(run) >= _FEWEST_OPS:
                found.append((run, name))
    return found


def _runs(block: Block) -> list[tuple[Location, list[Operation]]]:
    steps = (op for op in block if op.name in ELEMENTWISE)
    return [(location, list(run)) for location, run in itertools.groupby(steps, lambda op: op.location)]


def _number(value: Value) -> Array | None:
    broadcast = made_by(value, "stablehlo.broadcast_in_dim")
    return splat_of(broadcast.operands[0] if broadcast else value)


def _replace(run: Sequence[Operation], name: str) -> None:
    inputs = {x for op in run for x in op.operands if x.producer not in run and _number(x) is None}
    argument, result = next(iter(inputs), None), run[-1].result
    if len(inputs) == 1 and argument and argument.type is result.type and result.element is F32:
        spelled, native = _sampled(run, argument, name)
        if np.allclose(spelled, native, _TOLERANCE, _SMALLEST, equal_nan=True):
            run[-1].replace([Hlo.ahead_of(run[-1]).apply(name, argument)])


def _sampled(run: Sequence[Operation], argument: Value, name: str) -> list[Array]:
    """What the ops and the function give on numbers of every magnitude."""
    sizes = np.concatenate([np.geomspace(1e-38, 1e38, 256), np.linspace(0, 16, 1024), [np.inf, np.nan]])
    samples, module = np.concatenate([sizes, -sizes]).astype(np.float32), Module()
    hlo = Hlo(module.body.append(func.create("both", [type_of(samples)])).body)
    values: dict[Value, Value] = {argument: hlo.block.arguments[0]}
    for op in run:
        for operand in op.operands:
            if operand not in values:
                values[operand] = hlo.constant(np.broadcast_to(np.asarray(_number(operand)), samples.shape))
        (values[op.result],) = hlo.like(op, [values[operand] for operand in op.operands])
    func.return_(hlo, [values[run[-1].result], hlo.apply(name, values[argument])])
    with np.errstate(all="ignore"):
        return reference.run(module, "both", [samples])
