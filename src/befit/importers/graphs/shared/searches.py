"""Ops that give as many results as they find."""

import math

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply, where
from befit.importers.graphs.control import loop
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import rounded
from befit.importers.graphs.shared.indexing import scatter_slices, take
from befit.importers.graphs.shared.reductions import position_of, reduce, running, sort_keys
from befit.ir import F32, I1, I32, I64, Block, FloatType, Region, Type, Value
from befit.sizes import largest


def placed(b: Lowering, values: Value, places: Value, count: int) -> Value:
    """A vector with each value in its place. One whose place is past the end is dropped."""
    return scatter_slices(b, b.full([count], 0, values.element), b.reshape(places, (*places.shape, 1)), values, None)


def _ranks(b: Lowering, mask: Value) -> tuple[Value, int]:
    """For each true element of a vector, how many come before it, and -1 for the others; and how many there are."""
    ones = b.convert(mask, I64)
    return b.select(mask, b.subtract(running(Hlo.add, b, ones, 0), 1), -1), b.integer(b.sum(ones, [0]))


def true_positions(b: Lowering, mask: Value) -> Value:
    """`tf.repeat` and `tf.boolean_mask` write this, often for a mask that follows from shapes alone."""
    if b.is_known(mask):
        return b.constant(np.argwhere(b.array(mask)), I64)
    flat = b.reshape(mask if mask.element is I1 else b.compare("NE", mask, 0), [mask.tensor.size])
    ranks, count = _ranks(b, flat)
    numbers, rank = b.reshape(placed(b, b.iota(flat.shape, 0, I64), ranks, count), (count, 1)), len(mask.shape)
    if rank == 1:
        return numbers
    strides = b.constant([largest(math.prod(mask.shape[axis + 1 :]), 1) for axis in range(rank)], I64)
    return b.apply("remainder", b.divide(numbers, strides), b.constant([largest(n, 1) for n in mask.shape], I64))


def unique(b: Lowering, x: Value, *, out_idx: Type = I32) -> list[Value]:
    """In the order in which they first occur. A stable sort puts that occurrence at the head of each run."""
    (size,), steps = x.shape, b.iota(x.shape, 0, I64)
    is_float = isinstance(x.element, FloatType)
    keys = b.select(b.compare("EQ", x, 0), 0, x) if is_float else b.convert(x, I32) if x.element is I1 else x
    keys, order = b.sort([keys, steps], 0, lambda hlo, p, q, *_: hlo.compare("LT", p, q, total_order=is_float))
    is_head = b.or_(b.compare("EQ", steps, 0), b.compare("NE", keys, b.pad(keys, 0, [1], [-1])))
    heads = take(b, order, running(Hlo.maximum, b, b.select(is_head, steps, 0), 0), 0)
    firsts = placed(b, heads, order, size)
    ranks, count = _ranks(b, b.compare("EQ", firsts, steps))
    numbers = take(b, ranks, firsts, 0)
    none, ones = b.full([count], 0, out_idx), b.full([size], 1, out_idx)
    counts = scatter_slices(b, none, b.reshape(numbers, (size, 1)), ones, Hlo.add)
    return [placed(b, x, ranks, count), b.convert(numbers, out_idx), counts]


def _as_rows(b: Lowering, x: Value, axis: int) -> Value:
    others = [at for at in range(len(x.shape)) if at != axis]
    return b.reshape(b.transpose(x, [axis, *others]), (x.shape[axis], math.prod(x.shape[at] for at in others)))


def runs(b: Lowering, x: Value, axis: int) -> tuple[Value, Value, Value]:
    """Of equal slices next to one another: where each run starts, the run of each slice, and the length of each run."""
    rows, steps = _as_rows(b, x, axis), b.iota([x.shape[axis]], 0, I64)
    differs = reduce(b, Hlo.or_, b.compare("NE", rows, b.pad(rows, 0, [1, 0], [-1, 0])), [1])
    is_head = b.or_(b.compare("EQ", steps, 0), differs)
    heads = b.convert(is_head, I64)
    numbers, count = b.subtract(running(Hlo.add, b, heads, 0), 1), b.integer(b.sum(heads, [0]))
    starts = placed(b, steps, b.select(is_head, numbers, -1), count)
    return starts, numbers, b.subtract(b.pad(starts, x.shape[axis], [-1], [1]), starts)


def distinct_slices(b: Lowering, x: Value, axis: int) -> tuple[Value, Value, Value]:
    """In lexicographic order: where each first occurs, which of them each slice is, and how often each occurs."""
    rows = _as_rows(b, x, axis)
    (size, width), keys = rows.shape, sort_keys(b, rows)

    def by_column(b: Lowering, left: Value, order: Value) -> list[Value]:
        """The sort is stable, so going from the last column to the first sorts the rows."""
        column = take(b, take(b, keys, left := b.subtract(left, 1), 1), order, 0)
        return [left, b.sort([column, order], 0, lambda hlo, p, q, *_: hlo.compare("LT", p, q))[1]]

    state = b.constant(width, I64), b.iota([size], 0, I64)
    _, order = (
        by_column(b, *state) if width == 1 else loop(b, *state, cond=lambda _, left, order: [left], body=by_column)
    )
    starts, numbers, counts = runs(b, take(b, rows, order, 0), 0)
    return take(b, order, starts, 0), placed(b, numbers, order, size), counts


def _overlaps(b: Lowering, boxes: Value, box: Value) -> Value:
    """Intersection over union. A box is (y, x, y, x) of any two opposite corners."""

    def edges(of: Value, axis: int) -> list[Term]:
        ends = [b.broadcast_to(b.slice_along(of, 1, at, at + 1), (boxes.shape[0], 1)) for at in (axis, axis + 2)]
        return [Term(b, b.reshape(pick(*ends), boxes.shape[:1])) for pick in (b.minimum, b.maximum)]

    def area(height: Term, width: Term) -> Term:
        return Term(b, rounded(b, (height * width).value))

    spans = [[edges(of, axis) for axis in (0, 1)] for of in (boxes, box)]
    first, second = (area(*(high - low for low, high in each)) for each in spans)
    shared = (apply("minimum", p[1], q[1]) - apply("maximum", p[0], q[0]) for p, q in zip(*spans))
    both = area(*(apply("maximum", length, 0) for length in shared))
    return where((first <= 0) | (second <= 0), 0, both / (first + second - both)).value


def suppress(b: Lowering, boxes: Value, scores: Value, most: Value, overlap: Value, least: Value) -> list[Value]:
    """Takes the best box that is left, and drops those that overlap it, until none is. Gives them and a count."""
    boxes, scores, overlap, least = (b.convert(x, F32) for x in (boxes, scores, overlap, least))
    scores = b.select(b.compare("GT", scores, least), scores, -math.inf)
    boxes, scores = b.pad(boxes, 0, [0, 0], [1, 0]), b.pad(scores, -math.inf, [0], [1])  # so that there is a best one
    state = [b.constant(0, I32), scores, b.full(scores.shape, 0, I32)]
    types = [x.type for x in state]
    test, step = (b.nested(Block(types)) for _ in range(2))

    count: Value
    left: Value
    chosen: Value
    count, left, _ = test.block.arguments
    (top,) = test.reduce([left], [-math.inf], [0], Hlo.maximum)
    test.create("stablehlo.return", [test.and_(test.compare("LT", count, most), test.compare("GT", top, -math.inf))])

    count, left, chosen = step.block.arguments
    best = position_of(Hlo.maximum, step, left, 0, output_type=I32)
    is_near = step.compare("GT", _overlaps(step, boxes, step.dynamic_slice(boxes, [best, 0], (1, 4))), overlap)
    left = step.select(step.or_(is_near, step.compare("EQ", step.iota(left.shape, 0), best)), -math.inf, left)
    chosen = step.dynamic_update_slice(chosen, step.reshape(best, [1]), [count])
    step.create("stablehlo.return", [step.add(count, 1), left, chosen])

    count, _, chosen = b.emit("while", state, types, [Region([test.block]), Region([step.block])])
    return [chosen, count]
