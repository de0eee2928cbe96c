"""From a jitted function to a `Program`."""

from typing import Any

import jax

from befit.api import programs
from befit.runtime.program import Program


def program_for(jitted: Any, exact: bool, /, *args: Any, **kwargs: Any) -> Program:
    return programs.compile(jax.export.export(jitted, platforms=["cpu"])(*args, **kwargs), exact=exact)
