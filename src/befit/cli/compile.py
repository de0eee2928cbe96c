"""`befit compile`."""

import sys
from typing import Annotated

import typer

from befit.cli.options import Weights
from befit.cli.progress import progress
from befit.cli.streams import protect, source_of, write_output
from befit.compiler.phases import Phase
from befit.errors import Error
from befit.files import Chunk


def command(
    model: Annotated[str, typer.Argument(help="A .jaxexport, .onnx or .pt2, StableHLO, a SavedModel, a phase, or -.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write; - is standard output.")
    ] = None,
    cpu: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Make code for this CPU instead of this machine's. May be repeated."),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SIZES", help="Add a build for just these open sizes: b=8,n=16 or 8x6,8. May be repeated."
        ),
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Fuse no multiply-add, replace no function, and use no Winograd.")
    ] = False,
    weights: Weights = None,
    device: Annotated[str, typer.Option(metavar="KIND", help="cpu, or cuda for an NVIDIA GPU.")] = "cpu",
    stop_after: Annotated[Phase | None, typer.Option(help="Write the IR after this phase, as text.")] = None,
) -> None:
    """Compile a model to one .bef file.

    \b
    befit compile model.jaxexport -o model.bef
    befit compile model.jaxexport -o model.bef --cpu x86-64-v3 --cpu x86-64-v4 --shapes b=1 --shapes b=32
    befit compile model.jaxexport --stop-after tensor
    """
    from befit.api.compiler import load_compiler

    load_compiler()
    from befit.compiler.builds import Options, compile_model, text_after
    from befit.formats.bef.layout import encode_text

    if output is None and not stop_after:
        raise typer.BadParameter("give the file to write, as in -o model.bef", param_hint="--output")
    if output and output.lower().endswith((".bef", ".mlirbc") if stop_after else (".mlir", ".mlirbc")):
        kind = "text" if stop_after else "a .bef file, or text with --stop-after"
        raise typer.BadParameter(f"{output} names another format: this writes {kind}", param_hint="--output")
    if output == "-" and not stop_after and sys.stdout.isatty():
        raise Error("a .bef file is not written to a terminal")
    protect(model, output)
    source = source_of(model)
    with progress(model) as on_start:
        options = Options(cpu or (), shapes or (), exact, on_start, weights, device)
        chunks: list[Chunk]
        if stop_after:
            is_for_the_eye = output in (None, "-") and sys.stdout.isatty()
            chunks = [encode_text(text_after(stop_after, source, options, resumable=not is_for_the_eye))]
        else:
            chunks = compile_model(source, options)
    write_output(output, chunks)
