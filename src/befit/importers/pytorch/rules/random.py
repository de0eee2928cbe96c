"""Random numbers. They have PyTorch's distributions, and come from befit's generator."""

from collections.abc import Callable

from befit.dialects.stablehlo.formula import Term, exp, maximum, minimum
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import top_k
from befit.importers.graphs.shared.networks import softmax
from befit.importers.graphs.shared.random import binomial, log_gamma, normal, poisson, uniform
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Variable
from befit.importers.pytorch.rules.operands import Operand, cast, terms, wide
from befit.ir import F32, F64, I1, I64, Type, Value
from befit.ir.dtypes import dtype_of, float_info

RULES = Rules()

Draw = Callable[..., Value]


@RULES.family({"rand": uniform, "randn": normal})
def _draw(draw: Draw, b: Lowering, state: Variable, shape: list[int], *, dtype: Type) -> Value:
    return draw(b, state, shape, dtype)


@RULES.family({"rand_like": uniform, "randn_like": normal})
def _draw_like(draw: Draw, b: Lowering, state: Variable, x: Value, *, dtype: Type) -> Value:
    return draw(b, state, x.shape, dtype)


@RULES.op("uniform")
def _uniform(b: Lowering, state: Variable, x: Value, low: Operand, high: Operand) -> Value:
    unit, first, last = terms(b, x.element, uniform(b, state, x.shape, x.element), low, high)
    return (first + unit * (last - first)).to(x.element).value


@RULES.op("normal_functional")
def _normal(b: Lowering, state: Variable, x: Value, centre: Operand, spread: Operand) -> Value:
    unit, shift, scale = terms(b, x.element, normal(b, state, x.shape, x.element), centre, spread)
    return (shift + unit * scale).to(x.element).value


@RULES.op("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor", "normal.float_float")
def _normal_around(
    b: Lowering, state: Variable, centre: Operand, spread: Operand, shape: list[int] | None = None, *, dtype: Type
) -> Value:
    model = b.add(cast(b, centre, dtype), cast(b, spread, dtype)) if shape is None else b.full(shape, 0, dtype)
    return _normal(b, state, model, centre, spread)


@RULES.op("exponential")
def _exponential(b: Lowering, state: Variable, x: Value, rate: float) -> Value:
    unit = uniform(b, state, x.shape, wide(x.element))
    return b.convert(b.divide(b.apply("log_plus_one", b.apply("negate", unit)), -rate), x.element)


def _positive(x: Term, element: Type) -> Term:
    return maximum(x, float(float_info(dtype_of(element)).tiny)).to(element)


@RULES.op("_standard_gamma")
def _gamma(b: Lowering, state: Variable, shape: Value) -> Value:
    return _positive(exp(log_gamma(b, state, Term(b, shape).to(F64))), shape.element).value


@RULES.op("_sample_dirichlet")
def _dirichlet(b: Lowering, state: Variable, concentration: Value) -> Value:
    """No share is 0 or 1."""
    shares, element = softmax(b, log_gamma(b, state, Term(b, concentration).to(F64)).value), concentration.element
    return minimum(_positive(Term(b, shares), element), 1 - float(float_info(dtype_of(element)).eps) / 2).value


@RULES.family({"poisson": poisson, "binomial": binomial})
def _count(draw: Callable[..., Term], b: Lowering, state: Variable, *parameters: Value, dtype: Type) -> Value:
    return draw(b, state, *(Term(b, x).to(F64) for x in b.broadcast(*parameters))).to(dtype).value


@RULES.op("randint_like", "randint_like.low_dtype")
def _integers_like(b: Lowering, state: Variable, x: Value, *bounds: int, dtype: Type) -> Value:
    low, high = (0, *bounds)[-2:]
    return _integers(b, state, low, high, list(x.shape), dtype=dtype)


@RULES.op("randint.low")
def _integers(b: Lowering, state: Variable, low: int, high: int, shape: list[int], *, dtype: Type) -> Value:
    return b.convert(b.add(b.convert(b.multiply(uniform(b, state, shape, F64), high - low), I64), low), dtype)


@RULES.op("randint")
def _integers_from_zero(b: Lowering, state: Variable, high: int, shape: list[int], *, dtype: Type) -> Value:
    return _integers(b, state, 0, high, shape, dtype=dtype)


@RULES.op("randperm")
def _permutation(b: Lowering, state: Variable, count: int, *, dtype: Type) -> Value:
    inputs = [uniform(b, state, [count], F64), b.iota([count], 0, I64)]
    return b.convert(b.sort(inputs, 0, lambda hlo, first, second, *_: hlo.compare("LT", first, second))[1], dtype)


@RULES.op("bernoulli", "bernoulli.p", "bernoulli.Tensor")
def _bernoulli(b: Lowering, state: Variable, x: Value, chance: Operand | None = None) -> Value:
    is_one = b.compare("LT", uniform(b, state, x.shape, F32), cast(b, x if chance is None else chance, F32))
    return b.convert(is_one, x.element)


@RULES.op("native_dropout")
def dropout(b: Lowering, state: Variable | None, x: Value, chance: float, train: bool | None) -> list[Value]:
    if state is None:
        return [x, b.full(x.shape, True, I1)]
    keeps = b.compare("GE", uniform(b, state, x.shape, F32), chance)
    factor = b.multiply(b.convert(keeps, wide(x.element)), 0 if chance == 1 else 1 / (1 - chance))
    return [b.convert(b.multiply(b.convert(x, factor.element), factor), x.element), keeps]


@RULES.op("multinomial")
def _multinomial(b: Lowering, state: Variable, weights: Value, count: int, replacement: bool) -> Value:
    """A race: each class waits for an exponential time, at the rate of its weight, and the first to arrive win."""
    *batch, classes = weights.shape
    shape = (*batch, count if replacement else 1, classes)
    waits = b.apply("negate", b.apply("log", uniform(b, state, shape, F64)))
    speeds = b.divide(b.reshape(b.convert(weights, F64), (*batch, 1, classes)), waits)
    return b.reshape(top_k(b, speeds, 1 if replacement else count, index_type=I64)[1], (*batch, count))
