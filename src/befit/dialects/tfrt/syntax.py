"""The custom forms of the control ops. A region's arguments go by the names of the operands that they receive."""

from collections.abc import Sequence
from typing import NamedTuple

from befit.dialects.common import Verified, require_valid
from befit.dialects.tfrt.scalars import CHAIN
from befit.ir import I1, I32, I64, UNKNOWN, Block, IntegerAttr, OpDefinition, Operation, Region, Type, Value
from befit.ir.syntax import Argument, Custom, OperationState, Parser, Printer, Use, require

_ITERATIONS = "parallel_iterations"


class Call(NamedTuple):
    """`%condition @f @g (%a, %b) {attributes} : (i32, i32) -> i32`, for any number of functions."""

    selector: Type | None = None

    def parse(self, parser: Parser, state: OperationState) -> None:
        if self.selector:
            state.operands.append(parser.operand())
        for name in _references(state.definition):
            state.attributes[name] = parser.attribute()
        state.operands += parser.enclosed("()", parser.operand)
        parser.attribute_dict(state.attributes)
        if _ITERATIONS in state.definition.inherent and parser.accept(_ITERATIONS):
            parser.expect("(")
            state.attributes[_ITERATIONS] = parser.attribute(I64)
            parser.expect(")")
        parser.expect(":")
        state.set_types(parser.function_type())
        state.operand_types[:0] = [self.selector] if self.selector else []

    def print(self, printer: Printer, op: Operation, definition: OpDefinition) -> str:
        require_valid(op, definition)
        selector, operands = op.operands[: bool(self.selector)], op.operands[bool(self.selector) :]
        words = [
            *map(printer.value, selector),
            *(printer.attribute(op.attributes[name]) for name in _references(definition)),
        ]
        text = f" {' '.join(words)}({printer.values(operands)}){printer.attribute_dict(op, definition.inherent)}"
        if _ITERATIONS in definition.inherent and _ITERATIONS in op.attributes:
            require(op.get(_ITERATIONS, IntegerAttr).type is I64)
            text += f" {_ITERATIONS}({op.integer(_ITERATIONS)})"
        return f"{text} : ({printer.types_of(operands)}) -> ({printer.types_of(op.results)})"


def _references(definition: OpDefinition) -> list[str]:
    return [name for name, is_required in definition.inherent.items() if is_required]


def _read_colon_types(parser: Parser) -> list[Type]:
    return parser.types() if parser.accept(":") else []


def _write_colon_types(printer: Printer, values: Sequence[Value]) -> str:
    return f" : {printer.types_of(values)}" if values else ""


def _read_body(parser: Parser, uses: Sequence[Use], types: Sequence[Type]) -> Region:
    if len(uses) != len(types):
        raise parser.error(f"expected {len(uses)} types for the region's arguments, got {len(types)}")
    return parser.region([Argument(use, type) for use, type in zip(uses, types)], isolated=True)


def _write_bodies(printer: Printer, op: Operation, values: Sequence[Value]) -> list[str]:
    names = [printer.value(value) for value in values]
    require(len(set(names)) == len(names) and not any("#" in name for name in names) and not op.captures())
    for region in op.regions:
        printer.share_names(region, values)
    return [printer.region(region, arguments=False) for region in op.regions]


def _read_operands(parser: Parser, state: OperationState) -> None:
    state.operands = parser.separated(parser.operand)
    parser.attribute_dict(state.attributes, keyword=True)


def _write_operands(printer: Printer, op: Operation) -> str:
    return f" {printer.values(op.operands)}{printer.attribute_dict(op, keyword=True)}"


def _read_if(parser: Parser, state: OperationState) -> None:
    _read_operands(parser, state)
    parser.expect(":")
    signature = parser.function_type()
    state.operand_types, state.result_types = [I1, *signature.inputs], list(signature.results)
    state.regions.append(_read_body(parser, state.operands[1:], signature.inputs))
    if signature.results or parser.at("else"):
        parser.expect("else")
        state.regions.append(_read_body(parser, state.operands[1:], signature.inputs))
        return
    block, location = Block(), state.location or UNKNOWN
    for type in signature.inputs:
        block.add_argument(type, location)
    block.append(Operation("tfrt.return", location=location))
    state.regions.append(Region([block]))


def _write_if(printer: Printer, op: Operation) -> str:
    signature = f"({printer.types_of(op.operands[1:])}) -> ({printer.types_of(op.results)})"
    return f"{_write_operands(printer, op)} : {signature} {' else '.join(_write_bodies(printer, op, op.operands[1:]))}"


def _read_repeat(parser: Parser, state: OperationState) -> None:
    _read_operands(parser, state)
    state.result_types = _read_colon_types(parser)
    state.operand_types = [I32, *state.result_types]
    state.regions.append(_read_body(parser, state.operands[1:], state.result_types))


def _write_repeat(printer: Printer, op: Operation) -> str:
    (body,) = _write_bodies(printer, op, op.operands[1:])
    return f"{_write_operands(printer, op)}{_write_colon_types(printer, op.results)} {body}"


def _read_range(parser: Parser, state: OperationState) -> None:
    state.operands.append(parser.operand())
    for word in ("to", "fixed"):
        parser.expect(word)
        state.operands.append(parser.operand())
    state.result_types = [CHAIN]


def _write_range(printer: Printer, op: Operation) -> str:
    return " {} to {} fixed {}".format(*map(printer.value, op.operands[:3]))


def _read_parallel_for(parser: Parser, state: OperationState) -> None:
    _read_range(parser, state)
    rest = parser.operands() if parser.accept(",") else []
    types = _read_colon_types(parser)
    state.regions.append(_read_body(parser, state.operands[:2] + rest, [I32, I32, *types]))
    state.operands += rest
    state.operand_types = [I32, I32, I32, *types]


def _write_parallel_for(printer: Printer, op: Operation) -> str:
    require(not op.attributes)
    rest = op.operands[3:]
    (body,) = _write_bodies(printer, op, op.operands[:2] + rest)
    operands = "".join(f", {printer.value(value)}" for value in rest)
    return f"{_write_range(printer, op)}{operands}{_write_colon_types(printer, rest)} {body}"


def _read_parallel_call(parser: Parser, state: OperationState) -> None:
    _read_range(parser, state)
    state.attributes["callee"] = parser.attribute()
    state.operands += parser.enclosed("()", parser.operand)
    state.operand_types = [I32, I32, I32, *_read_colon_types(parser)]


def _write_parallel_call(printer: Printer, op: Operation) -> str:
    require(len(op.attributes) == 1)
    callee, rest = printer.attribute(op.attributes["callee"]), op.operands[3:]
    return f"{_write_range(printer, op)} {callee}({printer.values(rest)}){_write_colon_types(printer, rest)}"


def _read_return(parser: Parser, state: OperationState) -> None:
    state.operands = parser.operands()
    if state.operands:
        parser.expect(":")
        state.operand_types = parser.types()


def _write_return(printer: Printer, op: Operation) -> str:
    require(not op.attributes)
    return f" {printer.values(op.operands)} : {printer.types_of(op.operands)}" if op.operands else ""


def _read_merge(parser: Parser, state: OperationState) -> None:
    state.operands = parser.separated(parser.operand)
    parser.attribute_dict(state.attributes)
    parser.expect(":")
    state.operand_types, state.result_types = parser.types(), [CHAIN]


def _write_merge(printer: Printer, op: Operation) -> str:
    require(op.operands)
    return f" {printer.values(op.operands)}{printer.attribute_dict(op)} : {printer.types_of(op.operands)}"


IF = Verified(_read_if, _write_if)
REPEAT = Verified(_read_repeat, _write_repeat)
PARALLEL_FOR = Verified(_read_parallel_for, _write_parallel_for)
PARALLEL_CALL = Verified(_read_parallel_call, _write_parallel_call)
RETURN = Custom(_read_return, _write_return)
MERGE = Verified(_read_merge, _write_merge)
