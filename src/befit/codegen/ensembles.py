"""Dealing the tiles of a `stream.ensemble` to the threads."""

from collections.abc import Sequence

from befit.codegen.kernels.frame import parallel_for, share
from befit.codegen.llvm import Function, Register, Unit
from befit.ir import Operation
from befit.runtime.convention import Buffer
from befit.sizes import ceil_div


def emit_ensemble(caller: Function, op: Operation, entry: str, pointers: Sequence[Register]) -> tuple[str, Register]:
    """Gives a function that is called as a kernel is, and its one operand: a table of the caller's context and of
    `pointers`, which are those that the tile's entry takes, for the first member."""
    table = caller.words([*pointers, caller.arguments[0]])
    code = caller.unit.function(caller.fresh(f"{caller.name}.ensemble"), ["ptr", "ptr"])
    context, closure = code.arguments

    parallel_for(context, emit_task(caller.unit, f"{code.name}.task", op, entry), closure, units_of(op), 1)
    code.finish()
    return code.name, table


def units_of(op: Operation) -> int:
    return op.integer("slots") if op.integer("slots") != 0 else op.integer("members") // op.integer("tile")


def emit_task(unit: Unit, name: str, op: Operation, entry: str) -> str:
    """A unit is a tile, or all those of one arena. A last tile that overlaps runs after the one that it overlaps."""
    code, pitches = unit.function(name, ["ptr", "i64", "i64"]), [0] * len(Buffer) + list(op.integers("pitches"))
    closure, begin, end = code.arguments
    members, size, slots, arena = (op.integer(name) for name in ("members", "tile", "slots", "arena"))
    with code.at_start():
        *pointers, context = (closure.word(slot) for slot in range(len(pitches) + 1))
    code.context, has_slots = context, slots != 0
    pointers[Buffer.ARENA] = pointers[Buffer.ARENA].offset(begin * arena) if has_slots else code.stack_bytes(arena)
    whole = members // size
    first, stop = (share(edge, whole, slots) if has_slots else edge for edge in (begin, end))
    with code.loop(first, stop.compare("eq", whole).select(ceil_div(members, size), stop)) as tile:
        member = (tile * size).intrinsic("umin", members - size)
        table = code.words([pointer.offset(member * pitch) for pointer, pitch in zip(pointers, pitches)])
        with code.when(code.call(entry, [context, table], "i32").compare("ne", 0), rarely=True):
            code.leave()  # it was cancelled, which the caller sees for itself
    code.finish()
    return name
