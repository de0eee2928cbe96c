"""Making an update cost its own size, and a read of a few elements cost only those."""

from collections.abc import Sequence

import numpy as np

from befit.dialects.stablehlo.attributes import ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import FALSE, Operation, TensorType, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.folding import FEW_ELEMENTS
from befit.passes.simplify.indexing import FAR_OUTSIDE, as_i64
from befit.passes.simplify.matching import made_by, splat_of, squeezed, typical_size, wide_dims

STATIC_RULES: Rules[Hlo] = Rules()

_UPDATES = ("stablehlo.dynamic_update_slice", "stablehlo.scatter")
_READS = ("stablehlo.dynamic_slice", "stablehlo.gather", "stablehlo.slice")
_LONGEST_CHAIN = 16


def part_of(update: Operation) -> Value:
    """What an update, a scatter or a pad lays over the rest."""
    return update.operands[{"stablehlo.scatter": 2, "stablehlo.pad": 0}.get(update.name, 1)]


def is_small_share(parts: Sequence[Value], whole: Value) -> bool:
    return typical_size(whole) > FEW_ELEMENTS and 4 * sum(map(typical_size, parts)) <= typical_size(whole)


def _history(value: Value, user: Operation) -> list[Value]:
    """The value, what it was before its last update, and so on."""
    history = [value]
    while (op := made_by(history[-1], *_UPDATES)) and len(op.results) == 1 and len(history) <= _LONGEST_CHAIN:
        if op.parent is not user.parent or op.operands[0].type is not value.type:
            break
        history.append(op.operands[0])
    return history


@STATIC_RULES.on("stablehlo.select")
def guard_updates(hlo: Hlo, op: Operation) -> Value | None:
    """A choice between two updated versions of one tensor becomes updates that may change nothing."""
    predicate, *histories = op.operands[0], *(_history(x, op) for x in op.operands[1:])
    if (result := next((x for x in histories[0] if x in histories[1]), None)) is None:
        return None
    chains = [[x.producer for x in history[: history.index(result)][::-1] if x.producer] for history in histories]
    steps = [step for chain in chains for step in chain]
    if not steps or not is_small_share(list(map(part_of, steps)), result):
        return None
    broadcast = made_by(predicate, "stablehlo.broadcast_in_dim")
    wishes = broadcast.operands[0] if broadcast else predicate
    dims = [broadcast.integers("broadcast_dimensions")[dim] if broadcast else dim for dim in wide_dims(wishes.shape)]
    if any(len(chain[-1].result.users) > 1 for chain in chains if chain):
        return None
    if any(step.name == "stablehlo.scatter" and _index_dims(step, dims) is None for step in steps):
        return None
    wishes = hlo.reshape(wishes, squeezed(wishes.shape))
    for chain, holds in zip(chains, (wishes, hlo.apply("not", wishes))):
        result = _guarded(hlo, chain, result, holds, tuple(dims))
    return result


def _index_dims(scatter: Operation, dims: Sequence[int]) -> list[int] | None:
    """Where these dimensions of the target are in the indices, if each index vector stays at one place along them."""
    numbers = scatter.get("scatter_dimension_numbers", ScatterDimensions)
    paired = dict(zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims))
    return (
        [paired[dim] for dim in dims] if numbers.scatter_dims_to_operand_dims and paired.keys() >= set(dims) else None
    )


def _guarded(hlo: Hlo, chain: list[Operation], target: Value, holds: Value, dims: tuple[int, ...]) -> Value:
    """A later update may read an earlier one's result. Under one guard for all, it can as well read the guarded one."""
    copies: dict[Value, Value] = {}
    op = chain[0] if chain else None
    while op and op is not chain[-1].next:
        operands = [copies.get(x, x) for x in op.operands]
        if op in chain:
            target = _guarded_step(hlo, op, [target, *operands[1:]], holds, dims)
            copies |= {} if dims else {op.result: target}
        elif copies.keys() & op.operands and (op.name in ELEMENTWISE or op.name in (*_READS, "stablehlo.reshape")):
            hlo.insert(op.clone(copies))
        op = op.next
    return target


def _guarded_step(hlo: Hlo, op: Operation, operands: list[Value], holds: Value, dims: tuple[int, ...]) -> Value:
    if op.name == "stablehlo.scatter":  # an index past the end drops its update
        target, indices, updates = operands
        wishes = hlo.broadcast_in_dim(holds, indices.shape, _index_dims(op, dims) or ())
        moved = hlo.select(wishes, as_i64(hlo, indices), FAR_OUTSIDE)
        return hlo.like(op, [target, moved, updates], indices_are_sorted=FALSE)[0]
    target, update, *starts = operands
    window = (
        hlo.dynamic_slice(holds, [starts[dim] for dim in dims], [update.shape[dim] for dim in dims]) if dims else holds
    )
    old = hlo.dynamic_slice(target, starts, update.shape)
    return hlo.dynamic_update_slice(
        target, hlo.select(hlo.broadcast_in_dim(window, old.shape, dims), update, old), starts
    )


@STATIC_RULES.on(*ELEMENTWISE)
def compute_on_update_alone(hlo: Hlo, op: Operation) -> Value | None:
    """`0.1 * zeros.at[i].set(u)` needs the product of one zero, and that of `u`."""
    varying = {x for x in op.operands if splat_of(x) is None}
    if len(varying) != 1 or not (update := made_by(next(iter(varying)), "stablehlo.dynamic_update_slice")):
        return None
    background, part, *starts = update.operands
    if splat_of(background) is None or len(update.result.users) > 1 or not is_small_share([part], background):
        return None
    (behind,) = hlo.like(op, [background if x in varying else x for x in op.operands])
    (ahead,) = hlo.like(op, [part if x in varying else _filled(hlo, x, part) for x in op.operands])
    return hlo.dynamic_update_slice(behind, ahead, starts)


def _filled(hlo: Hlo, splat: Value, like: Value) -> Value:
    return hlo.splat(like.shape, np.asarray(splat_of(splat))) if splat.shape else splat


@STATIC_RULES.on(*_READS)
def read_before_computing(hlo: Hlo, op: Operation) -> Value | None:
    """Of an elementwise result that is only read in a few places, compute only those."""
    source = op.operands[0]
    if not (inner := made_by(source, *ELEMENTWISE)) or inner.parent is not op.parent:
        return None
    reads = [x for x in source.users if x.name in _READS and x.parent is op.parent and source not in x.operands[1:]]
    if len(reads) < len(source.users) or not is_small_share([x.result for x in reads], source):
        return None

    def read(x: Value) -> Value:
        if splat_of(x) is not None or not x.shape:
            return _filled(hlo, x, op.result)
        type = TensorType(op.result.shape, x.element)
        return hlo.create(op.name, [x, *op.operands[1:]], [type], dict(op.attributes)).result

    parts = {x: read(x) for x in dict.fromkeys(inner.operands)}
    return hlo.like(inner, [parts[x] for x in inner.operands])[0]
