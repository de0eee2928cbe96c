import math

import ml_dtypes
import numpy as np
import pytest

from befit import Error, reference
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Block, FloatType, IntegerAttr
from befit.ir.dtypes import dtype_of, element_of
from befit.ir.types import FLOAT_WIDTHS
from tests.codegen.arithmetic.accuracy import special_values
from tests.codegen.arithmetic.lanes import BASELINE, HOST, assert_identical, pairs, run

INTEGERS = [np.dtype(f"{sign}int{width}") for sign in ("", "u") for width in (2, 4, 8, 16, 32, 64)]
SMALL_FLOATS = [dtype_of(FloatType(name)) for name, width in FLOAT_WIDTHS.items() if width <= 16]
DIRECTIONS = {"EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edge_integers(dtype):
    info = ml_dtypes.iinfo(dtype)
    near = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, 1000, 123456789, info.max // 3, info.max]
    return sorted({x for size in near for x in (size, -size, info.min) if info.min <= x <= info.max})


def wrapped(values, dtype):
    info = ml_dtypes.iinfo(dtype)
    return [(value - info.min) % 2**info.bits + info.min for value in values]


def every_code(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_rules(width):
    mask = 2**width - 1
    return {
        "add": lambda a, b: a + b,
        "subtract": lambda a, b: a - b,
        "multiply": lambda a, b: a * b,
        "divide": lambda a, b: truncated(a, b) if b else -1,
        "remainder": lambda a, b: a - b * truncated(a, b) if b else a,
        "power": lambda a, b: pow(a, abs(b), mask + 1) if b >= 0 or abs(a) == 1 else 0,
        "maximum": max,
        "minimum": min,
        "xor": lambda a, b: a ^ b,
        "shift_left": lambda a, b: a << min(b & mask, width),
        "shift_right_logical": lambda a, b: (a & mask) >> min(b & mask, width),
        "shift_right_arithmetic": lambda a, b: wrapped([a], f"int{width}")[0] >> min(b & mask, width),
        "negate": lambda a: -a,
        "not": lambda a: ~a,
        "popcnt": lambda a: (a & mask).bit_count(),
        "count_leading_zeros": lambda a: width - (a & mask).bit_length(),
    }


@pytest.mark.parametrize("lanes", [1, 7])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_ops_on_the_edges_of_their_range(dtype, lanes):
    rules = integer_rules(ml_dtypes.iinfo(dtype).bits)
    if not dtype.name.startswith("u"):
        rules |= {"abs": lambda a: abs(a), "sign": lambda a: (a > 0) - (a < 0)}
    arity = {name: rule.__code__.co_argcount if hasattr(rule, "__code__") else 2 for name, rule in rules.items()}
    arrays = pairs(np.array(edge_integers(dtype), dtype))

    def body(hlo, *xs):
        return [*(hlo.apply(name, *xs[: arity[name]]) for name in rules), hlo.compare("LT", *xs)]

    *results, less = run(body, *arrays, lanes=lanes)
    a, b = (array.tolist() for array in arrays)
    assert less.tolist() == [x < y for x, y in zip(a, b)]
    for (name, rule), result in zip(rules.items(), results):
        assert result.tolist() == wrapped(map(rule, *[a, b][: arity[name]]), dtype), name


def test_division_by_a_constant():
    x = np.array(edge_integers(np.int32), np.int32)
    by_seven, by_minus_one, by_zero = run(lambda hlo, x: [hlo.divide(x, divisor) for divisor in (7, -1, 0)], x)
    assert by_seven.tolist() == [truncated(value, 7) for value in x.tolist()]
    assert_identical(by_minus_one, -x)
    assert set(by_zero) == {-1}


def test_booleans():
    a, b = pairs(np.array([False, True]))
    rules = {"add": a | b, "multiply": a & b, "maximum": a | b, "minimum": a & b, "xor": a ^ b}
    *results, less = run(lambda hlo, a, b: [*(hlo.apply(name, a, b) for name in rules), hlo.compare("LT", a, b)], a, b)
    assert_identical(np.array([*results, less]), np.array([*rules.values(), a < b]))


def ieee_maximum(a, b):
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


@pytest.mark.parametrize(("lanes", "target"), [(1, HOST), (5, HOST), (4, BASELINE)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_exact_float_ops(dtype, lanes, target):
    a, b = pairs(np.concatenate([special_values(dtype), np.array([1.5, -3.5, np.nextafter(dtype(0.5), 0)], dtype)]))
    binary = {"add": a + b, "divide": a / b, "maximum": ieee_maximum(a, b), "minimum": -ieee_maximum(-a, -b)}
    unary = {
        "floor": np.floor(a),
        "ceil": np.ceil(a),
        "round_nearest_even": np.rint(a),
        "round_nearest_afz": np.where(abs(a - np.trunc(a)) >= 0.5, np.trunc(a) + np.sign(a), np.trunc(a)),
        "sign": np.where(a == 0, a, np.sign(a)),
        "sqrt": np.sqrt(a),
        "is_finite": np.isfinite(a),
    }

    def body(hlo, a, b):
        comparisons = [hlo.compare(direction, a, b) for direction in DIRECTIONS]
        return [*(hlo.apply(name, a, b) for name in binary), *(hlo.apply(name, a) for name in unary), *comparisons]

    expected = binary | unary | {direction: rule(a, b) for direction, rule in DIRECTIONS.items()}
    for (name, wanted), actual in zip(expected.items(), run(body, a, b, lanes=lanes, target=target), strict=True):
        assert_identical(actual, wanted, name)


@pytest.mark.parametrize("bound", [0.0, -0.0, 6.0, -np.inf, np.nan])
def test_maximum_and_minimum_with_a_constant(bound):
    x = special_values(np.float32)
    y = np.full_like(x, bound)
    higher, lower = run(lambda hlo, x: [hlo.maximum(x, bound), hlo.minimum(bound, x)], x)
    assert_identical(higher, ieee_maximum(x, y))
    assert_identical(lower, -ieee_maximum(-x, -y))


def test_clamp_keeps_nan():
    x = np.array([-1, 3, 7, np.nan], np.float32)
    assert_identical(run(lambda hlo, x: hlo.apply("clamp", 0, x, 6), x)[0], np.clip(x, 0, 6))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
def test_total_order(dtype):
    ascending = np.array([-np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan], dtype)
    (less,) = run(lambda hlo, a, b: hlo.compare("LT", a, b, total_order=True), *pairs(ascending))
    assert_identical(less, np.less(*pairs(np.arange(len(ascending)))))


@pytest.mark.parametrize("target", [HOST, BASELINE], ids=["host", "baseline"])
@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_small_floats_convert_as_ml_dtypes_does(dtype, target):
    codes = every_code(dtype)
    exact = codes.astype(np.float32)
    assert_identical(run(lambda hlo, x: hlo.convert(x, element_of("f4")), codes, target=target)[0], exact)
    finite = np.unique(exact[np.isfinite(exact)]).astype(np.float64)
    finite = np.append(finite, 2 * finite[-1] - finite[-2])
    ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), special_values(np.float32)])
    for source in (x, x.astype(np.float64)):
        (actual,) = run(lambda hlo, x: hlo.convert(x, element_of(dtype)), source, lanes=5, target=target)
        assert_identical(actual, x.astype(dtype))


def test_double_to_half_is_rounded_once():
    x = np.array([1 + 2**-11 + 2**-40])
    assert run(lambda hlo, x: hlo.convert(x, element_of(np.float16)), x)[0] == [1 + 2**-10]


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_saturate_as_integers(source):
    x = np.concatenate([special_values(source), *([2.0**n, -(2.0**n), 2.0**n - 1] for n in range(66))]).astype(source)
    for dtype, actual in zip(INTEGERS, run(lambda hlo, x: [hlo.convert(x, element_of(d)) for d in INTEGERS], x)):
        info = ml_dtypes.iinfo(dtype)
        assert actual.tolist() == [0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.tolist()]


@pytest.mark.parametrize("source", ["bool", "int4", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_convert(source):
    x = np.array([0, 1] if source == "bool" else edge_integers(source), source)
    others = [np.dtype(name) for name in ("bool", "float16", "float32", "float64")]
    results = run(lambda hlo, x: [hlo.convert(x, element_of(dtype)) for dtype in INTEGERS + others], x, lanes=3)
    for dtype, actual in zip(INTEGERS, results):
        assert actual.tolist() == wrapped(x.tolist(), dtype)
    for dtype, actual in zip(others, results[len(INTEGERS) :]):
        assert_identical(actual, x.astype(dtype))


@pytest.mark.parametrize("dtype", ["float8_e3m4", "float8_e5m2", "float16", "bfloat16", "float32", "float64"])
def test_reduce_precision(dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([special_values(np.float32), rng.normal(size=999) * 2 ** rng.uniform(-20, 20, 999)])
    x = x.astype(dtype)
    for exponent, mantissa in [(5, 10), (8, 7), (2, 1), (11, 0), (1, 60)]:
        fields = {"exponent_bits": IntegerAttr(exponent), "mantissa_bits": IntegerAttr(mantissa)}
        hlo = Hlo(Block())
        (expected,) = reference.evaluate(hlo.apply("reduce_precision", hlo.constant(x), **fields).producer, [x])
        (actual,) = run(lambda hlo, x, fields=fields: hlo.apply("reduce_precision", x, **fields), x)
        assert_identical(actual, expected, str(fields))


def test_reduce_precision_in_a_format_without_infinity():
    x = np.array([1.25, 1.75, -0.375, 384, 448], "float8_e4m3fn")
    fields = {"exponent_bits": IntegerAttr(4), "mantissa_bits": IntegerAttr(1)}
    (actual,) = run(lambda hlo, x: hlo.apply("reduce_precision", x, **fields), x)
    assert_identical(actual, np.array([1, 2, -0.375, np.nan, np.nan], x.dtype))  # four bits reach 192


def test_a_nan_constant_keeps_its_bits():
    signalling = np.array(0x7FA00001, np.uint32).view(np.float32)
    assert run(lambda hlo, x: hlo.constant(signalling), np.zeros(1))[0].view(np.uint32) == [0x7FA00001]


def test_an_op_that_is_not_elementwise_is_refused_in_a_body():
    with pytest.raises(Error, match=r"'stablehlo.broadcast_in_dim' is not supported in the body"):
        run(lambda hlo, x: hlo.sum(hlo.broadcast_to(x, [3]), [0]), np.ones(1))
