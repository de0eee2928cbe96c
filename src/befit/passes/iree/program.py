"""A module seen whole: its functions and globals, and everything that refers to them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from befit.dialects import registry
from befit.ir import Operation, SymbolRefAttr, Trait
from befit.ir.symbols import is_public, rename_references
from befit.passes.references import may_hide_references, references_of

_FUNCTIONS = ("func.func", "util.func")
_CALLS = ("func.call", "util.call")
_BLIND_TO_GLOBALS = ("stream.resource.", "util.optimization_barrier", "util.do_not_optimize")


@dataclass
class Uses:
    calls: list[Operation] = field(default_factory=list)
    loads: list[Operation] = field(default_factory=list)
    stores: list[Operation] = field(default_factory=list)
    others: list[Operation] = field(default_factory=list)
    """Ops that take its address, or name it in some attribute."""

    @property
    def is_indirect(self) -> bool:
        return any(op.name == "util.global.address" for op in self.others)


class Program:
    """A snapshot: make a new one after calls, accesses or symbols change. Nested modules are left out."""

    def __init__(self, module: Operation) -> None:
        self.module = module
        self.functions = {op.string("sym_name"): op for op in module.body if op.name in _FUNCTIONS}
        self.globals = {op.string("sym_name"): op for op in module.body if op.name == "util.global"}
        self.initializers = [op for op in module.body if op.name == "util.initializer"]
        self.bodies = [op for op in (*self.initializers, *self.functions.values()) if op.regions[0].blocks]
        self.uses = {name: Uses() for name in self.functions | self.globals}
        for op in (module, *(inner for top in module.body for inner in _within(top))):
            self._note(op)

    def _note(self, op: Operation) -> None:
        direct = op.attributes.get("callee" if op.name in _CALLS else "global" if is_access(op) else "")
        for reference in references_of(op):
            if (uses := self.uses.get((reference.root, *reference.nested)[-1])) is None:
                continue
            if reference is direct and not reference.nested:
                (uses.calls if op.name in _CALLS else uses.stores if op.operands else uses.loads).append(op)
                direct = None
            else:
                uses.others.append(op)

    def is_internal(self, name: str) -> bool:
        """Whether this module holds both the body of a function and every way of calling it."""
        function = self.functions[name]
        is_exposed = is_public(function) or self.uses[name].others or may_hide_references(self.module)
        return bool(function.regions[0].blocks) and not is_exposed

    def body_of(self, op: Operation) -> Operation:
        """The function or initializer that holds an op."""
        while op.parent_op and op.parent_op is not self.module:
            op = op.parent_op
        return op

    def is_set_by_initializers(self, name: str) -> bool:
        """Whether a global keeps its value once the initializers have run, as far as this module is concerned."""
        uses = self.uses[name]
        return not uses.is_indirect and all(self.body_of(op).name == "util.initializer" for op in uses.stores)

    def initializing(self) -> set[Operation]:
        """The initializers, and the functions that they may lead to."""
        reached, pending = set(self.initializers), list(self.initializers)
        while pending:
            for op in pending.pop().walk():
                names = (reference.root for reference in references_of(op))
                callees = {self.functions[name] for name in names if name in self.functions}
                pending += callees - reached
                reached |= callees
        return reached

    def merge_globals(self, survivors: Mapping[str, str]) -> None:
        """Erase each of these globals with its stores, and let another stand for it."""
        for name in survivors:
            uses = self.uses[name]
            for op in (*uses.loads, *uses.others):
                rename_references(op, survivors)
            for op in (*uses.stores, self.globals[name]):
                op.erase()


def global_of(access: Operation) -> str:
    return access.get("global", SymbolRefAttr).root


def is_access(op: Operation) -> bool:
    return op.name in ("util.global.load", "util.global.store")


def may_touch_globals(op: Operation) -> bool:
    """True of calls and of ops that we do not know, and of any op that holds one of those or an access."""
    harmless = Trait.PURE | Trait.TERMINATOR
    definitions = ((inner.name, registry().operations.get(inner.name)) for inner in op.walk())
    return not all(
        name.startswith(_BLIND_TO_GLOBALS) or (known and known.traits & harmless) for name, known in definitions
    )


def hoist(function: Operation, ops: Iterable[Operation], key: Callable[[Operation], Hashable]) -> None:
    """Move ops without operands to the head of their function, keeping one for each key."""
    firsts: dict[Hashable, Operation] = {}
    for op in ops:
        parent = op.parent_op
        while parent and parent.name.startswith("scf."):  # other regions may not see the values around them
            parent = parent.parent_op
        if parent is function and (first := firsts.setdefault(key(op), op)) is not op:
            op.replace(first.results)
    for op in reversed(firsts.values()):
        op.detach()
        function.body.insert(op, function.body.first)


def erase_dead_ops(function: Operation) -> None:
    for op in reversed(list(function.walk())):
        if op.is_unused and registry().is_pure(op):
            op.erase()


def _within(op: Operation) -> Iterator[Operation]:
    return iter((op,)) if op.name == "builtin.module" else op.walk()
