"""Arrays, files and failures of a program on a GPU."""

import gc
import os
import signal
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.runtime.cuda import arrays, driver
from tests.api.test_data_sizes import COUNTED
from tests.cuda.test_kernels import collatz, floats
from tests.models import COUNTER, befit_command, exported

STARTS = np.arange(1, 101, dtype=np.int32)
STEPS = np.asarray(jax.vmap(collatz)(STARTS))


class Foreign:
    """Another library's array on the GPU. NumPy writes its DLPack record, and only the place is changed."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.streams = array, array.shape, array.dtype, []
        whole = array if array.base is None else array.base
        with driver.device().current():
            self.memory = driver.device().allocate(whole.nbytes)
            driver.device().write(self.memory.address, whole.ctypes.data, whole.nbytes)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        tensor = arrays._Tensor.from_address(arrays._pointer_in(id(capsule := self.array.__dlpack__()), arrays._NAME))
        tensor.data, tensor.device_type = self.memory.address, 2
        return capsule


class AsIfOnTheHost:
    """Lets NumPy read our DLPack record."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        arrays._Tensor.from_address(arrays._pointer_in(id(capsule), arrays._NAME)).device_type = 1
        return capsule


def test_arrays_on_the_gpu_stay_there(stand_in):
    double, x = befit.compile(exported(lambda x: x * 2, x := floats(30, 7)), device="cuda"), x.copy()
    twice = double(foreign := Foreign(x))
    assert foreign.streams == [int(driver.device().stream)]
    result = double(twice)
    assert (result.__dlpack_device__(), stand_in.calls["cuMemcpyDtoHAsync"]) == ((2, 0), 0)
    np.testing.assert_array_equal(np.asarray(result), 4 * x)
    borrowed, address = np.from_dlpack(AsIfOnTheHost(result)), result.address
    del result
    with stand_in.visiting():
        assert np.array_equal(borrowed, 4 * x)
    del borrowed
    gc.collect()
    assert address not in stand_in.blocks


@pytest.mark.parametrize(
    ("array", "complaint"),
    [(floats(7, 7).T, "contiguous"), (np.zeros((7, 7)), "float32 already"), (floats(7, 8).copy(), r"\b8\b")],
)
def test_an_array_on_the_gpu_is_never_converted(array, complaint):
    with pytest.raises(befit.Error, match=complaint):
        befit.compile(exported(lambda x: x * 2, floats(7, 7)), device="cuda")(Foreign(array))


def test_variables_persist_and_sizes_may_come_from_data():
    counter = befit.compile(COUNTER, device="cuda")
    assert [counter["add"](np.int32([1, 2])).tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    steps, _ = befit.compile(COUNTED, device="cuda")(np.int32([50]), np.float32(2))
    np.testing.assert_array_equal(steps, 2 * np.arange(50))


def test_jit_takes_trees_and_static_arguments():
    @befit.jit(device="cuda", static_argnames="scale")
    def steps(given, scale):
        return {"steps": jax.vmap(collatz)(given["starts"]) * scale}

    for result, scale in (steps({"starts": STARTS}, 2), 2), (steps({"starts": STARTS}, scale=3), 3):
        np.testing.assert_array_equal(result["steps"], STEPS * scale)
    with pytest.raises(befit.Error, match="outermost"):
        jax.vmap(befit.jit(collatz, device="cuda"))(STARTS)


def test_jit_takes_the_arrays_of_other_libraries():
    steps = befit.jit(jax.vmap(collatz), device="cuda")(Foreign(STARTS))
    assert steps.__dlpack_device__() == (2, 0)
    np.testing.assert_array_equal(steps, STEPS)
    assert befit.jit(lambda x: jax.random.key(x[6]), device="cuda")(Foreign(STARTS)) == jax.random.key(7)


@pytest.mark.parametrize(
    ("fault", "advice"), [({"has_device": False}, "no NVIDIA GPU"), ({"capability": (5, 2)}, "capability 5.2")]
)
def test_only_a_file_with_a_build_for_the_cpu_does_without_a_gpu(fault, advice, stand_in, tmp_path):
    source = exported(jax.vmap(collatz), STARTS)
    befit.compile(source, device="cuda").save(tmp_path / "alone.bef")
    befit.compile(source, device="cuda", cpu="host").save(tmp_path / "both.bef")
    np.testing.assert_array_equal(befit.load(tmp_path / "both.bef")(STARTS), STEPS)
    driver.device.cache_clear()
    vars(stand_in).update(fault)
    np.testing.assert_array_equal(befit.load(tmp_path / "both.bef")(STARTS), STEPS)
    with pytest.raises(befit.Error, match=advice):
        befit.load(tmp_path / "alone.bef")(STARTS)
    assert stand_in.calls["cuLaunchKernel"] == 1


def test_a_machine_without_the_driver_is_told_so(tmp_path):
    befit.compile(exported(jnp.sin, floats(50)), device="cuda").save(tmp_path / "m.bef")
    script = "import befit, sys\ntry: befit.load('m.bef')([0.] * 50)\nexcept befit.Error as error: print(error)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    if not done.stdout:
        pytest.skip("this machine has a GPU")
    assert "NVIDIA" in done.stdout


def test_memory_that_runs_out_is_an_error_and_none_is_lost(stand_in):
    program = befit.compile(exported(lambda x: x + 1, x := floats(10_000)), device="cuda")
    program(x)
    gc.collect()
    stand_in.memory_left = 60_000
    with pytest.raises(befit.Error, match="fewer members"):
        program(x)
    gc.collect()
    stand_in.memory_left += 20_000
    np.testing.assert_array_equal(program(x), x + 1)


def test_large_blocks_are_used_again_and_make_room_for_others(stand_in):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    program, x = befit.compile(jax.export.export(jax.jit(jnp.negative))(shape), device="cuda"), floats(300_000)
    program(x)
    stand_in.calls.clear()
    np.testing.assert_array_equal(program(x + 1), -(x + 1))
    assert stand_in.calls["cuMemAlloc"] == 0
    stand_in.memory_left = 0
    np.testing.assert_array_equal(program(x[9:]), -x[9:])


def test_what_cannot_run_there_is_refused():
    with pytest.raises(befit.Error, match=r"(?s)geev.*GPU"):
        befit.compile(exported(jnp.linalg.eigvals, floats(60, 60)), device="cuda")
    with pytest.raises(befit.Error, match="'cpu' or 'cuda'"):
        befit.jit(jnp.sin, device="tpu")


@pytest.mark.parametrize("across", [jax.vmap, lambda f: f], ids=["in_a_kernel", "on_the_host"])
def test_ctrl_c_stops_a_loop_that_never_ends(across):
    def count_down(x):
        return lax.while_loop(lambda x: (x != 0).any(), lambda x: x - 2, x)

    program = befit.compile(exported(across(count_down), STARTS), device="cuda")
    program(STARTS * 0)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            program(STARTS * 2 + 1)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert not program(np.full(100, 6, np.int32)).any()


def test_ctrl_c_between_two_launches_is_not_lost(monkeypatch):
    program = befit.compile(exported(lambda x: x.sum(), x := np.ones(100_000, np.float32)), device="cuda")
    launch, threads = driver.Device.launch, set()

    def interrupted(*arguments):
        if not threads:
            os.kill(os.getpid(), signal.SIGINT)
        threads.add(threading.current_thread())
        launch(*arguments)

    monkeypatch.setattr(driver.Device, "launch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        program(x)
    assert threading.main_thread() not in threads
    assert program(x) == x.size


def test_the_commands_compile_and_show_the_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.jaxexport").write_bytes(exported(jax.vmap(collatz), STARTS).serialize())
    assert befit_command("compile", "m.jaxexport", "--device", "cuda", "-o", "m.bef")[0] == 0
    assert befit_command("inspect", "--ptx", "m.ptx", "m.bef")[0] == 0
    assert ".entry" in (tmp_path / "m.ptx").read_text()
    assert "for each member" in befit_command("inspect", "m.bef")[1]
    assert "only on a GPU" in befit_command("link", "m.bef", "-o", "libm.so")[2]
    np.testing.assert_array_equal(befit.load("m.bef")(STARTS), STEPS)
