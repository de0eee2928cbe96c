"""`befit convert`."""

from typing import Annotated

import typer

from befit.cli.streams import source_of, write_output


def command(
    source: Annotated[str, typer.Argument(metavar="IN", help="The file to read, or - for standard input.")],
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="OUT", help="A .mlir, .mlirbc or .bef file, or - for standard output."),
    ] = "-",
    generic: Annotated[bool, typer.Option("--generic", help="Print text in MLIR's generic form.")] = False,
    locations: Annotated[bool, typer.Option("--locations", help="Print source locations in text.")] = False,
    bytecode_version: Annotated[
        int | None, typer.Option(metavar="N", help="Write bytecode of this format version, 0 to 6.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="X.Y.Z", help="Write a VHLO artifact for this StableHLO release.")
    ] = None,
    strip: Annotated[bool, typer.Option("--strip", help="Leave out locations and debug information.")] = False,
) -> None:
    """Convert between MLIR text, bytecode, VHLO and BEF.

    The input is known by its content, and may also be a JAX export. The output's extension picks its format.

    \b
    befit convert model.mlirbc
    befit convert model.mlir -o model.mlirbc --target 1.9.0
    befit convert program.mlir -o program.bef
    """
    from befit.api import modules

    path = None if output == "-" else output
    module = modules.read(source_of(source))
    chunks = modules.encode(
        module,
        path,
        generic=generic,
        locations=locations,
        bytecode_version=bytecode_version,
        target=target,
        strip=strip,
    )
    write_output(path, chunks)
