import threading

import pytest

from befit.codegen import workers
from befit.codegen.llvm import Unit
from befit.codegen.objects import Effort, compile_object
from befit.codegen.target import Target


def chain(length):
    unit = Unit()
    code = unit.function("f", ["float"], "float", exported=True)
    value = code.arguments[0]
    for step in range(length):
        value = value * value + step
    code.finish(value)
    return unit.text()


@pytest.fixture
def threads(monkeypatch):
    """Those on which units were compiled."""
    seen = set()

    def noted(*arguments):
        seen.add(threading.current_thread())
        return compile_object(*arguments)

    monkeypatch.setattr(workers, "compile_object", noted)
    monkeypatch.setattr(workers, "usable_cpus", lambda: 4)
    return seen


def assert_all_compiled(count):
    units, host = [(chain(10 * length), list(Effort)[length % 3]) for length in range(count)], Target.host()
    assert workers.compile_objects(iter(units), host) == [compile_object(text, host, effort) for text, effort in units]


def test_threads_make_the_same_bytes(threads):
    assert_all_compiled(24)
    assert len(threads) > 1 and threading.current_thread() not in threads


def test_all_is_compiled_when_no_thread_starts(threads, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_all_compiled(3)
    assert threads == {threading.current_thread()}


def test_llvm_gets_no_thread_with_a_small_stack(threads):
    before = threading.stack_size(1 << 16)
    try:
        assert_all_compiled(3)
    finally:
        assert threading.stack_size(before) == 1 << 16
    assert threads == {threading.current_thread()}


def test_a_failure_on_a_thread_reaches_the_caller():
    with pytest.raises(RuntimeError, match="parsing error"):
        workers.compile_objects([(chain(3), Effort.FULL), ("nonsense", Effort.FULL)], Target.host())
