"""Runs the functions of a BEF file.

`dataflow` is TFRT's model: a kernel runs when its operands have come, and streams go to a work queue. A function in
which nothing can be late takes the same order on every call, so `straight` works that order out once and follows it.
"""

from befit.runtime.executor.calls import HostFunction
from befit.runtime.executor.loader import Executable

__all__ = ["Executable", "HostFunction"]
