"""Making tensors, and rearranging their elements."""

import itertools
import math
from collections.abc import Sequence

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import rounded
from befit.ir import F32, F64, I64, FloatType, Value
from befit.passes.shapes.varying import is_found
from befit.sizes import assume, ceil_div, unify

_EXACT_IN_FLOAT32 = 1 << 23
"""Whole numbers below this, and their differences."""


def lined_up(first: Sequence[int], second: Sequence[int]) -> list[tuple[int, int]]:
    pairs = list(itertools.zip_longest(reversed(first), reversed(second), fillvalue=1))[::-1]
    if not all(1 in pair or unify(*pair) for pair in pairs):
        raise ValueError(f"the shapes {list(first)} and {list(second)} do not broadcast")
    return pairs


def broadcast_shape(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [b if a == 1 else a for a, b in lined_up(first, second)]


def _as_integer(b: Lowering, x: Value) -> Value | None:
    """A float may be a whole constant, or a size that has been cast."""
    if not isinstance(x.element, FloatType):
        return b.convert(x, I64)
    if b.is_known(x):
        return b.convert(x, I64) if float(b.array(x)).is_integer() and abs(b.array(x)) < _EXACT_IN_FLOAT32 else None
    source = x.producer.operands[0] if x.producer and x.producer.name == "stablehlo.convert" else x
    if isinstance(source.element, FloatType) or isinstance(size := b.entries(source)[0], Value) or is_found(size):
        return None
    return b.convert(source, I64) if x.element in (F32, F64) and assume(abs(size) < _EXACT_IN_FLOAT32) else None


def count_from(b: Lowering, start: Value, limit: Value, delta: Value, *, may_pass_limit: bool = False) -> Value:
    """A start that is past the limit is an error, unless `may_pass_limit`."""
    first, last, step = (_as_integer(b, x) for x in (start, limit, delta))
    if first and last and step and b.is_known(step) and (stride := b.integer(step)):
        distance = b.multiply(b.subtract(last, first), 1 if stride > 0 else -1)
        (span,) = b.entries(distance := b.maximum(distance, 0) if may_pass_limit else distance)
        span = b.integer(distance) if isinstance(span, Value) else span
        count = ceil_div(span, abs(stride)) if assume(span >= 0) else -1
    else:
        wide = [x if isinstance(x.element, FloatType) else b.convert(x, F64) for x in (start, limit, delta)]
        steps = b.divide(b.subtract(wide[1], wide[0]), wide[2])
        steps = b.maximum(steps, 0) if may_pass_limit else steps
        is_valid = b.and_(b.compare("GE", steps, 0), b.apply("is_finite", steps))
        count = b.integer(b.convert(b.select(is_valid, b.apply("ceil", steps), -1), I64))
    if count == -1:
        raise b.error("cannot count from its start to its limit in steps of its delta")
    return b.add(rounded(b, b.multiply(b.iota([count], 0, start.element), delta)), start)


def expand_dims(b: Lowering, x: Value, axis: int) -> Value:
    axis = b.axis(axis, len(x.shape) + 1)
    return b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def tile(b: Lowering, x: Value, multiples: list[int]) -> Value:
    pairs = list(zip(multiples, x.shape, strict=True))
    repeated = b.broadcast_in_dim(x, [size for pair in pairs for size in pair], range(1, 2 * len(pairs), 2))
    return b.reshape(repeated, map(math.prod, pairs))


def stack(b: Lowering, *parts: Value, axis: int = 0) -> Value:
    return b.concatenate([expand_dims(b, part, axis) for part in parts], b.axis(axis, len(parts[0].shape) + 1))
