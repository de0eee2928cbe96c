"""Carrying subviews through calls, branches, loops and globals.

A resource that changes hands becomes four values: the storage at its root, that storage's size, an offset and a
length. The receiver makes the subview again. Every use of a resource is then next to the arithmetic that locates it,
where it can be folded, and the clean-ups remove whichever of the four turn out to be the same every time.

All receivers are expanded before any sender, so the order of blocks, and whether they can be reached, plays no part.
"""

from __future__ import annotations

from collections.abc import Sequence

from befit.dialects import func
from befit.dialects.util import is_resource
from befit.ir import INDEX, UNIT, Builder, Operation, StringAttr, SymbolRefAttr, TypeAttr, Value
from befit.ir.core import substitute
from befit.ir.symbols import claim_name, symbols_of
from befit.passes.iree import indices
from befit.passes.iree.junctions import Junction, Sender, Signature, local_junctions, signature_of
from befit.passes.iree.program import Program
from befit.passes.iree.resources import size_of, subview, subview_behind

_SUFFIXES = ("__storage_size", "__offset", "__length")

_Parts = tuple[Value, ...]
"""A root, its size, an offset and a length."""


def propagate_subviews(module: Operation, expand_public: bool = False, fold_yields: bool = False) -> None:
    """`expand_public` also changes the signatures of public and external functions, as IREE did in 2022.

    In IREE, a subview that is made in the block that yields it goes out relative to its own source, which may be a
    subview too. `fold_yields` takes it to the root like any other.
    """
    program = Program(module)
    junctions = [junction for body in program.bodies for junction in local_junctions(body)]
    for name, function in program.functions.items():
        if program.is_internal(name) or (expand_public and not program.uses[name].others):
            junctions += signature_of(function, program.uses[name].calls)
    companions = _add_companion_globals(program)

    received: dict[Value, _Parts] = {}
    for junction in junctions:
        _expand_receivers(junction, received)
    for name, names in companions.items():
        for load in program.uses[name].loads:
            builder = Builder.behind(load)
            loads = [builder.create(load.name, (), [INDEX], {"global": SymbolRefAttr(other)}) for other in names]
            received[load.result] = (load.result, *(other.result for other in loads))
    splitter = _Splitter(_rebuild_subviews(received), fold_yields)

    for junction in junctions:
        for sender in junction.senders:
            sender.send([part for value in sender.values for part in splitter.sent_by(sender, value)])
    for name, names in companions.items():
        for store in program.uses[name].stores:
            root, *numbers = splitter.split(store.operands[0])
            store.set_operands([root])
            builder = Builder.behind(store)
            for other, number in zip(names, numbers):
                builder.create(store.name, [number], (), {"global": SymbolRefAttr(other)})


def _add_companion_globals(program: Program) -> dict[str, list[str]]:
    """A global that gets a value by any other way than a direct store stays whole, or its companions would go stale."""
    companions: dict[str, list[str]] = {}
    taken = set(symbols_of(program.module))
    for name, op in program.globals.items():
        if not is_resource(op.get("type", TypeAttr).value):
            continue
        if "initial_value" in op.attributes or program.uses[name].others:
            continue
        builder, visibility = Builder.behind(op), {k: v for k, v in op.attributes.items() if k == "sym_visibility"}
        companions[name] = [claim_name(name + suffix, taken) for suffix in _SUFFIXES]
        for other in companions[name]:
            attributes = {"sym_name": StringAttr(other), "type": TypeAttr(INDEX), "is_mutable": UNIT, **visibility}
            builder.create("util.global", attributes=attributes)
    return companions


def _expand_receivers(junction: Junction, received: dict[Value, _Parts]) -> None:
    if isinstance(junction, Signature):
        signature = func.type_of(junction.function)
        types = signature.inputs if junction.is_input else signature.results
    else:
        types = tuple(value.type for value in junction.receivers[0].values)
    columns: list[int | None] = []
    starts = []
    for column, type in enumerate(types):
        if is_resource(type):
            starts.append(len(columns))
        columns += [column, None, None, None] if is_resource(type) else [column]
    if starts:
        junction.rearrange(columns)
    for values in (receiver.values for receiver in junction.receivers):
        received |= {values[start]: tuple(values[start : start + 4]) for start in starts}


def _rebuild_subviews(received: dict[Value, _Parts]) -> dict[Value, _Parts]:
    """Make each receiver's subview and hand it the old uses. Gives the parts of each."""
    views = {root: subview(_builder_after(parts[-1]), *parts) for root, parts in reversed(received.items())}
    substitute(views)
    for root, view in views.items():
        assert view.producer
        view.producer.set_operands(received[root])
    return {view: received[root] for root, view in views.items()}


def _builder_after(value: Value) -> Builder:
    if isinstance(value.owner, Operation):
        return Builder.behind(value.owner)
    assert value.owner.parent_op
    return Builder(value.owner, value.owner.first, value.owner.parent_op.location)


class _Splitter:
    """Finds the parts of a resource. New ops go right after its definition, so they dominate all that it does."""

    def __init__(self, rebuilt: dict[Value, _Parts], fold_yields: bool) -> None:
        self._fold_yields = fold_yields
        self._parts = rebuilt
        self._wholes: dict[Value, _Parts] = {}

    def sent_by(self, sender: Sender, value: Value) -> Sequence[Value]:
        if not is_resource(value.type):
            return (value,)
        view = subview_behind(value)
        if view and sender.op.name == "scf.yield" and view.parent is sender.op.parent and not self._fold_yields:
            return view.operands
        return self.split(value)

    def split(self, value: Value) -> _Parts:
        chain: dict[Operation, None] = {}
        # In a block that cannot be reached, a subview may be its own source.
        while value not in self._parts and (view := subview_behind(value)) and view not in chain:
            chain[view] = None
            value = view.operands[0]
        parts = self._parts.get(value, ())
        for view in reversed(chain):
            *_, offset, length = view.operands
            if parts:
                parts = (*parts[:2], indices.add(Builder.behind(view), parts[2], offset), length)
            parts = self._parts[view.result] = parts or view.operands
        return parts or self._whole(value)

    def _whole(self, value: Value) -> _Parts:
        if value not in self._wholes:
            builder = _builder_after(value)
            size = size_of(builder, value)
            self._wholes[value] = value, size, indices.constant(builder, 0), size
        return self._wholes[value]
