"""Drawing numbers. Each draw moves the state on, so no two calls give the same."""

import math
from collections.abc import Callable, Sequence

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, apply, exp, floor, is_finite, log, log1p, maximum, sqrt, terms, where
from befit.importers.graphs.control import loop
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.reductions import reduce
from befit.importers.graphs.values import Symbolic, Variable
from befit.ir import F32, F64, IntegerType, TensorType, Type, Value
from befit.ir.dtypes import dtype_of, float_info


def uniform(b: Lowering, state: Variable, shape: Sequence[int], element: Type) -> Value:
    """From [0, 1), with as many random bits as the type can hold."""
    wide, width = F64 if element is F64 else F32, 64  # narrower bits come in pairs, which an open size cannot count
    digits = float_info(dtype_of(element)).nmant + 1
    types = [state.value.type, TensorType(tuple(shape), IntegerType(width, "u"))]
    algorithm = {"rng_algorithm": EnumAttr("rng_algorithm", "THREE_FRY")}
    state.value, bits = b.create("stablehlo.rng_bit_generator", [state.value], types, dict(algorithm)).results
    whole = b.convert(b.apply("shift_right_logical", bits, width - digits), wide)
    return b.convert(b.multiply(whole, 2.0**-digits), element)


def normal(b: Lowering, state: Variable, shape: Sequence[int], element: Type) -> Value:
    wide = F64 if element is F64 else F32
    half_step = float(float_info(dtype_of(wide)).eps) / 2
    inside = b.add(b.subtract(b.multiply(uniform(b, state, shape, wide), 2), 1), half_step)  # neither -1 nor 1
    return b.convert(b.multiply(b.apply("chlo.erf_inv", inside), math.sqrt(2)), element)


def _while_any(b: Lowering, state: Variable, step: Callable[..., Sequence[Term]], *start: Term) -> list[Term]:
    """`step` takes a builder and the terms. The loop goes on while any element of the first is above 0."""

    def goes_on(b: Lowering, _: Variable, left: Value, *rest: Value) -> list[Value]:
        return [reduce(b, Hlo.or_, b.compare("GT", left, 0), range(len(left.shape)))]

    def body(b: Lowering, _: Variable, *values: Value) -> list[Symbolic]:
        return [state, *(term.value for term in step(b, *terms(b, values)))]

    return terms(b, loop(b, state, *(term.value for term in start), cond=goes_on, body=body)[1:])


def log_gamma(b: Lowering, state: Variable, shape: Term) -> Term:
    """The logarithms of draws from the gamma distribution, in float64, since for a small shape the draws underflow.

    Marsaglia and Tsang's rejection needs a shape of at least 1. A smaller one is raised by 1, and its draw scaled back.
    """
    sizes = shape.value.shape
    base = where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(b: Lowering, left: Term, drawn: Term) -> list[Term]:
        d, x, unit = terms(b, [base.value, normal(b, state, sizes, F64), uniform(b, state, sizes, F64)])
        root = x / sqrt(d * 9) + 1
        cube = root * root * root
        is_rejected = (root <= 0) | (log(unit) >= x * x / 2 + d * (1 - cube + log(cube)))
        return [where(is_rejected, left, 0), where(left > 0, log(d * cube), drawn)]

    _, drawn = _while_any(b, state, attempt, shape.full(1), shape.full(0))
    return where(shape < 1, drawn + log1p(-Term(b, uniform(b, state, sizes, F64))) / shape, drawn)


def binomial(b: Lowering, state: Variable, trials: Term, chance: Term) -> Term:
    """How many of so many uniform numbers lie below the chance. Their median has a beta distribution, and once it is
    drawn, only one half of them is still in doubt."""

    def halve(b: Lowering, left: Term, chance: Term, count: Term) -> list[Term]:
        rank = floor(left / 2) + 1
        median = apply("logistic", log_gamma(b, state, rank) - log_gamma(b, state, maximum(left + 1 - rank, 1)))
        is_below = (median < chance) & (left > 0)
        rest = where(is_below, (chance - median) / (1 - median), chance / median)
        return [where(is_below, left - rank, rank - 1), rest, where(is_below, count + rank, count)]

    start = where(is_finite(trials), floor(maximum(trials, 0)), 0)
    count = _while_any(b, state, halve, start, chance, trials.full(0))[2]
    return where(is_finite(trials + chance), count, math.nan)


def poisson(b: Lowering, state: Variable, rate: Term) -> Term:
    """The events of a process in so much time. The wait for most of them is one draw from a gamma distribution. Once a
    wait ends too late, the events before its last are spread evenly over it."""

    def wait(b: Lowering, left: Term, count: Term, trials: Term, chance: Term) -> list[Term]:
        events = maximum(floor(left * 0.875), 1)
        time = exp(log_gamma(b, state, events))
        is_early = time < left
        is_late = (left > 0) & ~is_early
        rest = where(is_late, events - 1, trials), where(is_late, left / time, chance)
        return [where(is_early, left - time, 0), where(is_early, count + events, count), *rest]

    _, count, trials, chance = _while_any(b, state, wait, where(is_finite(rate), rate, 0), *[rate.full(0)] * 3)
    return where(is_finite(rate), count + binomial(b, state, trials, chance), rate)
