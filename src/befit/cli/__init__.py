"""The command line. Each command is the function `command` in the module of its name."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

try:
    import typer
except ModuleNotFoundError:
    sys.exit("error: only befit's runtime is installed, and its commands need more: install it again without --no-deps")

import befit
from befit.cli.streams import standard_streams
from befit.cli.tables import print_lines

COMMANDS: list[str] = [
    "compile",
    "link",
    "run",
    "python",
    "inspect",
    "bench",
    "check",
    "convert",
    "opt",
]


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 on success, 1 on a refusal, 2 on a usage error and 130 on Ctrl-C."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        with standard_streams(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"note: {message}", file=sys.stderr)
            _application(arguments)(arguments, prog_name="befit")
    except befit.Error as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory")
    except OSError as error:
        sys.exit(f"error: {error}")


def _application(arguments: Sequence[str]) -> typer.Typer:
    application = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    application.callback(context_settings={"help_option_names": ["-h", "--help"]})(_options)
    named = [name for name in COMMANDS if name in arguments[:1]]
    for name in named or COMMANDS:
        module = importlib.import_module(f"befit.cli.{name}")
        application.command(name, context_settings=getattr(module, "SETTINGS", None))(module.command)
    return application


def _print_version(asked: bool) -> None:
    if asked:
        print_lines([f"befit {befit.__version__}"])
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Compile a JAX, TensorFlow or PyTorch model to one file, and run it on a CPU.

    \b
    befit compile model.jaxexport -o model.bef
    befit run model.bef -i inputs.npz -o results.npz
    """
