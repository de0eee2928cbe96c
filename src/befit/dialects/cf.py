"""Branches between the blocks of a region."""

from collections.abc import Sequence
from itertools import accumulate

from befit.dialects.common import check_types, types_of
from befit.dialects.encodings.upstream import DriftingEncoding
from befit.ir import (
    I1,
    I32,
    Block,
    DenseArrayAttr,
    DenseElementsAttr,
    Dialect,
    IntegerAttr,
    IntegerType,
    OpDefinition,
    Operation,
    Trait,
    Value,
)
from befit.ir.arity import OPERAND_SEGMENTS
from befit.ir.assembly import Format
from befit.ir.codecs import STRING, bracketed
from befit.ir.dtypes import element_bytes
from befit.ir.syntax import Custom, OperationState, Parser, Printer, require
from befit.ir.types import VectorType


def edges(op: Operation) -> list[tuple[Block, Sequence[Value]]]:
    """Each successor of a branch, with the values that it is given. A switch has its default first."""
    first, sizes = 0, [len(op.operands)]
    if op.name != "cf.br":
        first, *rest = op.integers(OPERAND_SEGMENTS) or (0,)
        sizes = [*rest[:1], *op.integers("case_operand_segments")] if op.name == "cf.switch" else rest
    bounds = list(accumulate(sizes, initial=first))
    if len(sizes) != len(op.successors) or bounds[-1] != len(op.operands) or min(sizes, default=0) < 0:
        raise op.error(f"has {len(op.successors)} successors, which its operands do not match")
    return [(block, op.operands[start:end]) for block, start, end in zip(op.successors, bounds, bounds[1:])]


def case_values(switch: Operation) -> list[int]:
    type, count = switch.operands[0].type, len(switch.successors) - 1
    if count == 0 and "case_values" not in switch.attributes:
        return []
    values = switch.get("case_values", DenseElementsAttr)
    if not isinstance(type, IntegerType) or values.type is not VectorType((count,), type):
        raise switch.error(f"needs an integer flag, and a vector of {count} case values of its type")
    size, data = element_bytes(type), bytes(values.data) * (count if values.is_splat else 1)
    patterns = (int.from_bytes(data[index * size :][:size], "little") for index in range(count))
    return [IntegerAttr.wrapping(bits, type).value for bits in patterns]


def _verify_branch(op: Operation) -> None:
    for block, values in edges(op):
        check_types(op, "for a successor the operands", values, types_of(block.arguments))
    if op.name == "cf.switch":
        case_values(op)
    elif op.name == "cf.cond_br":
        _verify_condition(op)


def _verify_condition(op: Operation) -> None:
    check_types(op, "the condition", op.operands[:1], [I1])


def _read_edge(parser: Parser, state: OperationState) -> int:
    """`^block(%a, %b : i32, i32)`. Gives the number of values."""
    state.successors.append(parser.successor())
    if not parser.accept("("):
        return 0
    start, uses = parser.position, parser.operands()
    parser.expect(":")
    types = parser.types()
    parser.expect(")")
    if len(uses) != len(types):
        raise parser.error(f"{len(uses)} values have {len(types)} types", start)
    state.operands += uses
    state.operand_types += types
    return len(uses)


def _write_edges(printer: Printer, op: Operation) -> list[str]:
    return [
        printer.successor(block) + (f"({printer.values(values)} : {printer.types_of(values)})" if values else "")
        for block, values in edges(op)
    ]


def _read_branch(parser: Parser, state: OperationState) -> None:
    _read_edge(parser, state)
    parser.attribute_dict(state.attributes)


def _write_branch(printer: Printer, op: Operation) -> str:
    return f" {_write_edges(printer, op)[0]}{printer.attribute_dict(op)}"


def _read_conditional(parser: Parser, state: OperationState) -> None:
    state.operands, state.operand_types = [parser.operand()], [I1]
    if parser.accept("weights"):
        parser.expect("(")
        weights = (IntegerAttr.wrapping(weight, I32).value for weight in parser.integers())
        state.attributes["branch_weights"] = DenseArrayAttr.of(weights, I32)
        parser.expect(")")
    sizes = [1]
    for _ in range(2):
        parser.expect(",")
        sizes.append(_read_edge(parser, state))
    state.attributes[OPERAND_SEGMENTS] = DenseArrayAttr.of(sizes, I32)
    parser.attribute_dict(state.attributes)


def _write_conditional(printer: Printer, op: Operation) -> str:
    _verify_condition(op)
    text = f" {printer.value(op.operands[0])}"
    if "branch_weights" in op.attributes:
        require(op.get("branch_weights", DenseArrayAttr).element is I32)
        text += f" weights({bracketed(op.integers('branch_weights'))})"
    attributes = printer.attribute_dict(op, [OPERAND_SEGMENTS, "branch_weights"])
    return f"{text}, {', '.join(_write_edges(printer, op))}{attributes}"


def _read_switch(parser: Parser, state: OperationState) -> None:
    start, state.operands = parser.position, [parser.operand()]
    parser.expect(":")
    state.operand_types = [type := parser.type()]
    if not isinstance(type, IntegerType) or type.width > 64:
        raise parser.error("the flag must be an integer of at most 64 bits", start)
    parser.expect(",", "[", "default", ":")
    default, values, sizes = _read_edge(parser, state), [], []
    while parser.accept(","):
        values.append((parser.integer() % (1 << type.width)).to_bytes(element_bytes(type), "little"))
        parser.expect(":")
        sizes.append(_read_edge(parser, state))
    parser.expect("]")
    if values:
        vector = VectorType((len(values),), type)
        state.attributes["case_values"] = DenseElementsAttr.from_bytes(vector, b"".join(values))
    state.attributes["case_operand_segments"] = DenseArrayAttr.of(sizes, I32)
    state.attributes[OPERAND_SEGMENTS] = DenseArrayAttr.of([1, default, sum(sizes)], I32)
    parser.attribute_dict(state.attributes)


def _write_switch(printer: Printer, op: Operation) -> str:
    flag, labels = op.operands[0], ["default", *case_values(op)]
    require(isinstance(flag.type, IntegerType) and flag.type.width <= 64 and flag.type.sign != "u")
    cases = ",".join(f"{printer.newline}  {label}: {edge}" for label, edge in zip(labels, _write_edges(printer, op)))
    attributes = printer.attribute_dict(op, [OPERAND_SEGMENTS, "case_values", "case_operand_segments"])
    return f" {printer.value(flag)} : {printer.type(flag.type)}, [{cases}{printer.newline}]{attributes}"


def _branch(name: str, operands: str, attributes: str, syntax: Custom) -> OpDefinition:
    traits = Trait.PURE | Trait.TERMINATOR
    return OpDefinition(f"cf.{name}", operands, "", attributes, traits=traits, syntax=syntax, verify=_verify_branch)


DIALECT = Dialect(
    "cf",
    [
        OpDefinition(
            "cf.assert",
            "condition",
            attributes="msg",
            syntax=Format("$condition, $msg attr-dict", condition=I1, msg=STRING),
            verify=_verify_condition,
        ),
        _branch("br", "values*", "", Custom(_read_branch, _write_branch)),
        _branch(
            "cond_br",
            "condition true_values* false_values*",
            f"branch_weights? {OPERAND_SEGMENTS}",
            Custom(_read_conditional, _write_conditional),
        ),
        _branch(
            "switch",
            "flag default_values* case_values*",
            f"case_values? case_operand_segments {OPERAND_SEGMENTS}",
            Custom(_read_switch, _write_switch),
        ),
    ],
    encoding=DriftingEncoding(),
)
