"""Calling a BEF function from Python, with numbers in and out."""

from __future__ import annotations

import numbers
import re
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from befit.errors import Error
from befit.formats.bef.layout import FunctionKind
from befit.runtime.execution import Execution
from befit.runtime.kernels.scalars import round_to_f32
from befit.runtime.kernels.site import CHAIN, Callee
from befit.runtime.routines import CANCELLED, Failure, Pending, Routine

_INTEGER = re.compile(r"([su]?)i([1-9]\d{0,3})")


class HostFunction:
    """A function of a plain BEF program. Chains among its arguments may be left out, and a chain result is None."""

    def __init__(self, callee: Callee, threads: int) -> None:
        self.callee = callee
        self._threads = threads

    @property
    def signature(self) -> str:
        function = self.callee.function
        return f"({', '.join(function.argument_types)}) -> ({', '.join(function.result_types)})"

    def __call__(self, *arguments: Any) -> Any:
        """Run until every kernel has finished. Gives None, one result, or a tuple of them."""
        return self._run(Execution(self._threads), self._convert(arguments))

    def start(self, *arguments: Any) -> RunningCall:
        """Run on another thread, and return at once."""
        values, execution = self._convert(arguments), Execution(self._threads)
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(self._run(execution, values))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="befit-call", daemon=True).start()
        return RunningCall(execution, future)

    def _convert(self, arguments: Sequence[Any]) -> list[Any]:
        name, types = self.callee.function.name, self.callee.function.argument_types
        if len(arguments) == len(types) - types.count(CHAIN):
            given = iter(arguments)
            arguments = [None if type == CHAIN else next(given) for type in types]
        if len(arguments) != len(types):
            raise Error(f"'{name}' takes ({', '.join(types)}), but was given {len(arguments)} arguments")
        values = []
        for index, (argument, type) in enumerate(zip(arguments, types)):
            try:
                values.append(_as_type(argument, type))
            except (ValueError, OverflowError):
                raise Error(f"argument {index} of '{name}' must be of type {type}, but is {_show(argument)}") from None
        return values

    def _run(self, execution: Execution, arguments: list[Any]) -> Any:
        function, returned = self.callee.function, []

        def enter() -> Routine:
            returned.extend((yield self.callee.call(execution, arguments)))

        execution.run(enter())
        results = [value.value if type(value) is Pending else value for value in returned]
        failure = next((value for value in results if type(value) is Failure), None)
        if not failure and not results:  # there is no result to carry the failure
            failure = CANCELLED if execution.is_cancelled else None
            failure = failure or (execution.first_failure if function.kind != FunctionKind.ASYNC else None)
        if failure:
            raise Error(str(failure)) from failure.cause
        if any(type(value) is Pending for value in results):
            raise Error(f"'{function.name}' cannot finish: the results of a 'tfrt.once' depend on themselves")
        if execution.first_failure:
            warnings.warn(f"{execution.first_failure} (no result depends on it)", stacklevel=3)
        return tuple(results) if len(results) > 1 else results[0] if results else None


class RunningCall:
    """A call that `HostFunction.start` began."""

    def __init__(self, execution: Execution, future: Future[Any]) -> None:
        self._execution = execution
        self._future = future

    def cancel(self) -> None:
        """Let no more kernels start. Unless the results were complete, `result` then raises `befit.Error`."""
        self._execution.cancel()

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the call to end, and give or raise what it did. Raises `TimeoutError` after `timeout` seconds."""
        return self._future.result(timeout)


def _as_type(value: Any, type: str) -> Any:
    """A number as kernels hold it, or a `ValueError`. Values of the user's own types pass as they are."""
    integer = _INTEGER.fullmatch(type)
    if type == CHAIN and value is not None:
        raise ValueError
    if not integer and type not in ("f16", "bf16", "f32", "f64", "complex<f32>", "complex<f64>"):
        return value
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, numbers.Complex):
        raise ValueError
    if type.startswith("complex"):
        return complex(*(_as_type(part, type[8:-1]) for part in (value.real, value.imag)))
    if not isinstance(value, numbers.Real):
        raise ValueError
    if not integer:
        return _round(float(value), type)
    width, whole = int(integer[2]), int(value.__trunc__())
    lowest = 0 if integer[1] == "u" or width == 1 else -(1 << width - 1)
    if whole != value or not lowest <= whole < lowest + (1 << width):
        raise ValueError
    return bool(whole) if width == 1 else whole


def _round(value: float, type: str) -> float:
    if type in ("f32", "f64"):
        return round_to_f32(value) if type == "f32" else value
    import ml_dtypes
    import numpy as np

    with np.errstate(over="ignore"):
        return float(np.array(value).astype(np.float16 if type == "f16" else ml_dtypes.bfloat16))


def _show(value: Any) -> str:
    is_short = isinstance(value, float | complex) or (isinstance(value, int) and value.bit_length() < 200)
    return repr(value) if is_short or getattr(value, "shape", None) == () else f"a {value.__class__.__name__}"
