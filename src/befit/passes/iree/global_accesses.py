"""Removing the loads and stores of globals that a function repeats.

Within a stretch of a block where nothing else can touch a global, each is loaded at most once, at the start, and
stored at most once, at the end. An op with regions ends a stretch if anything inside it may touch a global, so no
access ever crosses one that matters; IREE's pass lets a load do so.
"""

from __future__ import annotations

from collections.abc import Iterator

from befit.ir import Operation, Value
from befit.passes.iree.program import Program, global_of, hoist, is_access, may_touch_globals


def simplify_global_accesses(module: Operation) -> None:
    program = Program(module)
    initializing = program.initializing()
    immutable = (name for name, op in program.globals.items() if "is_mutable" not in op.attributes)
    settled = set(filter(program.is_set_by_initializers, immutable))
    never_stored = {name for name in settled if not program.uses[name].stores}
    for body in program.bodies:
        for stretch in list(stretches(body)):
            _simplify(stretch)
        constant = never_stored if body in initializing else settled
        hoist(
            body, [op for op in body.walk() if op.name == "util.global.load" and global_of(op) in constant], global_of
        )


def stretches(body: Operation) -> Iterator[list[Operation]]:
    """Runs of ops in one block, in which only direct accesses touch globals. Each is followed by another op."""
    blocks = (block for op in body.walk() for region in op.regions for block in region.blocks)
    for block in blocks:
        stretch: list[Operation] = []
        for op in block:
            if op is not block.last and (is_access(op) or not may_touch_globals(op)):
                stretch.append(op)
            elif stretch:
                yield stretch
                stretch = []


def _simplify(stretch: list[Operation]) -> None:
    block, before, after = stretch[0].parent, stretch[0].previous, stretch[-1].next
    assert block
    held: dict[str, Value] = {}
    loads: list[Operation] = []
    stores: dict[str, Operation] = {}
    for op in filter(is_access, stretch):
        name = global_of(op)
        if op.operands:
            if name in stores:
                stores[name].erase()
            stores[name], held[name] = op, op.operands[0]
        elif name in held:
            op.replace([held[name]])
        else:
            loads.append(op)
            held[name] = op.result
    for load in reversed(loads):
        load.detach()
        block.insert(load, before.next if before else block.first)
    for store in stores.values():
        block.insert(store.detach(), after)
