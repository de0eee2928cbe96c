"""Removing the copies that are provably needless.

A copy goes in one of three ways. If its source and target are never live together, they merge: that is an update in
place. If they are, but the source dies with the copy, they swap addresses: that is double buffering. If the source
stays unchanged for as long as the target is read, the target is a view of it: that is a slice, or read-only state.

Merges and swaps go first, the innermost loops first of all, because a view keeps its source from being overwritten,
and it is better to copy a row than the matrix that it came from.
"""

from __future__ import annotations

from collections.abc import Callable

from befit.compiler.stream.liveness import Command, Spans
from befit.compiler.stream.storage import Assignment, Elision, Storage
from befit.ir import UNIT

Ties = Callable[[int, int], dict[int, int] | None]
"""Gets an input and an output. If the function may update the one into the other, gives the table to note that in."""


def elide_copies(assignment: Assignment, may_tie: Ties) -> None:
    _reuse_storage(assignment, spare_views=True)
    _make_views(assignment)
    _reuse_storage(assignment, spare_views=False)
    _shrink_rings(assignment)
    _compute_into_outputs(assignment)
    _tie_inputs(assignment, may_tie)


def _reuse_storage(assignment: Assignment, spare_views: bool) -> None:
    """Merge or swap the ends of copies. `spare_views` skips read-only loop state, which can become a view later."""
    moves = [copy for copy in assignment.copies() if copy.is_move]
    for move in sorted(moves, key=lambda move: -move.loop_depth):
        source, target = assignment.ends_of(move)
        if source is target:
            assignment.elided[move] = Elision.NOTHING
        elif not (source.is_movable and target.is_movable):
            continue
        elif not source.live.overlaps(target.live):
            if not (spare_views and _is_read_only_state(assignment, target, move)):
                assignment.merge(source, target)
                assignment.elided[move] = Elision.NOTHING
        elif move.loop_depth and move.time + 1 not in source.live and (source.is_computed or not spare_views):
            assignment.join_rings(source, target)
            assignment.elided[move] = Elision.SWAP
            source.is_computed = target.is_computed = True


def _is_read_only_state(assignment: Assignment, storage: Storage, entering: Command) -> bool:
    if storage.is_computed:
        return False
    return any(write.loop_depth > entering.loop_depth for write in assignment.writes_to(storage))


def _make_views(assignment: Assignment) -> None:
    storages = assignment.storages()
    changes = {storage: Spans() for storage in storages}
    for storage in storages:
        for write in assignment.writes_to(storage):
            changes[storage].add(write.time + 1, write.time + 1)
            if assignment.elided.get(write) is Elision.SWAP:
                changes[assignment.ends_of(write)[0]].add(write.time + 1, write.time + 1)
    # Later buffers first: by the time a buffer is judged, its life includes those of its own views.
    for storage in reversed(storages):
        if storage.is_computed or not storage.is_movable:
            continue
        copies = assignment.writes_to(storage)
        owners = _owners([assignment.ends_of(copy)[0] for copy in copies])
        if storage in owners or any(changes[owner].overlaps(storage.live) for owner in owners):
            continue
        storage.viewed = owners
        assignment.elided |= dict.fromkeys(copies, Elision.VIEW)
        for owner in owners:
            owner.live.update(storage.live)
            owner.viewer_ends += storage.live.ends


def _owners(storages: list[Storage]) -> list[Storage]:
    """The storages that own the memory of these: each view is replaced by what it points into."""
    seen = dict.fromkeys(storages)
    while storages:
        for storage in storages.pop().viewed:
            if storage not in seen:
                seen[storage] = None
                storages.append(storage)
    return [storage for storage in seen if not storage.viewed]


def _shrink_rings(assignment: Assignment) -> None:
    """Merge the members of a ring (buffers that swap addresses) that are never live together, to save memory."""
    for ring in {id(storage.ring): storage.ring for storage in assignment.storages()}.values():
        kept: list[Storage] = []
        for member in sorted((member for member in ring if member.live), key=lambda member: member.live.starts[0]):
            free = next((index for index, other in enumerate(kept) if not other.live.overlaps(member.live)), None)
            if free is None:
                kept.append(member)
            else:
                kept[free] = assignment.merge(kept[free], member)
        ring[:] = kept


def _compute_into_outputs(assignment: Assignment) -> None:
    """Nothing touches an output before the copy that fills it, so its memory is free for what is copied."""
    function, timeline = assignment.function, assignment.timeline
    for output in function.outputs.values():
        for copy in assignment.writes_to(assignment.storage[output]):
            if not copy.is_move:
                continue
            source, target = assignment.ends_of(copy)
            if not all(storage.is_movable for storage in source.ring or [source]):
                continue
            if not source.ring:
                assignment.merge(source, target)
                assignment.elided[copy] = Elision.NOTHING
                continue
            # The value may end in another buffer of its ring, and another result in this one. So this copy goes last.
            source.home = output
            source.live.add(copy.time, timeline.end)
            copy.op.attributes["unless_same"] = UNIT
            function.op.body.insert(copy.op.detach(), function.op.body.terminator)


def _tie_inputs(assignment: Assignment, may_tie: Ties) -> None:
    """Where an input's last use is a copy to an output, tie the two. The caller then copies, if it must at all."""
    function = assignment.function
    inputs = {buffer: index for index, buffer in function.inputs.items()}
    outputs = {buffer: index for index, buffer in function.outputs.items()}
    for move in assignment.copies():
        source, target = assignment.ends_of(move)
        if not move.is_move or target.ring or target.home not in outputs:
            continue
        output = outputs[target.home]
        is_free = output not in function.tied | function.in_place and not source.live.overlaps(target.live)
        if source.home in inputs and is_free and (ties := may_tie(inputs[source.home], output)) is not None:
            ties[output] = inputs[source.home]
            source.home = None
            source = target = assignment.merge(source, target)
        if source is target:
            assignment.elided[move] = Elision.NOTHING
