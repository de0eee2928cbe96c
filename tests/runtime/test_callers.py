"""A result depends on nothing about the thread that asks for it: neither its floating-point mode nor its stack."""

import contextlib
import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import befit
from befit.formats.text import print_module
from befit.runtime import cpu
from tests.models import exported, floats, run_python, saved

C = ctypes.CDLL(None)
# The word of glibc's `fenv_t` that holds the control register, its bits for flush-to-zero, and FE_UPWARD.
CONTROL, FLUSH, UPWARD = {"x86_64": (7, 0x8040, 0x800), "aarch64": (0, 1 << 24, 0x400000)}[cpu.architecture()]


def environment():
    words = (ctypes.c_uint32 * 16)()
    C.fegetenv(words)
    return words


def mode():
    return environment()[CONTROL] & ~0x3F, C.fegetround()


@contextlib.contextmanager
def in_mode(name):
    before, changed = environment(), environment()
    changed[CONTROL] |= FLUSH * ("flush" in name)
    C.fesetenv(changed)
    C.fesetround(UPWARD * ("upward" in name))
    try:
        assert (np.float32(1e-20) * np.float32(1e-20) == 0) == ("flush" in name)
        theirs = mode()
        yield
        assert mode() == theirs
    finally:
        C.fesetenv(before)


MODES = pytest.mark.parametrize("name", ["flush", "upward", "flush and upward"])
TINY = np.linspace(1e-21, 1e-19, 400_000, dtype=np.float32)


def square(size):
    return f"""func.func @main(%x: tensor<{size}f32>) -> tensor<{size}f32> {{
      %y = stablehlo.multiply %x, %x : tensor<{size}f32>
      return %y : tensor<{size}f32>
    }}""".encode()


@MODES
@pytest.mark.parametrize("threads", [1, 3])
def test_the_callers_mode_changes_no_result_and_is_kept(name, threads, tmp_path):
    program, expected = befit.load(saved(square(f"{TINY.size}x"), tmp_path / "square.bef"), threads), TINY * TINY
    with in_mode(name):
        results = [program(TINY) for _ in range(5)]
    assert all(result.tobytes() == expected.tobytes() for result in results)


def test_workers_that_start_under_flush_to_zero_do_not_inherit_it(tmp_path):
    script = """
        import sys, befit
        from tests.runtime.test_callers import TINY, in_mode
        program, expected = befit.load(sys.argv[1], threads=3), (TINY * TINY).tobytes()
        with in_mode("flush"):
            program(TINY)
        print(all(program(TINY).tobytes() == expected for _ in range(50)))
    """
    assert run_python(script, saved(square(f"{TINY.size}x"), tmp_path / "square.bef")) == "True"


@MODES
def test_arguments_are_converted_alike_in_any_mode(name):
    program = befit.compile(b"func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }")
    values = [form(value) for value in (1e-40, 0.7) for form in (float, np.float64, np.array)]
    with in_mode(name):
        results = list(map(program, values))
    assert [result.tobytes() for result in results] == [np.float32(value).tobytes() for value in values]


@MODES
def test_lapack_gives_the_same_in_any_mode(name):
    with jax.enable_x64():
        x = floats(300, 50).astype(np.float64) * 1e-160
        program = befit.compile(exported(lambda x: jnp.linalg.qr(x, "r") * 1e-150, x))
    expected = program(x)
    with in_mode(name):
        result = program(x)
    assert result.tobytes() == expected.tobytes() and result[0, 0] != 0


FOLDED = b"""func.func @main() -> tensor<3xf32> {
  %x = stablehlo.constant dense<[1.0e-20, 0.7, 1.0e-40]> : tensor<3xf32>
  %y = stablehlo.constant dense<[1.0e-20, 0.7, 2.0]> : tensor<3xf32>
  %z = stablehlo.multiply %x, %y : tensor<3xf32>
  return %z : tensor<3xf32>
}"""


@MODES
def test_constants_are_read_and_folded_alike_in_any_mode(name):
    expected = np.float32([1e-20, 0.7, 1e-40]) * np.float32([1e-20, 0.7, 2])
    with in_mode(name):
        direct, module = befit.compile(FOLDED), befit.read(FOLDED)
        befit.run_passes(module, ["canonicalize"])
        text = print_module(module)
    assert "multiply" not in text
    assert direct().tobytes() == befit.compile(text.encode())().tobytes() == expected.tobytes()


def attention(q, k, v):
    return jax.nn.softmax(q @ k.mT / 8) @ v


HUNGRY = {
    "attention": (attention, [(2, 2048, 64)] * 3),
    "lapack": (lambda x: jnp.linalg.eigvals(x).real + jnp.linalg.svd(jnp.linalg.inv(x))[1], [(200, 200)]),
    "many arrays": (lambda *arrays: arrays[-1] + 1, [(1,)] * 4200),
}


SMALL_STACKS = """
        import sys, threading, befit, numpy as np
        program, arguments, results = befit.load(sys.argv[1], threads=1), list(np.load(sys.argv[2])), []
        def call(times=1):
            results.extend(program(*arguments).tobytes() for _ in range(times))
        def call_in_thread(times=1):
            thread = threading.Thread(target=call, args=[times])
            thread.start(), thread.join()
        threading.stack_size(128 << 10)
"""


def with_small_stacks(script, function, shapes, folder):
    arguments = [floats(*shape) for shape in shapes]
    np.save(folder / "arguments.npy", arguments)
    model = saved(exported(function, *arguments), folder / "model.bef")
    return run_python(SMALL_STACKS + script, model, folder / "arguments.npy")


@pytest.mark.parametrize("kind", HUNGRY)
def test_a_thread_with_a_small_stack_gets_the_same_result(kind, tmp_path):
    script = """
        call(), call_in_thread()
        print(results[0] == results[1])
    """
    assert with_small_stacks(script, *HUNGRY[kind], tmp_path) == "True"


def test_a_lent_stack_goes_with_its_thread(tmp_path):
    script = """
        def mappings_after(threads):
            for _ in range(threads):
                call_in_thread(times=3)
            return len(open("/proc/self/maps").readlines())
        before = mappings_after(5)
        print(mappings_after(40) - before < 40, len(results), len(set(results)))
    """
    assert with_small_stacks(script, jnp.tanh, [(100,)], tmp_path) == "True 135 1"
