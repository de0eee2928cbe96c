"""The `check` and `interpreter` dialects, in which StableHLO's test programs state their expected results."""

import functools

from befit import dialects
from befit.ir import F64, I32, UI64, Dialect, OpDefinition
from befit.ir.assembly import Format
from befit.ir.codecs import STRING, scalar
from befit.ir.syntax import Custom, require


def _read_expected(parser, state):
    start = parser.position
    state.attributes["value"] = value = parser.attribute()
    if getattr(value, "type", None) is None:
        raise parser.error("expected a value that has a type", start)
    state.operand_types.append(value.type)


def _write_expected(printer, op):
    require(getattr(op.attributes["value"], "type", None) is op.operands[0].type)
    return printer.attribute(op.attributes["value"])


_EXPECTED = Custom(_read_expected, _write_expected, "value")

CHECK = Dialect(
    "check",
    [
        OpDefinition("check.expect_eq", "lhs rhs", syntax=Format("$lhs, $rhs attr-dict : type(lhs, rhs)")),
        OpDefinition(
            "check.expect_almost_eq",
            "lhs rhs",
            attributes="tolerance?",
            syntax=Format("$lhs, $rhs{, tolerance = $tolerance} attr-dict : type(lhs, rhs)", tolerance=scalar(F64)),
        ),
        OpDefinition(
            "check.expect_eq_const", "lhs", attributes="value", syntax=Format("$lhs, $value attr-dict", value=_EXPECTED)
        ),
        OpDefinition(
            "check.expect_almost_eq_const",
            "lhs",
            attributes="value tolerance?",
            syntax=Format("$lhs, $value attr-dict", value=_EXPECTED),
        ),
        OpDefinition(
            "check.expect_close",
            "actual expected",
            attributes="max_ulp_difference? min_ulp_difference?",
            syntax=Format(
                "$actual, $expected{, max_ulp_difference = $max_ulp_difference}"
                "{, min_ulp_difference = $min_ulp_difference} attr-dict : type(actual), type(expected)",
                max_ulp_difference=scalar(UI64),
                min_ulp_difference=scalar(UI64),
            ),
        ),
        OpDefinition(
            "check.expect_serialized_eq",
            "expected",
            attributes="probe_id iteration?",
            syntax=Format(
                "$expected, probe_id = $probe_id{, iter = $iteration} attr-dict : type(expected)",
                probe_id=STRING,
                iteration=scalar(I32),
            ),
        ),
    ],
)

INTERPRETER = Dialect(
    "interpreter",
    [
        OpDefinition("interpreter.run_parallel", "inputs*", "results*", "programs infeed?"),
        OpDefinition("interpreter.print", "operand", syntax=Format("$operand attr-dict : type(operand)")),
        OpDefinition(
            "interpreter.probe",
            "operand",
            "result",
            "probe_id",
            syntax=Format("$operand, probe_id = $probe_id attr-dict : type(operand, result)", probe_id=STRING),
        ),
    ],
)


@functools.cache
def registry():
    """befit's dialects, with these two."""
    return dialects.registry().extended([CHECK, INTERPRETER])
