"""Keeping the running totals of small floats in float32. `products.py` does the same for dots and convolutions."""

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import F32, F64, TRUE, Block, FloatType, Operation, Region, TensorType, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


@RULES.on("stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.scatter", "stablehlo.select_and_scatter")
def accumulate_in_float32(hlo: Hlo, op: Operation) -> list[Value] | None:
    """A bfloat16 total of 256 is too coarse to grow by 1. So sums and products of small floats round only once."""
    body = op.regions[-1].blocks[0]
    if not any(map(_is_small_float, op.results)) or not _only_accumulates(body) or _adds_once(op):
        return None
    wide = [hlo.convert(x, F32) if _is_small_float(x) else x for x in op.operands]
    regions = [_in_float32(hlo, region.blocks[0]) for region in op.regions]
    types = [TensorType(x.shape, F32) if _is_small_float(x) else x.type for x in op.results]
    totals = hlo.create(op.name, wide, types, dict(op.attributes), regions).results
    return [hlo.convert(total, result.element) for total, result in zip(totals, op.results)]


def _is_small_float(value: Value) -> bool:
    return isinstance(value.element, FloatType) and value.element not in (F32, F64)


def _only_accumulates(body: Block) -> bool:
    steps = list(body)[:-1]
    return bool(steps) and all(
        step.name in ("stablehlo.add", "stablehlo.subtract", "stablehlo.multiply")
        and all(x.owner is body for x in step.operands)
        for step in steps
    )


def _adds_once(op: Operation) -> bool:
    """A scatter that is promised distinct indices has nothing to gain, and its whole target would be converted."""
    return op.attributes.get("unique_indices") is TRUE


def _in_float32(hlo: Hlo, block: Block) -> Region:
    def body(inner: Hlo, *arguments: Value) -> list[Value]:
        if not _only_accumulates(block):  # the choice of a `select_and_scatter`
            return inner.inline(block, [inner.convert(x, own.element) for x, own in zip(arguments, block.arguments)])
        values: dict[Value, Value] = dict(zip(block.arguments, arguments))
        for step in list(block)[:-1]:
            values[step.result] = inner.apply(step.name, *(values[x] for x in step.operands))
        return [values[x] for x in block.terminator.operands]

    return hlo.region([TensorType((), F32) if _is_small_float(x) else x.type for x in block.arguments], body)
