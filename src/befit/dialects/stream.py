"""Tensors as ranges of bytes.

IREE's ops are in `stream_resources`. The commands are befit's own: each names the ranges that it
touches and how, so that one analysis serves them all.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from befit.dialects import stream_resources
from befit.dialects.common import check_types
from befit.dialects.flow import in_registers
from befit.dialects.func import CALL_SYNTAX
from befit.ir import (
    I8,
    INDEX,
    Attribute,
    Builder,
    DenseArrayAttr,
    Dialect,
    DialectType,
    FunctionType,
    OpDefinition,
    Operation,
    TensorType,
    Trait,
    Type,
    Value,
)
from befit.ir.assembly import Format
from befit.ir.codecs import SYMBOL
from befit.ir.syntax import Custom, OperationState, Parser, Printer
from befit.sizes import surely

RESOURCE = DialectType("stream", "resource<*>")

WAVE = "stream.wave"
"""On the launches of a wrapper that has several: those with the same number may run side by side."""

PLAN = "stream.plan"
"""The attribute in which a function records its use of memory."""


class Access(enum.IntEnum):
    READ = 1
    WRITE = 2
    UPDATE = 3


class Range(NamedTuple):
    resource: Value
    offset: Value
    length: int
    access: Access


def stays_in_registers(type: Type) -> bool:
    """Whether a tensor is still a value after the stream phase. An empty one is neither a value nor a range."""
    return isinstance(type, TensorType) and in_registers(type) and type.size > 0


def command(
    builder: Builder,
    name: str,
    ranges: Sequence[Range],
    values: Iterable[Value] = (),
    results: Iterable[Type] = (),
    **attributes: Attribute,
) -> Operation:
    """A command's operands are a resource and an offset for each range, then the values that come in registers."""
    attributes["lengths"] = DenseArrayAttr.of(range.length for range in ranges)
    attributes["accesses"] = DenseArrayAttr.of((range.access for range in ranges), I8)
    operands = [operand for range in ranges for operand in (range.resource, range.offset)]
    return builder.create(name, [*operands, *values], results, attributes)


def ranges_of(command: Operation) -> list[Range]:
    operands, accesses = command.operands, map(Access, command.integers("accesses"))
    return list(map(Range, operands[::2], operands[1::2], command.integers("lengths"), accesses))


def values_of(command: Operation) -> tuple[Value, ...]:
    return command.operands[2 * len(command.integers("lengths")) :]


_SPELLINGS = {Access.READ: "ro", Access.WRITE: "wo", Access.UPDATE: "rw"}


def _read_operands(parser: Parser, state: OperationState) -> None:
    """`(ro %arena[%offset for 512], %value) {attributes} : (type of value) -> results`"""
    lengths, accesses = [], []

    def operand() -> None:
        access = next((access for access, word in _SPELLINGS.items() if parser.accept(word)), None)
        state.operands.append(parser.operand())
        if access:
            parser.expect("[")
            state.operands.append(parser.operand())
            parser.expect("for")
            lengths.append(parser.integer())
            accesses.append(access)
            parser.expect("]")

    parser.enclosed("()", operand)
    parser.attribute_dict(state.attributes)
    signature = parser.function_type() if parser.accept(":") else FunctionType((), ())
    state.set_types(FunctionType((RESOURCE, INDEX) * len(lengths) + signature.inputs, signature.results))
    state.attributes |= {"lengths": DenseArrayAttr.of(lengths), "accesses": DenseArrayAttr.of(accesses, I8)}


def _write_operands(printer: Printer, op: Operation, elided: Sequence[str]) -> str:
    _verify_ranges(op)
    values = values_of(op)
    ranges = (
        f"{_SPELLINGS[access]} {printer.value(resource)}[{printer.value(offset)} for {length}]"
        for resource, offset, length, access in ranges_of(op)
    )
    text = f"({', '.join([*ranges, *map(printer.value, values)])})"
    text += printer.attribute_dict(op, ["lengths", "accesses", *elided])
    return f"{text} : {printer.function_type(values, op.results)}" if values or op.results else text


def _verify_ranges(op: Operation) -> None:
    lengths, accesses = op.integers("lengths"), op.integers("accesses")
    if (
        len(lengths) != len(accesses)
        or any(surely(length < 0) for length in lengths)
        or not set(accesses) <= set(_SPELLINGS)
    ):
        raise op.error("needs a length and an access for each range")
    check_types(op, "ranges of type", op.operands[: 2 * len(lengths)], (RESOURCE, INDEX) * len(lengths))


def _command(name: str, attribute: str = "", symbol: str = "") -> OpDefinition:
    operands = Custom(_read_operands, lambda printer, op: _write_operands(printer, op, [symbol]))
    syntax = Format(f"${symbol}$rest", rest=operands, **{symbol: SYMBOL}) if symbol else operands
    attributes = f"lengths accesses {attribute} {symbol}"
    return OpDefinition(name, "operands*", "results*", attributes, syntax=syntax, verify=_verify_ranges)


_COMMANDS = [
    # From the first range to the second. With `unless_same`, the two may turn out to be one.
    _command("stream.copy", "unless_same?"),
    _command("stream.fill", "pattern"),
    # Declares that the range's contents no longer matter. It exists only while memory is being planned.
    _command("stream.discard"),
    # Between a range and a tensor in registers.
    _command("stream.read"),
    _command("stream.write"),
    # The ranges are the kernel's operands that lie in memory, then those of its results in memory that are not tied.
    _command("stream.dispatch", symbol="kernel"),
    # A call whose first range is the callee's arena. It becomes a `func.call` once memory is planned.
    _command("stream.invoke", symbol="callee"),
    # A `flow.ensemble`. The first range holds `slots` arenas of the callee, or none if one fits on the stack. `pitches`
    # are a member's bytes in each other range. Once memory is planned, the values are the two pools of constants.
    _command("stream.ensemble", "members tile pitches arena slots", symbol="callee"),
]
COMMANDS = frozenset(definition.name for definition in _COMMANDS)

DIALECT = Dialect(
    "stream",
    [
        *_COMMANDS,
        # The element of a rank-0 tensor, as an `index` or an `i1`.
        OpDefinition(
            "stream.scalar",
            "tensor",
            "result",
            traits=Trait.PURE,
            syntax=Format("$tensor attr-dict : type(tensor) -> type(result)"),
        ),
        OpDefinition("stream.constant_pool", attributes="constants", syntax=Format("$constants attr-dict")),
        OpDefinition("stream.launch", "arguments*", "results*", "callee arena_size offsets?", syntax=CALL_SYNTAX),
        *stream_resources.OPERATIONS,
    ],
)
