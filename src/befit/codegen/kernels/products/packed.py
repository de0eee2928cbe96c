"""One step of a microkernel whose operands are packed (see `dialects/packing.py`)."""

from collections.abc import Callable, Sequence

from befit.codegen.kernels.products import dots
from befit.codegen.llvm import Register, Variable
from befit.dialects.packing import BLOCK, GROUP, INT8, LEFT_CORRECTIONS, LEFT_SCALES, PAIRED, Packing
from befit.ir import I8, I16, Type
from befit.machine import CACHE_LINE, Machine

Sums = list[list[Variable]]
"""By row and vector."""
_DISTANCE_BYTES = 2048
"""Weights are asked for so far ahead. Panels follow one another, and no hardware looks past the end of a page."""


def prefetch(address: Register, level: int = 2) -> None:
    """Bring a line into that level of the cache. Any address will do: a prefetch never faults."""
    options = [address.code.constant("i32", option) for option in (0, 4 - level, 1)]  # for reading, and of data
    address.code.call("llvm.prefetch.p0", [address, *options], "void")


def add_bytes(
    machine: Machine, packing: Packing, left: Type, sums: Sums, rows: Sequence[Register], vectors: Sequence[Register]
) -> None:
    """`rows` and `vectors` are the step's addresses."""
    way = dots.HALVES if left is I16 else dots.choose(machine, left is not I8, 2 if packing is PAIRED else 1)
    for part in range(1 + way.takes_halves):
        rights = [vector.load("i32", total.lanes) for vector, total in zip(vectors, sums[0])]
        rights = [dots.half(x, bool(part), is_signed=True) for x in rights] if way.takes_halves else rights

        def words(row: Register, part: int = part) -> Register:
            word = row.offset(4 * part * (left is I16)).load("i32").splat(sums[0][0].lanes)
            return dots.half(word, bool(part), left is I8) if way.takes_halves and left is not I16 else word

        _add_tile(machine, lambda total, x, y: way.add(machine, total, x, y), sums, rows, words, rights)


def _add_tile(
    machine: Machine,
    add: Callable[[Register, Register, Register], Register],
    sums: Sums,
    rows: Sequence[Register],
    words: Callable[[Register], Register],
    rights: Sequence[Register],
) -> None:
    for row, totals in zip(rows, sums):
        left = words(row)
        for total, right in zip(totals, rights):
            total.set(dots.pinned(machine, add(total.get(), left.shuffle(range(total.lanes)), right)))


def add_block(
    machine: Machine, packing: Packing, sums: Sums, rows: Sequence[Register], vectors: Sequence[Register]
) -> None:
    """Each group is summed in integers, and then scaled."""
    is_offset = machine.byte_dots != "signed" or packing.bits == 4  # a nibble is a signed byte too
    way = dots.choose(machine, machine.byte_dots != "signed", GROUP // 2 if packing.bits == 4 else 2)
    starts_corrected = is_offset and not way.has_short_sums and not packing.has_zero_points
    code, lanes = rows[0].code, [total.lanes for total in sums[0]]
    starts_of_lines = [vector for at, vector in enumerate(vectors) if 4 * at * lanes[0] % CACHE_LINE == 0]

    def line(number: int, is_first_read: bool) -> list[Register]:
        for vector in starts_of_lines if is_first_read else ():
            prefetch(vector.offset(number * CACHE_LINE + _DISTANCE_BYTES), level=1)
        return [vector.offset(number * CACHE_LINE).load("i32", count) for vector, count in zip(vectors, lanes)]

    for group in range(BLOCK // GROUP):
        corrections = [row.offset(LEFT_CORRECTIONS + group, "i32") for row in rows]

        starts = [x.load("i32") if starts_corrected else code.constant("i32", 0) for x in corrections]
        integers = [[code.variable(start.splat(count)) for count in lanes] for start in starts]
        for word in range(GROUP // 4):
            at = group * GROUP // 4 + word
            if packing is INT8:
                rights = [x if is_offset else x ^ 0x8080_8080 for x in line(1 + at, True)]
            else:
                rights = [x.lshr(4 * group) & 0x0F0F_0F0F for x in line(packing.words - 8 + word, word % 2 == group)]
            _add_word(machine, way, integers, [row.offset(at, "i32") for row in rows], rights)
            code.emit('call void asm sideeffect "", "~{memory}"()')  # or LLVM keeps what the next group loads again
        heads = line(group, True) if packing.has_zero_points else line(0, not group)
        scales = [x & -16 if packing.has_zero_points else x & -0x1_0000 if group else x << 16 for x in heads]
        for row, correction, exact, totals in zip(rows, corrections, integers, sums):
            own = row.offset(LEFT_SCALES + group, "float").load("float")
            for each, head, scale, total in zip(exact, heads, scales, totals):
                whole = dots.widened(machine, each.get()) if way.has_short_sums else each.get()
                if packing.has_zero_points:
                    whole = dots.HALVES.add(machine, whole, head & 15, correction.load("i32").splat(head.lanes))
                elif way.has_short_sums:
                    whole += correction.load("i32")
                scaled = whole.cast("sitofp", "float") * scale.bitcast("float")
                total.set(scaled.intrinsic("fmuladd", own, total.get()))


def _add_word(machine: Machine, way: dots.Dots, sums: Sums, rows: list[Register], rights: list[Register]) -> None:
    """Here the left operand is the signed one."""
    for part in range(1 + way.takes_halves):

        def words(row: Register, part: int = part) -> Register:
            word = row.load("i32").splat(sums[0][0].lanes)
            return dots.half(word, bool(part), is_signed=True) if way.takes_halves else word

        factors = [dots.half(x, bool(part), is_signed=False) for x in rights] if way.takes_halves else rights
        _add_tile(machine, lambda total, x, y: way.add(machine, total, y, x), sums, rows, words, factors)
