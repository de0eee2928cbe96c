"""`befit opt`."""

import re
from collections.abc import Iterator
from typing import Annotated

import typer

from befit.cli.streams import source_of, write_output
from befit.errors import Error
from befit.files import map_file

_SEPARATOR = re.compile(rb"^[ \t]*// -----[ \t]*\r?$", re.MULTILINE)


def command(
    source: Annotated[str, typer.Argument(metavar="IN", help="The file to read, or - for standard input.")],
    passes: Annotated[
        list[str] | None,
        typer.Option("--passes", "-p", metavar="PASS[,PASS...]", help="The passes to run, in order."),
    ] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT", help="A .mlir or .mlirbc file, or - for standard output.")
    ] = "-",
    generic: Annotated[bool, typer.Option("--generic", help="Print text in MLIR's generic form.")] = False,
    locations: Annotated[bool, typer.Option("--locations", help="Print source locations in text.")] = False,
    split_input_file: Annotated[
        bool, typer.Option("--split-input-file", help="Treat the parts between lines of `// -----` as separate files.")
    ] = False,
) -> None:
    """Run passes on an MLIR module.

    The general passes are canonicalize, cse, inline and symbol-dce. A wrong name lists them all.

    \b
    befit opt model.mlir -p inline,canonicalize,cse
    befit opt cases.mlir -p 'iree-util-propagate-subranges{expand-public}' --split-input-file
    """
    from befit.api import modules
    from befit.api.passes import run_passes
    from befit.formats import text

    path = None if output == "-" else output
    if not split_input_file:
        module = run_passes(modules.read(source_of(source)), passes or ())
        write_output(path, modules.encode(module, path, generic=generic, locations=locations))
        return
    if path is not None and not path.lower().endswith(".mlir"):
        raise Error(f"the parts of a split input are written as text, but {path} does not end in .mlir")
    given = source_of(source)
    name, data = ("<stdin>", given) if isinstance(given, bytes) else (given, bytes(map_file(given)))
    printed = [
        text.print_module(run_passes(text.parse(part, name, first_line=line), passes or ()), generic, locations)
        for line, part in _parts(data)
    ]
    write_output(path, ["\n// -----\n".join(printed).encode(errors="surrogateescape")])


def _parts(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each part, with the number of the line on which it starts."""
    line = 1
    for part in _SEPARATOR.split(data):
        yield line, part
        line += part.count(b"\n")
