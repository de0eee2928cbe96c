"""Making tensors, and rearranging their elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import shapes, slices
from befit.importers.graphs.shared.indexing import in_range, scatter_slices, take
from befit.importers.graphs.shared.linear_algebra import diagonal_numbers
from befit.importers.graphs.shared.windows import pixel_numbers
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast, element_in, tensor
from befit.ir import F64, I1, I64, IntegerType, Type, Value
from befit.passes.shapes.varying import is_found
from befit.sizes import ceil_div, current_facts, is_open, largest, smallest, surely, unify

RULES = Rules()


def axis_of(b: Lowering, x: Value, axis: int) -> int:
    """A tensor without dimensions accepts 0 and -1."""
    return b.axis(axis, len(x.shape) or 1)


def at_least_1d(b: Lowering, x: Value) -> Value:
    return b.reshape(x, x.shape or [1])


@RULES.op("full")
def _full(b: Lowering, shape: list[int], fill: Operand, *, dtype: Type) -> Value:
    return b.broadcast_to(cast(b, fill, dtype), shape) if isinstance(fill, Value) else b.full(shape, fill, dtype)


@RULES.op("full_like", "fill.Scalar", "fill.Tensor", "copy")
def _full_like(b: Lowering, x: Value, fill: Operand, *, dtype: Type) -> Value:
    if isinstance(fill, Value):
        fill = b.reshape(fill, fill.shape[max(len(fill.shape) - len(x.shape), 0) :])
        shapes.broadcast_shape(x.shape, fill.shape)
    return _full(b, list(x.shape), fill, dtype=dtype)


@RULES.op("scalar_tensor")
def _scalar(b: Lowering, number: Operand, *, dtype: Type) -> Value:
    return cast(b, number, dtype)


@RULES.op("empty.memory_format", "empty_strided", "empty_permuted")
def _empty(b: Lowering, shape: list[int], *_: Any, dtype: Type) -> Value:
    return b.full(shape, 0, dtype)


@RULES.op("arange.start_step")
def _arange(b: Lowering, start: Any, stop: Any, step: Any, *, dtype: Type) -> Value:
    if any(element_in(x) is F64 for x in (start, stop, step)):
        floats = shapes.count_from(b, *(cast(b, x, F64) for x in (start, stop, step)))
        if not isinstance(dtype, IntegerType):
            return cast(b, floats, dtype)
        first, stride = (cast(b, tensor(b, x), dtype) for x in (start, step))  # these are truncated, not the results
        return b.add(b.multiply(b.iota(floats.shape, 0, dtype), stride), first)
    if any(isinstance(x, Value) for x in (start, stop, step)):
        return cast(b, shapes.count_from(b, *(cast(b, x, I64) for x in (start, stop, step))), dtype)
    span = stop - start if step > 0 else start - stop
    if not b.holds(span >= 0):
        raise b.error(f"cannot count from {start} to {stop} in steps of {step}")
    numbers = b.iota([ceil_div(span, abs(step))], 0, I64)
    numbers = numbers if step == 1 else b.multiply(numbers, step)
    return cast(b, numbers if start == 0 else b.add(numbers, start), dtype)


@RULES.op("view", "_unsafe_view", "view_copy")
def _view(b: Lowering, x: Value, shape: list[int]) -> Value:
    if -1 in shape:
        rest = math.prod(size for size in shape if size != -1)
        shape = [_quotient(x.shape, shape) if size == -1 and rest != 0 else size for size in shape]
    return b.reshape(x, shape)


def _quotient(old: Sequence[int], new: Sequence[int]) -> int:
    """The size that -1 stands for. Sizes that both shapes have cancel first, which keeps the expression simple."""
    left, divisor = list(old), 1
    for size in new:
        if size in left:
            left.remove(size)
        elif size != -1:
            divisor *= size
    return math.prod(left) // divisor


@RULES.op("expand")
def _expand(b: Lowering, x: Value, shape: list[int], implicit: bool) -> Value:
    old = [1] * (len(shape) - len(x.shape)) + list(x.shape)
    new = [kept if size == -1 else size for kept, size in zip(old, shape, strict=True)]
    shapes.broadcast_shape(old, new)
    return b.broadcast_to(x, new)


@RULES.op("permute", "permute_copy")
def _permute(b: Lowering, x: Value, order: list[int]) -> Value:
    return b.transpose(x, [b.axis(axis, len(x.shape)) for axis in order])


@RULES.op("unsqueeze")
def _unsqueeze(b: Lowering, x: Value, axis: int) -> Value:
    return shapes.expand_dims(b, x, axis)


@RULES.op("squeeze.dim", "squeeze.dims")
def _squeeze(b: Lowering, x: Value, axes: list[int]) -> Value:
    """The reader lists only the axes that went when the graph was traced: the nodes that follow rely on that rank."""
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@RULES.op("cat")
def _concatenate(b: Lowering, parts: list[Value], axis: int, *, dtype: Type) -> Value:
    parts = [cast(b, part, dtype) for part in [part for part in parts if part.shape != (0,)] or parts[:1]]
    axis = b.axis(axis, len(parts[0].shape))
    others = [(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts]
    if not all(b.agree(others[0], other) for other in others):
        raise b.error(f"cannot join {', '.join(str(part.type) for part in parts)} along dimension {axis}")
    return b.concatenate(parts, axis)


@RULES.op("split_with_sizes")
def _split(b: Lowering, x: Value, sizes: list[int], axis: int) -> list[Value]:
    axis, ends = b.axis(axis, len(x.shape)), [0, *itertools.accumulate(sizes)]
    # Of sizes that come from data, export itself asserts the sum.
    if not is_found(ends[-1]) and not unify(ends[-1], x.shape[axis]):
        raise b.error(f"cannot split {x.shape[axis]} into {sizes}")
    return [b.slice_along(x, axis, *pair) for pair in itertools.pairwise(ends)]


Bound = int | Value | None


def _span(b: Lowering, size: int, start: Bound, stop: Bound, step: int, traced: int | None) -> slices.Range:
    """`traced` is the length, if export found a number. `x[-1:]` must have the length 1 to broadcast, and not `min(n,
    1)`, so the build is for the sizes at which it has."""
    is_endless = not isinstance(stop, Value | None) and surely(stop >= 2**62)
    span = slices.between(b, start, None if is_endless else stop, step, size)
    if traced is not None and b.holds(span.length >= traced) and b.holds(span.length <= traced):
        return span._replace(length=traced)
    return span._replace(length=current_facts().shape((span.length,))[0])


@RULES.op("slice.Tensor")
def _slice(
    b: Lowering, x: Value, axis: int, start: Bound, stop: Bound, step: int, *, length: int | None = None
) -> Value:
    axis = b.axis(axis, len(x.shape))
    span = _span(b, x.shape[axis], start, stop, step, length)
    return b.slice_along(x, axis, span.start, span.stop, step)


@RULES.op("slice_scatter")
def _replace_slice(b: Lowering, x: Value, part: Value, axis: int, start: Bound, stop: Bound, step: int) -> Value:
    axis, part = b.axis(axis, len(x.shape)), cast(b, part, x.element)
    size, length = x.shape[axis], part.shape[axis]
    span = _span(b, size, start, stop, step, None if is_open(length) else length)
    if not b.agree(part.shape, (*x.shape[:axis], span.length, *x.shape[axis + 1 :])):
        raise b.error(f"cannot put {part.type} into {span.length} places of {x.type}")

    def along(amount: int) -> list[int]:
        return [amount if at == axis else 0 for at in range(len(x.shape))]

    if step == 1:
        return part if span.length == size else b.dynamic_update_slice(x, part, along(span.start))
    margins = along(span.start), along(size - span.stop), along(step - 1)
    return b.select(b.pad(b.full(part.shape, True, I1), False, *margins), b.pad(part, 0, *margins), x)


def _position(b: Lowering, index: int | Value, size: int) -> int | Value:
    position = index if isinstance(index, Value) else slices.from_start(b, index, size)
    if isinstance(position, Value):
        return in_range(b, tensor(b, index), size)
    if not (b.holds(position >= 0) and b.holds(position < size)):
        raise b.error(f"the index {index} is out of range for the size {size}")
    return position


@RULES.op("select.int")
def _select(b: Lowering, x: Value, axis: int, index: int | Value) -> Value:
    axis = b.axis(axis, len(x.shape))
    if isinstance(at := _position(b, index, x.shape[axis]), Value):
        return take(b, x, at, axis)
    return b.reshape(b.slice_along(x, axis, at, at + 1), (*x.shape[:axis], *x.shape[axis + 1 :]))


@RULES.op("select_scatter")
def _replace_one(b: Lowering, x: Value, part: Value, axis: int, index: int | Value) -> Value:
    axis = b.axis(axis, len(x.shape))
    starts = [_position(b, index, size) if at == axis else 0 for at, size in enumerate(x.shape)]
    return b.dynamic_update_slice(x, shapes.expand_dims(b, cast(b, part, x.element), axis), starts)


@RULES.op("flip")
def _flip(b: Lowering, x: Value, axes: list[int]) -> Value:
    return b.reverse(x, sorted(axis_of(b, x, axis) for axis in axes)) if x.shape else x


@RULES.op("repeat")
def _repeat(b: Lowering, x: Value, counts: list[int]) -> Value:
    return shapes.tile(b, b.reshape(x, [1] * (len(counts) - len(x.shape)) + list(x.shape)), counts)


@RULES.op("constant_pad_nd")
def _pad(b: Lowering, x: Value, amounts: list[int], fill: Operand) -> Value:
    """The amounts come in pairs, for the last dimension first."""
    amounts = amounts + [0] * (2 * len(x.shape) - len(amounts))
    return b.pad(x, cast(b, fill, x.element), amounts[::2][::-1], amounts[1::2][::-1])


@RULES.family(
    {f"{op}_pad{n}d": mode for op, mode in (("reflection", "reflect"), ("replication", "edge")) for n in "123"}
)
def _pad_from_inside(mode: str, b: Lowering, x: Value, amounts: list[int]) -> Value:
    for axis, before, after in zip(reversed(range(len(x.shape))), amounts[::2], amounts[1::2]):
        if mode == "reflect" and not b.holds(largest(before, after) < x.shape[axis]):
            raise b.error(f"cannot reflect {largest(before, after)} elements of {x.shape[axis]}")
        x = slices.padded(b, x, axis, largest(before, 0), largest(after, 0), mode)
        x = b.slice_along(x, axis, largest(-before, 0), x.shape[axis] - largest(-after, 0))
    return x


@RULES.op("diagonal")
def diagonal(b: Lowering, x: Value, offset: int, first: int, second: int) -> Value:
    pair = [b.axis(axis, len(x.shape)) for axis in (first, second)]
    x = b.transpose(x, [*(axis for axis in range(len(x.shape)) if axis not in pair), *pair])
    *outer, rows, columns = x.shape
    row, column = largest(-offset, 0), largest(offset, 0)
    steps = b.iota([largest(smallest(rows - row, columns - column), 0)], 0, I64)
    places = b.add(b.multiply(steps, columns + 1), row * columns + column)
    return take(b, b.reshape(x, (*outer, rows * columns)), places, len(outer))


@RULES.op("diagonal_scatter")
def _replace_diagonal(b: Lowering, x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    return _replace_view(b, x, part, diagonal(b, pixel_numbers(b, x.shape), offset, first, second))


def _replace_view(b: Lowering, x: Value, part: Value, numbers: Value) -> Value:
    """`numbers` count the elements of `x` in row-major order."""
    updates = b.reshape(cast(b, part, x.element), numbers.shape)
    flat = scatter_slices(b, b.reshape(x, [x.tensor.size]), shapes.expand_dims(b, numbers, -1), updates, None)
    return b.reshape(flat, x.shape)


@RULES.family({"tril": "LE", "triu": "GE"})
def _triangle(direction: str, b: Lowering, x: Value, offset: int) -> Value:
    return b.select(b.compare(direction, diagonal_numbers(b, x.shape), offset), x, b.full((), 0, x.element))


@RULES.op("as_strided")
def _as_strided(
    b: Lowering, x: Value, shape: list[int], strides: list[int], offset: int | None, *, order: Sequence[int]
) -> Value:
    """`order` is that of the axes of `x` in PyTorch's memory."""
    flat, places = b.reshape(b.transpose(x, order), [x.tensor.size]), b.full(shape, offset or 0, I64)
    moving = [(size, stride) for size, stride in zip(shape, strides) if size != 1]
    is_dense = all(stride == math.prod(size for size, _ in moving[at + 1 :]) for at, (_, stride) in enumerate(moving))
    if is_dense and offset in (None, 0) and math.prod(shape) == x.tensor.size:
        return b.reshape(flat, shape)
    for axis, stride in enumerate(strides):
        places = b.add(places, b.multiply(b.iota(shape, axis, I64), stride))
    return take(b, flat, in_range(b, places, x.tensor.size, from_end=False), 0)


@RULES.op("as_strided_scatter")
def _replace_strided(
    b: Lowering,
    x: Value,
    part: Value,
    shape: list[int],
    strides: list[int],
    offset: int | None,
    *,
    order: Sequence[int],
) -> Value:
    return _replace_view(b, x, part, _as_strided(b, pixel_numbers(b, x.shape), shape, strides, offset, order=order))


@RULES.op("unfold")
def _unfold(b: Lowering, x: Value, axis: int, window: int, step: int) -> Value:
    """The windows take the place of the axis, and their elements come last."""
    axis, line = axis_of(b, x, axis), at_least_1d(b, x)
    if not b.holds(window <= line.shape[axis]):
        raise b.error(f"has a window of {window}, which is larger than its input, {x.type}")
    shape = (line.shape[axis] - window) // step + 1, window
    taken = take(b, line, b.add(b.multiply(b.iota(shape, 0, I64), step), b.iota(shape, 1, I64)), axis)
    taken = b.transpose(taken, [*(at for at in range(len(taken.shape)) if at != axis + 1), axis + 1])
    return taken if x.shape else b.reshape(taken, [window])
