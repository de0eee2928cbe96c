"""Seeing through a comparator. Most compare some function of each element, and then integers can be sorted instead."""

import functools
from dataclasses import dataclass

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.ir import Block, Operation, Value

_DEFAULT_ORDER = EnumAttr("comparison_type", "NOTYPE")


@dataclass(frozen=True)
class Key:
    value: Value
    """In the comparator, computed from the first of the two elements."""
    descending: bool
    total_order: bool


def is_total_order(comparison: Operation) -> bool:
    return comparison.get("compare_type", EnumAttr, _DEFAULT_ORDER).value == "TOTALORDER"


def keys_of(comparator: Block) -> list[Key] | None:
    """The keys, most significant first, if the comparator is `a < b or (a == b and ...)` for strict comparisons."""

    @functools.cache
    def mirrors(left: Value, right: Value) -> bool:
        """Whether `left` is the same function of the first element as `right` is of the second."""
        a, b = left.producer, right.producer
        if a is None or b is None:
            return left.owner is right.owner is comparator and left.index % 2 == 0 and right.index == left.index + 1
        same_op = (a.name, a.attributes, left.type) == (b.name, b.attributes, right.type)
        return same_op and all(map(mirrors, a.operands, b.operands))

    def key_of(op: Operation | None) -> Key | None:
        if op is None or _direction(op) not in ("LT", "GT"):
            return None
        for swapped, (left, right) in enumerate((op.operands, op.operands[::-1])):
            if mirrors(left, right):
                return Key(left, (_direction(op) == "GT") != swapped, is_total_order(op))
        return None

    keys: list[Key] = []
    op = comparator.terminator.operands[0].producer
    while op and op.name == "stablehlo.or":
        less, tie = _operand_named(op, "stablehlo.compare"), _operand_named(op, "stablehlo.and")
        if less is None or tie is None or (key := key_of(less)) is None:
            return None
        rest = [value.producer for value in tie.operands if not _tests_equality(value.producer, less)]
        if len(rest) != 1:
            return None
        keys, op = [*keys, key], rest[0]
    return [*keys, last] if (last := key_of(op)) else None


def _direction(op: Operation) -> str | None:
    return op.get("comparison_direction", EnumAttr).value if op.name == "stablehlo.compare" else None


def _operand_named(op: Operation, name: str) -> Operation | None:
    return next((value.producer for value in op.operands if value.producer and value.producer.name == name), None)


def _tests_equality(op: Operation | None, less: Operation) -> bool:
    if op is None or _direction(op) != "EQ":
        return False
    return set(op.operands) == set(less.operands) and is_total_order(op) == is_total_order(less)
