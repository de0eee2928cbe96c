"""Reductions, running totals and products of matrices."""

from collections.abc import Callable
from dataclasses import dataclass

from befit.dialects.stablehlo.builder import Body, Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import magnitude
from befit.importers.graphs.shared.linear_algebra import determinant
from befit.importers.graphs.shared.products import einsum, matmul
from befit.importers.graphs.shared.reductions import mean, position_of, reduce, running, widened
from befit.importers.graphs.table import Rules
from befit.importers.onnx.rules.elementwise import activated
from befit.importers.onnx.rules.shapes import axes_of
from befit.ir import F64, FloatType, Value
from befit.ir.dtypes import Array

RULES = Rules()

_Reducer = Callable[[Lowering, Value, list[int], bool], Value]


def _by(combine: Body, before: Callable[[Hlo, Value], Value] = lambda _, x: x, after: str = "") -> _Reducer:
    def reducer(b: Lowering, x: Value, axes: list[int], keeps: bool) -> Value:
        total = reduce(b, combine, before(b, x), axes, keeps)
        return b.apply(after, _as_floats(b, total)) if after else total

    return reducer


def _as_floats(b: Lowering, x: Value) -> Value:
    return x if isinstance(x.element, FloatType) else b.convert(x, F64)


def _log_sum_exp(b: Lowering, x: Value, axes: list[int], keeps: bool) -> Value:
    top = reduce(b, Hlo.maximum, x := _as_floats(b, x), axes, keep_dims=True)
    top = b.select(b.apply("is_finite", top), top, 0)
    total = reduce(b, Hlo.add, b.apply("exponential", b.subtract(x, top)), axes, keeps)
    return b.add(b.apply("log", total), b.reshape(top, total.shape))


_REDUCERS: dict[str, _Reducer] = {
    "Sum": _by(Hlo.add),
    "Prod": _by(Hlo.multiply),
    "Max": _by(Hlo.maximum),
    "Min": _by(Hlo.minimum),
    "Mean": lambda b, x, axes, keeps: mean(b, x, axes, keep_dims=keeps),
    "L1": _by(Hlo.add, magnitude),
    "L2": _by(Hlo.add, lambda b, x: b.multiply(x, x), "sqrt"),
    "SumSquare": _by(Hlo.add, lambda b, x: b.multiply(x, x)),
    "LogSum": _by(Hlo.add, after="log"),
    "LogSumExp": _log_sum_exp,
}


@RULES.family({f"Reduce{name}": reducer for name, reducer in _REDUCERS.items()})
def _reduce(
    reducer: _Reducer,
    b: Lowering,
    x: Value,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    along = (
        axes_of(b, axes, len(x.shape))
        if axes is not None and axes.size
        else []
        if noop_with_empty_axes
        else axes_of(b, None, len(x.shape))
    )
    return b.convert(reducer(b, widened(b, x), along, bool(keepdims)), x.element)


@RULES.family({"ArgMax": Hlo.maximum, "ArgMin": Hlo.minimum})
def _position(
    extreme: Body, b: Lowering, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = b.axis(axis, len(x.shape))
    at = position_of(extreme, b, b.reverse(x, [axis] * select_last_index), axis, nan_wins=True)
    at = b.subtract(x.shape[axis] - 1, at) if select_last_index else at
    return b.reshape(at, (*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :]))


@RULES.family({"CumSum": Hlo.add, "CumProd": Hlo.multiply})
def _running(combine: Body, b: Lowering, x: Value, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return running(combine, b, x, axis.item(), exclusive=bool(exclusive), reverse=bool(reverse))


RULES.op("MatMul")(matmul)


@RULES.op("Einsum")
def _einsum(b: Lowering, *operands: Value, equation: str) -> Value:
    return einsum(b, *operands, equation=equation, stretches=True)


@RULES.op("Det")
def _determinant(b: Lowering, x: Value) -> Value:
    return b.convert(determinant(b, widened(b, x)), x.element)


@dataclass(frozen=True)
class _Gemm:
    alpha: float = 1
    beta: float = 1
    trans_a: int = 0
    trans_b: int = 0


@RULES.op("Gemm")
def _scaled_product(b: Lowering, x: Value, y: Value, z: Value | None = None, *, how: _Gemm) -> Value:
    def scaled(term: Value, factor: float) -> Value:
        return term if factor == 1 else b.convert(b.multiply(_as_floats(b, term), factor), term.element)

    rows, right = "" if len(x.shape) == 1 else "i", "kj" if how.trans_b else "jk"
    left = f"j{rows}" if how.trans_a else f"{rows}j"
    product = scaled(einsum(b, x, y, equation=f"...{left},{right}->...{rows}k"), how.alpha)
    return product if z is None or how.beta == 0 else b.add(product, scaled(z, how.beta))


@RULES.op("com.microsoft.FusedGemm")
def _activated_product(
    b: Lowering,
    x: Value,
    y: Value,
    z: Value | None = None,
    *,
    how: _Gemm,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Value:
    return activated(b, _scaled_product(b, x, y, z, how=how), activation, [activation_alpha, activation_beta])
