"""The chlo dialect: special functions, and ops that broadcast. The rarer functions need SciPy."""

import math
from collections.abc import Callable

import numpy as np

from befit.errors import Error
from befit.ir import DenseElementsAttr, Operation
from befit.ir.dtypes import Array
from befit.reference import elementwise
from befit.reference.elementwise import Function, widened
from befit.reference.numbers import bits_of, convert, from_bits, kind, total_order, widen, width
from befit.reference.rules import Rule, in_dialect, result_dtype

NEEDS_SCIPY = frozenset(f"chlo.{name}" for name in ("bessel_i1e", "digamma", "erf_inv", "lgamma", "polygamma", "zeta"))


def _each(function: Callable[[float], float]) -> Function:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _from_scipy(name: str) -> Function:
    def call(*operands: Array) -> Array:
        try:
            import scipy.special
        except ImportError:
            raise Error(f"the reference interpreter needs SciPy for {name}: pip install scipy") from None
        return np.asarray(getattr(scipy.special, name)(*operands))

    return call


def _odd(function: Function) -> Function:
    return lambda x: np.copysign(function(x), x)


def _digamma(x: Array) -> Array:
    """SciPy's own reflection loses digits near the poles."""
    reflected = _from_scipy("digamma")(1 - x) - np.pi / np.tan(np.pi * (x - np.rint(x)))
    return np.where(x > 0, _from_scipy("digamma")(x), np.where(x == np.floor(x), np.nan, reflected))


def _is_odd_pole(order: Array, x: Array) -> Array:
    is_odd: Array = (x <= 0) & (x == np.floor(x)) & (order / 2 != np.floor(order / 2)) & (order != 1)
    return is_odd


def _zeta(s: Array, q: Array) -> Array:
    return np.select([_is_odd_pole(s, q), (s == np.inf) & (q > 1)], [np.nan, 0], _from_scipy("zeta")(s, q))


def _polygamma(n: Array, x: Array) -> Array:
    is_order = (n >= 0) & (n == np.floor(n)) & ~_is_odd_pole(n + 1, x)
    return np.where(is_order, np.where(n == 0, _digamma(x), _from_scipy("polygamma")(n, x)), np.nan)


def _next_after(op: Operation, x: Array, y: Array) -> Array:
    here, there = widen(x), widen(y)
    stepped = np.where((here < there) == (here > 0), bits_of(x) + np.uint64(1), bits_of(x) - np.uint64(1))
    smallest = np.where(there < 0, np.uint64(1 << (width(x.dtype) - 1) | 1), np.uint64(1))
    moved = from_bits(np.where(here == 0, smallest, stepped), x.dtype)
    return np.where(np.isnan(here), x, np.where(np.isnan(there) | (here == there), y, moved))


def _multiply_high(op: Operation, x: Array, y: Array) -> Array:
    high = (widen(x).astype(object) * widen(y).astype(object)) >> width(x.dtype)
    return convert(np.asarray(high, widen(x).dtype), x.dtype)


def _top_k(op: Operation, x: Array) -> list[Array]:
    keys = total_order(x) if kind(x.dtype) == "float" else widen(x)
    order = np.argsort(~keys, axis=-1, kind="stable")[..., : op.integer("k")]
    return [np.take_along_axis(x, order, -1), order.astype(np.int32)]


def _constant_like(op: Operation, x: Array) -> Array:
    value = getattr(op.attributes["value"], "value", None)
    if not isinstance(value, int | float):
        raise op.error("needs an integer or a float as its value")
    return np.broadcast_to(convert(np.asarray(value), x.dtype), x.shape)


def _broadcasting(rule: Rule) -> Rule:
    def broadcast(op: Operation, *operands: Array) -> Array:
        rank = max(x.ndim for x in operands)

        def aligned(x: Array) -> Array:
            axes = range(rank) if x.ndim == rank else op.integers("broadcast_dimensions", range(rank - x.ndim, rank))
            return np.expand_dims(
                x.transpose(np.argsort(axes)), tuple(axis for axis in range(rank) if axis not in axes)
            )

        return np.asarray(rule(op, *np.broadcast_arrays(*map(aligned, operands))))

    return broadcast


def _compare(op: Operation, x: Array, y: Array) -> Array:
    def spelled(name: str) -> str:
        return str(getattr(op.attributes.get(name), "body", "")).rstrip(">").split(" ")[-1]

    return elementwise.compare(x, y, spelled("comparison_direction"), spelled("compare_type") == "TOTALORDER")


LANEWISE = in_dialect(
    "chlo",
    {
        "acos": widened(np.arccos),
        "acosh": widened(np.arccosh),
        "asin": widened(np.arcsin),
        "asinh": widened(np.arcsinh),
        "atan": widened(np.arctan),
        "atanh": widened(np.arctanh),
        "bessel_i1e": widened(_odd(_from_scipy("i1e"))),
        "conj": widened(np.conj),
        "cosh": widened(np.cosh),
        "digamma": widened(_digamma),
        "erf": widened(_each(math.erf)),
        "erf_inv": widened(_odd(_from_scipy("erfinv"))),
        "erfc": widened(_each(math.erfc)),
        "is_inf": widened(np.isinf),
        "is_neg_inf": widened(np.isneginf),
        "is_pos_inf": widened(np.isposinf),
        "lgamma": widened(lambda x: np.where(np.isinf(x), np.inf, _from_scipy("gammaln")(x))),
        "mulhi": _multiply_high,
        "next_after": _next_after,
        "polygamma": widened(_polygamma),
        "sinh": widened(np.sinh),
        "square": widened(np.square),
        "tan": elementwise.RULES["stablehlo.tan"],
        "zeta": widened(_zeta),
    },
)

RULES: dict[str, Rule] = {
    **{
        f"chlo.broadcast_{name.partition('.')[2]}": _broadcasting(rule)
        for name, rule in (elementwise.RULES | LANEWISE | {"chlo.compare": _compare}).items()
    },
    "chlo.constant": lambda op: convert(op.get("value", DenseElementsAttr).array, result_dtype(op)),
    "chlo.constant_like": _constant_like,
    "chlo.top_k": _top_k,
}
