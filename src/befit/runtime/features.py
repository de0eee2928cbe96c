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
EXTENDED = 0x8000_0000
AT_HWCAP = 16


class Flag(NamedTuple):
    """Where CPUID reports an extension, and which registers it needs."""

    leaf: int
    register: int
    bit: int
    state: int = 0
    subleaf: int = 0


OSXSAVE = Flag(1, _ECX, 27)
X86_FLAGS = {
    "sse3": Flag(1, _ECX, 0),
    "ssse3": Flag(1, _ECX, 9),
    "sse4.1": Flag(1, _ECX, 19),
    "sse4.2": Flag(1, _ECX, 20),
    "popcnt": Flag(1, _ECX, 23),
    "avx": Flag(1, _ECX, 28, _YMM),
    "avx2": Flag(7, _EBX, 5, _YMM),
    "fma": Flag(1, _ECX, 12, _YMM),
    "f16c": Flag(1, _ECX, 29, _YMM),
    "bmi": Flag(7, _EBX, 3),
    "bmi2": Flag(7, _EBX, 8),
    "lzcnt": Flag(EXTENDED + 1, _ECX, 5),
    "avx512f": Flag(7, _EBX, 16, _ZMM),
    "avx512bw": Flag(7, _EBX, 30, _ZMM),
    "avx512cd": Flag(7, _EBX, 28, _ZMM),
    "avx512dq": Flag(7, _EBX, 17, _ZMM),
    "avx512vl": Flag(7, _EBX, 31, _ZMM),
    "avx512vnni": Flag(7, _ECX, 11, _ZMM),
    "avxvnni": Flag(7, _EAX, 4, _YMM, subleaf=1),
}
AARCH64_BITS = {"neon": 1, "dotprod": 20}
"""In the word that Linux hands to each process as `AT_HWCAP`."""

FEATURES = {"x86_64": tuple(X86_FLAGS), "aarch64": tuple(AARCH64_BITS)}
"""The only extensions that generated code ever uses, in LLVM's names."""

# Loading a model needs no LLVM, so these two functions are written as bytes.
CPUID = bytes.fromhex(  # void cpuid(uint32_t leaf, uint32_t registers[3], uint32_t subleaf)
    "53 89f8 89d1 0fa2"  # push rbx; mov eax, edi; mov ecx, edx; cpuid
    "8906 895e04 894e08"  # mov [rsi], eax; mov [rsi + 4], ebx; mov [rsi + 8], ecx
    "5b c3"  # pop rbx; ret
)
XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret


def detect(architecture: str) -> frozenset[str]:
    if architecture == "x86_64":
        with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
            page.write(CPUID + XGETBV)
            start = ctypes.addressof(ctypes.c_char.from_buffer(page))
            protect(start, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC)
            cpuid = ctypes.PYFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32)(start)
            return _x86_features(cpuid, ctypes.PYFUNCTYPE(ctypes.c_uint32)(start + len(CPUID)))
    if architecture == "aarch64":
        capabilities = ctypes.CDLL(None).getauxval(ctypes.c_ulong(AT_HWCAP))
        return frozenset(name for name, bit in AARCH64_BITS.items() if capabilities >> bit & 1)
    return frozenset()


def _x86_features(cpuid: Callable[..., None], xgetbv: Callable[[], int]) -> frozenset[str]:
    def ask(leaf: int, subleaf: int = 0) -> list[int]:
        if (leaf, subleaf) not in answers:  # in a virtual machine, each question takes long
            cpuid(leaf, registers := (ctypes.c_uint32 * 3)(), subleaf)
            answers[leaf, subleaf] = list(registers)
        return answers[leaf, subleaf]

    def is_set(flag: Flag) -> bool:
        last_leaf = ask(flag.leaf & EXTENDED)[_EAX]  # those beyond it hold something else
        return bool(flag.leaf <= last_leaf and ask(flag.leaf, flag.subleaf)[flag.register] >> flag.bit & 1)

    answers: dict[tuple[int, int], list[int]] = {}
    saved = xgetbv() if is_set(OSXSAVE) else 0
    return frozenset(name for name, flag in X86_FLAGS.items() if is_set(flag) and saved & flag.state == flag.state)
