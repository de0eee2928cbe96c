"""Taking and replacing rectangular parts of a tensor."""

import itertools
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from befit.importers.tensorflow.interpreter import Lowering
from befit.importers.tensorflow.table import Rules
from befit.ir import I1, Value

RULES = Rules()


@RULES.op("Slice")
def _slice(b: Lowering, x: Value, begin: Value, sizes: list[int]) -> Value:
    """A size of -1 runs to the end."""
    starts = b.entries(begin)
    sizes = [whole - _known(b, start) if size == -1 else size for whole, start, size in zip(x.shape, starts, sizes)]
    if not b.is_known(begin):
        return b.dynamic_slice(x, starts, sizes)
    return b.slice(x, b.integers(begin), [start + size for start, size in zip(b.integers(begin), sizes)])


def _known(b: Lowering, entry: int | Value) -> int:
    return entry if isinstance(entry, int) else b.integer(entry)


@RULES.op("Split")
def _split(b: Lowering, axis: int, x: Value, *, num_split: int) -> list[Value]:
    return _split_unevenly(b, x, [x.shape[b.axis(axis, len(x.shape))] // num_split] * num_split, axis)


@RULES.op("SplitV")
def _split_unevenly(b: Lowering, x: Value, sizes: list[int], axis: int) -> list[Value]:
    whole = x.shape[b.axis(axis, len(x.shape))]
    bounds = [0, *itertools.accumulate(whole - sum(sizes) - 1 if size == -1 else size for size in sizes)]
    if bounds[-1] != whole or bounds != sorted(bounds):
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
) -> tuple[list[range | Value], list[int]]:
    """For each dimension, the positions chosen or a single one that is computed; and the shape of the result."""
    chosen: list[range | Value] = []
    result: list[int] = []

    def keep(count: int) -> None:
        for size in shape[len(chosen) : len(chosen) + count]:
            chosen.append(range(size))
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
            bounds = slice(None if no_start else _known(b, start), None if no_stop else _known(b, stop), step)
            chosen.append(positions := range(shape[len(chosen)])[bounds])
            result.append(len(positions))
    keep(len(shape) - len(chosen))
    return chosen, result


def _position(b: Lowering, index: int | Value, size: int) -> range | Value:
    if isinstance(index, Value):
        return b.select(b.compare("LT", index, 0), b.add(index, size), index)
    if not -size <= index < size:
        raise b.error(f"takes index {index} of a dimension of {size}")
    return range(index % size, index % size + 1)


def _ascending(positions: range) -> range:
    ordered = positions if positions.step > 0 else positions[::-1]
    return range(ordered[0], ordered[-1] + 1, ordered.step) if ordered else range(0)


def _backwards(chosen: list[range | Value]) -> list[int]:
    return [axis for axis, positions in enumerate(chosen) if isinstance(positions, range) and positions.step < 0]


@RULES.op("StridedSlice")
def _strided_slice(b: Lowering, x: Value, begin: Value, end: Value, strides: list[int], *, masks: Masks) -> Value:
    chosen, shape = _selection(b, x.shape, begin, end, strides, masks)
    if any(isinstance(item, Value) for item in chosen):
        sizes = [1 if isinstance(item, Value) else size for item, size in zip(chosen, x.shape)]
        x = b.dynamic_slice(x, [item if isinstance(item, Value) else 0 for item in chosen], sizes)
    ranges = [range(1) if isinstance(item, Value) else _ascending(item) for item in chosen]
    x = b.slice(x, [r.start for r in ranges], [r.stop for r in ranges], [r.step for r in ranges])
    return b.reshape(b.reverse(x, _backwards(chosen)), shape)


@RULES.op("TensorStridedSliceUpdate")
def strided_update(
    b: Lowering, x: Value, begin: Value, end: Value, strides: list[int], update: Value, *, masks: Masks
) -> Value:
    chosen, shape = _selection(b, x.shape, begin, end, strides, masks)
    ranges = [range(1) if isinstance(item, Value) else _ascending(item) for item in chosen]
    starts = [item if isinstance(item, Value) else r.start for item, r in zip(chosen, ranges)]
    update = b.reverse(b.reshape(b.broadcast_to(update, shape), map(len, ranges)), _backwards(chosen))
    if any(gaps := [r.step - 1 for r in ranges]):  # between the strides, the old elements are written back
        none = [0] * len(gaps)
        is_new = b.pad(b.full(update.shape, True, I1), False, none, none, gaps)
        update = b.select(is_new, b.pad(update, 0, none, none, gaps), b.dynamic_slice(x, starts, is_new.shape))
    return b.dynamic_update_slice(x, update, starts)
