"""Branches, `map`, barriers, and collectives on one device."""

from collections.abc import Sequence

from befit.dialects.common import types_of
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import I32, I64, UI32, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.control import take_known_branch

RULES: Rules[Hlo] = Rules()

_COLLECTIVES = "all_gather all_reduce all_to_all collective_broadcast cross-replica-sum reduce_scatter"


@RULES.on("stablehlo.if")
def _if(hlo: Hlo, op: Operation) -> Sequence[Value]:
    (on_true, on_false), op.regions = op.regions, ()
    index, types = hlo.convert(op.operands[0], I32), types_of(op.results)
    return hlo.create("stablehlo.case", [index], types, regions=[on_false, on_true]).results


# Here already, since the other branches may hold what cannot run, such as another platform's calls.
RULES.on("stablehlo.case")(take_known_branch)


@RULES.on("stablehlo.map")
def _map_at_once(hlo: Hlo, op: Operation) -> Value | None:
    *steps, end = op.body
    if any(step.name not in ELEMENTWISE | {"stablehlo.constant"} or step.result.shape for step in steps):
        return None
    whole: dict[Value, Value] = dict(zip(op.body.arguments, op.operands))

    def widened(value: Value) -> Value:
        return hlo.broadcast_to(whole.get(value, value), op.result.shape)

    for step in steps:
        (whole[step.result],) = hlo.like(step, [widened(value) for value in step.operands])
    return widened(end.operands[0])


@RULES.on("stablehlo.map")
def _map_one_by_one(hlo: Hlo, op: Operation) -> Value:
    size, inputs = op.result.tensor.size, [hlo.reshape(value, [-1]) for value in op.operands]

    def step(inner: Hlo, index: Value, results: Value) -> list[Value]:
        elements = [inner.reshape(inner.dynamic_slice(value, [index], [1]), []) for value in inputs]
        result = inner.reshape(inner.inline(op.body, elements)[0], [1])
        return [inner.add(index, 1), inner.dynamic_update_slice(results, result, [index])]

    state = [hlo.constant(0, I64), hlo.full([size], 0, op.result.element)]
    if size != 0:
        state = hlo.while_(state, lambda inner, index, _: inner.compare("LT", index, size), step)
    return hlo.reshape(state[1], op.result.shape)


@RULES.on("stablehlo.optimization_barrier")
def _barrier(hlo: Hlo, op: Operation) -> Sequence[Value]:
    return op.operands


@RULES.on("stablehlo.partition_id", "stablehlo.replica_id")
def _first_device(hlo: Hlo, op: Operation) -> Value:
    return hlo.constant(0, UI32)


@RULES.on(*(f"stablehlo.{name}" for name in _COLLECTIVES.split()))
def _collective(hlo: Hlo, op: Operation) -> list[Value] | None:
    if any(op.integers("replica_groups")) or [x.shape for x in op.operands] != [x.shape for x in op.results]:
        return None
    return [hlo.convert(value, result.element) for value, result in zip(op.operands, op.results)]


@RULES.on("stablehlo.collective_permute")
def _permute(hlo: Hlo, op: Operation) -> Value | None:
    pairs = op.integers("source_target_pairs")
    return None if any(pairs) else op.operands[0] if pairs else hlo.full_like(op.result, 0)
