"""Which instruction set extensions this CPU has.

The CPU itself is asked. `/proc/cpuinfo` describes the host, which under an emulator is another machine.
"""

import ctypes
import mmap
from collections.abc import Callable
from typing import NamedTuple

from befit.runtime.linker import protect

_EAX, _EBX, _ECX = range(3)
_YMM, _ZMM = 0x06, 0xE6
"""Bits of the register XCR0, by which the operating system says that it saves these vector registers."""
_EXTENDED = 0x8000_0000
_AT_HWCAP = 16


class _Flag(NamedTuple):
    """Where CPUID reports an extension, and which registers it needs."""

    leaf: int
    register: int
    bit: int
    state: int = 0


_OSXSAVE = _Flag(1, _ECX, 27)
_X86_FLAGS = {
    "sse3": _Flag(1, _ECX, 0),
    "ssse3": _Flag(1, _ECX, 9),
    "sse4.1": _Flag(1, _ECX, 19),
    "sse4.2": _Flag(1, _ECX, 20),
    "popcnt": _Flag(1, _ECX, 23),
    "avx": _Flag(1, _ECX, 28, _YMM),
    "avx2": _Flag(7, _EBX, 5, _YMM),
    "fma": _Flag(1, _ECX, 12, _YMM),
    "f16c": _Flag(1, _ECX, 29, _YMM),
    "bmi": _Flag(7, _EBX, 3),
    "bmi2": _Flag(7, _EBX, 8),
    "lzcnt": _Flag(_EXTENDED + 1, _ECX, 5),
    "avx512f": _Flag(7, _EBX, 16, _ZMM),
    "avx512bw": _Flag(7, _EBX, 30, _ZMM),
    "avx512cd": _Flag(7, _EBX, 28, _ZMM),
    "avx512dq": _Flag(7, _EBX, 17, _ZMM),
    "avx512vl": _Flag(7, _EBX, 31, _ZMM),
}
_AARCH64_BITS = {"neon": 1}
"""In the word that Linux hands to each process as `AT_HWCAP`."""

FEATURES = {"x86_64": tuple(_X86_FLAGS), "aarch64": tuple(_AARCH64_BITS)}
"""The only extensions that generated code ever uses, in LLVM's names."""

# Loading a model needs no LLVM, so these two functions are written as bytes.
_CPUID = bytes.fromhex(  # void cpuid(uint32_t leaf, uint32_t registers[3])
    "53 89f8 31c9 0fa2"  # push rbx; mov eax, edi; xor ecx, ecx; cpuid
    "8906 895e04 894e08"  # mov [rsi], eax; mov [rsi + 4], ebx; mov [rsi + 8], ecx
    "5b c3"  # pop rbx; ret
)
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret


def detect(architecture: str) -> frozenset[str]:
    if architecture == "x86_64":
        with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
            page.write(_CPUID + _XGETBV)
            start = ctypes.addressof(ctypes.c_char.from_buffer(page))
            protect(start, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC)
            cpuid = ctypes.PYFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p)(start)
            return _x86_features(cpuid, ctypes.PYFUNCTYPE(ctypes.c_uint32)(start + len(_CPUID)))
    if architecture == "aarch64":
        capabilities = ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP))
        return frozenset(name for name, bit in _AARCH64_BITS.items() if capabilities >> bit & 1)
    return frozenset()


def _x86_features(cpuid: Callable[..., None], xgetbv: Callable[[], int]) -> frozenset[str]:
    leaves = {leaf: (ctypes.c_uint32 * 3)() for leaf in (0, _EXTENDED, *(flag.leaf for flag in _X86_FLAGS.values()))}
    for leaf, registers in leaves.items():
        cpuid(leaf, registers)

    def is_set(flag: _Flag) -> bool:
        last_leaf = leaves[flag.leaf & _EXTENDED][_EAX]  # those beyond it hold something else
        return bool(flag.leaf <= last_leaf and leaves[flag.leaf][flag.register] >> flag.bit & 1)

    saved = xgetbv() if is_set(_OSXSAVE) else 0
    return frozenset(name for name, flag in _X86_FLAGS.items() if is_set(flag) and saved & flag.state == flag.state)
