"""Long sorts and scatters, as ensembles. Their own generators would keep a single thread of a GPU busy."""

import functools
import math

from befit.compiler.abi import wrapped_functions
from befit.compiler.ensembles.threads import Threads, row_of
from befit.dialects.flow import functions_of_members
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import FALSE, I32, I64, IntegerType, Module, Operation, Value
from befit.kernels.comparators import keys_of
from befit.kernels.lookups import part_dims
from befit.passes.simplify.matching import inverse, typical_size
from befit.sizes import ceil_div, is_open, surely

_SHORT = 128
"""One thread sorts so many elements in the time of a few launches."""
_LEAST_UPDATES, _LEAST_COPIES, _MOST_COPIES, _MOST_COPIED_ELEMENTS = 32, 4, 4096, 1 << 23


def spread_over_threads(module: Module, threads: Threads, exact: bool) -> None:
    members, scatter = functions_of_members(module), functools.partial(_scatter, exact=exact)
    for function in (function for function in wrapped_functions(module) if function not in members):
        for name, rewrite in (
            ("chlo.top_k", _top_by_sorting),
            ("stablehlo.sort", _sort),
            ("stablehlo.scatter", scatter),
        ):
            for op in [op for op in function.walk() if op.name == name and op.operands[0].tensor.size != 0]:
                if results := rewrite(Hlo.ahead_of(op), op, threads):
                    op.replace(results)


def _top_by_sorting(hlo: Hlo, op: Operation, threads: Threads) -> list[Value] | None:
    (source,), last, count = op.operands, len(op.operands[0].shape) - 1, op.integer("k")
    if count == 1 or surely(source.shape[last] <= 16 * _SHORT):
        return None
    lists = [source, hlo.iota(source.shape, last, I32)]
    ordered = hlo.sort(lists, last, lambda hlo, a, b, *_: hlo.compare("GT", a, b, total_order=True))
    return [hlo.slice_along(x, last, 0, count) for x in ordered]


def _sort(hlo: Hlo, op: Operation, threads: Threads) -> list[Value] | None:
    """A merge sort. Each launch merges neighbouring runs, with a thread for each element.

    The threads agree only under a true order, which `<` among NaNs is not.
    """
    shape = op.operands[0].shape
    dim = op.integer("dimension", -1) % len(shape)
    keys = keys_of(op.body)
    if surely(shape[dim] <= _SHORT) or not keys or any(_is_float(key.value) and not key.total_order for key in keys):
        return None
    order, size = [*(each for each in range(len(shape)) if each != dim), dim], math.prod(shape)

    def merge(hlo: Hlo, width: Value, *lists: Value) -> list[Value]:
        element = functools.partial(_merged_element, op, lists, shape[dim], width)
        return [hlo.multiply(width, 2), *threads.each(hlo, op, size, element)]

    start = [hlo.constant(1, I64), *(hlo.reshape(hlo.transpose(x, order), [size]) for x in op.operands)]
    _, *lists = hlo.while_(start, lambda hlo, width, *_: hlo.compare("LT", width, shape[dim]), merge)
    return [hlo.transpose(hlo.reshape(x, [shape[each] for each in order]), inverse(order)) for x in lists]


def _is_float(value: Value) -> bool:
    return not isinstance(value.element, IntegerType)


def _merged_element(
    sort: Operation, lists: tuple[Value, ...], length: int, width: Value, hlo: Hlo, at: Value
) -> list[Value]:
    """By "merge path": a binary search finds how many of the elements ahead of this one come from the left run."""
    place = hlo.apply("remainder", at, length)
    ahead = hlo.and_(place, hlo.subtract(hlo.multiply(width, 2), 1))
    left, rest = hlo.subtract(at, ahead), hlo.subtract(length, hlo.subtract(place, ahead))
    left_size = hlo.minimum(width, rest)
    right, right_size = hlo.add(left, left_size), hlo.minimum(width, hlo.subtract(rest, left_size))

    def read(hlo: Hlo, at: Value) -> list[Value]:
        return [hlo.reshape(row_of(hlo, x, at), []) for x in lists]

    def precedes(hlo: Hlo, first: Value, second: Value) -> Value:
        return hlo.inline(sort.body, [x for pair in zip(read(hlo, first), read(hlo, second)) for x in pair])[0]

    def halve(hlo: Hlo, low: Value, high: Value) -> list[Value]:
        middle = hlo.apply("shift_right_logical", hlo.add(low, high), 1)
        on_right = hlo.add(right, hlo.subtract(hlo.subtract(ahead, middle), 1))
        is_fewer = precedes(hlo, on_right, hlo.add(left, middle))  # of equals the left goes first, so it is stable
        return [hlo.select(is_fewer, low, hlo.add(middle, 1)), hlo.select(is_fewer, middle, high)]

    bounds = hlo.maximum(hlo.subtract(ahead, right_size), 0), hlo.minimum(ahead, left_size)
    from_left, _ = hlo.while_(bounds, lambda hlo, low, high: hlo.compare("LT", low, high), halve)
    from_right = hlo.subtract(ahead, from_left)
    next_left, next_right = hlo.add(left, from_left), hlo.add(right, from_right)
    right_wins = hlo.and_(hlo.compare("LT", from_right, right_size), precedes(hlo, next_right, next_left))
    return read(hlo, hlo.select(hlo.or_(hlo.compare("GE", from_left, left_size), right_wins), next_right, next_left))


def _scatter(hlo: Hlo, op: Operation, threads: Threads, exact: bool) -> list[Value] | None:
    """Each thread puts a run of the updates into a copy of its own. Unlike atomic updates, that fixes their order."""
    dims = [(at, x.indices) for at, x in enumerate(part_dims(op)) if x.indices is not None and x.source is None]
    if (identity := identity_of(op.body)) is None or not op.body.first or not dims:
        return None
    (target, indices, updates), reducer = op.operands, op.body.first.name
    # A product of the updates alone could overflow.
    if _is_float(target) and (reducer == "stablehlo.multiply" or (exact and reducer == "stablehlo.add")):
        return None
    dim, index_dim = max(dims, key=lambda pair: math.inf if is_open(size := updates.shape[pair[0]]) else size)
    count = updates.shape[dim]
    copies = min(_MOST_COPIES, _MOST_COPIED_ELEMENTS // typical_size(target))
    copies = copies if is_open(count) else min(copies, count // _LEAST_UPDATES)
    if copies < _LEAST_COPIES or is_open(*target.shape):
        return None
    run, neutral = ceil_div(count, copies), hlo.constant(identity)
    indices = hlo.pad_along(indices, 0, index_dim, 0, copies * run - count)
    updates = hlo.pad_along(updates, neutral, dim, 0, copies * run - count)

    def own_run(hlo: Hlo, number: Value, value: Value, axis: int) -> Value:
        starts = [hlo.multiply(number, run) if each == axis else 0 for each in range(len(value.shape))]
        return hlo.dynamic_slice(value, starts, [*value.shape[:axis], run, *value.shape[axis + 1 :]])

    def partial(hlo: Hlo, number: Value) -> list[Value]:
        runs = own_run(hlo, number, indices, index_dim), own_run(hlo, number, updates, dim)
        return hlo.like(op, [hlo.splat(target.shape, identity), *runs], indices_are_sorted=FALSE, unique_indices=FALSE)

    (total,) = hlo.reduce(
        threads.each(hlo, op, copies, partial), [neutral], [0], lambda hlo, *x: hlo.apply(reducer, *x)
    )
    return [hlo.apply(reducer, target, total)]
