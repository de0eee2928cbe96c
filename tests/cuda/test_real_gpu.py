"""What the stand-in cannot show: other libraries' arrays and streams, and a real device's memory."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import befit
from tests.cuda.drivers import IS_REAL
from tests.cuda.test_kernels import collatz
from tests.cuda.test_runtime import STARTS, STEPS
from tests.models import exported

pytestmark = pytest.mark.skipif(not IS_REAL, reason="needs a GPU, and BEFIT_TEST_GPU=1")


def library(name):
    """How it puts an array on the GPU, borrows one, and gives its address and its values."""
    module = pytest.importorskip(name)
    if name == "torch":
        return lambda x: module.tensor(x).cuda(), module.from_dlpack, lambda x: (x.data_ptr(), x.cpu().numpy())
    if name == "cupy":
        return module.asarray, module.from_dlpack, lambda x: (x.data.ptr, x.get())
    put = functools.partial(jax.device_put, device=jax.devices("gpu")[0])
    return put, jax.numpy.from_dlpack, lambda x: (x.unsafe_buffer_pointer(), np.asarray(x))


@pytest.mark.parametrize("name", ["jax", "torch", "cupy"])
def test_a_library_lends_and_borrows_with_no_copy(name, gpu):
    put, borrow, inspect = library(name)
    result = befit.compile(exported(jax.vmap(collatz), STARTS), device="cuda")(put(STARTS))
    address, borrowed = result.address, borrow(result)
    assert not gpu.calls["cuMemcpyDtoHAsync"]
    del result
    gc.collect()
    assert inspect(borrowed)[0] == address
    np.testing.assert_array_equal(inspect(borrowed)[1], STEPS)
    np.testing.assert_array_equal(inspect(borrow(befit.jit(jax.vmap(collatz), device="cuda")(put(STARTS))))[1], STEPS)


@pytest.mark.parametrize("name", ["jax", "torch", "cupy"])
def test_work_that_a_library_has_only_queued_keeps_its_order(name):
    """Before a call, the argument is still being written. After it, a dropped result is still being read."""
    put, borrow, inspect = library(name)
    ones = np.ones((4096, 4096), np.float32)
    program, matrix = befit.compile(exported(lambda x: x + 1, ones), device="cuda"), put(ones)
    zeros = put(0 * ones)

    def slowly(x):
        for _ in range(10):
            x = x @ matrix / 4096
        return x

    for round in range(3):
        twos = borrow(program(slowly(matrix + round)))
        total = slowly(matrix) + twos
        del twos
        program(zeros)
        assert (inspect(total)[1] == 3 + round).all()


def test_more_than_the_device_has_is_an_error():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    program = befit.compile(jax.export.export(jax.jit(lambda x: x[:, None] + x))(shape), device="cuda")
    with pytest.raises(befit.Error, match="fewer members"):
        program(np.ones(1 << 19, np.float32))
    assert program(np.ones(2, np.float32)).tolist() == [[2, 2], [2, 2]]


def test_threads_share_a_program():
    program = befit.compile(exported(jax.vmap(collatz), STARTS), device="cuda")
    with ThreadPoolExecutor(8) as pool:
        for shift, got in enumerate(pool.map(lambda shift: program(np.roll(STARTS, shift)), range(200))):
            np.testing.assert_array_equal(got, np.roll(STEPS, shift))
