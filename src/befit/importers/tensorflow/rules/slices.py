"""Taking and replacing rectangular parts of a tensor."""

import itertools
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.slices import Range, between, from_start
from befit.importers.graphs.table import Rules
from befit.ir import I1, Value
from befit.sizes import assume, possibly

RULES = Rules()


@RULES.op("Slice")
def _slice(b: Lowering, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 runs to the end."""
    starts, sizes = b.entries(begin), []
    for whole, start, length in zip(x.shape, starts, b.entries(size), strict=True):
        rest = b.subtract(whole, start) if isinstance(start, Value) else whole - start
        if isinstance(length, Value):
            length = b.select(b.compare("EQ", length, -1), rest, length)
        length = rest if length == -1 else length
        sizes.append(b.integer(length) if isinstance(length, Value) else length)
    if len(known := [start for start in starts if not isinstance(start, Value)]) < len(starts):
        return b.dynamic_slice(x, starts, sizes)
    return b.slice(x, known, [start + length for start, length in zip(known, sizes)])


@RULES.op("Split")
def _split(b: Lowering, axis: int, x: Value, *, num_split: int) -> list[Value]:
    return _split_unevenly(b, x, [x.shape[b.axis(axis, len(x.shape))] // num_split] * num_split, axis)


@RULES.op("SplitV")
def _split_unevenly(b: Lowering, x: Value, sizes: list[int], axis: int) -> list[Value]:
    whole = x.shape[b.axis(axis, len(x.shape))]
    bounds = [0, *itertools.accumulate(whole - sum(sizes) - 1 if size == -1 else size for size in sizes)]
    if not all(assume(low <= high) for low, high in itertools.pairwise([*bounds, whole, bounds[-1]])):
        raise b.error(f"cannot split a dimension of {whole} into {sizes}")
    return [b.slice_along(x, axis, start, limit) for start, limit in itertools.pairwise(bounds)]


@RULES.op("Unpack")
def _unpack(b: Lowering, x: Value, *, num: int, axis: int = 0) -> list[Value]:
    axis = b.axis(axis, len(x.shape))
    return [b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in _split_unevenly(b, x, [1] * num, axis)]


@dataclass(frozen=True)
class Masks:
    """Bit i of each says something of the i-th item between Python's square brackets."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0


def _selection(
    b: Lowering, shape: Sequence[int], begin: Value, end: Value, strides: list[int], masks: Masks
) -> tuple[list[Range | Value], list[int]]:
    """For each dimension, the positions chosen or a single one that is computed; and the shape of the result."""
    chosen: list[Range | Value] = []
    result: list[int] = []

    def keep(count: int) -> None:
        for size in shape[len(chosen) : len(chosen) + count]:
            chosen.append(Range(0, size))
            result.append(size)

    for item, (start, stop, step) in enumerate(zip(b.entries(begin), b.entries(end), strides, strict=True)):
        no_start, no_stop, is_ellipsis, is_new_axis, is_index = (mask >> item & 1 for mask in astuple(masks))
        if is_ellipsis:
            later = sum(not masks.new_axis_mask >> other & 1 for other in range(item + 1, len(strides)))
            keep(len(shape) - len(chosen) - later)
        elif is_new_axis:
            result.append(1)
        elif is_index:
            chosen.append(_position(b, start, shape[len(chosen)]))
        else:
            chosen.append(
                span := between(b, None if no_start else start, None if no_stop else stop, step, shape[len(chosen)])
            )
            result.append(span.length)
    keep(len(shape) - len(chosen))
    return chosen, result


def _position(b: Lowering, index: int | Value, size: int) -> Range | Value:
    if isinstance(position := from_start(b, index, size), Value):
        return position
    if not (possibly(position >= 0) and possibly(position < size)):
        raise b.error(f"takes index {index} of a dimension of {size}")
    return Range(position, 1)


def _ranges(chosen: list[Range | Value]) -> list[Range]:
    return [Range(0, 1) if isinstance(item, Value) else item for item in chosen]


def _backwards(chosen: list[Range | Value]) -> list[int]:
    return [axis for axis, positions in enumerate(_ranges(chosen)) if positions.step < 0]


@RULES.op("StridedSlice")
def _strided_slice(b: Lowering, x: Value, begin: Value, end: Value, strides: list[int], *, masks: Masks) -> Value:
    chosen, shape = _selection(b, x.shape, begin, end, strides, masks)
    if any(isinstance(item, Value) for item in chosen):
        sizes = [1 if isinstance(item, Value) else size for item, size in zip(chosen, x.shape)]
        x = b.dynamic_slice(x, [item if isinstance(item, Value) else 0 for item in chosen], sizes)
    ranges = _ranges(chosen)
    x = b.slice(x, [r.start for r in ranges], [r.stop for r in ranges], [abs(r.step) for r in ranges])
    return b.reshape(b.reverse(x, _backwards(chosen)), shape)


@RULES.op("TensorStridedSliceUpdate")
def strided_update(
    b: Lowering, x: Value, begin: Value, end: Value, strides: list[int], update: Value, *, masks: Masks
) -> Value:
    chosen, shape = _selection(b, x.shape, begin, end, strides, masks)
    ranges = _ranges(chosen)
    starts = [item if isinstance(item, Value) else r.start for item, r in zip(chosen, ranges)]
    update = b.reverse(b.reshape(b.broadcast_to(update, shape), [r.length for r in ranges]), _backwards(chosen))
    if any(gaps := [abs(r.step) - 1 for r in ranges]):  # between the strides, the old elements are written back
        none = [0] * len(gaps)
        is_new = b.pad(b.full(update.shape, True, I1), False, none, none, gaps)
        update = b.select(is_new, b.pad(update, 0, none, none, gaps), b.dynamic_slice(x, starts, is_new.shape))
    return b.dynamic_update_slice(x, update, starts)
