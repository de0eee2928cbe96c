"""Bringing reductions into the forms that vectorise and run on several threads."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from befit.dialects import flow
from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.reducers import identity_of
from befit.dialects.stablehlo.windows import Window, window_of
from befit.ir import F32, F64, I32, I64, UNIT, Attribute, DenseArrayAttr, FloatType, Operation, TensorType, Value
from befit.ir.dtypes import Array, dtype_of
from befit.ir.rewriting import Rules
from befit.kernels.library import is_library_op
from befit.passes.simplify.matching import constant_of, inverse, made_by, splat_of, wide_dims
from befit.sizes import is_open, surely, typical

RULES: Rules[Hlo] = Rules()

_RUN_ALONG_MEMORY, _RUN_ACROSS_MEMORY = 8192, 256
"""How many elements one partial result of a long reduction takes in. Along memory, each lane gets only a share."""
_SHORTEST_ROW = 8
_MANY_TAPS = 16
_FEW_RESULTS = 16
_IS_PARTIAL = "befit.partial"


def stored(hlo: Hlo, value: Value, order: Sequence[int] = ()) -> Value:
    """The same value, but kept in memory, with its dimensions in this order there."""
    order = order or range(len(value.shape))
    laid_out = hlo.transpose(value, order)
    return hlo.transpose(laid_out if in_registers(value.type) else flow.stage(hlo, laid_out), inverse(order))


def _padded(hlo: Hlo, source: Value, filler: Value | float, window: Window) -> Value:
    low, high = [pair[0] for pair in window.padding], [pair[1] for pair in window.padding]
    return hlo.pad(source, filler, low, high, [dilation - 1 for dilation in window.base_dilations])


def windows_of(hlo: Hlo, source: Value, filler: Value | float, window: Window, order: Sequence[int] = ()) -> Value:
    """Pad `source`, and view it as [positions..., taps...].

    With an `order`, what is padded or transposed is first `stored`, so that no tap has to test where it lies.
    """
    padded = _padded(hlo, source, filler, window)
    if order and made_by(padded, "stablehlo.pad", "stablehlo.transpose"):
        padded = stored(hlo, padded, order)
    shape = (*window.positions(source.shape), *window.dimensions)
    steps = {"strides": DenseArrayAttr.of(window.strides), "dilations": DenseArrayAttr.of(window.window_dilations)}
    return hlo.create("flow.windows", [padded], [TensorType(shape, source.element)], dict(steps)).result


@RULES.on("stablehlo.reduce_window")
def pool_in_two_steps(hlo: Hlo, op: Operation) -> Value | None:
    """Windows that overlap share work: one axis goes first, or short pieces of a long window do."""
    identity, window, source = identity_of(op.body), window_of(op), op.operands[0]
    taps, axes = math.prod(window.dimensions), wide_dims(window.dimensions)
    if (
        identity is None
        or is_open(taps)
        or splat_of(op.operands[1]) != identity
        or taps < _MANY_TAPS
        or is_library_op(op)
    ):
        return None
    axis, shape, initial = axes[0], op.result.shape, op.operands[1]
    assert op.body.first
    reducer, ones = op.body.first.name, (1,) * len(shape)
    lists, plain = astuple(window)[:5], (ones, ones, ((0, 0),) * len(shape), ones, ones)

    def pool(value: Value, on_axis: Sequence[Any], elsewhere: Sequence[Any]) -> Value:
        sizes, *others = ([*rest[:axis], own[axis], *rest[axis + 1 :]] for own, rest in zip(on_axis, elsewhere))
        return hlo.reduce_window([value], [initial], sizes, lambda hlo, a, b: hlo.apply(reducer, a, b), *others)[0]

    if len(axes) > 1:
        between = math.prod((*source.shape[:axis], shape[axis], *source.shape[axis + 1 :]))
        work = between * (window.dimensions[axis] + 2) + math.prod(shape) * taps // window.dimensions[axis]
        pays = 2 * typical(work) <= typical(math.prod(shape)) * taps
        return pool(pool(source, lists, plain), plain, lists) if pays else None
    if (
        taps < 2 * _MANY_TAPS
        or max(window.strides) > 1
        or not surely(shape[axis] >= (1 if is_open(shape[axis]) else taps))
    ):
        return None
    padded, piece, step = _padded(hlo, source, initial, window), math.isqrt(taps), window.window_dilations[axis]

    def run(value: Value, start: int, size: int, step: int) -> Value:
        taken = hlo.slice_along(value, axis, start, None)
        return pool(taken, ([size] * len(shape), *plain[1:4], [step] * len(shape)), plain)

    whole = hlo.slice_along(run(run(padded, 0, piece, step), 0, taps // piece, piece * step), axis, 0, shape[axis])
    rest = taps % piece
    return hlo.apply(reducer, whole, run(padded, (taps - rest) * step, rest, step)) if rest else whole


def _pays_to_store_padded(source: Value, window: Window) -> bool:
    """Whether the taps along a row are many and meet its ends, or meet the holes of a dilation."""
    pad = made_by(source, "stablehlo.pad")
    has_holes = max(window.base_dilations) > 1 or (pad is not None and any(pad.integers("interior_padding")))
    taps = typical(window.dimensions[-1])
    return taps > 1 if has_holes else taps > 3 and window.padding[-1] != (0, 0)


@RULES.on("stablehlo.reduce_window")
def reduce_over_windows(hlo: Hlo, op: Operation) -> list[Value] | None:
    if is_library_op(op):
        return None
    count, rank = len(op.results), len(op.results[0].shape)
    inputs, initials = op.operands[:count], op.operands[count:]
    window = window_of(op)
    order = range(rank) if rank and _pays_to_store_padded(inputs[0], window) else ()
    views = [windows_of(hlo, source, initial, window, order) for source, initial in zip(inputs, initials)]
    body = op.clone()
    body.set_operands(())
    types, taps = [result.type for result in op.results], DenseArrayAttr.of(range(rank, 2 * rank))
    return hlo.emit("reduce", [*views, *initials], types, body.regions, dimensions=taps)


@RULES.on("stablehlo.reduce")
def split_long_reduction(hlo: Hlo, op: Operation) -> Value | None:
    """Partial results let threads share one long reduction, and keep the rounding error of a long sum small."""
    shape = op.operands[0].shape
    innermost = itertools.takewhile(op.integers("dimensions").__contains__, reversed(wide_dims(shape)))
    fills_vectors = typical(math.prod(shape[dim] for dim in innermost)) >= _SHORTEST_ROW
    return split_reduction(hlo, op, _RUN_ALONG_MEMORY if fills_vectors else _RUN_ACROSS_MEMORY, _FEW_RESULTS)


def split_reduction(hlo: Hlo, op: Operation, run: int, few_results: int) -> Value | None:
    """Into runs of about this length. One of open length is split only if its results are too few for the threads to
    share, since the kernel itself keeps an open sum accurate."""
    identity, dims, source = identity_of(op.body), op.integers("dimensions"), op.operands[0]
    if identity is None or in_registers(source.type) or not dims:
        return None
    count, results = math.prod(source.shape[dim] for dim in dims), op.result.tensor.size
    if is_open(count):
        if _IS_PARTIAL in op.attributes or is_open(results) or results > few_results:
            return None
        dim = max(dims, key=lambda dim: (is_open(source.shape[dim]), typical(source.shape[dim])))
        length = max(run // typical(math.prod(source.shape[each] for each in dims if each != dim)), 1)
        return _reduce_in_runs(hlo, op, identity, dim, length, dims, **{_IS_PARTIAL: UNIT})
    if count < 4 * run:
        return None
    # Cut the outermost reduced dimension that is needed to fill a run; those further out wait for the second step.
    inner, within = 1, list[int]()
    for dim in sorted(dims, reverse=True):
        within.insert(0, dim)
        if inner * source.shape[dim] >= run:
            break
        inner *= source.shape[dim]
    dim, size = within[0], source.shape[within[0]]
    wanted = max(1, run // inner)
    length = next((n for n in range(min(size, 2 * wanted), wanted // 2, -1) if size % n == 0), wanted)
    return _reduce_in_runs(hlo, op, identity, dim, length, within)


def _reduce_in_runs(
    hlo: Hlo, op: Operation, identity: Array, dim: int, length: int, within: Sequence[int], **marks: Attribute
) -> Value:
    """Cuts `dim` into runs. The first step reduces each run over the dimensions `within`, and the second all else."""
    (source, initial), size, neutral = op.operands, op.operands[0].shape[dim], hlo.constant(identity)
    whole, shape = size // length * length, (*source.shape[:dim], size // length, length, *source.shape[dim + 1 :])
    runs, first = hlo.reshape(hlo.slice_along(source, dim, 0, whole), shape), [each + (each >= dim) for each in within]
    second = [*sorted(set(op.integers("dimensions")).difference(within)), dim - sum(each < dim for each in within)]
    (partial,) = hlo.like(op, [runs, neutral], dimensions=DenseArrayAttr.of(first), **marks)
    (total,) = hlo.like(op, [partial, initial], dimensions=DenseArrayAttr.of(second), **marks)
    if whole == size:
        return total
    assert op.body.first
    (rest,) = hlo.like(op, [hlo.slice_along(source, dim, whole, size), neutral], **marks)
    return hlo.apply(op.body.first.name, total, rest)


def _spelled(value: Value) -> str:
    """A reducer's expression as text, with its arguments named by letter."""
    op = value.producer
    if op is None:
        return "aibj"[value.index]
    if op.name == "stablehlo.compare":
        is_usual = op.get("compare_type", EnumAttr, EnumAttr("", "")).value != "TOTALORDER"
        name = op.get("comparison_direction", EnumAttr).value if is_usual else "?"
    else:
        name = op.name.removeprefix("stablehlo.")
    return f"{name}({','.join(map(_spelled, op.operands))})"


def _first_extreme(order: str, wins: str) -> list[str]:
    wins = wins.format(order)
    return [f"select({wins},a,b)", f"select(or({wins},and(EQ(a,b),LT(i,j))),i,j)"]


@RULES.on("stablehlo.reduce")
def split_argmax(hlo: Hlo, op: Operation) -> list[Value] | None:
    """JAX's argmax and argmin, as two reductions whose order is free: the extreme, then the first place that has it."""
    dims = op.integers("dimensions")
    if len(op.results) != 2 or len(dims) != 1 or op.results[0].users or len(list(op.body)) > 12 or op.captures():
        return None
    values, places, first_value, first_place = op.operands
    spelled = list(map(_spelled, op.body.terminator.operands))
    order = next((order for order in ("GT", "LT") if spelled == _first_extreme(order, "or({}(a,b),NE(a,a))")), None)
    start, neutral = splat_of(first_place), splat_of(first_value)
    if (
        order is None
        or start != 0
        or neutral is None
        or places.element not in (I32, I64)
        or not _counts_along(places, dims[0])
    ):
        return None
    kept = [dim for dim in range(len(values.shape)) if dim != dims[0]]
    (extreme,) = hlo.reduce([values], [first_value], dims, Hlo.maximum if order == "GT" else Hlo.minimum)
    is_found = hlo.compare("EQ", values, hlo.broadcast_in_dim(extreme, values.shape, kept))
    if isinstance(values.element, FloatType):
        is_found = hlo.or_(is_found, hlo.compare("NE", values, values))
    nowhere = int(np.iinfo(dtype_of(places.element)).max)
    (place,) = hlo.reduce([hlo.select(is_found, places, nowhere)], [nowhere], dims, Hlo.minimum)
    initial_wins = hlo.or_(hlo.compare("EQ", extreme, first_value), bool(neutral != neutral))
    return [extreme, hlo.select(initial_wins, 0, place)]


@RULES.on("chlo.top_k")
def top_one(hlo: Hlo, op: Operation) -> list[Value] | None:
    """The greatest element needs no sort. As reductions, it fuses and runs along any axis."""
    (source,), last = op.operands, len(op.operands[0].shape) - 1
    integers = {F32: I32, F64: I64, I32: I32, I64: I64}.get(source.element)
    if op.integer("k") != 1 or integers is None:
        return None
    limits = np.iinfo(dtype_of(integers))

    def in_total_order(bits: Value) -> Value:
        """Negative floats count down where integers count up. This mapping is its own inverse."""
        if integers is source.element:
            return bits
        return hlo.apply("xor", bits, hlo.and_(hlo.apply("shift_right_arithmetic", bits, limits.bits - 1), limits.max))

    keys = in_total_order(hlo.bitcast(source, integers))
    (best,) = hlo.reduce([keys], [limits.min], [last], Hlo.maximum)
    is_found = hlo.compare("EQ", keys, hlo.broadcast_in_dim(best, keys.shape, range(last)))
    places = hlo.select(is_found, hlo.iota(keys.shape, last), keys.shape[last])
    (place,) = hlo.reduce([places], [keys.shape[last]], [last], Hlo.minimum)
    return [hlo.reshape(x, op.results[0].shape) for x in (hlo.bitcast(in_total_order(best), source.element), place)]


def _counts_along(value: Value, dim: int) -> bool:
    if iota := made_by(value, "stablehlo.iota"):
        return iota.integer("iota_dimension") == dim
    constant = constant_of(value)
    return (
        constant is not None
        and not is_open(*value.shape)
        and np.array_equal(constant.array, np.indices(value.shape)[dim])
    )
