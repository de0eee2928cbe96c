"""Calls, branches and loops. Variables that a branch or a loop assigns are threaded through it as values."""

from collections.abc import Sequence

from befit.importers.graphs.control import case, loop, truth
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Opaque, Symbolic
from befit.ir import I32, Operation, Value
from befit.passes.shapes.tracking import is_small

RULES = Rules()


@RULES.op("PartitionedCall", "StatefulPartitionedCall")
def _call(b: Lowering, *operands: Symbolic, f: Operation) -> list[Symbolic]:
    return b.call(f, operands)


@RULES.op("Identity", "IdentityN", "Snapshot", "StopGradient", "PreventGradient", "PlaceholderWithDefault")
def _identity(b: Lowering, *operands: Symbolic) -> Sequence[Symbolic]:
    return operands


@RULES.op("NoOp", "PrintV2")
def _nothing(b: Lowering) -> None:
    pass


@RULES.op("Const")
def _opaque_constant(b: Lowering) -> Opaque:
    """The importer has made every numeric constant a `stablehlo.constant`."""
    return Opaque()


@RULES.op("Assert")
def _assert(b: Lowering, condition: Value) -> None:
    """An assertion about shapes is checked here. One about data is dropped, as XLA drops it."""
    truths = b.entries(condition) if is_small(condition) else b.array(condition).flat if b.is_known(condition) else ()
    if not all(isinstance(truth, Value) or b.holds(truth >= 1) for truth in truths):
        raise b.error("an assertion of the model fails for these shapes")


@RULES.op("CheckNumerics")
def _check_numerics(b: Lowering, x: Value) -> Value:
    return x


@RULES.op("If", "StatelessIf")
def _if(
    b: Lowering, condition: Value, *operands: Symbolic, then_branch: Operation, else_branch: Operation
) -> list[Symbolic]:
    return case(b, b.convert(truth(b, condition), I32), *operands, branches=[else_branch, then_branch])


RULES.op("Case", "StatelessCase")(case)


RULES.op("While", "StatelessWhile")(loop)
