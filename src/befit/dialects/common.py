"""Pieces of syntax and verification that several dialects share."""

from collections.abc import Iterable, Sequence

from befit.ir import I1, Block, OpDefinition, Operation, TensorType, TupleType, Type, UnrankedTensorType, Value
from befit.ir.assembly import Format
from befit.ir.syntax import Custom, OperationState, Parser, Printer, Use, require
from befit.ir.types import VectorType

RETURN_SYNTAX = Format("attr-dict {$values : type(values)}")


def with_element(type: Type, element: Type) -> Type:
    """A tensor or vector of the same shape, or for a scalar type the element itself."""
    match type:
        case TensorType(shape, _, encoding):
            return TensorType(shape, element, encoding)
        case VectorType(shape, _, scalable):
            return VectorType(shape, element, scalable)
    return UnrankedTensorType(element) if isinstance(type, UnrankedTensorType) else element


def scalar_type(type: Type) -> Type:
    return type.element if isinstance(type, TensorType | UnrankedTensorType | VectorType) else type


def boolean_like(type: Type) -> Type:
    return with_element(type, I1)


def types_of(values: Iterable[Value]) -> tuple[Type, ...]:
    return tuple([value.type for value in values])


def check_types(op: Operation, what: str, values: Iterable[Value], expected: Iterable[Type]) -> None:
    found, expected = types_of(values), tuple(expected)
    if found != expected:
        raise op.error(f"has {what} ({_listed(found)}), but needs ({_listed(expected)})")


def _listed(types: Sequence[Type]) -> str:
    return ", ".join(map(str, types))


def sole_block(op: Operation, region: int = 0) -> Block:
    blocks = op.regions[region].blocks
    if len(blocks) != 1:
        raise op.error(f"needs one block in region {region}, but has {len(blocks)}")
    return blocks[0]


class ConstantSyntax:
    """`attr-dict $value`, where the value's type is the result's."""

    def parse(self, parser: Parser, state: OperationState) -> None:
        parser.attribute_dict(state.attributes)
        start = parser.position
        state.attributes["value"] = value = parser.attribute()
        if not isinstance(type := getattr(value, "type", None), Type):
            raise parser.error("expected a value that has a type", start)
        state.result_types.append(type)

    def print(self, printer: Printer, op: Operation, definition: OpDefinition) -> str:
        value = op.attributes["value"]
        require(getattr(value, "type", None) is op.result.type)
        return f"{printer.attribute_dict(op, ['value'])} {printer.attribute(value)}"


def is_static(type: Type) -> bool:
    if isinstance(type, TupleType):
        return all(map(is_static, type.elements))
    return type.is_static if isinstance(type, TensorType) else not isinstance(type, UnrankedTensorType)


def read_bindings(parser: Parser, state: OperationState) -> list[Use]:
    """`(%name = %value, ...)`. Gives the names, and adds the values to the operands."""

    def binding() -> Use:
        name = parser.operand()
        parser.expect("=")
        state.operands.append(parser.operand())
        return name

    return parser.enclosed("()", binding)


def write_bindings(printer: Printer, names: Sequence[Value], values: Sequence[Value]) -> str:
    return f"({', '.join(f'{printer.value(name)} = {printer.value(value)}' for name, value in zip(names, values))})"


class Verified(Custom):
    """A form that leaves out all that the op's verifier implies, and so can print only an op that passes it."""

    def print(self, printer: Printer, op: Operation, definition: OpDefinition) -> str:
        require_valid(op, definition)
        return self.writer(printer, op)


def require_valid(op: Operation, definition: OpDefinition) -> None:
    if definition.verify:
        definition.verify(op)
