"""Writing an `Image` as a shared library. This does a linker's work, and leaves the loader only pointers to fill in.

Its segments are: tables and constants; code; pointers and data; and the weights, which processes so share.
"""

import struct
from collections.abc import Sequence

from befit.files import Chunk
from befit.linking import elf_files as files
from befit.linking.elf_files import ENTRY_BYTES, Names, Section, relocation_entry, symbol_entry
from befit.linking.image import PAGE, Area, Image, Place, Relocation
from befit.runtime import elf
from befit.runtime.relocations import ABSOLUTE, KINDS, Via

_HASH, _DYNAMIC, _DYNAMIC_SYMBOLS = 5, 6, 11
_RELATIVE = {"x86_64": 8, "aarch64": 1027}
_STUBS = {
    "x86_64": (bytes.fromhex("ff2500000000 cccc"), [(2, 2, -4)]),  # jmp [rip + pointer]
    "aarch64": (bytes.fromhex("10000090 100240f9 00021fd6"), [(0, 275, 0), (4, 286, 0)]),  # adrp x16; ldr x16; br x16
}
"""Code that jumps through a pointer, and for each reference to that pointer its offset, kind and addend."""
_LOAD_SEGMENT, _DYNAMIC_SEGMENT, _STACK_SEGMENT = 1, 2, 0x6474_E551
_READ, _WRITE, _EXECUTE = 4, 2, 1
_TAGS = {
    "NEEDED": 1, "HASH": 4, "STRTAB": 5, "SYMTAB": 6, "RELA": 7, "RELASZ": 8, "RELAENT": 9, "STRSZ": 10, "SYMENT": 11,
    "SONAME": 14, "INIT_ARRAY": 25, "FINI_ARRAY": 26, "INIT_ARRAYSZ": 27, "FINI_ARRAYSZ": 28, "NULL": 0,
}  # fmt: skip


def shared_library(image: Image, own_name: str, needed: Sequence[str]) -> list[Chunk]:
    relocations, absolute, names = _direct_relocations(image), ABSOLUTE[image.architecture], Names()
    pointers = [each for each in relocations if each.kind == absolute]
    outside = list(dict.fromkeys(each.target for each in pointers if isinstance(each.target, str)))
    listed = [*outside, *image.exported]
    libraries, own, starts = list(map(names.add, needed)), names.add(own_name), list(map(names.add, listed))

    def table(name: str, type: int, size: int, entry_bytes: int, link: Section, flags: int = 0) -> Section:
        return Section(name, type, elf.ALLOCATED | flags, [bytes(size)], link=link, entry_bytes=entry_bytes)

    areas, strings = files.sections_of(image), Section(".dynstr", files.STRINGS, elf.ALLOCATED, [names.data])
    symbols = table(".dynsym", _DYNAMIC_SYMBOLS, ENTRY_BYTES * (1 + len(listed)), ENTRY_BYTES, strings)
    # One bucket, whose chain goes through the few exported symbols.
    chain = [0] * (1 + len(outside)) + [0, *range(len(outside) + 1, len(listed))]
    hashes = table(".hash", _HASH, 0, 4, symbols)
    symbols.info, hashes.chunks = 1, [struct.pack(f"<{3 + len(chain)}I", 1, len(chain), len(listed), *chain)]
    fixes = table(".rela.dyn", files.RELOCATIONS, ENTRY_BYTES * len(pointers), ENTRY_BYTES, symbols)
    dynamic = table(".dynamic", _DYNAMIC, 16 * (len(_TAGS) - 1 + len(needed)), 16, strings, elf.WRITABLE)
    loads = [
        (_READ, [hashes, symbols, strings, fixes, areas[Area.CONSTANTS]]),
        (_READ | _EXECUTE, [areas[Area.CODE]]),
        (_READ | _WRITE, [dynamic, *(areas[area] for area in (Area.AT_LOAD, Area.AT_UNLOAD, Area.DATA, Area.ZEROS))]),
        (_READ, [areas[Area.WEIGHTS]]),
    ]
    segments, sections = _lay_out(loads, dynamic), [section for _, each in loads for section in each]

    def address(place: Place) -> int:
        return areas[place.area].address + place.offset

    code = sections.index(areas[Area.CODE]) + 1
    symbols.chunks = [
        bytes(ENTRY_BYTES),
        *(symbol_entry(at, files.WEAK if x in image.weak else files.GLOBAL, 0, 0) for at, x in zip(starts, outside)),
        *(
            symbol_entry(at, files.GLOBAL | files.FUNCTION, code, address(image.exported[name]))
            for at, name in zip(starts[len(outside) :], image.exported)
        ),
    ]
    fixes.chunks = [
        relocation_entry(address(place), absolute, 1 + outside.index(target), addend)
        if isinstance(target, str)
        else relocation_entry(address(place), _RELATIVE[image.architecture], 0, address(target) + addend)
        for place, _, target, addend in pointers
    ]
    at_load, at_unload = areas[Area.AT_LOAD], areas[Area.AT_UNLOAD]
    values = {
        "SONAME": own, "HASH": hashes.address, "STRTAB": strings.address, "STRSZ": strings.size,
        "SYMTAB": symbols.address, "SYMENT": ENTRY_BYTES, "RELA": fixes.address, "RELASZ": fixes.size,
        "RELAENT": ENTRY_BYTES, "INIT_ARRAY": at_load.address, "INIT_ARRAYSZ": at_load.size,
        "FINI_ARRAY": at_unload.address, "FINI_ARRAYSZ": at_unload.size, "NULL": 0,
    }  # fmt: skip
    entries = [*(("NEEDED", library) for library in libraries), *values.items()]
    dynamic.chunks = [struct.pack("<QQ", _TAGS[tag], value) for tag, value in entries]

    patched = {area: bytearray().join(areas[area].chunks) for area in (Area.CONSTANTS, Area.CODE, Area.DATA)}
    for place, kind, target, addend in relocations:
        if kind != absolute and isinstance(target, Place):
            _, size, patch = KINDS[image.architecture][kind]
            field = memoryview(patched[place.area])[place.offset : place.offset + size]
            field[:] = patch(int.from_bytes(field, "little"), address(target) + addend, address(place)).to_bytes(
                size, "little"
            )
    for area, data in patched.items():
        areas[area].chunks = [data]
    return files.file_chunks(image.architecture, sections, segments)


def _direct_relocations(image: Image) -> list[Relocation]:
    """With a pointer for each address that code loads, and a stub for each outside function that it calls."""
    relocations, made = list[Relocation](), dict[tuple[Via, Place | str], Place]()

    def pointer(target: Place | str) -> Place:
        if (Via.POINTER, target) not in made:
            made[Via.POINTER, target] = place = image.append(Area.DATA, bytes(8), 8)
            relocations.append(Relocation(place, ABSOLUTE[image.architecture], target, 0))
        return made[Via.POINTER, target]

    def stub(name: str) -> Place:
        if (Via.STUB, name) not in made:
            code, references = _STUBS[image.architecture]
            made[Via.STUB, name] = place = image.append(Area.CODE, code, 4)
            for offset, kind, addend in references:
                relocations.append(Relocation(Place(Area.CODE, place.offset + offset), kind, pointer(name), addend))
        return made[Via.STUB, name]

    for each in image.relocations():
        via, target = KINDS[image.architecture][each.kind].via, each.target
        if via is Via.POINTER:
            target = pointer(target)
        elif via is Via.STUB and isinstance(target, str):
            target = stub(target)
        relocations.append(each._replace(target=target))
    return relocations


def _lay_out(loads: Sequence[tuple[int, Sequence[Section]]], dynamic: Section) -> list[bytes]:
    """Gives the segments' headers. Each begins on a new page of memory, but follows the last closely in the file."""

    def header(kind: int, flags: int, offset: int, address: int, stored: int, size: int, alignment: int) -> bytes:
        return struct.pack("<II6Q", kind, flags, offset, address, address, stored, size, alignment)

    headers, end, shift = list[bytes](), files.HEADER_BYTES + files.SEGMENT_BYTES * (len(loads) + 2), 0
    for flags, sections in loads:
        for section in sections:
            section.offset = end + -end % section.alignment
            section.address, end = section.offset + shift, section.offset + section.file_bytes
        start, zeros = sections[0].offset if headers else 0, sections[-1].zeros
        headers.append(header(_LOAD_SEGMENT, flags, start, start + shift, end - start, end - start + zeros, PAGE))
        shift += zeros + -zeros % PAGE + PAGE
    return [
        *headers,
        header(_DYNAMIC_SEGMENT, _READ | _WRITE, dynamic.offset, dynamic.address, dynamic.size, dynamic.size, 8),
        header(_STACK_SEGMENT, _READ | _WRITE, 0, 0, 0, 0, 16),
    ]
