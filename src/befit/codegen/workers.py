"""Running LLVM on other threads. It releases the GIL, so Python goes on meanwhile."""

import contextlib
import functools
import resource
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from befit.codegen.objects import Effort, compile_object
from befit.codegen.target import Target
from befit.runtime.convention import STACK_BYTES
from befit.runtime.cpu import usable_cpus

T = TypeVar("T")


def compile_objects(units: Iterable[tuple[str, Effort]], target: Target) -> list[bytes]:
    """Each text is started as it arrives. The bytes do not depend on which thread compiles it."""
    pool = ThreadPoolExecutor(usable_cpus())
    try:
        results = [_started(pool, functools.partial(compile_object, text, target, effort)) for text, effort in units]
        return [result() for result in results]
    finally:
        pool.shutdown(cancel_futures=True)


def start_early(job: Callable[[], object]) -> None:
    """For a job that keeps its result. If it fails or never starts here, whoever needs the result runs it again."""
    pool = ThreadPoolExecutor(1)
    _started(pool, job)
    pool.shutdown(wait=False)


def _started(pool: ThreadPoolExecutor, job: Callable[[], T]) -> Callable[[], T]:
    """Gives a function that waits for the result, or the job itself if no thread can take it."""
    threading.stack_size(stack := threading.stack_size())  # reading the size resets it
    # LLVM ends the process if it runs out of stack or memory, and only a lone thread can check for memory beforehand.
    if not 0 < stack < STACK_BYTES and resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        with contextlib.suppress(RuntimeError):
            return pool.submit(job).result
    return job
