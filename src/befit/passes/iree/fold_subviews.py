"""Folding subviews into one another and into the ops that use them, and answering questions about sizes."""

from __future__ import annotations

from collections.abc import Sequence

from befit.dialects import registry, stream
from befit.dialects.common import types_of
from befit.ir import INDEX, Builder, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.iree.indices import add, folded_sum, known
from befit.passes.iree.program import Program
from befit.passes.iree.resources import SIZES, SUBVIEWS, size_of, stated_size, subview, subview_behind

RULES: Rules[Builder] = Rules()

_SIZED_USERS = (*SUBVIEWS, "stream.resource.load", "stream.resource.store")
"""Their first three operands are a resource, its size and an offset into it."""


def fold_subviews(module: Operation) -> None:
    for body in Program(module).bodies:
        RULES.apply(body, Builder, registry().is_pure)


def _same(first: Value, second: Value) -> bool:
    return first is second or (known(first) is not None and known(first) == known(second))


def _like(builder: Builder, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    return builder.create(op.name, operands, types_of(op.results), op.attributes).results


@RULES.on(*SUBVIEWS)
def _view_of_everything(builder: Builder, op: Operation) -> Value | None:
    source, size, _, length = op.operands
    return source if _same(size, length) and source is not op.result and source.type is op.result.type else None


@RULES.on(*_SIZED_USERS)
def _offset_into_view(builder: Builder, op: Operation) -> Sequence[Value] | None:
    view = subview_behind(op.operands[0])
    if view is None or view is op or view.operands[0].producer in (view, op):
        return None
    source, size, offset, _ = view.operands
    return _like(builder, op, [source, size, add(builder, offset, op.operands[2]), *op.operands[3:]])


@RULES.on(*stream.COMMANDS)
def _ranges_of_views(builder: Builder, op: Operation) -> Sequence[Value] | None:
    operands = list(op.operands)
    for position in range(0, len(operands) - len(stream.values_of(op)), 2):
        if view := subview_behind(operands[position]):
            source, _, offset, _ = view.operands
            operands[position : position + 2] = source, add(builder, offset, operands[position + 1])
    return None if tuple(operands) == op.operands else _like(builder, op, operands)


@RULES.on("arith.select")
def _select_between_views(builder: Builder, op: Operation) -> Value | None:
    condition, first, second = op.operands[0], *map(subview_behind, op.operands[1:])
    if not (
        first and second and first.operands[0] is second.operands[0] and _same(first.operands[3], second.operands[3])
    ):
        return None
    source, size, offset, length = first.operands
    chosen = builder.create(op.name, [condition, offset, second.operands[2]], [INDEX]).result
    return subview(builder, source, size, chosen, length)


@RULES.on("stream.timepoint.await")
def _await_of_views(builder: Builder, op: Operation) -> Sequence[Value] | None:
    """Waiting for a part of a resource is waiting for the resource."""
    count, operands = len(op.results), list(op.operands)
    views = list(map(subview_behind, operands[:count]))
    if not any(views):
        return None
    for position, view in enumerate(views):
        if view:
            operands[position], operands[count + position] = view.operands[:2]
    ready = _like(builder, op, operands)
    return [subview(builder, value, *view.operands[1:]) if view else value for value, view in zip(ready, views)]


@RULES.on(*SIZES)
def _known_size(builder: Builder, op: Operation) -> Value | None:
    resource = op.operands[0]
    if size := stated_size(resource):
        return size
    if resource.producer and resource.producer.name == "arith.select":
        condition, *choices = resource.producer.operands
        if all(map(stated_size, choices)):
            return builder.create("arith.select", [condition, *(size_of(builder, x) for x in choices)], [INDEX]).result
    return None


@RULES.on(*SIZES)
def _size_from_next_user(builder: Builder, op: Operation) -> Value | None:
    """The op that follows states the size, in a value that is there already."""
    user = op.next
    if user and user.name in _SIZED_USERS and user.operands[0] is op.operands[0] and user.operands[1] is not op.result:
        return user.operands[1]
    return None


@RULES.on("arith.addi")
def _known_offset(builder: Builder, op: Operation) -> Value | None:
    return folded_sum(builder, *op.operands) if op.result.type is INDEX and op.result not in op.operands else None
