"""IREE's way of saying that a result reuses the storage of an operand: `-> %operand`, or `-> %operand as type`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from befit.dialects.func import FUNCTION_SYNTAX, type_of
from befit.ir import INDEX, ArrayAttr, Attribute, DenseArrayAttr, IntegerAttr, Operation, SymbolRefAttr, Type
from befit.ir.syntax import Argument, Custom, OperationState, Parser, Printer, Use, require

UNTIED = IntegerAttr(-1, INDEX)


def _read_result(parser: Parser, uses: Sequence[Use], types: Sequence[Type]) -> tuple[Type, int]:
    if not parser.at("%"):
        return parser.type(), -1
    use, names = parser.operand(), [use.name for use in uses[: len(types)]]
    if use.name not in names:
        raise parser.error("a result can be tied only to an operand", use.position)
    tie = names.index(use.name)
    return parser.type() if parser.accept("as") else types[tie], tie


def _read_signature(parser: Parser, state: OperationState, uses: Sequence[Use]) -> list[int]:
    """`(types) -> results`, for the given operands. Gives each result's tie."""
    types = parser.enclosed("()", parser.type)
    parser.expect("->")

    def result() -> tuple[Type, int]:
        return _read_result(parser, uses, types)

    results = parser.enclosed("()", result) if parser.at("(") else [result()]
    state.operands += uses
    state.operand_types += types
    state.result_types += [type for type, _ in results]
    return [tie for _, tie in results]


def _write_call(printer: Printer, op: Operation, ties: Sequence[int], callee: str, skipped: int = 0) -> str:
    operands, results = op.operands[skipped:], []
    require(len(ties) == len(op.results) and isinstance(op.attributes[callee], SymbolRefAttr))
    for result, tie in zip(op.results, ties):
        require(tie == -1 or (0 <= tie < len(operands) and operands.index(operands[tie]) == tie))
        if tie < 0:
            results.append(printer.type(result.type))
        else:
            retyped = "" if operands[tie].type is result.type else f" as {printer.type(result.type)}"
            results.append(printer.value(operands[tie]) + retyped)
    listed = results[0] if len(results) == 1 and results[0][0] != "(" else f"({', '.join(results)})"
    attributes = printer.attribute_dict(
        op, [callee, "tied_operands", "workload"] if skipped else [callee, "tied_operands"]
    )
    return f"({printer.values(operands)}){attributes} : ({printer.types_of(operands)}) -> {listed}"


def _set_ties(state: OperationState, ties: Sequence[int]) -> None:
    if ties:
        state.attributes["tied_operands"] = ArrayAttr(tuple(IntegerAttr(tie, INDEX) for tie in ties))


def _ties_of(op: Operation, count: int) -> list[int]:
    ties = op.get("tied_operands", ArrayAttr, ArrayAttr((UNTIED,) * count)).values
    return [tie.value for tie in ties if isinstance(tie, IntegerAttr)]


def _read_arguments(parser: Parser, state: OperationState) -> list[int]:
    uses = parser.enclosed("()", parser.operand)
    parser.attribute_dict(state.attributes)
    parser.expect(":")
    return _read_signature(parser, state, uses)


def _read_call(parser: Parser, state: OperationState) -> None:
    state.attributes["callee"] = SymbolRefAttr(parser.symbol())
    _set_ties(state, _read_arguments(parser, state))


def _write_util_call(printer: Printer, op: Operation) -> str:
    callee = printer.attribute(op.attributes["callee"])
    return f" {callee}{_write_call(printer, op, _ties_of(op, len(op.results)), 'callee')}"


def _read_dispatch(parser: Parser, state: OperationState) -> None:
    """IREE's dispatches have a workload in square brackets. Ours have none, but can hold it as leading operands."""
    state.attributes["kernel"] = parser.attribute()
    if parser.at("[") and (workload := parser.enclosed("[]", parser.operand)):
        state.operands += workload
        state.operand_types += [INDEX] * len(workload)
        state.attributes["workload"] = IntegerAttr(len(workload))
    state.attributes["tied_operands"] = DenseArrayAttr.of(_read_arguments(parser, state))


def _write_dispatch(printer: Printer, op: Operation) -> str:
    workload = op.operands[: op.integer("workload", 0)]
    require(all(value.type is INDEX for value in workload))
    head = printer.attribute(op.attributes["kernel"]) + (f"[{printer.values(workload)}]" if workload else "")
    return f" {head}{_write_call(printer, op, op.integers('tied_operands'), 'kernel', len(workload))}"


class _TieReader:
    """A parser that also takes a tie where a function's signature expects the type of a result."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._arguments: list[Argument] = []
        self.ties: list[int] = []
        """One for each type that was read by itself, of which the results are the last."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    def argument(self, attributes: dict[str, Attribute] | None = None) -> Argument:
        self._arguments.append(self._parser.argument(attributes))
        return self._arguments[-1]

    def type(self) -> Type:
        type, tie = _read_result(self._parser, [x.use for x in self._arguments], [x.type for x in self._arguments])
        self.ties.append(tie)
        return type


def _read_function(parser: Parser, state: OperationState) -> None:
    reader = _TieReader(parser)
    FUNCTION_SYNTAX.reader(cast(Parser, reader), state)
    count = len(type_of(Operation("util.func", attributes=state.attributes)).results)
    _set_ties(state, reader.ties[len(reader.ties) - count :])


def _write_function(printer: Printer, op: Operation) -> str:
    """A function with ties is printed in generic form."""
    require(all(tie == -1 for tie in _ties_of(op, 0)))
    plain = Operation(
        op.name, attributes={key: value for key, value in op.attributes.items() if key != "tied_operands"}
    )
    plain.regions = op.regions
    return FUNCTION_SYNTAX.writer(printer, plain)


TIED_CALL_SYNTAX = Custom(_read_call, _write_util_call)
TIED_FUNCTION_SYNTAX = Custom(_read_function, _write_function)
DISPATCH_SYNTAX = Custom(_read_dispatch, _write_dispatch)
