"""Gives values and blocks the names that MLIR's printer gives them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from befit.ir import Block, Operation, Region, Registry, Value

IMPLIED_DIALECTS = ("builtin", "func")
"""Their ops may go without the dialect's name."""

_NOT_IN_NAMES = re.compile(r"[^\w$.-]+", re.ASCII)


@dataclass
class _Counters:
    values: int = 0
    arguments: int = 0
    clashes: int = 0


class Naming:
    """A region's own values are numbered first, then its inner regions, from the last to the first.

    In generic form no number is used twice. In custom form each inner region goes on from where its parent stopped,
    and dialects may suggest names.
    """

    def __init__(self, root: Operation, registry: Registry, generic: bool) -> None:
        self.values: dict[Value, str] = {}
        self.results: dict[Operation, str] = {}
        """What stands before the `=` of an op."""
        self.blocks: dict[Block, str] = {}
        self._generic = generic
        self._syntaxes = {name: dialect.syntax for name, dialect in registry.dialects.items() if not generic}
        self._taken: set[str] = set()
        counters = _Counters()
        self._name_results(root, counters, [])
        self._name_regions(root.regions, counters)

    def _name_regions(self, regions: Sequence[Region], outer: _Counters) -> None:
        for region in reversed(regions):
            counters = outer if self._generic else replace(outer)
            own: list[str] = []
            inner: list[Region] = []
            for index, block in enumerate(region.blocks):
                self.blocks[block] = f"^bb{index}"
                for argument in block.arguments:
                    hint = None if index or region.parent is None else self._hint(region.parent, argument)
                    if index == 0 and hint is None:
                        hint = f"arg{counters.arguments}"
                        counters.arguments += 1
                    self.values[argument] = self._fresh(hint, counters, own)
                for op in block:
                    self._name_results(op, counters, own)
                    inner += op.regions
            self._name_regions(inner, counters)
            self._taken.difference_update(own)

    def _name_results(self, op: Operation, counters: _Counters, own: list[str]) -> None:
        if len(op.results) == 1:
            result = op.results[0]
            self.results[op] = self.values[result] = self._fresh(self._hint(op, result), counters, own)
        elif op.results and all(hints := [self._hint(op, result) for result in op.results]):
            names = [self._fresh(hint, counters, own) for hint in hints]
            self.values.update(zip(op.results, names))
            self.results[op] = ", ".join(names)
        elif op.results:
            name = self._fresh(None, counters, own)
            self.values.update((result, f"{name}#{index}") for index, result in enumerate(op.results))
            self.results[op] = f"{name}:{len(op.results)}"

    def _hint(self, op: Operation, value: Value) -> str | None:
        syntax = self._syntaxes.get(op.name.partition(".")[0])
        hint = syntax and syntax.name_hint(op, value)
        return _spellable(hint) if hint else None

    def _fresh(self, hint: str | None, counters: _Counters, own: list[str]) -> str:
        if hint is None:
            counters.values += 1
            return f"%{counters.values - 1}"
        name = hint
        while name in self._taken:
            name = f"{hint}_{counters.clashes}"
            counters.clashes += 1
        self._taken.add(name)
        own.append(name)
        return f"%{name}"


def _spellable(hint: str) -> str:
    """A hint may be any text, such as a variable's name. One that starts with a digit could clash with a number."""
    name = _NOT_IN_NAMES.sub(lambda run: run[0].encode(errors="surrogateescape").hex().upper(), hint.replace(" ", "_"))
    return f"_{name}" if name[0].isdigit() else name
