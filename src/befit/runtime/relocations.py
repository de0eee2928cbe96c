"""The relocations that LLVM emits for position-independent code, as the x86-64 and AArch64 ELF ABIs define them."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from befit.errors import Error


class Via(enum.Enum):
    """Which address stands for the symbol."""

    ITSELF = enum.auto()
    POINTER = enum.auto()
    """A slot of the global offset table that holds its address."""
    STUB = enum.auto()
    """For a function outside the library, which may be out of reach: code nearby that jumps to it."""


class Kind(NamedTuple):
    via: Via
    size: int
    patch: Callable[[int, int, int], int]
    """From the bits that are there, the target and their own address, to the new bits."""


def _signed(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise Error("the machine code is too large to link")
    return value & (1 << bits) - 1


def _absolute(old: int, target: int, place: int) -> int:
    return target


def _relative(bits: int) -> Callable[[int, int, int], int]:
    return lambda old, target, place: _signed(target - place, bits)


def _branch(old: int, target: int, place: int) -> int:
    return old | _signed(target - place >> 2, 26)


def _page(old: int, target: int, place: int) -> int:
    pages = _signed((target >> 12) - (place >> 12), 21)
    return old | (pages & 3) << 29 | pages >> 2 << 5


def _in_page(scale: int) -> Callable[[int, int, int], int]:
    return lambda old, target, place: old | (target & 0xFFF) // scale << 10


KINDS = {
    "x86_64": {
        1: Kind(Via.ITSELF, 8, _absolute),  # 64
        2: Kind(Via.ITSELF, 4, _relative(32)),  # PC32
        4: Kind(Via.STUB, 4, _relative(32)),  # PLT32
        9: Kind(Via.POINTER, 4, _relative(32)),  # GOTPCREL
        24: Kind(Via.ITSELF, 8, _relative(64)),  # PC64
        41: Kind(Via.POINTER, 4, _relative(32)),  # GOTPCRELX
        42: Kind(Via.POINTER, 4, _relative(32)),  # REX_GOTPCRELX
    },
    "aarch64": {
        257: Kind(Via.ITSELF, 8, _absolute),  # ABS64
        260: Kind(Via.ITSELF, 8, _relative(64)),  # PREL64
        261: Kind(Via.ITSELF, 4, _relative(32)),  # PREL32
        275: Kind(Via.ITSELF, 4, _page),  # ADR_PREL_PG_HI21
        277: Kind(Via.ITSELF, 4, _in_page(1)),  # ADD_ABS_LO12_NC
        278: Kind(Via.ITSELF, 4, _in_page(1)),  # LDST8_ABS_LO12_NC
        282: Kind(Via.STUB, 4, _branch),  # JUMP26
        283: Kind(Via.STUB, 4, _branch),  # CALL26
        284: Kind(Via.ITSELF, 4, _in_page(2)),  # LDST16_ABS_LO12_NC
        285: Kind(Via.ITSELF, 4, _in_page(4)),  # LDST32_ABS_LO12_NC
        286: Kind(Via.ITSELF, 4, _in_page(8)),  # LDST64_ABS_LO12_NC
        299: Kind(Via.ITSELF, 4, _in_page(16)),  # LDST128_ABS_LO12_NC
        311: Kind(Via.POINTER, 4, _page),  # ADR_GOT_PAGE
        312: Kind(Via.POINTER, 4, _in_page(8)),  # LD64_GOT_LO12_NC
    },
}

ABSOLUTE = {"x86_64": 1, "aarch64": 257}
"""The kind that is a whole address."""

STUBS = {
    "x86_64": bytes.fromhex("ff2502000000 cccc"),  # jmp [rip + 2]
    "aarch64": bytes.fromhex("50000058 00021fd6"),  # ldr x16, .+8; br x16
}
"""Eight bytes that jump to the address in the eight bytes after them."""
