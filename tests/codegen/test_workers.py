import sys

import pytest

from befit.codegen import workers
from befit.codegen.llvm import Unit
from befit.codegen.objects import compile_object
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
def texts(monkeypatch):
    monkeypatch.setattr(workers, "_TEXT_FOR_A_WORKER", 1)
    monkeypatch.setattr(workers, "usable_cpus", lambda: 2)
    return [chain(length) for length in (3, 40, 7)]


def test_a_worker_makes_the_same_bytes(texts):
    waiting, objects = workers.deque(texts), {}
    with workers._worker(waiting, Target.host(), objects):
        pass
    assert objects == {text: compile_object(text, Target.host()) for text in texts}


@pytest.mark.parametrize("python", [sys.executable, "/bin/false", "/no/such/python", ""])
def test_all_is_compiled_whatever_becomes_of_the_workers(texts, python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    assert workers.compile_objects(texts, Target.host()) == [compile_object(text, Target.host()) for text in texts]
