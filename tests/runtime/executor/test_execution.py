"""Order, errors, threads, cancellation and depth."""

import asyncio
import contextlib
import random
import signal
import threading

import pytest

from befit import Error, KernelRegistry, limits
from tests.formats.bef.programs import RandomProgram, load
from tests.runtime.executor.upstream_kernels import queued

COUNT_DOWN = """
func.func @main(%n: i32) -> i32 {
  %one = tfrt.constant.i32 1
  %done = tfrt.lessequal.i32 %n, %one
  %result = tfrt.if %done, %n, %one : (i32, i32) -> i32 {
    %last = "test.copy"(%one) : (i32) -> i32
    tfrt.return %last : i32
  } else {
    %fewer = tfrt.minus.i32 %n, %one
    %rest = tfrt.call @main(%fewer) : (i32) -> i32
    %sum = tfrt.add.i32 %rest, %one
    tfrt.return %sum : i32
  }
  tfrt.return %result : i32
}"""
LOOPS = """
func.func @repeat(%n: i32) -> i32 {
  %zero = tfrt.constant.i32 0
  %sum = tfrt.repeat.i32 %n, %zero : i32 {
    %next = "test.increment"(%zero) : (i32) -> i32
    tfrt.return %next : i32
  }
  tfrt.return %sum : i32
}
func.func @step(%i: i32, %n: i32) -> (i32, i32, i1) {
  %next = "test.increment"(%i) : (i32) -> i32
  %more = tfrt.lessequal.i32 %next, %n
  tfrt.return %next, %n, %more : i32, i32, i1
}
func.func @while(%n: i32) -> i32 {
  %true = tfrt.constant.i1 true
  %zero = tfrt.constant.i32 0
  %end:2 = tfrt.while %true @step(%zero, %n) parallel_iterations(1) : (i32, i32) -> (i32, i32)
  tfrt.return %end#0 : i32
}"""


def kernels_of(is_late=False, **functions):
    kernels = KernelRegistry()
    for name, function in functions.items():
        if is_late:
            kernels._bind(f"test.{name}", queued(function))
        else:
            kernels.add(f"test.{name}", function)
    return kernels


@pytest.mark.parametrize(("is_late", "steps"), [(False, 1_000_000), (True, 5_000)])
def test_loops_and_recursion_do_not_use_the_stack(is_late, steps):
    kernels = kernels_of(is_late, copy=lambda x: x, increment=lambda x: x + 1)
    assert load(LOOPS, kernels)["repeat"](steps) == steps
    assert load(LOOPS, kernels)["while"](steps) == steps + 1
    assert load(COUNT_DOWN, kernels)["main"](steps) == steps


def test_endless_recursion_is_an_error(monkeypatch):
    monkeypatch.setattr(limits, "CALL_DEPTH", 5000)
    with pytest.raises(Error, match="nested more than 5,000 deep"):
        load("func.func @f() { tfrt.call @f() : () -> () tfrt.return }")["f"]()


@pytest.mark.filterwarnings("ignore:.*no result depends on it")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("is_async", [False, True])
def test_results_do_not_depend_on_threads_or_lateness(threads, is_async):
    def copy(value: int, *, tag: list[int]) -> int:
        return value

    async def late_copy(value: int, *, tag: list[int]) -> int:
        return value

    for seed in range(100, 150):
        program = RandomProgram(random.Random(seed), "test.copy")
        main = load(program.source, kernels_of(copy=late_copy if is_async else copy), threads)["main"]
        expected = program.expected(9, 4)
        with pytest.raises(Error, match="Divide by zero") if expected is None else contextlib.nullcontext():
            assert main(9, 4) == expected, seed


def test_streams_run_side_by_side():
    barrier = threading.Barrier(2, timeout=30)
    source = """func.func @f() -> (i32, i32) attributes {tfrt.cost_threshold = 1} {
        %a = "test.meet"() : () -> i32
        %b = "test.meet"() : () -> i32
        tfrt.return %a, %b : i32, i32 }"""
    before = threading.active_count()
    assert sorted(load(source, kernels_of(meet=lambda: barrier.wait()), threads=2)["f"]()) == [0, 1]
    assert threading.active_count() == before


FAILING = """func.func @f(%x: i32) -> i32 attributes {{{}}} {{
    %zero = tfrt.constant.i32 0
    %quotient, %rest = tfrt.div.i32 %x, %zero
    "test.note"(%quotient) : (i32) -> ()
    "test.note"(%x) : (i32) -> ()
    tfrt.return {} : i32 }}"""


def test_an_error_skips_its_users_and_nothing_else():
    notes = []
    kernels = kernels_of(note=lambda x: notes.append(x))
    with pytest.raises(Error, match=r"test\.mlir:3:24: 'tfrt\.div\.i32' failed"):
        load(FAILING.format("", "%rest"), kernels)["f"](5)
    with pytest.warns(UserWarning, match="Divide by zero"):
        assert load(FAILING.format("", "%zero"), kernels)["f"](6) == 0
    assert notes == [5, 6]


def test_a_sync_function_runs_in_order_up_to_its_first_error():
    notes = []
    kernels = kernels_of(note=lambda x: notes.append(x))
    with pytest.raises(Error, match="Divide by zero"):
        load(FAILING.format("tfrt.sync", "%zero"), kernels)["f"](5)
    lines = "".join(f'%{n} = tfrt.constant.i32 {n} "test.note"(%{n}) : (i32) -> ()\n' for n in range(3))
    load(f"func.func @f() attributes {{tfrt.sync}} {{ {lines} tfrt.return }}", kernels)["f"]()
    assert notes == [0, 1, 2]


@pytest.mark.parametrize("name", ["repeat", "while"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_running_call_can_be_cancelled(name, is_async):
    started = threading.Event()

    async def wait(x):
        started.set()
        await asyncio.Event().wait()

    call = load(LOOPS, kernels_of(increment=wait if is_async else lambda x: started.set() or x))[name].start(2**31 - 1)
    assert started.wait(30)
    call.cancel()
    with pytest.raises(Error, match="cancelled"):
        call.result(30)


def test_ctrl_c_ends_a_call_and_leaves_the_program_usable():
    def increment(x):
        if x == 100:
            signal.raise_signal(signal.SIGINT)
        return x + 1

    repeat = load(LOOPS, kernels_of(increment=increment), threads=2)["repeat"]
    with pytest.raises(KeyboardInterrupt):
        repeat(2**31 - 1)
    assert repeat(3) == 3


ONCE = """func.func @make(%x: i32) -> i32 { %y = "test.make"(%x) : (i32) -> i32 tfrt.return %y : i32 }
    func.func @f(%x: i32) -> i32 { %y = tfrt.once @make(%x) : (i32) -> i32 tfrt.return %y : i32 }
    func.func @circular() -> i32 { %y = tfrt.once @circular() : () -> i32 tfrt.return %y : i32 }"""


def test_once_keeps_a_result_but_not_a_failure():
    functions = load(ONCE, kernels_of(make=lambda x: 12 // x))
    with pytest.raises(Error, match="ZeroDivisionError"):
        functions["f"](0)
    assert [functions["f"](x) for x in (4, 6)] == [3, 3]
    with pytest.raises(Error, match="depend on themselves"):
        functions["circular"]()


def test_once_runs_once_for_overlapping_calls():
    made, entered, release = [], threading.Event(), threading.Event()

    def make(x):
        made.append(x)
        entered.set()
        release.wait(30)
        return x

    f = load(ONCE, kernels_of(make=make))["f"]
    calls = [f.start(1)]
    assert entered.wait(30)
    calls += [f.start(2), f.start(3)]
    release.set()
    assert ([call.result(30) for call in calls], made) == ([1, 1, 1], [1])


@pytest.mark.parametrize("threads", [1, 3])
def test_parallel_for_covers_the_range_in_blocks(threads):
    blocks = []
    source = """func.func @f(%start: i32, %end: i32, %size: i32) -> !tfrt.chain {
        %done = tfrt.parallel_for.i32 %start to %end fixed %size {
          %chain = "test.block"(%start, %end) : (i32, i32) -> !tfrt.chain
          tfrt.return %chain : !tfrt.chain }
        tfrt.return %done : !tfrt.chain }"""
    f = load(source, kernels_of(block=lambda start, end: blocks.append((start, end, 60 // start))), threads)["f"]
    f(2, 12, 4)
    f(5, 5, 1)
    assert sorted(blocks) == [(2, 6, 30), (6, 10, 10), (10, 12, 6)]
    with pytest.raises(Error, match="ZeroDivisionError"):
        f(-3, 3, 1)
    with pytest.raises(Error, match="block size is 0"):
        f(1, 2, 0)


def test_case_takes_the_last_branch_by_default():
    branches = "".join(
        f"func.func @b{n}() -> i32 {{ %c = tfrt.constant.i32 {n} tfrt.return %c : i32 }}" for n in range(3)
    )
    f = load(
        branches
        + "func.func @f(%i: i32) -> i32 { %r = tfrt.case %i [@b0, @b1, @b2]() : () -> i32 tfrt.return %r : i32 }"
    )
    assert [f["f"](index) for index in (0, 1, 2, 3, -2)] == [0, 1, 2, 2, 2]
