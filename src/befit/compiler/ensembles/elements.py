"""Ops written out element by element. A tensor is an array of terms, with a size of 1 in the members' dimension."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from befit.compiler.ensembles.axes import MemberDims
from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.formula import Term, where
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import F32, F64, I32, I64, Block, IntegerType, Operation, TensorType, Value
from befit.ir.dtypes import Array
from befit.kernels.lookups import as_gather, part_dims
from befit.kernels.views import AFFINE_VIEWS, OVERLAYS, element_numbers, grouped
from befit.passes.simplify.matching import splat_of, terms_of

_VIEWS = AFFINE_VIEWS | OVERLAYS | {"stablehlo.reshape"}

Starts = Mapping[int, Term]
"""An index that is data, for some dimensions."""


def op_count(op: Operation, sizes: Sequence[int]) -> int | None:
    """`sizes` are a member's elements in each operand and result. None if the op cannot be written out."""
    name = op.name.removeprefix("stablehlo.")
    if op.name in ELEMENTWISE or (name == "bitcast_convert" and sizes[0] == sizes[1]):
        return sizes[-1]
    if op.name in _VIEWS:
        return 0
    if name == "dot_general":
        is_plain = {x.element for x in (*op.operands, op.result)} in ({F32}, {F64}, {I32}, {I64})
        return sizes[-1] * terms_of(op) if is_plain else None
    if op.regions and not _is_elementwise(op):
        return None
    if name == "reduce":
        return sizes[0] * len(list(op.body))
    if name in ("dynamic_slice", "dynamic_update_slice", "gather") or (name == "scatter" and len(op.results) == 1):
        part = {"dynamic_update_slice": 1, "scatter": 2}.get(name, -1)
        lookups = sizes[1] if name in ("gather", "scatter") else 1
        return sizes[part] + sizes[0] * lookups * (1 + (name == "scatter"))
    return None


def _is_elementwise(op: Operation) -> bool:
    """Whether its body has only such ops, on the very types that the op is given."""
    steps, arguments = list(op.body)[:-1], op.body.arguments
    is_plain = (
        all(step.name in ELEMENTWISE or step.name == "stablehlo.constant" for step in steps) and not op.captures()
    )
    return is_plain and all(x.element is y.element for x, y in zip(op.operands[: len(op.results)], arguments))


def unroll(op: Operation, operands: list[Array], dims: MemberDims) -> Sequence[Array]:
    first, dim = operands[0], dims[op.results[0]]
    shape = tuple(1 if at == dim else size for at, size in enumerate(op.results[0].shape))
    if op.name in _VIEWS:
        flat = np.concatenate([np.broadcast_to(x, value.shape).ravel() for x, value in zip(operands, op.operands)])
        return [flat[element_numbers(op).take([0], dim)]]
    match op.name.removeprefix("stablehlo."):
        case "reduce":
            return _reduce(op, operands)
        case "dot_general":
            return [_dot(op, *operands)]
        case "dynamic_slice":
            starts = _moving(operands[1:], first.shape, shape)
            return [_tabulated(shape, lambda place: _take(first, list(place), starts, shape))]
        case "dynamic_update_slice":
            result, update = first.copy(), operands[1]
            starts = _moving(operands[2:], shape, update.shape)
            for corner in itertools.product(*(range(shape[dim] - update.shape[dim] + 1) for dim in range(len(shape)))):
                tests = [
                    _is_clamped_to(start, corner[dim], shape[dim] - update.shape[dim]) for dim, start in starts.items()
                ]
                window = tuple(slice(at, at + size) for at, size in zip(corner, update.shape))
                result[window] = chosen(tests, update, result[window])
            return [result]
        case "gather":
            sizes, places = op.integers("slice_sizes"), _indexed(op, operands[1], shape)
            return [np.array([_take(first, place, starts, sizes) for _, place, starts in places], object)]
        case "scatter":
            result, updates = first.copy(), operands[2]
            for at, place, starts in _indexed(op, operands[1], updates.shape):
                _put(result, place, starts, updates[at], op.body)
            return [result]
    hlo, rows = first.flat[0].hlo, zip(*(np.broadcast_to(x, shape).flat for x in operands))
    once = functools.cache(lambda *values: _like(op, [Term(hlo, value) for value in values]))
    return [np.array([once(*(term.value for term in row)) for row in rows], object)]


def _like(op: Operation, operands: Sequence[Term]) -> Term:
    hlo, type = operands[0].hlo, TensorType(operands[0].value.shape, op.result.element)
    return Term(hlo, hlo.create(op.name, [x.value for x in operands], [type], dict(op.attributes)).result)


def _run(body: Block, arguments: Sequence[Term]) -> list[Term]:
    hlo, terms = arguments[0].hlo, dict[Value, Term](zip(body.arguments, arguments))
    for op in list(body)[:-1]:
        if (number := splat_of(op.result)) is not None:
            terms[op.result] = Term(hlo, hlo.constant(np.broadcast_to(number, arguments[0].value.shape)))
        else:
            terms[op.result] = _like(op, [terms[x] for x in op.operands])
    return [terms[x] for x in body.terminator.operands]


def _tabulated(shape: tuple[int, ...], element: Callable[[tuple[int, ...]], Term]) -> Array:
    return np.array([element(place) for place in np.ndindex(shape)], object)


def _reduce(op: Operation, operands: list[Array]) -> list[Array]:
    count, identity, initial = len(op.results), identity_of(op.body), splat_of(op.operands[-1])
    inputs = np.stack([grouped(x, sorted(op.integers("dimensions"))).T for x in operands[:count]], -1)
    starts = [] if identity is not None and identity == initial else [[x.item() for x in operands[count:]]]
    totals = [functools.reduce(lambda a, b: _run(op.body, [*a, *b]), [*starts, *map(list, row)]) for row in inputs]
    return list(np.array(totals, object).T)


def _dot(op: Operation, left: Array, right: Array) -> Array:
    numbers = op.get("dot_dimension_numbers", DotDimensions)
    left = grouped(left, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    right = grouped(right, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)
    pairs = (pair for a, b in zip(left, right) for pair in itertools.product(a.T, b.T))
    return np.array([functools.reduce(operator.add, row * column) for row, column in pairs], object)


# An index that is data chooses among all the places that it can name.


def chosen(tests: Sequence[Term], new: Array, old: Array) -> Array:
    """`new` where all the tests hold."""
    if not tests:
        return new
    holds = functools.reduce(operator.and_, tests)
    return np.array([where(holds, *pair) for pair in zip(new.flat, old.flat)], object).reshape(new.shape)


def _moving(starts: Sequence[Array], whole: Sequence[int], part: Sequence[int]) -> Starts:
    return {dim: start.item() for dim, start in enumerate(starts) if whole[dim] > part[dim]}


def _is_clamped_to(start: Term, at: int, greatest: int) -> Term:
    if not _can_hold(start, at):
        return start.differs(start)
    return start <= 0 if at == 0 else start >= at if at == greatest else start.equals(at)


def _indexed(
    op: Operation, vectors: Array, shape: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], list[int], Starts]]:
    """Each place of a gather's result or a scatter's updates, with where it lies in the source, but for its starts."""
    dims, numbers, rank = part_dims(op), as_gather(op), len(op.operands[0].shape)
    for at in np.ndindex(shape):
        place = {dim.source: step for dim, step in zip(dims, at)}
        batch = [step for dim, step in zip(dims, at) if dim.indices is not None]
        vector = np.moveaxis(vectors[..., None], numbers.index_vector_dim, -1)[tuple(batch)].ravel()
        yield at, [place.get(dim, 0) for dim in range(rank)], dict(zip(numbers.start_index_map, vector))


def _take(source: Array, place: list[int], starts: Starts, sizes: Sequence[int]) -> Term:
    """The starts are clamped, so that a window of these sizes lies inside."""
    if not starts:
        found: Term = source[tuple(place)]
        return found
    (dim, start), *others = starts.items()
    shifted = (
        [*place[:dim], place[dim] + at, *place[dim + 1 :]] for at in range(max(source.shape[dim] - sizes[dim], 0) + 1)
    )
    result, *further = (_take(source, each, dict(others), sizes) for each in shifted)
    for at, candidate in enumerate(further, 1):
        if _can_hold(start, at):
            result = where(start >= at, candidate, result)
    return result


def _put(target: Array, place: Sequence[int], starts: Starts, new: Term, combine: Block) -> None:
    """An element that falls outside is dropped."""
    for hit in itertools.product(
        *(range(size) if dim in starts else [place[dim]] for dim, size in enumerate(target.shape))
    ):
        if all(_can_hold(start, hit[dim] - place[dim]) for dim, start in starts.items()):
            tests = [start.equals(hit[dim] - place[dim]) for dim, start in starts.items()]
            (value,) = _run(combine, [target[hit], new])
            target[hit] = chosen(tests, np.array(value), np.array(target[hit])).item()


def _can_hold(index: Term, number: int) -> bool:
    assert isinstance(index.element, IntegerType)
    least = 0 if index.element.sign == "u" else -(1 << index.element.width - 1)
    return least <= number < least + (1 << index.element.width)
