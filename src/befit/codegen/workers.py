"""Compiling several units at once. One lock guards all of LLVM within a process, so this takes more processes.

A worker is a fresh interpreter that imports llvmlite and little else. It is not a fork, which is unsafe beside a
framework's threads, and does not go through `multiprocessing`, which would run the user's main module again.
"""

import contextlib
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.runtime.cpu import usable_cpus

_TEXT_FOR_A_WORKER = 200_000
"""LLVM takes about twice as long over this many characters as a worker takes to start."""

_START = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import befit.codegen.workers as w; w.serve()"


def compile_objects(texts: Sequence[str], target: Target) -> list[bytes]:
    """The bytes do not depend on who compiles what. Whatever a worker fails to deliver is compiled here."""
    waiting = deque(sorted(texts, key=len))
    objects: dict[str, bytes] = {}
    count = min(usable_cpus(), len(texts), sum(map(len, texts)) // _TEXT_FOR_A_WORKER) - 1
    with contextlib.ExitStack() as workers:
        for _ in range(count if sys.executable else 0):
            with contextlib.suppress(OSError, RuntimeError):  # no room for a process, or for a thread
                workers.enter_context(_worker(waiting, target, objects))
        for text in _taken_from(waiting):
            objects[text] = compile_object(text, target)
    return [objects.get(text) or compile_object(text, target) for text in texts]


def _taken_from(waiting: deque[str]) -> Iterator[str]:
    with contextlib.suppress(IndexError):
        while True:
            yield waiting.pop()


@contextlib.contextmanager
def _worker(waiting: deque[str], target: Target, objects: dict[str, bytes]) -> Iterator[None]:
    pipe = subprocess.PIPE
    process = subprocess.Popen([sys.executable, "-I", "-c", _START], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    def ask(request: object) -> bytes:
        assert process.stdin and process.stdout
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        answer: bytes = pickle.load(process.stdout)
        return answer

    def feed() -> None:
        with contextlib.suppress(OSError, EOFError, MemoryError, pickle.UnpicklingError), process:
            ask(sys.path)  # the answer says that it is ready, so no unit waits for a start
            for text in _taken_from(waiting):
                objects[text] = ask((text, target))

    feeder = threading.Thread(target=feed, daemon=True)
    try:
        feeder.start()
        yield
        feeder.join()
    finally:
        process.kill()


def serve() -> None:
    answer = b""
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            answer = compile_object(*pickle.load(sys.stdin.buffer))
