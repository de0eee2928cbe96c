"""Showing which step a long compile has reached."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(subject: str) -> Iterator[Callable[[str], None]]:
    """Gives the function to tell of each step. Nothing is shown unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(f"compiling {subject}")) as status:
        yield lambda step: status.update(Text(f"compiling {subject}: {step}"))
