"""`befit python`."""

import os
import sys
from typing import Annotated

import typer

from befit.errors import Error

SETTINGS = {"allow_interspersed_args": False}
"""Options after the script are the script's."""


def command(
    arguments: Annotated[
        list[str], typer.Argument(metavar="(SCRIPT | -m MODULE) [ARGS]...", help="As Python takes them.")
    ],
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    everything: Annotated[bool, typer.Option("--everything", help="Also take single ops outside any jit.")] = False,
    report: Annotated[bool, typer.Option("--report", help="At the end, say which program went where.")] = False,
) -> None:
    """Run a Python program with every jax.jit in it compiled by befit.

    \b
    befit python train.py --epochs 3
    befit python --report -m pytest tests
    """
    if not is_module and not os.path.exists(arguments[0]):
        raise Error(f"cannot read {arguments[0]}: No such file or directory")
    start = f"__import__('befit.api.jax.script').api.jax.script.main({everything}, {report}, {is_module})"
    os.execv(sys.executable, [sys.executable, "-P", "-c", start, *arguments])
