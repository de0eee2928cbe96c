"""The recycler: large results and arenas reuse memory whose pages are already faulted in.

A block is aligned to a cache line, and the line before it holds its size. Blocks that are given back wait on a short
shelf, oldest first, for a request of the same size. Sizes are rounded up by at most an eighth, so that calls with
open sizes find blocks too. The exported functions make up a NumPy memory handler.
"""

import ctypes

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import (
    Record,
    acquire,
    atomic_store,
    atomic_update,
    call,
    is_set,
    is_zero,
    leave_if,
    null,
    zeros,
)
from befit.runtime.convention import ALIGNMENT

_SHELF_BLOCKS = 128
_SHELF_BYTES = 128 << 20
_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14


class _Shelf(ctypes.Structure):
    _fields_ = (
        ("locked", ctypes.c_int64),
        ("count", ctypes.c_int64),
        ("bytes", ctypes.c_int64),
        ("blocks", ctypes.c_void_p * _SHELF_BLOCKS),
    )


def define(unit: Unit) -> None:
    zeros(unit, "shelf", ctypes.sizeof(_Shelf))
    _unshelve(unit.function("unshelve", ["i64"], "ptr", attributes="noinline"))
    _malloc(unit.function("befit_malloc", ["ptr", "i64"], "ptr", exported=True, attributes="noinline"))
    _free(unit.function("befit_free", ["ptr", "ptr", "i64"], exported=True, attributes="noinline"))
    _calloc(unit.function("befit_calloc", ["ptr", "i64", "i64"], "ptr", exported=True))
    _realloc(unit.function("befit_realloc", ["ptr", "ptr", "i64"], "ptr", exported=True))
    _release(unit.function("befit_release", ["ptr"], exported=True))


def size_of(block: Register) -> Register:
    return block.offset(-ALIGNMENT).load("i64")


def allocate(size: Register) -> Register:
    return call(size.code, "ptr", "befit_malloc", size.code.constant("ptr", 0), size)


def recycle(block: Register) -> None:
    call(block.code, "void", "befit_free", block.like(0), block, 0)


def take_arena(cell: Register, size: Register) -> Register:
    """The spare arena in the cell, unless an overlapping call has it or it is too small. Null without memory."""
    code = cell.code
    arena = code.variable(atomic_update(cell, "xchg", null(code)))
    with code.when(is_set(arena.get())), code.when(size_of(arena.get()) < size):
        recycle(arena.get())
        arena.set(0)
    with code.when(is_zero(arena.get()), rarely=True):
        arena.set(allocate(size))
    return arena.get()


def return_arena(cell: Register, arena: Register) -> None:
    displaced = atomic_update(cell, "xchg", arena)
    with cell.code.when(is_set(displaced), rarely=True):
        recycle(displaced)


def _locked_shelf(code: Function) -> Record:
    shelf = Record(code.address_of("shelf"), _Shelf)
    acquire(shelf.address("locked"))
    return shelf


def _unshelve(code: Function) -> None:
    (position,) = code.arguments
    shelf = Record(code.address_of("shelf"), _Shelf)
    place = shelf.address("blocks").offset(position, "ptr")
    block = place.load("ptr")
    shelf["count"], shelf["bytes"] = shelf["count"] - 1, shelf["bytes"] - size_of(block)
    call(code, "ptr", "memmove", place, place.offset(8), (shelf["count"] - position) * 8)
    code.finish(block)


def _discard_oldest(code: Function) -> None:
    call(code, "void", "free", call(code, "ptr", "unshelve", 0).offset(-ALIGNMENT))


def _malloc(code: Function) -> None:
    wanted = code.arguments[1]
    step = code.index(1 << 60).lshr(call(code, "i64", "llvm.ctlz.i64", wanted | 64, code.constant("i1", 0)))
    size = wanted + (-wanted & step - 1)
    shelf = _locked_shelf(code)
    count = shelf["count"]
    with code.loop(0, count) as age:
        position = count - 1 - age
        with code.when(size_of(shelf.address("blocks").word(position)).compare("eq", size)):
            block = call(code, "ptr", "unshelve", position)
            atomic_store(shelf.address("locked"), 0)
            code.leave(block)
    atomic_store(shelf.address("locked"), 0)

    start, is_huge = code.stack_slot("ptr"), size >= _HUGE_PAGE
    alignment = is_huge.select(code.index(_HUGE_PAGE), ALIGNMENT)
    leave_if(is_set(call(code, "i32", "posix_memalign", start, alignment, size + ALIGNMENT)), start.like(0))
    with code.when(is_huge):
        call(code, "i32", "madvise", start.load("ptr"), size & -_HUGE_PAGE, _MADV_HUGEPAGE)
    start.load("ptr").store(size)
    code.finish(start.load("ptr").offset(ALIGNMENT))


def _free(code: Function) -> None:
    _, block, _ = code.arguments
    leave_if(is_zero(block))
    size = size_of(block)
    with code.when(size > _SHELF_BYTES):
        call(code, "void", "free", block.offset(-ALIGNMENT))
        code.leave()
    shelf = _locked_shelf(code)
    with code.forever() as has_room:
        code.exit_if((shelf["count"] < _SHELF_BLOCKS) & (shelf["bytes"] + size <= _SHELF_BYTES), has_room)
        _discard_oldest(code)
    shelf.address("blocks").offset(shelf["count"], "ptr").store(block)
    shelf["count"], shelf["bytes"] = shelf["count"] + 1, shelf["bytes"] + size
    atomic_store(shelf.address("locked"), 0)
    code.finish()


def _calloc(code: Function) -> None:
    _, count, size = code.arguments
    block = allocate(count * size)
    with code.when(is_set(block)):
        call(code, "ptr", "memset", block, code.constant("i32", 0), count * size)
    code.finish(block)


def _realloc(code: Function) -> None:
    _, old, size = code.arguments
    new = allocate(size)
    with code.when(is_set(old) & is_set(new)):
        call(code, "ptr", "memmove", new, old, size.intrinsic("smin", size_of(old)))
        recycle(old)
    code.finish(new)


def _release(code: Function) -> None:
    """When a program dies: free its spare arena, which may be null, and all that is on the shelf."""
    recycle(code.arguments[0])
    shelf = _locked_shelf(code)
    with code.loop(0, shelf["count"]):
        _discard_oldest(code)
    atomic_store(shelf.address("locked"), 0)
    code.finish()
