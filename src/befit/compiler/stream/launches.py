"""Turning a wrapper's calls into launches, and fitting several launches into the one arena of a call.

The arena starts with the launches' own arenas: those of one wave lie side by side, and each wave uses the same room.
Above them lie the tensors that one launch leaves for another.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from befit.compiler.stream.arena import Request, pack, peak
from befit.compiler.stream.buffers import Function
from befit.compiler.stream.constants import aligned
from befit.compiler.stream.report import plan_of, record_plan
from befit.dialects import stream
from befit.ir import Builder, DenseArrayAttr, IntegerAttr, Operation, SymbolRefAttr
from befit.ir.dtypes import tensor_bytes
from befit.sizes import largest, typical


def launch_entries(wrapper: Operation, entries: Mapping[str, Function]) -> None:
    launches: dict[Operation, Function] = {}
    for op in wrapper.walk():
        if op.name == "func.call" and (entry := entries.get(op.get("callee", SymbolRefAttr).root)):
            attributes = op.attributes | {"arena_size": IntegerAttr(entry.arena_size)}
            types = [result.type for result in op.results]
            launch = Builder.ahead_of(op).create("stream.launch", op.operands, types, attributes)
            op.replace(launch.results)
            if stream.WAVE in attributes:
                launches[launch] = entry
    if launches:
        _share_arena(list(launches), list(launches.values()))


def _share_arena(launches: Sequence[Operation], entries: Sequence[Function]) -> None:
    """The last launch stands for the call: it has the whole arena, and its plan reports on all."""
    waves, plans = {each: each.integer(stream.WAVE) for each in launches}, [plan_of(each.op) for each in entries]
    passed = {
        value: Request(aligned(tensor_bytes(value.tensor)), waves[launch], max(waves[user] for user in value.users))
        for launch in launches[:-1]
        for value in launch.results
    }
    used, starts = Counter[int](), []
    for wave, entry in zip(waves.values(), entries):
        starts.append(used[wave])
        used[wave] += entry.arena_size
    floor, packing = largest(*used.values()), pack(list(passed.values()))
    offsets = {value: floor + offset for value, offset in zip(passed, packing.offsets)}
    for launch, start in zip(launches[:-1], starts):
        launch.attributes["offsets"] = DenseArrayAttr.of([start, *(offsets[value] for value in launch.results)])

    own = [Request(plan.lower_bound, wave, wave) for wave, plan in zip(waves.values(), plans)]
    whole = replace(
        plans[-1],
        arena_size=typical(floor + packing.size),
        lower_bound=peak([*own, *passed.values()]),
        bytes_copied=sum(plan.bytes_copied for plan in plans),
        bytes_copied_in_loops=sum(plan.bytes_copied_in_loops for plan in plans),
    )
    record_plan(entries[-1].op, whole)
    launches[-1].attributes["arena_size"] = IntegerAttr(floor + packing.size)
