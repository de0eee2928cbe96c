"""`befit link`: from a compiled model to a C library. Its kernels are the file's own, and only the way in is new.

interface   the functions and their names        header      their declarations
calls       their code, with `launches` and `stages`         handles, processor   open and close
image       all objects as one                   elf_files, shared_library        that as a file
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from befit.codegen.llvm import Unit
from befit.codegen.objects import Effort, compile_object
from befit.codegen.target import Target
from befit.errors import Error
from befit.files import Chunk
from befit.formats.model.contents import Contents
from befit.formats.model.layout import Build
from befit.formats.model.reader import ModelFile
from befit.linking import calls, handles, processor, stages
from befit.linking.elf_files import relocatable
from befit.linking.header import header
from befit.linking.image import Area, Image
from befit.linking.interface import Function, functions_of
from befit.linking.launches import WEIGHTS, prefix_of
from befit.linking.records import PUBLIC, outside, words
from befit.linking.shared_library import shared_library
from befit.runtime import lapack
from befit.runtime.convention import ALIGNMENT
from befit.runtime.derived import derived_constants
from befit.runtime.relocations import ABSOLUTE
from befit.sizes import is_open

_C_LIBRARY = ("libm.so.6", "libpthread.so.0", "libc.so.6")
_LAPACK = ("liblapack.so.3", "libblas.so.3")
_TAKEN_NAMES = ("posix", "pthread", "sched", "stdint")
"""With one of these, the library's symbols or its header would hide the C library's."""


class Library(NamedTuple):
    chunks: list[Chunk]
    header: str


def link(
    file: ModelFile, builds: Sequence[Build], name: str, shared_as: str | None, chosen: Sequence[str] = ()
) -> Library:
    """`builds` are for one architecture. Without the file name `shared_as`, the library is one relocatable object."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name in _TAKEN_NAMES:
        raise Error(f"{name!r} cannot begin the names in a C library: give another with --name")
    if not (functions := functions_of(file, builds, chosen)):
        raise Error(f"{file.name} has no function to link")
    used = {variant.number: variant.build for function in functions for variant in function.variants}
    image, unit = Image(builds[0].key.architecture), Unit()
    image.add(builds[0].support[:1])
    _add_builds(image, file, used)
    has_lapack = any(symbol.endswith(lapack.MARKER) for symbol in image.symbols)
    variables = _add_variables(image, unit, file, functions)
    arenas = (variant.plan(function.name).arena_size for function in functions for variant in function.variants)
    arena = max((size for size in arenas if not is_open(size)), default=0)
    processor.define(unit, image)
    handles.define(unit, variables, list(map(_needs, functions)), arena, has_lapack)
    stages.define(unit)
    calls.define(unit, name, functions, variables)
    image.add([compile_object(unit.text(), Target.baseline(image.architecture), Effort.BRIEF)])
    for area, symbol in (Area.AT_LOAD, "befit_at_load"), (Area.AT_UNLOAD, "befit_at_unload"):
        image.refer(image.append(area, bytes(8), 8), ABSOLUTE[image.architecture], symbol)
    offered = {x: place for x, place in image.symbols.items() if x.startswith(f"{PUBLIC}_")}
    image.exported = {name + symbol.removeprefix(PUBLIC): place for symbol, place in offered.items()}
    image.weak = {handles.SET_THREADS}
    chunks = shared_library(image, shared_as, _LAPACK * has_lapack + _C_LIBRARY) if shared_as else relocatable(image)
    return Library(chunks, header(name, functions, list(dict.fromkeys(x.key.cpu for x in used.values())), has_lapack))


def _add_builds(image: Image, file: ModelFile, builds: dict[int, Build]) -> None:
    image.symbols[WEIGHTS], stored = image.append(Area.WEIGHTS, file.weights or bytes(1), ALIGNMENT), Contents()
    for number, build in builds.items():
        image.add(build.objects, prefix_of(number))
        constants, symbol = derived_constants(build, file.weights), f"{prefix_of(number)}constants"
        if (earlier := stored.find([constants])) is None:
            stored.add([constants], number)
            image.symbols[symbol] = image.append(Area.WEIGHTS, constants, ALIGNMENT)
        else:
            image.symbols[symbol] = image.symbols[f"{prefix_of(earlier)}constants"]


def _add_variables(
    image: Image, unit: Unit, file: ModelFile, functions: Sequence[Function]
) -> dict[str, handles.Variable]:
    written = sorted({name for function in functions for name in function.writes})
    variables = {}
    for at, name in enumerate(sorted({name for function in functions for name in function.reads}.union(written))):
        data, initial = file.variables[name].data, None
        if name not in written or np.frombuffer(data, np.uint8).any():
            image.symbols[f"variable{at}"] = image.append(Area.WEIGHTS, data, ALIGNMENT)
            initial = words(unit, [outside(unit, f"variable{at}")])
        variables[name] = handles.Variable(len(data), initial, written.index(name) if name in written else None)
    return variables


def _needs(function: Function) -> tuple[list[int], str]:
    keys = [variant.build.key for variant in function.variants]
    least = min(keys, key=lambda key: len(key.features))
    message = f"this CPU fits no build of {function.name}. The one for {least.cpu} needs {', '.join(least.features)}"
    return list({processor.mask_of(key.architecture, key.features): None for key in keys}), message
