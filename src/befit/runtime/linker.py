"""Linking ELF objects into this process, so that loading a model needs no LLVM."""

import ctypes
import functools
import mmap
from collections.abc import Mapping, Sequence

from befit.errors import Error
from befit.files import Chunk
from befit.runtime import elf
from befit.runtime.relocations import KINDS, STUBS, Via

_THUNK_BYTES = 16
_PROTECTIONS = {
    elf.EXECUTABLE: mmap.PROT_READ | mmap.PROT_EXEC,
    0: mmap.PROT_READ,
    elf.WRITABLE: mmap.PROT_READ | mmap.PROT_WRITE,
}


class Library:
    """Linked code, which is unmapped when this object dies. No page is ever both writable and executable.

    A symbol that no object defines is sought in `externals`, and then in the process and its C library.
    """

    def __init__(self, objects: Sequence[Chunk], externals: Mapping[str, int] | None = None) -> None:
        self._objects = [elf.ObjectFile(data) for data in objects]
        self._externals = externals or {}
        self._starts: list[dict[int, int]] = [{} for _ in objects]
        self._thunks: dict[int, int] = {}
        segments = self._lay_out()
        self._memory = mmap.mmap(-1, segments[-1][1] or 1, flags=mmap.MAP_PRIVATE)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._symbols = {
            symbol.name: self._base + starts[symbol.section] + symbol.offset
            for file, starts in zip(self._objects, self._starts)
            for symbol in file.symbols
            if symbol.is_global and symbol.section in starts
        }
        for file, starts in zip(self._objects, self._starts):
            self._load(file, starts)
        for (start, end), protection in zip(segments, _PROTECTIONS.values()):
            if start < end:  # qemu-user refuses a length of 0
                protect(self._base + start, end - start, protection)
        self._objects.clear()

    def defines(self, name: str) -> bool:
        return name in self._symbols

    def address(self, name: str) -> int:
        if name not in self._symbols:
            raise Error(f"the machine code defines no symbol '{name}'")
        return self._symbols[name]

    def _lay_out(self) -> list[tuple[int, int]]:
        """Give each section its offset, after room for the thunks. Returns the extents of code, constants and data."""
        segments = []
        start, end = 0, _THUNK_BYTES * sum(len(file.symbols) for file in self._objects)
        for kind in _PROTECTIONS:
            for file, starts in zip(self._objects, self._starts):
                for index, section in enumerate(file.sections):
                    if section.flags & (elf.ALLOCATED | elf.EXECUTABLE | elf.WRITABLE) == elf.ALLOCATED | kind:
                        starts[index] = end + -end % max(section.alignment, 1)
                        end = starts[index] + section.size
            end += -end % mmap.PAGESIZE
            segments.append((start, end))
            start = end
        return segments

    def _load(self, file: elf.ObjectFile, starts: dict[int, int]) -> None:
        memory, kinds = self._memory, KINDS.get(file.architecture, {})
        for index, start in starts.items():
            contents = file.contents(file.sections[index])
            memory[start : start + len(contents)] = contents
        for section, offset, number, index, addend in file.relocations:
            if number not in kinds:
                raise Error(f"the machine code needs relocation {number} of {file.architecture}, which befit lacks")
            via, size, patch = kinds[number]
            symbol = file.symbols[index]
            if symbol.section == elf.UNDEFINED:
                target = self._symbols.get(symbol.name) or self._external(symbol.name)
            else:
                target = self._base + starts[symbol.section] + symbol.offset
            if via is Via.POINTER:
                target = self._thunk(target, file.architecture) + 8
            elif via is Via.STUB and not 0 <= target - self._base < len(memory):
                target = self._thunk(target, file.architecture)
            at = starts[section] + offset
            bits = patch(int.from_bytes(memory[at : at + size], "little"), target + addend, self._base + at)
            memory[at : at + size] = bits.to_bytes(size, "little")

    def _thunk(self, target: int, architecture: str) -> int:
        """The address of a stub that jumps to `target`, followed by a pointer to it."""
        if target not in self._thunks:
            at = self._thunks[target] = _THUNK_BYTES * len(self._thunks)
            self._memory[at : at + _THUNK_BYTES] = STUBS[architecture] + target.to_bytes(8, "little")
        return self._base + self._thunks[target]

    def _external(self, name: str) -> int:
        return self._externals.get(name) or _process_symbol(name)


def protect(address: int, length: int, protection: int) -> None:
    if _process().mprotect(ctypes.c_void_p(address), ctypes.c_size_t(length), protection):
        raise Error("this system does not let the process make memory executable")


@functools.cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _process_symbol(name: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_process(), name))
    except ValueError:
        raise Error(f"the machine code needs the symbol '{name}', which this process lacks") from None
