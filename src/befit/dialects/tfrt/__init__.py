"""The host programs that BEF stores: kernels on scalars, chains that order effects, calls, branches and loops."""

from befit.dialects.tfrt import control, scalars
from befit.dialects.tfrt.control import CONTROL_OPS, RETURN, check_callee
from befit.dialects.tfrt.placeholders import PlaceholderSyntax, RawAttr, UnparsedType
from befit.dialects.tfrt.scalars import CHAIN, SCALAR_OPS
from befit.ir import Dialect, Operation

__all__ = ["CHAIN", "CONTROL_OPS", "RETURN", "SCALAR_OPS", "RawAttr", "UnparsedType", "check_callee"]

DIALECT = Dialect("tfrt", [*scalars.DEFINITIONS, *control.DEFINITIONS], PlaceholderSyntax())

COMPILED = "tfrt.compiled"
"""Marks a module that BEF keeps as text, for the kernels that refer into it."""
NATIVE = "tfrt.native"
"""Marks a function without a body, which the runtime provides."""
SYNC = "tfrt.sync"
"""Marks a function whose kernels run in program order."""

COST = "_tfrt_cost"
COSTED_OPS = frozenset({"befit.launch", "tfrt_test.test_cost"})
"""The ops whose `COST` stream analysis believes. TFRT ignores the attribute on ops that do not declare it."""
COST_THRESHOLD = "tfrt.cost_threshold"
"""On a function or a module: the least cost that is worth a stream of its own."""
MERGE_LINKED_STREAMS = "tfrt.merge_inter_dependent_streams"


def is_compiled_module(op: Operation) -> bool:
    return op.name == "builtin.module" and COMPILED in op.attributes
