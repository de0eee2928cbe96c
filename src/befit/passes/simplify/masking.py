"""Moving a choice between an array and its updated self into the update, which can then be made in place.

`vmap` of a loop or of a branch makes such a choice for every array that it carries. Left as it is, each step of a loop
would copy the whole array.
"""

from befit.dialects.stablehlo.attributes import ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import FALSE, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.indexing import FAR_OUTSIDE, as_i64
from befit.passes.simplify.matching import made_by, squeezed, wide_dims

STATIC_RULES: Rules[Hlo] = Rules()

_SLICE, _SCATTER = "stablehlo.dynamic_update_slice", "stablehlo.scatter"
_FEWEST_ELEMENTS = 64
"""To choose between smaller arrays costs no more than to mask an update."""


@STATIC_RULES.on("stablehlo.select")
def mask_updates(hlo: Hlo, op: Operation) -> Value | None:
    if op.result.tensor.size < _FEWEST_ELEMENTS:
        return None
    predicate, on_true, on_false = op.operands
    forward, backward = _updates_between(on_false, on_true), _updates_between(on_true, on_false)
    if not (updates := forward or backward):
        return None
    spread = made_by(predicate, "stablehlo.broadcast_in_dim")
    mask = spread.operands[0] if spread else predicate
    dims = [spread.integers("broadcast_dimensions")[dim] if spread else dim for dim in wide_dims(mask.shape)]
    if not all(set(dims) <= _fixed_dims(update) for update in updates):
        return None
    mask = hlo.reshape(mask if forward else hlo.apply("not", mask), squeezed(mask.shape))
    result = on_false if forward else on_true
    for update in updates:
        result = (_masked_slice if update.name == _SLICE else _masked_scatter)(hlo, update, result, mask, dims)
    return result


def _updates_between(first: Value, last: Value) -> list[Operation]:
    """The updates that make `last` of `first`, in order, if that is all and no other op sees their results."""
    updates = []
    while last is not first:
        update = made_by(last, _SLICE, _SCATTER)
        if not update or len(update.results) > 1 or len(last.users) > 1 or update.operands[0].type is not last.type:
            return []
        if update.name == _SCATTER and not _numbers(update).scatter_dims_to_operand_dims:
            return []  # it has no index to move outside
        updates.append(update)
        last = update.operands[0]
    return updates[::-1]


def _numbers(scatter: Operation) -> ScatterDimensions:
    return scatter.get("scatter_dimension_numbers", ScatterDimensions)


def _fixed_dims(update: Operation) -> set[int]:
    """Those along which no index decides where an element lands. A mask may vary along these alone."""
    if update.name == _SCATTER:
        return set(_numbers(update).input_batching_dims)
    return {dim for dim, size in enumerate(update.operands[1].shape) if size == update.result.shape[dim]}


def _masked_slice(hlo: Hlo, update: Operation, target: Value, mask: Value, dims: list[int]) -> Value:
    _, window, *starts = update.operands
    old = hlo.dynamic_slice(target, starts, window.shape)
    chosen = hlo.select(hlo.broadcast_in_dim(mask, window.shape, dims), window, old)
    return hlo.dynamic_update_slice(target, chosen, starts)


def _masked_scatter(hlo: Hlo, update: Operation, target: Value, mask: Value, dims: list[int]) -> Value:
    (_, indices, values), numbers = update.operands, _numbers(update)
    index_dim = dict(zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims))
    is_kept = hlo.broadcast_in_dim(mask, indices.shape, [index_dim[dim] for dim in dims])
    moved = hlo.select(is_kept, as_i64(hlo, indices), FAR_OUTSIDE)
    return hlo.like(update, [target, moved, values], indices_are_sorted=FALSE)[0]
