"""`befit.enable`, `befit python`, the report, the cache and Ctrl-C."""

import re
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler import builds
from tests.models import befit_command, floats, run_python


def wave(x):
    return jnp.sin(x) * 2


def test_enable_takes_functions_that_xla_had_and_disable_gives_them_back(compiled):
    jitted, x = jax.jit(wave), floats(3)
    expected = jitted(x)
    befit.enable()
    np.testing.assert_allclose(jitted(x), expected, rtol=1e-6)
    befit.disable()
    jitted(floats(4))
    with befit.enable():
        with befit.enable(everything=True):
            jnp.cos(x)
        jnp.tan(x)
        jitted(floats(5))
    jitted(floats(6))
    assert compiled == ["wave", "cos", "wave"]


def test_single_ops_stay_with_xla_but_eager_loops_do_not(compiled):
    with befit.enable():
        x = jax.random.normal(jax.random.key(0), (3,)) @ jnp.eye(3)
        lax.fori_loop(0, 2, lambda _, x: wave(x), x)
        lax.while_loop(lambda x: x < 3, lambda x: x + 1, 0)
    assert compiled == ["scan", "while"]


def test_the_report_counts_distinct_programs_and_says_where_each_went(capsys, users_kernel):
    def foreign():
        return users_kernel()

    with befit.enable(report=True):
        for _ in range(2):
            jax.clear_caches()
            jax.block_until_ready([jax.jit(wave)(floats(3)) for _ in range(3)])
        jnp.cos(floats(3))
        assert float(jax.jit(foreign)()) == 7
    report = capsys.readouterr().err
    assert re.search(r"^wave +befit +[\d.]+ s +6 +[\d.]+ s$", report, re.MULTILINE)
    assert re.search(r"^cos +XLA +[\d.]+ s +a single op", report, re.MULTILINE)
    assert re.search(r"^foreign +XLA .*test_enable.py:\d+.*'seven' is unknown", report, re.MULTILINE)
    assert "3 distinct programs: 1 ran on befit, 2 on XLA" in report


def test_the_cache_knows_a_program_by_what_it_computes(monkeypatch):
    built, build = [], builds.build_alone
    monkeypatch.setattr(builds, "build_alone", lambda *given: built.append(1) or build(*given))
    table = floats(5000)

    def run(source, table):
        return befit.jit(eval(source, {"jnp": jnp, "table": table}))(4321)

    for source, change, count in [
        ("lambda i: jnp.asarray(table)[i] + 1", 1, 1),
        ("\n\nlambda i:   jnp.asarray(table)[i] + 1", 1, 1),
        ("lambda i: jnp.asarray(table)[i] - 1", -1, 2),
        ("lambda i: jnp.asarray(table)[i] - 2", -2, 3),
    ]:
        assert (run(source, table), len(built)) == (table[4321] + change, count)
    edited = np.where(np.arange(5000) == 4321, np.float32(5), table)
    assert run(source, edited) == 3


def befit_python(*arguments, folder):
    command = [sys.executable, "-m", "befit", "python", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_a_script_runs_as_under_python_and_its_second_run_needs_no_compiler(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/neighbour.py").write_text("def triple(x): return x * 3")
    script = """
        import os, sys
        os.environ |= {"JAX_ENABLE_X64": "1", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
        import jax, numpy as np, neighbour
        spread = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        second = jax.jit(neighbour.triple)(jax.device_put(np.ones(2), jax.devices()[1]))
        print(__name__, sys.argv, second.dtype, second.device.id, jax.jit(abs, out_shardings=spread)(np.ones(2)))
        print("llvmlite" in sys.modules)
        sys.exit(7)
    """
    (tmp_path / "folder/script.py").write_text(textwrap.dedent(script))
    for is_first in True, False:
        done = befit_python("--report", "folder/script.py", "--everything", "-h", folder=tmp_path)
        assert done.stdout == f"__main__ ['folder/script.py', '--everything', '-h'] float64 1 [1. 1.]\n{is_first}\n"
        assert done.returncode == 7 and re.search(r"abs +XLA .* several devices", done.stderr)
        assert re.search(rf"triple +befit .* s{'' if is_first else '  from the cache'}\n", done.stderr)


def test_a_module_runs_and_its_traceback_is_its_own(tmp_path):
    (tmp_path / "failing.py").write_text("import sys\nprint(sys.argv[1:], 'jax' in sys.modules)\n1 / 0")
    (tmp_path / "__main__.py").write_bytes(b"\xef\xbb\xbf" + (tmp_path / "failing.py").read_bytes())
    for start in ["-m", "failing"], ["failing.py"], ["__main__.py"], ["."]:
        done = befit_python(*start, "-q", "--", "x", folder=tmp_path)
        assert (done.returncode, done.stdout) == (1, "['-q', '--', 'x'] False\n")
        assert done.stderr.count("File ") == 1 and "ZeroDivisionError" in done.stderr
    assert befit_command("python", "missing.py") == (1, "", "error: cannot read missing.py: No such file or directory")


def test_ctrl_c_ends_a_native_loop_unless_the_program_has_a_handler_of_its_own():
    script = """
        import befit, jax, jax.numpy as jnp, os, signal, threading, time
        from befit.api.jax.routing import _handlers
        from jax import lax

        def press_ctrl_c():  # not before the loop runs, since it would miss a call that waits for its turn
            while not _handlers[0]._process.running_loops:
                time.sleep(0.001)
            time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGINT)

        def interrupted(call):
            while _handlers[0]._process.running_loops:
                time.sleep(0.001)
            try:
                threading.Thread(target=press_ctrl_c).start()
                return call().block_until_ready()
            except KeyboardInterrupt:
                return "ended"

        spin = befit.jit(lambda x, limit: lax.while_loop(lambda x: x < limit, jnp.sin, x))
        slow = jax.jit(lambda m: lax.fori_loop(0, 20, lambda _, m: m @ m / 256, m)[0, 0])
        nap = befit.jit(lambda n: lax.fori_loop(0, n, lambda _, x: jax.pure_callback(doze, x, x), 0))
        doze = lambda x: time.sleep(0.01) or x + 1
        ones = jnp.ones((256, 256))
        jax.block_until_ready([spin(slow(ones), 0.0), spin(1.0, 0.0), nap(1)])
        print(interrupted(lambda: spin(1.0, 2.0)), interrupted(lambda: spin(slow(ones), 2.0)))
        print(interrupted(lambda: nap(10**6)), spin(1.0, 0.0))
        signal.signal(signal.SIGINT, lambda *_: print("noted"))
        print(interrupted(lambda: nap(50)))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(interrupted(lambda: spin(1.0, 2.0)))
    """
    quietly = "import logging; logging.disable()\n"  # JAX logs what a callback raises
    printed = run_python(quietly + textwrap.dedent(script))
    assert printed == "ended ended\nended 1.0\nnoted\n50\nended"


def test_without_jax_the_error_says_so(monkeypatch):
    monkeypatch.delitem(sys.modules, "jax")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(befit.Error, match="need JAX"):
        befit.enable()
