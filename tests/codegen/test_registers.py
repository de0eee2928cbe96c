"""Random small ops in registers, against the reference interpreter."""

import ctypes
import math

import numpy as np
import pytest

from befit import reference
from befit.codegen.arithmetic import from_memory, memory_scalar, to_memory
from befit.codegen.llvm import Unit
from befit.codegen.objects import compile_object
from befit.codegen.registers import emit_register_op
from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import I32, Block
from befit.ir.dtypes import dtype_of, element_of, type_of
from befit.runtime.linker import Library
from tests.codegen.arithmetic.lanes import HOST, assert_identical

DTYPES = ["bool", "int4", "uint8", "int32", "int64", "bfloat16", "float32", "float64"]


class Draw:
    """Builds one op on random arguments. They are small whole numbers, so that every order of summation agrees."""

    def __init__(self, seed):
        self.rng, self.hlo, self.arrays = np.random.default_rng(seed), Hlo(Block()), {}
        self.dtype = np.dtype(DTYPES[seed % len(DTYPES)])

    def shape(self, least_rank=1):
        while True:
            shape = tuple(self.rng.choice([1, 2, 3, 4, 5, 7, 13], self.rng.integers(least_rank, 4)).tolist())
            if math.prod(shape) <= 32:
                return shape

    def given(self, array):
        value = self.hlo.block.add_argument(type_of(array))
        self.arrays[value] = array
        return value

    def tensor(self, shape=None, dtype=None):
        shape, dtype = self.shape() if shape is None else shape, dtype or self.dtype
        return self.given(np.array(self.rng.integers(0, 2 if dtype == "bool" else 4, shape) + 0.0).astype(dtype))

    def below(self, limits):
        return [int(self.rng.integers(limit)) for limit in limits]

    def axes(self, rank):
        return self.rng.permutation(rank)[: self.rng.integers(1, rank + 1)].tolist()

    def starts(self, shape):
        dtype = self.rng.choice(["int8", "uint8", "int32", "int64", "uint64"])
        return [self.given(np.array(self.rng.integers(-2, size + 2)).astype(dtype)) for size in shape]


def transpose(d):
    x = d.tensor()
    d.hlo.transpose(d.hlo.reverse(x, d.axes(len(x.shape))), d.rng.permutation(len(x.shape)))


def broadcast(d):
    shape = d.shape()
    kept = d.axes(len(shape))[: d.rng.integers(4)]
    d.hlo.broadcast_in_dim(d.tensor([d.rng.choice([1, shape[axis]]) for axis in kept]), shape, kept)


def strided_slice(d):
    x = d.tensor()
    part = d.hlo.slice(x, d.below(x.shape), x.shape, [1 + step for step in d.below([3] * len(x.shape))])
    d.hlo.reshape(part, [-1])


def concatenate(d):
    shape = d.shape()
    (axis,) = d.below([len(shape)])
    sizes = [shape[axis], *(1 + size for size in d.below([3, 2]))]
    d.hlo.concatenate([d.tensor((*shape[:axis], size, *shape[axis + 1 :])) for size in sizes], axis)


def pad(d):
    x = d.tensor()
    low = [amount + 1 - min(size, 3) for amount, size in zip(d.below([3] * len(x.shape)), x.shape)]
    d.hlo.pad(x, d.tensor(()), low, d.below([2] * len(low)), d.below([2] * len(low)))


def iota(d):
    shape = d.shape()
    d.hlo.iota(shape, *d.below([len(shape)]), element_of("int8" if d.dtype in ("bool", "int4") else d.dtype))


def bitcast(d):
    words = d.given(d.rng.integers(0, 2**62, d.below([3])[0] + 1))
    d.hlo.bitcast(d.hlo.bitcast(words, element_of("uint16" if d.dtype == "bool" else d.dtype)), words.element)


def dynamic_slice(d):
    x = d.tensor()
    d.hlo.dynamic_slice(x, d.starts(x.shape), [1 + size for size in d.below(x.shape)])


def dynamic_update_slice(d):
    x = d.tensor()
    d.hlo.dynamic_update_slice(x, d.tensor([1 + size for size in d.below(x.shape)]), d.starts(x.shape))


def reduce(d):
    x = d.tensor()
    d.hlo.reduce([x], [d.tensor(())], d.axes(len(x.shape)), d.rng.choice([Hlo.add, Hlo.maximum, Hlo.minimum]))
    d.hlo.sum(x, d.axes(len(x.shape)))


def first_largest(d):
    def body(hlo, a, i, b, j):
        keep = hlo.compare("GE", a, b)
        return hlo.select(keep, a, b), hlo.select(keep, i, j)

    x = d.tensor()
    (axis,) = d.below([len(x.shape)])
    d.hlo.reduce([x, d.hlo.iota(x.shape, axis, I32)], [0, 0], [axis], body)


def dot(d):
    lhs = d.tensor()
    shared = d.axes(len(lhs.shape))
    (batches,) = d.below([len(shared) + 1])
    rhs = d.tensor([1 + d.below([3])[0], *(lhs.shape[axis] for axis in shared)])
    right = tuple(range(1, len(shared) + 1))
    numbers = DotDimensions(tuple(shared[:batches]), right[:batches], tuple(shared[batches:]), right[batches:])
    d.hlo.dot_general(lhs, rhs, numbers)


def run_in_registers(block, arrays):
    """The value of every result of every op."""
    unit = Unit()
    code = unit.function("run", [], exported=True)
    registers, results = {}, {}

    def address(array):
        return code.constant("i64", array.ctypes.data).cast("inttoptr", "ptr")

    for value, array in arrays.items():
        registers[value] = from_memory(address(array).load(memory_scalar(value.element), array.size), value.element)
    for op in block:
        for value, register in zip(op.results, emit_register_op(code, op, [registers[x] for x in op.operands], HOST)):
            assert register.lanes == value.tensor.size
            registers[value], results[value] = register, np.zeros(value.shape, dtype_of(value.element))
            address(results[value]).store(to_memory(register, value.element))
    code.finish()
    library = Library([compile_object(unit.text(), HOST)])
    ctypes.CFUNCTYPE(None)(library.address("run"))()
    return results


@pytest.mark.parametrize(
    "build",
    [
        *(transpose, broadcast, strided_slice, concatenate, pad, iota, bitcast),
        *(dynamic_slice, dynamic_update_slice, reduce, first_largest, dot),
    ],
)
def test_agrees_with_the_reference(build):
    for seed in range(24):
        draw = Draw(seed)
        build(draw)
        actual, expected = run_in_registers(draw.hlo.block, draw.arrays), dict(draw.arrays)
        for op in draw.hlo.block:
            expected.update(zip(op.results, reference.evaluate(op, [expected[x] for x in op.operands])))
        for value, array in actual.items():
            assert_identical(array, expected[value], f"seed {seed}: {value}")


def test_a_body_that_is_not_associative_runs_as_a_loop():
    draw = Draw(0)
    x = draw.given(np.arange(1.0, 6.0))
    (total,) = draw.hlo.reduce([x], [0], [0], lambda hlo, total, x: hlo.add(total, hlo.multiply(x, x)))
    assert run_in_registers(draw.hlo.block, draw.arrays)[total] == 55
