"""`befit check`."""

from typing import Annotated

import typer

from befit.cli.options import InputShapes, InputsOrRandom
from befit.cli.streams import source_of
from befit.cli.tables import print_lines
from befit.errors import Error


def command(
    model: Annotated[str, typer.Argument(help="Any model that `compile` takes, or -.")],
    function: Annotated[
        str | None, typer.Option("--function", "-f", metavar="NAME", help="By default, every function.")
    ] = None,
    inputs: InputsOrRandom = None,
    shapes: InputShapes = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="As a share of a result's largest magnitude. By default, half of its digits."),
    ] = None,
) -> None:
    """Compare native code with the reference interpreter.

    If they disagree, name the first dispatch that differs.

    \b
    befit check model.jaxexport
    befit check saved_model/ -f serve -i inputs.npz
    """
    from befit.api.check import Comparison, signatures_of
    from befit.cli import arrays
    from befit.compiler.builds import Options, module_after
    from befit.runtime.binding import bind

    if shapes and inputs:
        raise typer.BadParameter("it is for made-up inputs, so give none", param_hint="--shapes")
    imported = module_after("import", source_of(model), Options())
    signatures = signatures_of(imported)
    chosen = [signature for name, signature in signatures.items() if function in (None, name)]
    if not chosen or (inputs and len(chosen) > 1):
        raise Error(f"name one function of {model} with -f. Its functions: {', '.join(signatures) or 'none'}")
    for signature in chosen:
        given = (
            arrays.in_order(signature, arrays.read_arrays(inputs))
            if inputs
            else arrays.random_arrays(signature, shapes)
        )
        args, kwargs = arrays.nested(signature, given)
        comparison = Comparison(imported, signature, bind(signature, *args, **kwargs), tolerance)
        faults = [
            f"\n  {name} has, {found.worst} (relative error {found.error:.2g}, tolerance {found.tolerance:.2g})"
            for name, found in zip(comparison.names, comparison.differences)
            if not found.is_tolerable
        ]
        if faults:
            raise Error(f"{signature.name} differs from the reference:{''.join(faults)}\n{comparison.diagnosis()}")
        worst = max((found.error for found in comparison.differences), default=0)
        print_lines([f"{signature.name} agrees with the reference; the largest relative error is {worst:.2g}"])
