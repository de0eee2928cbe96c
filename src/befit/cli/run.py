"""`befit run`."""

import sys
from typing import Annotated, Any

import typer

from befit.cli.options import File, FunctionName, InputShapes, NoCompile, Threads
from befit.cli.streams import protect, write_output
from befit.cli.tables import print_lines
from befit.errors import Error


def command(
    file: File,
    function: FunctionName = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="FILE", help="An .npz with keys such as args/0, or one .npy an array."),
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write an .npz instead of printing.")
    ] = None,
    random: Annotated[bool, typer.Option("--random", help="Make up the inputs.")] = False,
    shapes: InputShapes = None,
    threads: Threads = None,
    no_compile: NoCompile = False,
) -> None:
    """Run a function, and print or save its results. Without inputs, say what it takes.

    \b
    befit run model.bef -i inputs.npz -o results.npz
    befit run model.bef -f serve -i ids.npy -i mask.npy
    befit run model.jaxexport --random
    """
    from befit.cli import arrays
    from befit.cli.models import open_program

    if random and inputs:
        raise typer.BadParameter("it makes up the inputs, so give none", param_hint="--random")
    if shapes and not random:
        raise typer.BadParameter("it is for the inputs that --random makes up", param_hint="--shapes")
    if [file, *(inputs or ())].count("-") > 1:
        raise typer.BadParameter("standard input can be read only once")
    if output == "-" and sys.stdout.isatty():
        raise Error("an .npz file is not written to a terminal")
    protect(file, output)
    program = open_program(file, threads, not no_compile)
    chosen = program.default if function is None else program[function]
    results = dict(arrays.results_by_key(_call(chosen, inputs or [], random, shapes)))
    if output is not None:
        write_output(output, [arrays.npz_bytes(results)])
        return
    for key, array in results.items():
        title = f"{key}  {array.dtype}{list(array.shape)}"
        print_lines([title, *str(array).splitlines()] if array.ndim else [f"{title}  {array!s}"])


def _call(function: Any, inputs: list[str], random: bool, shapes: str | None) -> Any:
    from befit.cli import arrays
    from befit.runtime.signature import Signature

    given, signature = arrays.read_arrays(inputs), function.signature
    if not isinstance(signature, Signature):  # a plain BEF program takes scalars by position
        if isinstance(given, dict):
            keys = [arrays.key_of("args", (position,)) for position in range(len(given))]
            if given.keys() != set(keys):
                raise Error(f"the inputs must have the keys {', '.join(keys)}, but have {', '.join(given)}")
            given = [given[key] for key in keys]
        return function(*given)
    if signature.arguments and not inputs and not random:
        raise Error(f"{arrays.what_it_takes(signature)}\nGive them with -i, or use --random.")
    args, kwargs = arrays.nested(
        signature, arrays.random_arrays(signature, shapes) if random else arrays.in_order(signature, given)
    )
    return function(*args, **kwargs)
