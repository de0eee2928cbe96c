"""Removing the globals that are constant, unread, or copies of others.

As in IREE, a global without an initial value holds nothing in particular until it is first stored to.
"""

from __future__ import annotations

from collections.abc import Hashable

from befit.dialects.util import is_resource
from befit.ir import UNIT, Attribute, Builder, DenseElementsAttr, FloatAttr, IntegerAttr, Operation, TypeAttr
from befit.ir.symbols import is_public
from befit.passes.iree.global_accesses import stretches
from befit.passes.iree.program import Program, erase_dead_ops, global_of, is_access

_PLAIN = frozenset({"sym_name", "sym_visibility", "type", "initial_value"})


def fold_globals(module: Operation) -> None:
    steps = (_fold_constant_stores, _mark_immutable, _inline_constants, _merge_chains, _erase_unread, _merge_constants)
    changed = True
    while changed:
        changed = False
        for step in steps:
            changed |= step(Program(module))
        for body in Program(module).bodies:
            erase_dead_ops(body)
    for initializer in Program(module).initializers:
        if len(initializer.regions[0].blocks) == 1 and initializer.body.first is initializer.body.last:
            initializer.erase()


def fuse_globals(module: Operation) -> None:
    """Merge the globals that are always given the same value together, with no chance to be read in between."""
    program = Program(module)
    histories: dict[str, dict[int, Hashable]] = {name: {} for name in program.globals}
    moment, noted = 0, set()
    for stretch in (stretch for body in program.bodies for stretch in stretches(body)):
        moment += 1
        for op in filter(is_access, stretch):
            if op.operands and global_of(op) in histories:
                histories[global_of(op)][moment] = op.operands[0]
                noted.add(op)
            else:
                moment += 1
    stored = (name for name in _private(program) if histories[name] and noted.issuperset(program.uses[name].stores))
    _merge_alike(program, {name: tuple(histories[name].items()) for name in stored if not _owns_memory(program, name)})


def _owns_memory(program: Program, name: str) -> bool:
    """Whether the global is a buffer. Two of those must stay apart, even if their initial bytes are equal."""
    op = program.globals[name]
    return "initial_value" in op.attributes and is_resource(op.get("type", TypeAttr).value)


def _private(program: Program) -> list[str]:
    """The globals that are accessed only by direct loads and stores in this module."""
    return [name for name, op in program.globals.items() if not is_public(op) and not program.uses[name].is_indirect]


def _merge_alike(program: Program, keys: dict[str, Hashable]) -> bool:
    """Merge the globals with equal keys that are declared alike."""
    firsts: dict[Hashable, str] = {}
    survivors = {}
    for name, key in keys.items():
        declaration = frozenset(item for item in program.globals[name].attributes.items() if item[0] != "sym_name")
        if (first := firsts.setdefault((key, declaration), name)) != name:
            survivors[name] = first
    program.merge_globals(survivors)
    return bool(survivors)


def _constant(op: Operation) -> Attribute | None:
    """The value of a global that never changes, if an `arith.constant` can stand for it."""
    value = op.attributes.get("initial_value")
    is_plain = (
        isinstance(value, IntegerAttr | FloatAttr | DenseElementsAttr) and value.type is op.get("type", TypeAttr).value
    )
    return value if is_plain and "is_mutable" not in op.attributes else None


def _fold_constant_stores(program: Program) -> bool:
    changed = False
    for name, op in program.globals.items():
        uses = program.uses[name]
        sources = [store.operands[0].producer for store in uses.stores]
        values = {
            source.attributes["value"] if source and source.name == "arith.constant" else None for source in sources
        }
        # Code outside may store to a public global, and then our stores matter to our loads.
        if len(values) != 1 or uses.is_indirect or (is_public(op) and uses.loads):
            continue
        if (value := values.pop()) and op.attributes.setdefault("initial_value", value) is value:
            for store in uses.stores:
                store.erase()
            changed = True
    return changed


def _mark_immutable(program: Program) -> bool:
    initializing = program.initializing()
    for name in filter(program.is_set_by_initializers, _private(program)):
        program.globals[name].attributes.pop("is_mutable", None)
        for load in program.uses[name].loads:
            if not program.uses[name].stores or program.body_of(load) not in initializing:
                load.attributes["is_immutable"] = UNIT
    return False  # the steps that profit come later in this round


def _inline_constants(program: Program) -> bool:
    changed = False
    for name, op in program.globals.items():
        uses, value = program.uses[name], _constant(op)
        if value and not uses.stores and not uses.is_indirect and _PLAIN.issuperset(op.attributes):
            for load in uses.loads:
                constant = Builder.ahead_of(load).create("arith.constant", (), [load.result.type], {"value": value})
                load.replace(constant.results)
                changed = True
    return changed


def _merge_chains(program: Program) -> bool:
    """A global that is only ever given the value of another, which does not change afterwards, is that other."""
    settled = {name for name in _private(program) if _is_set_once(program, name)}
    copies: dict[str, str] = {}
    for name in _private(program):
        loads = [store.operands[0].producer for store in program.uses[name].stores]
        sources = {global_of(load) if load and load.name == "util.global.load" else "" for load in loads}
        if len(sources) == 1 and sources <= settled and "initial_value" not in program.globals[name].attributes:
            copies[name] = sources.pop()
    # The copy of a copy waits for the next round.
    survivors = {name: source for name, source in copies.items() if source not in copies}
    program.merge_globals(survivors)
    return bool(survivors)


def _is_set_once(program: Program, name: str) -> bool:
    stores = program.uses[name].stores
    if len(stores) != 1 or "initial_value" in program.globals[name].attributes:
        return not stores
    body = program.body_of(stores[0])
    return body.name == "util.initializer" and stores[0].parent is body.body


def _erase_unread(program: Program) -> bool:
    unread = [name for name in _private(program) if not program.uses[name].loads and not program.uses[name].others]
    for name in unread:
        for op in (*program.uses[name].stores, program.globals[name]):
            op.erase()
    return bool(unread)


def _merge_constants(program: Program) -> bool:
    constant = (
        name for name in _private(program) if _constant(program.globals[name]) and not program.uses[name].stores
    )
    return _merge_alike(program, dict.fromkeys(constant))
