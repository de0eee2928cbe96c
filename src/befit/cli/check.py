"""`befit check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from befit.cli.options import InputShapes, InputsOrRandom, Weights
from befit.cli.streams import source_of
from befit.cli.tables import print_lines
from befit.errors import Error

if TYPE_CHECKING:
    from befit.api.check import Standalone

_MOST_LISTED = 8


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
    weights: Weights = None,
) -> None:
    """Compare native code with the reference interpreter.

    If they disagree, name the first dispatch that differs. With --weights, compare the narrow model with the full one
    instead, and name the weights that add most to the error.

    \b
    befit check model.jaxexport
    befit check saved_model/ -f serve -i inputs.npz
    befit check model.onnx --weights int4 -i inputs.npz
    """
    from befit.api.check import Comparison, Standalone, signatures_of
    from befit.cli import arrays
    from befit.compiler.builds import Options, module_after
    from befit.compiler.narrowing import require_width
    from befit.runtime.binding import bind

    if shapes and inputs:
        raise typer.BadParameter("it is for made-up inputs, so give none", param_hint="--shapes")
    require_width(weights, exact=False)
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
        if weights:
            _print_costs(
                Standalone(imported, signature, bind(signature, *args, **kwargs)), signature.name, weights, tolerance
            )
            continue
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


def _print_costs(model: "Standalone", name: str, width: str, tolerance: float | None) -> None:
    from befit.api.check.narrowing import costs_of

    results, weights = costs_of(model, width)
    lines = [f"{name} with {width} weights, against the full model (relative root mean square):"]
    lines += [f"  {cost.error:8.2g}  {cost.name}" for cost in results]
    lines += [
        f"Of its {len(weights)} narrowed weights, these add most, each by itself:"
        if weights
        else "It has no weight to narrow."
    ]
    print_lines([*lines, *(f"  {cost.error:8.2g}  {cost.name}" for cost in weights[:_MOST_LISTED])])
    for cost in results:
        if tolerance is not None and cost.error > tolerance:
            raise Error(f"the error of {cost.name}, {cost.error:.2g}, is over the tolerance")
