"""Where compilers are known to go wrong. Every expected value is written out from the specification."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan

from befit.dialects.stablehlo.attributes import DotDimensions, GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import BF16, I8, I32, I64, UI8, UI64
from tests.conformance.programs import assert_same, built, traced

f32, f64, i8, i32, i64, u8, u64 = np.float32, np.float64, np.int8, np.int32, np.int64, np.uint8, np.uint64
LEAST = -(2**31)
ROWS = GatherDimensions(collapsed_slice_dims=(0,), start_index_map=(0,), index_vector_dim=1)
PLACES = ScatterDimensions(inserted_window_dims=(0,), scatter_dims_to_operand_dims=(0,), index_vector_dim=1)
WINDOWS = ScatterDimensions(update_window_dims=(1,), scatter_dims_to_operand_dims=(0,), index_vector_dim=1)


def op(name):
    return lambda hlo, *operands: hlo.apply(name, *operands)


def to(element):
    return lambda hlo, x: hlo.convert(x, element)


def scatter(numbers, body):
    return lambda hlo, x, at, updates: hlo.scatter([x], at, [updates], numbers, body)


def i4(values):
    return np.array(values, ml_dtypes.int4)


TRAPS = {
    "maximum": (op("maximum"), f32([nan, 1, -0.0, 0]), f32([1, nan, 0, -0.0]), f32([nan, nan, 0, 0])),
    "minimum": (op("minimum"), f32([nan, 1, -0.0, 0]), f32([1, nan, 0, -0.0]), f32([nan, nan, -0.0, -0.0])),
    "largest of many": (lambda h, x: h.reduce([x], [-inf], [0], Hlo.maximum), f32([1] * 70 + [nan, 2]), f32(nan)),
    "total order": (
        lambda h, x: h.sort([x], 0, lambda h, a, b: h.compare("LT", a, b, total_order=True)),
        f32([nan, 0, -inf, -0.0, 1]),
        f32([-inf, -0.0, 0, 1, nan]),
    ),
    "divide": (op("divide"), i32([7, -7, 7, LEAST, 5]), i32([2, 2, -2, -1, 0]), i32([3, -3, -3, LEAST, -1])),
    "unsigned divide": (op("divide"), u8([200, 7]), u8([0, 2]), u8([255, 3])),
    "wide divide": (op("divide"), i64([-(2**63), 2**63 - 1]), i64([-1, 3]), i64([-(2**63), (2**63 - 1) // 3])),
    "remainder": (op("remainder"), i32([7, -7, 7, LEAST, 5]), i32([2, 2, -2, -1, 0]), i32([1, -1, 1, 0, 5])),
    "shift left": (op("shift_left"), i32([1, 1, 1]), i32([31, 32, -1]), i32([LEAST, 0, 0])),
    "logical shift": (op("shift_right_logical"), i8([-1, -1, -1]), i8([1, 8, -3]), i8([127, 0, 0])),
    "arithmetic shift": (op("shift_right_arithmetic"), i32([-8, -8, 8]), i32([1, 99, 32]), i32([-4, -1, 0])),
    "four bits wrap": (op("add"), i4([7, -8]), i4([1, -1]), i4([-8, 7])),
    "leading zeros": (op("count_leading_zeros"), i4([0, 1, -1]), i4([4, 3, 0])),
    "overflow to i32": (to(I32), f32([3e9, -3e9, nan, -1.9, inf]), i32([2**31 - 1, LEAST, 0, -1, 2**31 - 1])),
    "overflow to i64": (to(I64), f64([2.0**63, -1e300]), i64([2**63 - 1, -(2**63)])),
    "overflow to ui8": (to(UI8), f32([-1, 255.9, 256]), u8([0, 255, 255])),
    "overflow to ui64": (to(UI64), f64([2.0**63, 2.0**64, -5]), u64([2**63, 2**64 - 1, 0])),
    "integers wrap": (to(I8), i32([300, -129]), i8([44, 127])),
    "one rounding": (to(BF16), f64([1 + 2.0**-8 + 2.0**-40]), np.array([1 + 2.0**-7], ml_dtypes.bfloat16)),
    "negative base": (op("power"), f32([-2, -2, -2, 0, nan]), f32([3, 2, 0.5, 0, 0]), f32([-8, 4, nan, 1, 1])),
    "integer power": (op("power"), i32([-2, 2, -1, 1, 0, 2]), i32([3, -1, -3, -9, 0, 32]), i32([-8, 0, -1, 1, 1, 0])),
    "far logistic": (op("logistic"), f32([-1e30, 1e30, -inf, 200]), f32([0, 1, 0, 1])),
    "far tanh": (op("tanh"), f32([-1e30, 50, inf, -0.0]), f32([-1, 1, 1, -0.0])),
    "halves": (op("round_nearest_afz"), f32([0.49999997, 2.5, -0.5, -0.2]), f32([0, 3, -1, -0.0])),
    "long sum": (lambda h, x: h.sum(x, [0]), np.ones(2**24 + 2**20, f32), f32(2**24 + 2**20)),
    "clamped gather": (
        lambda h, x, at: h.gather(x, at, ROWS, [1]),
        f32([1, 2, 3]),
        i64([-1, 3, 2**63 - 1, -(2**63)]),
        f32([1, 3, 3, 1]),
    ),
    "collapsed slice of nothing": (
        lambda h, x, at: h.gather(x, at, ROWS, [0]),
        f32(range(99)),
        i32([99, 2]),
        f32([98, 2]),
    ),
    "unsigned start": (lambda h, x, at: h.dynamic_slice(x, [at], [2]), f32([1, 2, 3]), u64(2**64 - 1), f32([2, 3])),
    "slice of a slice": (
        lambda h, x, at: h.dynamic_slice(h.dynamic_slice(x, [at], [3]), [at], [2]),
        np.arange(40, dtype=f32),
        i32(5),
        f32([6, 7]),
    ),
    "repeated indices": (
        scatter(PLACES, Hlo.add),
        f32([0, 0]),
        i32([1, 1, 2, -1, 0]),
        f32([1, 2, 4, 8, 16]),
        f32([16, 3]),
    ),
    "window half outside": (
        scatter(WINDOWS, Hlo.add),
        f32([0, 0, 0]),
        i32([2, -1]),
        f32([[1, 2], [4, 8]]),
        f32([8, 0, 1]),
    ),
    "overlapping update": (
        lambda h, x, at: h.dynamic_update_slice(x, h.slice(x, [0], [90]), [at]),
        np.arange(100, dtype=f32),
        i32(50),
        f32([*range(10), *range(90)]),
    ),
    "empty sum": (lambda h, x: h.reduce([x], [0], [0], Hlo.add), np.ones((0, 2), f32), f32([0, 0])),
    "empty product": (
        lambda h, x: h.dot_general(x, x, DotDimensions((), (), (0,), (0,))),
        np.ones((0, 1), f32),
        f32([[0]]),
    ),
    "empty padded": (lambda h, x: h.pad(x, 7, [1], [1], [3]), f32([]), f32([7, 7])),
    "negative padding": (lambda h, x: h.pad(x, 0, [-1], [-2], [1]), f32([1, 2, 3]), f32([0, 2])),
    "padding past the end": (lambda h, x: h.pad(x, 9, [-4], [3]), f32([1, 2, 3]), f32([9, 9])),
    "argument as result": (lambda h, x: x, f32([1, 2]), f32([1, 2])),
    "branch out of range": (lambda h, i: h.case(i, [lambda h: h.add(i, 1), lambda h: h.add(i, 2)]), i32(-7), i32(-5)),
}


@pytest.mark.parametrize("name", TRAPS)
def test_trap(engine, name):
    body, *arguments, expected = TRAPS[name]
    assert_same(engine(built(body, *arguments), arguments), [np.asarray(expected)])


def test_nan_wins_argmax_and_sorts_last(engine):
    x = f32([1, nan, 3, nan, -inf])
    module, _ = traced(lambda x: (x.argmax(), x.argmin(), x.argsort()), x)
    assert [result.tolist() for result in engine(module, [x])] == [1, 1, [4, 0, 2, 1, 3]]
