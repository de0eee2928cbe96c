"""The arguments and options that several commands share."""

from typing import Annotated

import typer

File = Annotated[str, typer.Argument(help="A .bef file, any model, or -.")]
_DEFAULT = "By default the only one, else main, serve, __call__ or serving_default."
FunctionName = Annotated[str | None, typer.Option("--function", "-f", metavar="NAME", help=_DEFAULT)]
InputsOrRandom = Annotated[
    list[str] | None, typer.Option("--input", "-i", metavar="FILE", help="As for `run`. By default, made-up inputs.")
]
InputShapes = Annotated[
    str | None, typer.Option(metavar="SIZES", help="The open sizes of made-up inputs, as b=8,n=16 or 8x6,8.")
]
Weights = Annotated[str | None, typer.Option(metavar="KIND", help="Narrow the large weights: bfloat16, int8 or int4.")]
NoCompile = Annotated[bool, typer.Option("--no-compile", help="Use only the code in the file, or fail.")]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="By default, all usable CPUs.")]
