"""Running generated code on NumPy arrays, so many lanes at a time."""

import ctypes

import numpy as np

from befit.codegen.arithmetic import emit_block, from_memory, memory_scalar, to_memory
from befit.codegen.llvm import Unit
from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Block, TensorType
from befit.ir.dtypes import dtype_of, element_of
from befit.runtime.linker import Library

HOST = Target.host()
BASELINE = Target.baseline(HOST.architecture)
"""On x86, a CPU with neither FMA nor conversions of halves."""


def block_of(body, *dtypes):
    return Hlo(Block()).region([TensorType((), element_of(dtype)) for dtype in dtypes], body).blocks[0]


def unit_of(block, lanes, target):
    """Defines `run(count, inputs..., outputs...)`."""
    inputs, outputs = block.arguments, block.terminator.operands
    unit = Unit()
    code = unit.function("run", ["i64"] + ["ptr"] * (len(inputs) + len(outputs)), exported=True)
    count, *pointers = code.arguments
    with code.loop(0, count, lanes) as index:
        scalars = [memory_scalar(value.element) for value in (*inputs, *outputs)]
        places = [pointer.offset(index, scalar) for pointer, scalar in zip(pointers, scalars)]
        loaded = [from_memory(p.load(s, lanes), value.element) for p, s, value in zip(places, scalars, inputs)]
        for place, value, result in zip(places[len(inputs) :], outputs, emit_block(block, loaded, target)):
            place.store(to_memory(result, value.element))
    code.finish()
    return unit


def run(body, *arrays, lanes=8, target=HOST):
    """The list of the results of `body(hlo, *scalars)` for each element."""
    block, count = block_of(body, *(array.dtype for array in arrays)), len(arrays[0])
    padded = count + -count % lanes
    buffers = [np.resize(array, padded) for array in arrays]
    results = [np.zeros(padded, dtype_of(value.element)) for value in block.terminator.operands]
    library = Library([compile_object(unit_of(block, lanes, target).text(), target)])
    pointers = [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers + results]
    ctypes.CFUNCTYPE(None)(library.address("run"))(ctypes.c_int64(padded), *pointers)
    return [result[:count] for result in results]


def run_op(name, *arrays, **options):
    return run(lambda hlo, *operands: hlo.apply(name, *operands), *arrays, **options)[0]


def assert_identical(actual, expected, label=""):
    """Equal, with the same signs of zero and NaN in the same places."""
    assert actual.dtype == expected.dtype, label
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected, label)
        return
    with np.errstate(invalid="ignore"):  # signalling NaN
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected, label)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), label)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))
