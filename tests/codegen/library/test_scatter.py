import numpy as np
import pytest

from befit.dialects.schedules import SCHEDULE
from befit.dialects.stablehlo.attributes import ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo, padding_attribute
from befit.ir import DenseArrayAttr, TensorType
from tests.codegen.arithmetic.lanes import assert_identical
from tests.codegen.library.kernels import both, kernel_of, run, run_kernel

DTYPES = ["float32", "int64", "bfloat16", "uint8", "float64", "bool"]


def small(rng, shape, dtype):
    return np.asarray(rng.integers(0, 3, shape) + 0.0).astype(dtype)


def random_scatter(rng):
    """The shapes of the input, the indices and the updates, and the dimension numbers."""
    shape = rng.choice([1, 2, 3, 5, 19], rng.integers(1, 5)).tolist()
    roles = rng.choice(["batch", "inserted", "window"], len(shape), p=[0.2, 0.3, 0.5])
    batch, inserted, window = (np.flatnonzero(roles == role).tolist() for role in ("batch", "inserted", "window"))
    indexed = [axis for axis in rng.permutation(inserted + window).tolist() if rng.random() < 0.7]
    outer = [*(shape[axis] for axis in batch), *rng.integers(1, 6, rng.integers(3)).tolist()]
    vector_dim = int(rng.integers(len(outer) + 1))
    window_sizes = [int(rng.choice([shape[axis], rng.integers(shape[axis]) + 1])) for axis in window]
    window_dims = sorted(rng.permutation(len(outer) + len(window))[: len(window)].tolist())
    sizes = {True: iter(window_sizes), False: iter(outer)}
    updates = [next(sizes[dim in window_dims]) for dim in range(len(outer) + len(window))]
    index_batch = [dim + (dim >= vector_dim) for dim in range(len(batch))]
    numbers = ScatterDimensions(*map(tuple, (window_dims, inserted, batch, index_batch, indexed)), vector_dim)
    return shape, [*outer[:vector_dim], len(indexed), *outer[vector_dim:]], updates, numbers


@pytest.mark.parametrize("seed", range(48))
def test_random_scatter(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    shape, index_shape, update_shape, numbers = random_scatter(rng)
    indices = rng.integers(-2, 5, index_shape).astype(rng.choice(["int8", "uint32", "int64", "uint64"]))
    body = Hlo.maximum if dtype == "bfloat16" else Hlo.add
    arrays = small(rng, shape, dtype), indices, small(rng, update_shape, dtype)
    assert_identical(*both(lambda hlo, x, i, u: hlo.scatter([x], i, [u], numbers, body), *arrays)[0])


def test_the_last_of_repeated_updates_wins_in_every_input():
    numbers = ScatterDimensions((1,), (0,), (), (), (0,), 1)
    rows = np.arange(4 * 11).reshape(4, 11)

    def build(hlo, a, b, indices, u, v):
        hlo.scatter([a, b], indices, [u, v], numbers, lambda hlo, a, b, u, v: (u, v))

    targets = np.zeros((3, 11), np.float32), np.zeros((3, 11), np.int8)
    for result in run(build, *targets, np.array([2, 0, 2, 3]), rows.astype(np.float32), rows.astype(np.int8)):
        np.testing.assert_array_equal(result, [rows[1], np.zeros(11), rows[2]])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_extreme_indices_change_nothing(dtype):
    info = np.iinfo(dtype)
    far = [info.max, info.max - 1, info.max // 2 + 1, info.min or 2**63]
    indices = np.array([[a, b] for a in [0, *far] for b in [0, *far]][1:], dtype)
    numbers = ScatterDimensions((1, 2), (), (), (), (0, 1), 1)
    arrays = np.zeros((4, 32)), indices, np.ones((len(indices), 2, 9))
    assert not run(lambda hlo, x, i, u: hlo.scatter([x], i, [u], numbers, Hlo.add), *arrays)[0].any()


@pytest.mark.parametrize("window", [(), (3,), (21,)])
def test_a_long_list_is_applied_in_order_however_it_is_cut(window):
    """The sums round, so another order would give other bits. The test's pool runs the tasks from the last."""
    rng, count = np.random.default_rng(0), 5003
    numbers = ScatterDimensions((1,) * len(window), (0,), (), (), (0,), 1)
    rows, updates = np.sort(rng.integers(-3, 303, count)), rng.normal(size=(count, *window))
    kernel = kernel_of(
        lambda hlo, x, i, u: hlo.scatter([x], i, [u], numbers, Hlo.add), np.zeros((300, *window)), rows, updates
    )
    assert kernel.body.first.attributes[SCHEDULE].shared
    for indices in (rows, rows * 0, rows // 200, rng.permutation(rows), np.r_[rows[:-1], 7], np.r_[9, rows[1:]]):
        target, inside = rng.normal(size=(300, *window)), (indices >= 0) & (indices < 300)
        (actual,) = run_kernel(kernel, [target, indices, updates])
        np.add.at(target, indices[inside], updates[inside])
        assert_identical(actual, target)


def test_batches_are_shared_among_tasks():
    rng, numbers = np.random.default_rng(0), ScatterDimensions((), (1,), (0,), (0,), (1,), 2)
    arrays = np.zeros((37, 9)), rng.integers(0, 9, (37, 300, 1)), small(rng, (37, 300), float)
    assert_identical(*both(lambda hlo, x, i, u: hlo.scatter([x], i, [u], numbers, Hlo.add), *arrays)[0])


@pytest.mark.parametrize(
    ("shape", "window", "strides", "padding"),
    [
        ((3, 8, 8, 19), (1, 2, 2, 1), (1, 2, 2, 1), [(0, 0)] * 4),
        ((9, 11, 12, 16), (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (0, 1), (0, 0)]),
        ((2, 3, 7, 9), (1, 1, 5, 4), (1, 1, 1, 3), [(0, 0), (0, 0), (2, 2), (0, 0)]),
        ((7, 3, 6), (2, 1, 2), (1, 1, 2), [(3, 3), (0, 0), (-1, 1)]),
        ((5, 2), (1, 1), (1, 1), [(0, 0)] * 2),
    ],
)
def test_select_and_scatter(shape, window, strides, padding):
    def build(hlo, x, source, initial):
        pair = [TensorType((), x.element)] * 2
        regions = [hlo.region(pair, lambda hlo, a, b: hlo.compare("GE", a, b)), hlo.region(pair, Hlo.add)]
        attributes = {"window_dimensions": DenseArrayAttr.of(window), "window_strides": DenseArrayAttr.of(strides)}
        operands = [x, source, initial]
        hlo.emit("select_and_scatter", operands, [x.type], regions, padding=padding_attribute(padding), **attributes)

    rng = np.random.default_rng(0)
    sources = [(size + sum(pad) - span) // step + 1 for size, span, step, pad in zip(shape, window, strides, padding)]
    arrays = small(rng, shape, "f4") - 5, small(rng, sources, "f4"), np.zeros((), "f4")
    assert_identical(*both(build, *arrays)[0])
