"""What this machine can do at best, measured with kernels that do nothing else."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from befit.codegen.llvm import Unit, bits_of
from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.runtime.linker import Library

_FMA_STEPS, _FMA_ROUNDS, _READ_ROUNDS = 2_000_000, 50, 8
_STREAMED_BYTES = 512 << 20
"""More than the caches of most machines hold."""
_STREAMS = 4

_Kernel = Callable[[int, int], None]
"""Takes an address and a count. ctypes lets go of the GIL while it runs."""


@dataclass(frozen=True)
class Peaks:
    gflops: float
    """Of multiply-adds in float32. float64 has half as many lanes."""
    gigabytes_per_second: float
    """Read from main memory."""


def measure_peaks(threads: int) -> Peaks:
    target, unit = Target.host(), Unit()
    flops = _emit_multiply_adds(unit, target) * _FMA_STEPS
    stride = _emit_reads(unit, target)
    library = Library([compile_object(unit.text(), target)])
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    share = _STREAMED_BYTES // threads // stride * stride
    data = np.ones((threads, share // 4), np.float32)
    addresses = [row.ctypes.data for row in data]
    computing = _best_time(prototype(library.address("multiply_adds")), addresses, _FMA_STEPS, _FMA_ROUNDS)
    reading = _best_time(prototype(library.address("reads")), addresses, share // _STREAMS, _READ_ROUNDS)
    return Peaks(flops * threads / computing / 1e9, data.nbytes / reading / 1e9)


def _emit_multiply_adds(unit: Unit, target: Target) -> int:
    """Independent chains in all but two registers, which hides the latency. Returns the FLOPs of a step."""
    code = unit.function("multiply_adds", ["ptr", "i64"], exported=True)
    (data, steps), lanes = code.arguments, target.vector_bytes * 8 // bits_of("float")
    slots = [data.offset(chain * lanes, "float") for chain in range(target.vector_registers - 2)]
    one, *sums = [code.variable(slot.load("float", lanes)) for slot in slots]
    with code.loop(0, steps):
        for total in sums:
            total.set(total.get().intrinsic("fmuladd", one.get(), one.get()))
    for slot, total in zip(slots[1:], sums):
        slot.store(total.get())
    code.finish()
    return 2 * lanes * len(sums)


def _emit_reads(unit: Unit, target: Target) -> int:
    """Several streams of the given length at once, as a kernel's operands are. Returns the bytes of a step."""
    code = unit.function("reads", ["ptr", "i64"], exported=True)
    (data, length), lanes = code.arguments, target.vector_bytes // 4
    merged = code.variable(code.constant("i32", 0, lanes))
    with code.loop(0, length, target.vector_bytes) as offset:
        for stream in range(_STREAMS):
            merged.set(merged.get() | data.offset(length * stream + offset).load("i32", lanes))
    data.store(merged.get())
    code.finish()
    return _STREAMS * target.vector_bytes


def _best_time(kernel: _Kernel, addresses: list[int], count: int, rounds: int) -> float:
    """From the start of the first thread to the end of the last."""
    ready = threading.Barrier(len(addresses))

    def run(address: int) -> tuple[float, float]:
        ready.wait()
        start = time.perf_counter()
        kernel(address, count)
        return start, time.perf_counter()

    with ThreadPoolExecutor(len(addresses)) as pool:
        return min(float(np.ptp(list(pool.map(run, addresses)))) for _ in range(rounds))
