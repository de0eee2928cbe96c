"""Ops on complex tensors as ops on their real and imaginary parts. `parts.py` sees to those that only move them."""

import functools
import operator
from collections.abc import Callable, Sequence

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import real_part
from befit.dialects.stablehlo.formula import Term, terms
from befit.dialects.stablehlo.reducers import combining_op
from befit.ir import F64, ComplexType, DenseElementsAttr, Operation, TensorType, Type, Value
from befit.ir.rewriting import Rule, Rules
from befit.passes.expand import complex_math as functions
from befit.passes.expand.complex_math import Complex
from befit.passes.expand.parts import split
from befit.passes.expand.products import product_like

RULES: Rules[Hlo] = Rules()

AT_BOUNDARIES: Rules[Hlo] = Rules()
"""For the glue that is left at the end, where a signature or a library op needs a tensor that is really complex."""

GLUE = ("stablehlo.complex", "stablehlo.imag", "stablehlo.real")

Function = Callable[..., Complex | Term]


def _turned(function: Callable[[Complex], Complex]) -> Function:
    """sin from sinh, and the like."""
    return lambda z: function(z.times_i()).over_i()


_IN_OWN_PRECISION: dict[str, Function] = {
    "chlo.conj": lambda z: Complex(z.re, -z.im),
    "chlo.square": functions.square,
    "stablehlo.abs": abs,
    "stablehlo.add": operator.add,
    "stablehlo.clamp": lambda low, z, high: functions.minimum(functions.maximum(z, low), high),
    "stablehlo.maximum": functions.maximum,
    "stablehlo.minimum": functions.minimum,
    "stablehlo.multiply": operator.mul,
    "stablehlo.negate": operator.neg,
    "stablehlo.subtract": operator.sub,
}
_IN_FLOAT64: dict[str, Function] = {
    "chlo.acos": functions.acos,
    "chlo.acosh": functions.acosh,
    "chlo.asin": functions.asin,
    "chlo.asinh": _turned(functions.asin),
    "chlo.atan": _turned(functions.atanh),
    "chlo.atanh": functions.atanh,
    "chlo.cosh": functions.cosh,
    "chlo.sinh": functions.sinh,
    "stablehlo.atan2": functions.atan2,
    "stablehlo.cbrt": functions.cbrt,
    "stablehlo.cosine": lambda z: functions.cosh(z.times_i()),
    "stablehlo.divide": operator.truediv,
    "stablehlo.exponential": functions.exp,
    "stablehlo.exponential_minus_one": functions.expm1,
    "stablehlo.log": functions.log,
    "stablehlo.log_plus_one": functions.log1p,
    "stablehlo.logistic": functions.logistic,
    "stablehlo.power": functions.power,
    "stablehlo.remainder": functions.remainder,
    "stablehlo.rsqrt": lambda z: z.full(1) / functions.sqrt(z),
    "stablehlo.sign": functions.sign,
    "stablehlo.sine": _turned(functions.sinh),
    "stablehlo.sqrt": functions.sqrt,
    "stablehlo.tan": _turned(functions.tanh),
    "stablehlo.tanh": functions.tanh,
}


def _is_complex(value: Value) -> bool:
    return isinstance(value.type, TensorType) and isinstance(value.element, ComplexType)


def _on_complex(*names: str) -> Callable[[Rule[Hlo]], Rule[Hlo]]:
    """Add a rule for those ops of these names that take or give a complex tensor."""

    def add(rule: Rule[Hlo]) -> Rule[Hlo]:
        @RULES.on(*names)
        @functools.wraps(rule)
        def if_complex(hlo: Hlo, op: Operation) -> Value | Sequence[Value] | None:
            return rule(hlo, op) if any(map(_is_complex, op.operands + op.results)) else None

        return rule

    return add


def _pair(hlo: Hlo, value: Value, element: Type) -> Complex:
    if _is_complex(value):
        return Complex(*(part.to(element) for part in terms(hlo, split(hlo, value))))
    real = Term(hlo, value).to(element)
    return Complex(real, real.full(0))


def _result(hlo: Hlo, op: Operation, z: Complex | Term) -> Value:
    element = real_part(op.result.element)
    if isinstance(z, Term):
        return z.to(element).value
    return hlo.apply("complex", z.re.to(element).value, z.im.to(element).value)


@_on_complex(*_IN_OWN_PRECISION, *_IN_FLOAT64)
def _function(hlo: Hlo, op: Operation) -> Value:
    """complex64 goes through float64 where one part of a result may be far smaller than the other."""
    element = F64 if op.name in _IN_FLOAT64 else real_part(op.result.element)
    function = _IN_FLOAT64.get(op.name) or _IN_OWN_PRECISION[op.name]
    return _result(hlo, op, function(*(_pair(hlo, value, element) for value in op.operands)))


@_on_complex("stablehlo.compare")
def _compare(hlo: Hlo, op: Operation) -> Value:
    z, w = (_pair(hlo, value, real_part(value.element)) for value in op.operands)
    return functions.compare(op.get("comparison_direction", EnumAttr).value, z, w).value


@_on_complex("stablehlo.convert")
def _convert(hlo: Hlo, op: Operation) -> Value:
    z = _pair(hlo, op.operands[0], real_part(op.result.element))
    return _result(hlo, op, z if _is_complex(op.result) else z.re)


@_on_complex("stablehlo.constant")
def _constant(hlo: Hlo, op: Operation) -> Value:
    value = op.get("value", DenseElementsAttr)
    array, make = (
        (value.first, functools.partial(hlo.splat, op.result.shape)) if value.is_splat else (value.array, hlo.constant)
    )
    return hlo.single("complex", make(array.real), make(array.imag))


@_on_complex("stablehlo.iota")
def _iota(hlo: Hlo, op: Operation) -> Value:
    counts = hlo.iota(op.result.shape, op.integer("iota_dimension"), real_part(op.result.element))
    return hlo.convert(counts, op.result.element)


@_on_complex("stablehlo.convolution", "stablehlo.dot_general")
def _product(hlo: Hlo, op: Operation) -> Value:
    element = real_part(op.result.element)
    z, w = (_pair(hlo, value, element) for value in op.operands)

    def times(x: Term, y: Term) -> Term:
        return Term(hlo, product_like(hlo, op, x.value, y.value, element))

    real = times(z.re, w.re) - times(z.im, w.im)
    return _result(hlo, op, Complex(real, times(z.re, w.im) + times(z.im, w.re)) if _is_complex(op.result) else real)


@_on_complex("stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.scatter")
def _sum(hlo: Hlo, op: Operation) -> Value | None:
    """Two plain sums are faster than one reduction with two results."""
    if (step := combining_op(op.body)) is None or step.name != "stablehlo.add":
        return None
    part = TensorType((), real_part(op.result.element))
    columns = [split(hlo, value) if _is_complex(value) else [value] * 2 for value in op.operands]
    sums = [hlo.emit(op.name, x, [part], [hlo.region([part] * 2, Hlo.add)], **op.attributes)[0] for x in zip(*columns)]
    return hlo.single("complex", *sums)


@_on_complex("stablehlo.bitcast_convert")
def _bitcast(hlo: Hlo, op: Operation) -> Value | None:
    """Leaves only the bitcasts between a complex tensor and its pairs."""
    (source,), result = op.operands, op.result
    if source.element is result.element:
        return source
    if source.element is real_part(result.element) or result.element is real_part(source.element):
        return None
    pairs = hlo.bitcast(source, real_part(source.element))
    wanted = TensorType((*result.shape, 2), real_part(result.element)) if _is_complex(result) else result.tensor
    ratio = pairs.tensor.size // max(wanted.size, 1)
    regrouped = hlo.bitcast(hlo.reshape(pairs, [-1, ratio] if ratio > 1 else [-1]), wanted.element)
    return hlo.bitcast(hlo.reshape(regrouped, wanted.shape), result.element)


@RULES.on("stablehlo.imag", "stablehlo.real")
def _part(hlo: Hlo, op: Operation) -> Value | None:
    (value,), is_imaginary = op.operands, op.name == "stablehlo.imag"
    if not _is_complex(value):
        return hlo.full_like(value, 0) if is_imaginary else value
    source = value.producer
    return source.operands[is_imaginary] if source and source.name == "stablehlo.complex" else None


@AT_BOUNDARIES.on("stablehlo.imag", "stablehlo.real")
def _part_of_pairs(hlo: Hlo, op: Operation) -> Value:
    pairs, at = hlo.bitcast(op.operands[0], op.result.element), int(op.name == "stablehlo.imag")
    return hlo.reshape(hlo.slice_along(pairs, -1, at, at + 1), op.result.shape)


@AT_BOUNDARIES.on("stablehlo.complex")
def _interleave(hlo: Hlo, op: Operation) -> Value:
    shape = op.result.shape
    pairs = hlo.concatenate([hlo.reshape(part, (*shape, 1)) for part in op.operands], len(shape))
    return hlo.bitcast(pairs, op.result.element)
