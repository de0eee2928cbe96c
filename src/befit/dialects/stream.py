"""Tensors as ranges of bytes.

The `stream.resource` ops are IREE's. The commands are befit's own: each names the ranges that it touches and how, so
that one analysis serves them all.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from befit.ir import (
    I8,
    Attribute,
    Builder,
    DenseArrayAttr,
    Dialect,
    DialectType,
    OpDefinition,
    Operation,
    Trait,
    Type,
    Value,
)

RESOURCE = DialectType("stream", "resource<*>")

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


def _command(name: str, attributes: str = "") -> OpDefinition:
    return OpDefinition(name, "operands*", "results*", f"lengths accesses {attributes}")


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
    _command("stream.dispatch", "kernel"),
    # A call whose first range is the callee's arena. It becomes a `func.call` once memory is planned.
    _command("stream.invoke", "callee"),
]
COMMANDS = frozenset(definition.name for definition in _COMMANDS)

DIALECT = Dialect(
    "stream",
    [
        *_COMMANDS,
        # The element of a rank-0 tensor, as an `index` or an `i1`.
        OpDefinition("stream.scalar", "tensor", "result", traits=Trait.PURE),
        OpDefinition("stream.constant_pool", attributes="constants"),
        OpDefinition("stream.launch", "arguments*", "results*", "callee arena_size"),
        OpDefinition("stream.resource.alloc", "size", "result", "uninitialized? affinity?"),
        OpDefinition("stream.resource.size", "resource", "result", "affinity?", traits=Trait.PURE),
        OpDefinition("stream.resource.subview", "source size offset length", "result", traits=Trait.PURE),
        OpDefinition("stream.resource.load", "source size offset", "result"),
        OpDefinition("stream.resource.store", "target size offset value"),
    ],
)
