"""A program in service: threads, fork, signals, pickles and state."""

import copy
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import befit
from befit.compiler import builds
from tests.models import ANY_RANK, COUNTER, ENDLESS, assert_layer, floats, layer, run_python, saved

PRELUDE = """
        import os, sys, time, threading, befit, numpy as np
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        def mappings():
            return len(open("/proc/self/maps").readlines()) + len(os.listdir("/proc/self/fd"))
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return saved(layer(), tmp_path_factory.mktemp("service") / "small.bef")


@pytest.fixture(scope="module")
def parallel(tmp_path_factory):
    return saved(layer("128", 256, 256), tmp_path_factory.mktemp("service") / "parallel.bef")


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return saved(ENDLESS, tmp_path_factory.mktemp("service") / "endless.bef")


def test_running_needs_neither_a_compiler_nor_a_framework(small):
    script = """
        befit.load(sys.argv[1])(np.zeros((4, 48)))
        heavy = "befit.ir befit.dialects befit.compiler befit.codegen llvmlite ml_dtypes jax typer".split()
        print([name for name in heavy if name in sys.modules])
    """
    assert run_python(PRELUDE + script, small) == "[]"


def test_eight_threads_make_100_000_right_calls_in_flat_memory(small):
    script = """
        program, right = befit.load(sys.argv[1]), []
        def work(seed, calls):
            x = np.random.default_rng(seed).random((4, 48), np.float32)
            expected = program(x).tobytes()
            right.append(sum(program(x).tobytes() == expected for _ in range(calls)))
        def crowd(calls):
            threads = [threading.Thread(target=work, args=(seed, calls)) for seed in range(8)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            return resident()
        before = crowd(500)
        print(crowd(12_500) - before < 2 << 20, sum(right[8:]))
    """
    assert run_python(PRELUDE + script, small) == "True 100000"


def test_1000_rounds_of_load_and_release_need_no_collector_and_leave_nothing(small):
    script = """
        import gc
        def rounds(count):
            for _ in range(count):
                befit.load(sys.argv[1])(np.zeros((4, 48), np.float32))
            return resident(), mappings()
        gc.disable()
        before, after = rounds(50), rounds(1000)
        print(after[0] - before[0] < 2 << 20, after[1] - before[1] < 5)
    """
    assert run_python(PRELUDE + script, small) == "True True"


def test_results_depend_neither_on_the_threads_nor_on_overlapping_calls(parallel):
    inputs = [floats(128, 256, seed=seed) for seed in range(4)] * 25
    alone, shared = befit.load(parallel, threads=1), befit.load(parallel, threads=5)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(shared, inputs))
    assert all(np.array_equal(result, alone(x)) for result, x in zip(results, inputs))
    assert_layer(results[0], inputs[0], 256)


def test_workers_start_only_when_asked_for_sleep_when_idle_and_return_after_a_fork(parallel):
    script = """
        def threads():
            return set(os.listdir("/proc/self/task"))
        def activity(workers):
            return [open(f"/proc/self/task/{worker}/status").read().split("voluntary_ctxt", 1)[1] for worker in workers]
        def states(workers):
            return {open(f"/proc/self/task/{worker}/stat").read().split(") ")[1][0] for worker in workers}
        x, before = np.ones((128, 256), np.float32), threads()
        expected = befit.load(sys.argv[1], threads=1)(x)
        print(len(threads() - before))
        program = befit.load(sys.argv[1], threads=2)
        program(x)
        workers = threads() - before
        while states(workers) != {"S"}:
            time.sleep(0.05)
        asleep = activity(workers)
        time.sleep(0.2)
        print(len(workers), activity(workers) == asleep, flush=True)
        if os.fork() == 0:
            print(np.array_equal(program(x), expected), len(threads()), flush=True)
            os._exit(0)
        print(os.wait()[1], np.array_equal(program(x), expected))
    """
    assert run_python(PRELUDE + script, parallel).splitlines() == ["0", "1 True", "True 2", "0 True"]


def interrupted(script, *arguments):
    """Sends SIGINT once the script has printed a line and then used a little CPU time."""

    def ticks():
        with open(f"/proc/{process.pid}/stat") as file:
            return int(file.read().split(") ")[1].split()[11])

    command = [sys.executable, "-c", "if True:" + PRELUDE + script, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            start = ticks()
            while ticks() < start + 5 and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=60)[0].split()
        finally:
            process.kill()


def test_ctrl_c_ends_an_endless_loop_and_the_program_lives_on(endless):
    script = """
        import signal
        program = befit.load(sys.argv[1])
        program(1)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does before each cell
        try:
            print(flush=True)
            program(-1)
        except KeyboardInterrupt:
            print("interrupted", program(3))
    """
    assert interrupted(script, endless) == ["interrupted", "125"]


def test_a_handler_that_raises_nothing_runs_and_the_call_still_gives_its_result(endless):
    script = """
        import signal
        program = befit.load(sys.argv[1])
        signal.signal(signal.SIGINT, lambda *_: print("handled"))
        print(flush=True)
        print(int(program(1 << 29)) % 2**64 == pow(5, 1 << 29, 2**64))
    """
    assert interrupted(script, endless) == ["handled", "True"]


TWO_LOOPS = (
    ENDLESS.replace(b"@main", b"private @power")
    + b"""
util.global private mutable @exponent = dense<2> : tensor<i64>
func.func @both(%n: tensor<i64> {tf_saved_model.index_path = [0]}, %old: tensor<i64> {befit.variable = @exponent})
    -> (tensor<i64> {tf_saved_model.index_path = []}, tensor<i64> {befit.variable = @exponent})
    attributes {tf_saved_model.exported_names = ["main"]} {
  %first = call @power(%old) : (tensor<i64>) -> tensor<i64>
  %second = call @power(%n) : (tensor<i64>) -> tensor<i64>
  %sum = stablehlo.add %first, %second : tensor<i64>
  return %sum, %n : tensor<i64>, tensor<i64>
}
"""
)
"""5 ** n plus 5 ** (the n of the call before), on two streams."""


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_loop_on_another_stream_and_changes_no_variable(tmp_path, threads):
    script = """
        program = befit.load(sys.argv[1], threads=int(sys.argv[2]))
        before, first = len(os.listdir("/proc/self/task")), program(3)
        try:
            print(flush=True)
            program(-1)
        except KeyboardInterrupt:
            print(first, program(1), program(0), len(os.listdir("/proc/self/task")) - before)
    """
    path = saved(TWO_LOOPS, tmp_path / "two.bef")
    assert interrupted(script, path, str(threads)) == ["150", "130", "6", str(threads - 1)]


def test_a_variable_may_be_passed_twice():
    source = COUNTER.replace(
        b"(%now: tensor<2xi32>", b"(%same: tensor<2xi32> {befit.variable = @total}, %now: tensor<2xi32>"
    )
    assert befit.compile(source)["read"]().tolist() == [10, 20]


def test_a_call_releases_the_gil(endless):
    program, order = befit.load(endless), []
    runner = threading.Thread(target=lambda: (program(1 << 29), order.append("call")))
    runner.start()
    time.sleep(0.02)
    order.append("python")
    runner.join()
    assert order == ["python", "call"]


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_program_and_its_functions_pickle(protocol):
    program, x = befit.compile(layer("b"), shapes={"b": 3}), floats(3, 48)
    for original in program, program["main"]:
        assert_layer(pickle.loads(pickle.dumps(original, protocol))(x), x)


def test_a_pickle_can_leave_the_weights_in_shared_memory(parallel):
    buffers, x = [], floats(128, 256)
    data = pickle.dumps(befit.load(parallel), 5, buffer_callback=buffers.append)
    assert len(data) < 1000
    restored = pickle.loads(data, buffers=buffers)
    assert_layer(restored(x), x, 256)
    assert np.shares_memory(restored._contents.model.file.weights, buffers[0].raw())


def test_variables_persist_take_turns_and_are_saved(tmp_path):
    program = befit.compile(COUNTER)
    program["read"]()[:] = 0
    with ThreadPoolExecutor(4) as callers:
        totals = list(callers.map(program["add"], [[1, 2]] * 2000))
    assert sorted(total[0] for total in totals) == list(range(11, 2011))
    totals[-1][:] = 0
    with pytest.raises(befit.Error):
        program["add"]([1])
    program.save(tmp_path / "counter.bef")
    twins = befit.load(tmp_path / "counter.bef"), copy.deepcopy(program)
    assert program["add"].into(np.empty(2, np.int32), [1, 1]).tolist() == [2011, 4021]
    assert [twin["read"]().tolist() for twin in twins] == [[2010, 4020]] * 2


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**6])
def test_a_senseless_number_of_threads_is_refused(small, threads):
    with pytest.raises(befit.Error, match="threads must be"):
        befit.load(small, threads=threads)


def test_a_compile_holds_up_only_the_calls_that_need_it(tmp_path, monkeypatch):
    started, may_end, scopes, rebuild = threading.Event(), threading.Event(), [], builds.rebuild

    def slow_rebuild(file, scope):
        scopes.append(scope)
        started.set()
        assert may_end.wait(30)
        return rebuild(file, scope)

    program = befit.load(saved(ANY_RANK, tmp_path / "model.bef", shapes=[[(2, 48)]]))
    monkeypatch.setattr(builds, "rebuild", slow_rebuild)
    with ThreadPoolExecutor(2) as callers:
        waiting = [callers.submit(program, floats(5, 48)) for _ in range(2)]
        assert started.wait(30)
        np.testing.assert_array_equal(program(floats(2, 48)), -floats(2, 48))
        may_end.set()
    for call in waiting:
        np.testing.assert_array_equal(call.result(), -floats(5, 48))
    assert len(scopes) == 1


def test_first_calls_that_start_together_all_pass_the_guard(small):
    """Without the GIL, one call clears the guard while the others read it."""
    script = """
        x, start, right = np.ones((4, 48), np.float32), threading.Barrier(4), []
        programs = [befit.load(sys.argv[1]) for _ in range(100)]
        expected = befit.load(sys.argv[1])(x).tobytes()
        def work():
            for program in programs:
                start.wait()
                right.append(program(x).tobytes() == expected)
        threads = [threading.Thread(target=work) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(sum(right))
    """
    assert run_python(PRELUDE + script, small) == "400"
