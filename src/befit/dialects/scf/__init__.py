"""Structured control flow: loops and branches whose bodies are regions."""

from collections.abc import Callable

from befit.dialects.common import RETURN_SYNTAX
from befit.dialects.encodings.upstream import DriftingEncoding
from befit.dialects.scf import syntax, verification
from befit.ir import I1, Dialect, OpDefinition, Operation, Trait
from befit.ir.assembly import Format
from befit.ir.syntax import Custom

_END = Trait.PURE | Trait.TERMINATOR


def _structure(
    name: str, operands: str, attributes: str, regions: str, form: Custom, verify: Callable[[Operation], None]
) -> OpDefinition:
    traits = Trait.PURE | Trait.CONTROL_FLOW
    return OpDefinition(f"scf.{name}", operands, "results*", attributes, regions, traits, form, verify)


DIALECT = Dialect(
    "scf",
    [
        _structure(
            "execute_region", "", "no_inline?", "body", syntax.EXECUTE_REGION, verification.verify_execute_region
        ),
        _structure("if", "condition", "", "then else", syntax.IF, verification.verify_if),
        _structure("index_switch", "index", "cases", "default cases*", syntax.SWITCH, verification.verify_switch),
        _structure("for", "lower upper step initial*", "unsignedCmp?", "body", syntax.FOR, verification.verify_for),
        _structure("while", "initial*", "", "before after", syntax.WHILE, verification.verify_while),
        _structure(
            "parallel",
            "lower* upper* step* initial*",
            "unsignedCmp? operandSegmentSizes",
            "body",
            syntax.PARALLEL,
            verification.verify_parallel,
        ),
        _structure(
            "forall",
            "lower* upper* step* outputs*",
            "staticLowerBound staticUpperBound staticStep mapping? operandSegmentSizes",
            "body",
            syntax.FORALL,
            verification.verify_forall,
        ),
        OpDefinition("scf.yield", "values*", traits=_END, syntax=RETURN_SYNTAX),
        OpDefinition(
            "scf.condition",
            "condition values*",
            traits=_END,
            syntax=Format("($condition) attr-dict {$values : type(values)}", condition=I1),
        ),
        OpDefinition(
            "scf.reduce",
            "values*",
            regions="reductions*",
            traits=_END,
            syntax=Format("{($values : type(values))} {$reductions} attr-dict"),
            verify=verification.verify_reduce,
        ),
        OpDefinition("scf.reduce.return", "value", traits=_END, syntax=Format("$value attr-dict : type(value)")),
        OpDefinition("scf.forall.in_parallel", regions="body", traits=_END | Trait.GRAPH, syntax=syntax.IN_PARALLEL),
    ],
    encoding=DriftingEncoding(),
)
