"""Applying local rewrite rules until none matches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from befit.ir.builder import Builder
from befit.ir.core import Operation, Value
from befit.sizes import NeedsNumber

B = TypeVar("B", bound=Builder)

Rule = Callable[[B, Operation], Value | Sequence[Value] | None]
"""Gets a builder placed ahead of the op, and returns the values that replace its results, or None to decline.

A rule that changed the op in place returns the op's own results.
"""

ANY_OP = "*"


class Rules(Generic[B]):
    """Rules indexed by the name of the op they start from. Sets combine with `|`; earlier rules go first."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[Rule[B]]] = {}

    def on(self, *names: str) -> Callable[[Rule[B]], Rule[B]]:
        def add(rule: Rule[B]) -> Rule[B]:
            for name in names:
                self._by_name.setdefault(name, []).append(rule)
            return rule

        return add

    def __or__(self, other: Rules[B] | Rules[Builder]) -> Rules[B]:
        both: Rules[B] = Rules()
        for name in self._by_name | other._by_name:
            both._by_name[name] = [*self._by_name.get(name, []), *other._by_name.get(name, [])]
        return both

    def only_where(self, condition: Callable[[Operation], bool]) -> Rules[B]:
        """The same rules, tried only on the ops that meet the condition."""
        return self._wrapped(lambda rule, builder, op: rule(builder, op) if condition(op) else None)

    def optional(self) -> Rules[B]:
        """The same rules, which decline where they would need the number behind an open size."""

        def attempt(rule: Rule[B], builder: B, op: Operation) -> Value | Sequence[Value] | None:
            previous = op.previous
            try:
                return rule(builder, op)
            except NeedsNumber:
                while op.previous and op.previous is not previous:
                    op.previous.erase()
                return None

        return self._wrapped(attempt)

    def _wrapped(self, wrapper: Callable[[Rule[B], B, Operation], Value | Sequence[Value] | None]) -> Rules[B]:
        wrapped: Rules[B] = Rules()
        for name, rules in self._by_name.items():
            wrapped._by_name[name] = [functools.wraps(rule)(functools.partial(wrapper, rule)) for rule in rules]
        return wrapped

    def apply(self, root: Operation, builder: type[B], is_pure: Callable[[Operation], bool]) -> int:
        """Rewrite all inside `root`, erasing pure ops that end up unused. Returns the number of rewrites."""
        pending = list(root.walk())[:0:-1]
        queued, rewrites = set(pending), 0

        def revisit(ops: Sequence[Operation | None]) -> None:
            for op in reversed(ops):
                if op and op not in queued:
                    queued.add(op)
                    pending.append(op)

        while pending:
            op = pending.pop()
            queued.remove(op)
            if not _is_inside(op, root):
                continue
            is_dead = op.is_unused and is_pure(op)
            if not (is_dead or op.name in self._by_name or ANY_OP in self._by_name):
                continue
            inputs = op.inputs() if op.results else op.operands
            if is_dead:
                op.erase()
            elif (changed := self._rewrite(op, builder)) is not None:
                rewrites += 1
                revisit(changed)
            else:
                continue
            revisit([value.producer for value in inputs if not value.users])
        return rewrites

    def _attempt(self, rule: Rule[B], builder: B, op: Operation) -> Value | Sequence[Value] | None:
        """Every rule is called from here, where the tests step in to check it."""
        return rule(builder, op)

    def _rewrite(self, op: Operation, builder: type[B]) -> list[Operation] | None:
        """Try each rule on one op. After a match, gives the ops that deserve another look, in program order."""
        block, previous, following = op.parent, op.previous, op.next
        assert block
        for result in op.results:
            if op in result.users:  # a cycle, in a graph region, which rules would chase
                return None
        ahead = builder.ahead_of(op)
        for rule in self._by_name.get(ANY_OP, []) + self._by_name.get(op.name, []):
            try:
                replacement = self._attempt(rule, ahead, op)
            except NeedsNumber as error:
                raise error.at(op.name, op.location) from None
            if replacement is None:
                continue
            values = (replacement,) if isinstance(replacement, Value) else tuple(replacement)
            users = [user for result in op.results for user in result.users]
            if not values or values != op.results:
                op.replace(values)
            created: list[Operation] = []
            new = previous.next if previous else block.first
            while new and new is not following:
                created += new.walk()
                new = new.next
            return created + users
        return None


def _is_inside(op: Operation, root: Operation) -> bool:
    parent = op.parent_op
    while parent and parent is not root:
        parent = parent.parent_op
    return parent is root
