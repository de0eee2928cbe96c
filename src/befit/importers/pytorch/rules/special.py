"""The functions of `torch.special`. They are computed in float64, and rounded once."""

import functools
from collections.abc import Callable

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply, is_inf, sin, terms, where
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared import special
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules import operands
from befit.importers.pytorch.rules.operands import Operand
from befit.ir import F64, Type, Value

RULES = Rules()

_Recurrence = Callable[[Term, Term, Term, Term], Term]
"""From x, a degree, and the polynomials of that degree and the one before, to the next."""


def _polynomial(linear: Callable[[Term], Term], recurrence: _Recurrence, x: Term, degree: Term) -> Term:
    """A degree is rounded towards zero, and a negative one gives 0."""
    hlo = x.hlo
    x, degree = terms(hlo, hlo.broadcast(x.value, where(is_inf(degree), -1, degree).value))
    (most,) = hlo.reduce([where(degree > 0, degree, 0).value], [0], range(len(x.value.shape)), Hlo.maximum)

    def step(hlo: Hlo, *state: Value) -> list[Value]:
        k, last, before, at, wanted = terms(hlo, [*state, x.value, degree.value])
        return [(k + 1).value, where(k + 1 <= wanted, recurrence(at, k, last, before), last).value, last.value]

    start = [hlo.constant(1, F64), linear(x).value, x.full(1).value]
    _, last, _ = hlo.while_(start, lambda hlo, k, *_: hlo.compare("LT", k, most), step)
    return where(degree >= 1, Term(hlo, last), (degree > -1).to(F64))


def _chebyshev(slope: int, offset: int, is_shifted: bool, x: Term, degree: Term) -> Term:
    at = x * 2 - 1 if is_shifted else x
    return _polynomial(lambda x: x * slope + offset, lambda x, k, last, before: x * 2 * last - before, at, degree)


_RECURRENCES: dict[str, tuple[Callable[[Term], Term], _Recurrence]] = {
    "hermite_polynomial_h": (lambda x: x * 2, lambda x, k, last, before: (x * last - k * before) * 2),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, last, before: x * last - k * before),
    "laguerre_polynomial_l": (lambda x: 1 - x, lambda x, k, p, before: ((k * 2 + 1 - x) * p - k * before) / (k + 1)),
    "legendre_polynomial_p": (lambda x: x, lambda x, k, p, before: ((k * 2 + 1) * x * p - k * before) / (k + 1)),
}
_POLYNOMIALS = {name: functools.partial(_polynomial, *how) for name, how in _RECURRENCES.items()} | {
    f"{shifted}chebyshev_polynomial_{kind}": functools.partial(_chebyshev, slope, offset, bool(shifted))
    for kind, (slope, offset) in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items()
    for shifted in ("", "shifted_")
}
_BESSEL = {
    "special_i{}e": special.scaled_bessel_i,
    "special_modified_bessel_i{}": special.bessel_i,
    "special_modified_bessel_k{}": special.bessel_k,
    "special_scaled_modified_bessel_k{}": special.scaled_bessel_k,
    "special_bessel_j{}": special.bessel_j,
    "special_bessel_y{}": special.bessel_y,
}


def _polygamma(order: Term, x: Term) -> Term:
    return where(order.equals(0) & x.equals(0), -1 / x, apply("chlo.polygamma", order, x))


_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{name.format(n): functools.partial(function, n) for name, function in _BESSEL.items() for n in (0, 1)},
    **{f"special_{name}{kind}": each for name, each in _POLYNOMIALS.items() for kind in ("", ".n_scalar", ".x_scalar")},
    **{f"special_zeta{kind}": functools.partial(apply, "chlo.zeta") for kind in ("", ".self_scalar", ".other_scalar")},
    "i0": functools.partial(special.bessel_i, 0),
    "special_i1": functools.partial(special.bessel_i, 1),
    "special_spherical_bessel_j0": lambda x: where(x.equals(0), 1, where(is_inf(x), 0, sin(x) / x)),
    "special_erfcx": special.erfcx,
    "special_ndtri": special.normal_quantile,
    "igamma": functools.partial(special.incomplete_gamma, False),
    "igammac": functools.partial(special.incomplete_gamma, True),
    "polygamma": _polygamma,
}


@RULES.family(_FUNCTIONS)
def _special(function: Callable[..., Term], b: Lowering, *given: Operand, dtype: Type) -> Value:
    return function(*(x.to(F64) for x in operands.terms(b, dtype, *given))).to(dtype).value
