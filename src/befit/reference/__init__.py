"""StableHLO on NumPy: the constant folder, the test oracle and the judge of `befit check`.

It shares no code with the compiler. Sums, products of matrices and transcendental functions are computed in float64
and rounded once. Results may be views of operands, so neither may be written to.
"""

from collections.abc import Sequence

from befit.ir import Operation
from befit.ir.dtypes import Array
from befit.reference.interpreter import DispatchHook, Interpreter, can_evaluate

__all__ = ["DispatchHook", "can_evaluate", "evaluate", "run"]


def evaluate(op: Operation, operands: Sequence[Array]) -> list[Array]:
    """The results of one op that `can_evaluate`."""
    return Interpreter(op).evaluate(op, operands)


def run(
    module: Operation, function_name: str, arguments: Sequence[Array], on_dispatch: DispatchHook | None = None
) -> list[Array]:
    """Call a function. `on_dispatch(op, kernel, operands, results)` sees each `flow.dispatch` after it has run."""
    return Interpreter(module, on_dispatch).call(function_name, arguments)
