"""The ops whose names fix their types, such as `%c = tfrt.add.i32 %a, %b` and `%x = tfrt.constant.f32 0.5`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from befit.dialects.common import types_of
from befit.ir import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I32,
    I64,
    UI32,
    UI64,
    ComplexType,
    DialectType,
    FloatAttr,
    IntegerAttr,
    OpDefinition,
    Operation,
    Trait,
    Type,
)
from befit.ir.syntax import OperationState, Parser, Printer, require

CHAIN = DialectType("tfrt", "chain")


@dataclass(frozen=True)
class ScalarOp:
    """Chains may follow the operands, to delay the op. The custom form is the operands or the attributes, in order."""

    operands: tuple[Type, ...]
    results: tuple[Type, ...]
    attributes: dict[str, Type] = field(default_factory=dict)
    traits: Trait = Trait.PURE

    def verify(self, op: Operation) -> None:
        # A print has an effect but needs no chain, as TFRT's kernel does not.
        count = len(self.operands) - (self.operands[-1:] == (CHAIN,))
        operands = self.operands[:count] + (CHAIN,) * (len(op.operands) - count)
        for what, values, types in (("operands", op.operands, operands), ("results", op.results, self.results)):
            if types_of(values) != types:
                found = ", ".join(str(value.type) for value in values)
                raise op.error(f"needs the {what} ({', '.join(map(str, types))}), but has ({found})")
        for name, type in self.attributes.items():
            value = op.attributes.get(name)
            if not isinstance(value, IntegerAttr | FloatAttr) or value.type is not type:
                raise op.error(f"needs a number of type {type} as '{name}'")

    def parse(self, parser: Parser, state: OperationState) -> None:
        for index, (name, type) in enumerate(self.attributes.items()):
            if index:
                parser.expect(",")
            state.attributes[name] = parser.attribute(type)
        if self.operands:
            state.operands = parser.operands()
        parser.attribute_dict(state.attributes)
        state.operand_types, state.result_types = list(self.operands), list(self.results)

    def print(self, printer: Printer, op: Operation, definition: OpDefinition) -> str:
        self.verify(op)
        require(len(op.operands) == len(self.operands))
        values = [printer.attribute(op.attributes[name], typed=False) for name in self.attributes]
        spelled = ", ".join(values) or printer.values(op.operands)
        return (f" {spelled}" if spelled else "") + printer.attribute_dict(op, self.attributes)


def _scalar_ops() -> Iterator[tuple[str, ScalarOp]]:
    constant = Trait.PURE | Trait.CONSTANT
    yield "new.chain", ScalarOp((), (CHAIN,))
    yield "and.i1", ScalarOp((I1, I1), (I1,))
    for type in (I1, I32, I64, UI32, UI64, F16, BF16, F32, F64):
        for name in ("constant", "constant_s"):
            yield f"{name}.{type}", ScalarOp((), (type,), {"value": type}, constant)
    for type in (I1, I32, I64, F16, F32, F64):
        yield f"print.{type}", ScalarOp((type, CHAIN), (CHAIN,), traits=Trait.NONE)
    for type in (I32, I64):
        for name in ("add", "add_s", "minus", "mul", "mul_s"):
            yield f"{name}.{type}", ScalarOp((type, type), (type,))
        for name in ("equal", "lessequal"):
            yield f"{name}.{type}", ScalarOp((type, type), (I1,))
        yield f"div.{type}", ScalarOp((type, type), (type, type))
    for real in (F32, F64):
        for name in ("add", "multiply", "div", "minimum"):
            yield f"{name}.{real}", ScalarOp((real, real), (real,))
        yield f"cast.i64_to_{real}", ScalarOp((I64,), (real,))
        yield f"cast.{real}_to_i64", ScalarOp((real,), (I64,))
        name, pair = f"complex{2 * real.width}", ComplexType(real)
        yield f"constant.{name}", ScalarOp((), (pair,), {"real": real, "imaginary": real})
        yield f"print.{name}", ScalarOp((pair, CHAIN), (CHAIN,), traits=Trait.NONE)


SCALAR_OPS = {f"tfrt.{name}": op for name, op in _scalar_ops()}

DEFINITIONS = [
    OpDefinition(name, "operands*", "results*", " ".join(op.attributes), traits=op.traits, syntax=op, verify=op.verify)
    for name, op in SCALAR_OPS.items()
]
