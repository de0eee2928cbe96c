"""The instructions that multiply small integers and add them to 32-bit sums. Each way is exact.

Operands are vectors of words, with four terms in each. `choose` is the table: it gives the best way that a machine has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from befit.codegen.llvm import Register, concatenate
from befit.machine import Machine

_X86 = {
    "vpdpbusd": ("avx512.vpdpbusd.128", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512"),
    "pmaddubsw": ("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"),
    "pmaddwd": ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
}
"""LLVM's names, for vectors of 16, 32 and 64 bytes."""


class Dots(NamedTuple):
    add: Callable[[Machine, Register, Register, Register], Register]
    """Takes the sums and two operands. Of an unsigned and a signed one, the unsigned comes first."""
    takes_halves: bool = False
    """Whether a word must hold two terms of 16 bits, and not four bytes."""
    has_short_sums: bool = False
    """Whether a word of the sums is two of 16 bits, which `widened` adds in the end."""


def choose(machine: Machine, are_signs_mixed: bool, terms_in_16_bits: int) -> Dots:
    """For operands of bytes. `terms_in_16_bits` says how many neighbouring products are sure to fit that together."""
    if machine.byte_dots == ("mixed" if are_signs_mixed else "signed"):
        return Dots(_mixed_quads if are_signs_mixed else _signed_quads)
    if are_signs_mixed and terms_in_16_bits >= 2 and "ssse3" in machine.features:
        return Dots(_short_pairs, has_short_sums=True) if terms_in_16_bits >= 16 else Dots(_widened_pairs)
    return HALVES


def half(words: Register, odd: bool, is_signed: bool) -> Register:
    """The even or the odd bytes, in 16 bits each."""
    shorts = words.bitcast("i16")
    if is_signed:
        return ((shorts if odd else shorts << 8) >> 8).bitcast("i32")
    return (shorts.lshr(8) if odd else shorts & 0xFF).bitcast("i32")


def widened(machine: Machine, short_sums: Register) -> Register:
    return _x86(machine, "pmaddwd", "i16", "i32", short_sums, short_sums.like(0x0001_0001))


def pinned(machine: Machine, sums: Register) -> Register:
    """The same, but computed by now. LLVM would gather a long sum's terms first, and have no registers for them."""
    if sums.lanes != _words(machine):
        return sums
    place = "v" if machine.is_x86 else "w"
    return sums.code.value(f'call {sums.type} asm sideeffect "", "={place},0"({sums})', sums.scalar, sums.lanes)


def _mixed_quads(machine: Machine, sums: Register, unsigned: Register, signed: Register) -> Register:
    return _x86(machine, "vpdpbusd", "i32", "i32", sums, unsigned, signed)


def _signed_quads(machine: Machine, sums: Register, left: Register, right: Register) -> Register:
    def sdot(total: Register, *factors: Register) -> Register:
        arguments = [total, *(x.bitcast("i8") for x in factors)]
        return total.code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", arguments, "i32", total.lanes)

    return _in_whole_vectors(machine, sdot, [sums, left, right])


def _short_pairs(machine: Machine, sums: Register, unsigned: Register, signed: Register) -> Register:
    pairs = _x86(machine, "pmaddubsw", "i8", "i16", unsigned, signed)
    return (sums.bitcast("i16") + pairs.bitcast("i16")).bitcast("i32")


def _widened_pairs(machine: Machine, sums: Register, unsigned: Register, signed: Register) -> Register:
    return sums + widened(machine, _x86(machine, "pmaddubsw", "i8", "i16", unsigned, signed))


def _halves(machine: Machine, sums: Register, left: Register, right: Register) -> Register:
    if machine.is_x86:
        return sums + _x86(machine, "pmaddwd", "i16", "i32", left, right)
    return sums + (left << 16 >> 16) * (right << 16 >> 16) + (left >> 16) * (right >> 16)


HALVES = Dots(_halves, takes_halves=True)


def _words(machine: Machine) -> int:
    """In the widest vector that has these instructions."""
    return 16 if "avx512bw" in machine.features else 8 if "avx2" in machine.features else 4


def _x86(machine: Machine, instruction: str, takes: str, gives: str, *operands: Register) -> Register:
    name = f"llvm.x86.{_X86[instruction][_words(machine) // 8]}"

    def emit(*words: Register) -> Register:
        lanes = words[0].lanes * (2 if gives == "i16" else 1)
        return words[0].code.call(name, [x.bitcast(takes) for x in words], gives, lanes).bitcast("i32")

    return _in_whole_vectors(machine, emit, operands)


def _in_whole_vectors(machine: Machine, emit: Callable[..., Register], operands: Sequence[Register]) -> Register:
    """An instruction has one width. Longer operands are cut, and shorter ones repeat their last lane."""
    lanes, width = operands[0].lanes, _words(machine)
    runs = ([min(lane, lanes - 1) for lane in range(start, start + width)] for start in range(0, lanes, width))
    return concatenate([emit(*(x.shuffle(run) for x in operands)) for run in runs]).shuffle(range(lanes))
