"""Calls in which a page that faults lies against each argument, each result and each buffer of the arena."""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

import befit
from befit.compiler import pipeline
from befit.compiler.stream import addresses
from befit.compiler.stream.arena import Packing
from befit.runtime.sizes import resolved
from befit.runtime.trees import assembled, leaves_of
from befit.sizes import ceil_div, evaluate

PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _pages(size):
    return ceil_div(size, PAGE) * PAGE


def _region(size, usable):
    """Memory that faults everywhere but in these ranges."""
    memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    assert _mprotect(memory.ctypes.data, size, 0) == 0
    for start, length in usable:
        first = start // PAGE * PAGE
        assert _mprotect(memory.ctypes.data + first, _pages(start + length) - first, 3) == 0
    return memory


def guarded(array, at_end):
    """A copy whose last byte, or else whose first, lies against a guard page."""
    start = PAGE + (_pages(array.nbytes) - array.nbytes) * at_end
    memory = _region(2 * PAGE + _pages(array.nbytes), [(start, array.nbytes)])
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class GuardedProgram:
    """Each buffer of its entry's arena has pages of its own. A function that it calls gets one such buffer for all."""

    def __init__(self, source, at_end, **options):
        self.at_end, packings = at_end, []

        def apart(requests):
            size, offsets = 0, []
            for request in requests:
                offsets.append(size + PAGE + (_pages(request.size) - request.size) * at_end)
                size += PAGE + _pages(request.size)
            packings.append((size + PAGE, offsets, [request.size for request in requests]))
            return Packing(size + PAGE, offsets)

        with contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.multiple(addresses, pack=apart, aligned=lambda size: size))
            patches.enter_context(mock.patch.object(pipeline, "split_into_waves"))
            self.program = befit.compile(source, **options)
        self.model, self.packing = self.program.default._model, packings[-1] if packings else None

    def __call__(self, *arrays):
        shapes = tuple(array.shape for array in arrays)
        entry = self.model.entry("main", shapes)
        values = entry.sizes.values(shapes)
        result = resolved(entry.plan.signature.result, values)
        blank = {leaf: guarded(np.full(leaf.shape, 77, leaf.dtype), self.at_end) for _, leaf in leaves_of(result)}
        size, offsets, lengths = self.packing
        usable = [(PAGE + evaluate(at, values), evaluate(length, values)) for at, length in zip(offsets, lengths)]
        arena = _region(PAGE + evaluate(size, values), [(0, PAGE), *usable])
        arena[PAGE - 64 : PAGE - 56].view(np.int64)[0] = len(arena) - PAGE  # where the recycler keeps a block's size
        cell = self.model._environment.arena.cell
        cell.value = arena.ctypes.data + PAGE
        try:
            return self.program.default.into(assembled(result, blank), *(guarded(x, self.at_end) for x in arrays))
        finally:
            cell.value = None
