"""`befit link`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from befit.cli.options import File
from befit.cli.streams import protect
from befit.errors import Error
from befit.files import write_file

if TYPE_CHECKING:
    from befit.formats.model.layout import Build
    from befit.formats.model.reader import ModelFile


def command(
    file: File,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="libNAME.so, or NAME.o.")],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="What every C name begins with.")] = None,
    functions: Annotated[
        list[str] | None, typer.Option("--function", "-f", metavar="NAME", help="By default, all. May be repeated.")
    ] = None,
    architecture: Annotated[
        str | None, typer.Option(metavar="NAME", help="x86_64 or aarch64, if the file has builds for both.")
    ] = None,
) -> None:
    """Make a C library of a model, and write NAME.h beside it.

    \b
    befit link model.bef -o libmodel.so
    befit link model.bef -o policy.o --name robot
    """
    from befit.api.compiler import load_compiler
    from befit.cli.models import open_storage
    from befit.formats.model.reader import ModelFile, is_sealed

    if output.suffix.lower() not in (".so", ".o"):
        raise typer.BadParameter("it must end in .so or .o", param_hint="--output")
    is_shared = output.suffix.lower() == ".so"
    name = name or output.stem.removeprefix("lib" * is_shared)
    load_compiler()
    from befit.linking import link

    if not is_sealed((storage := open_storage(file)).view):
        raise Error(f"{file} is no compiled model: it is damaged, or a plain BEF program, which only Python can run")
    (model := ModelFile(storage)).check()
    library = link(model, _builds(model, architecture), name, output.name if is_shared else None, functions or ())
    for path in output, (header := output.with_name(f"{name}.h")):
        protect(file, str(path))
    write_file(output, library.chunks)
    write_file(header, [library.header.encode()])


def _builds(model: "ModelFile", architecture: str | None) -> list["Build"]:
    from befit.api.programs import rebuild
    from befit.runtime import cpu
    from befit.runtime.convention import ABI

    if "cpu" not in model.description.devices:
        raise Error(f"{model.name} runs only on a GPU, which needs Python: compile it with --cpu too")
    builds = [build for build in model.builds if not build.ptx]
    if any(build.key.abi != ABI for build in builds):
        warnings.warn(
            f"{model.name} was compiled by another version of befit: compiling it for this machine", stacklevel=1
        )
        builds = [rebuild(model, scope) for scope in dict.fromkeys(build.scope for build in builds)]
    present = list(dict.fromkeys(build.key.architecture for build in builds))
    architecture = architecture or (present[0] if len(present) == 1 else cpu.architecture())
    if present and architecture not in present:
        raise Error(
            f"{model.name} has builds only for {' and '.join(present)}: compile it with --cpu for {architecture}"
        )
    return [build for build in builds if build.key.architecture == architecture]
