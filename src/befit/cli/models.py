"""Opening the FILE of a command that takes a .bef or any model."""

import os

from befit.api.compiler import load_compiler
from befit.api.programs import program_of
from befit.cli.progress import progress
from befit.cli.streams import source_of
from befit.errors import Error
from befit.files import map_file
from befit.formats.bef.reader import is_bef
from befit.formats.model.storage import Storage
from befit.runtime.program import Program


def open_program(name: str, threads: int | None = None, compile: bool = True) -> Program:
    return program_of(open_storage(name, compile), threads, compile=compile)


def open_storage(name: str, compile: bool = True) -> Storage:
    """A model is compiled in memory."""
    source = source_of(name)
    if isinstance(source, str) and os.path.exists(source) and not os.path.isfile(source) and not os.path.isdir(source):
        source = bytes(map_file(source))  # a pipe can be read only once
    if not os.path.isdir(name) and is_bef(source if isinstance(source, bytes) else map_file(source)):
        return Storage.of([source], name) if isinstance(source, bytes) else Storage.open(source)
    if not compile:
        raise Error(f"compiling is switched off, but {name} is not a .bef file: `befit compile` makes one of it")
    load_compiler()
    from befit.compiler.builds import Options, compile_model

    with progress(name) as on_start:
        return Storage.of(compile_model(source, Options(on_start=on_start)), name)
