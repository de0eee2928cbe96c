"""Getting a transposition past a reshape, so that it can go on sinking (see `layouts.py`).

Both shapes are cut into the *factors* that they have in common: from [6, 10] to [2, 3, 5, 2] or to [2, 30], those are
2, 3 and so on. Where the transposition cannot pass, as in a group normalisation, the ops behind move ahead of the
reshape.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from befit.compiler.tensor.reductions import stored
from befit.dialects.flow import in_registers
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import DenseArrayAttr, Operation, Value
from befit.ir.rewriting import Rules
from befit.passes.simplify.matching import changes_innermost, inverse, made_by, splat_of, typical_size, wide_dims
from befit.sizes import divides, typical

RULES: Rules[Hlo] = Rules()

_LEAST_REPEATS = 4
"""A broadcast's operand may have to grow, but each of its elements must still serve so many."""
_MOST_VIEWS = 8


class _Factor(NamedTuple):
    size: int
    before: int
    after: int
    """The dimension of either shape that it is part of."""


def _factors(before: Sequence[int], after: Sequence[int]) -> list[_Factor]:
    """Outermost first. There are none if the shapes cut across each other, as [2, 3] and [3, 2] do."""
    left, right = ({dim: shape[dim] for dim in wide_dims(shape)} for shape in (before, after))
    factors: list[_Factor] = []
    while left and right:
        (old, first), (new, second) = left.popitem(), right.popitem()
        if not divides(size := first if divides(first, second) else second, first):
            return []
        factors.insert(0, _Factor(size, old, new))
        left |= {old: first // size} if first != size else {}
        right |= {new: second // size} if second != size else {}
    return [] if left or right else factors


@RULES.on("stablehlo.reshape")
def reshape_before_transposing(hlo: Hlo, op: Operation) -> Value | None:
    """If the reshape merges what lies apart, as a channel shuffle does, one part of the transposition stays ahead."""
    if not (transpose := made_by(op.operands[0], "stablehlo.transpose")) or in_registers(op.result.type):
        return None
    (source,), shape = transpose.operands, op.result.shape
    wide = wide_dims(source.shape)
    order = enumerate(wide.index(dim) for dim in transpose.integers("permutation") if dim in wide)
    runs = [[wide[at] for _, at in run] for _, run in itertools.groupby(order, lambda step: step[1] - step[0])]
    factors = _factors([math.prod(source.shape[dim] for dim in run) for run in runs], shape)
    in_memory = sorted(range(len(factors)), key=lambda at: runs[factors[at].before])
    places = {factor.after: in_memory.index(at) for at, factor in enumerate(factors)}  # of each one's last factor
    ranked = iter(sorted(places, key=places.__getitem__))
    dims = [next(ranked) if dim in places else dim for dim in range(len(shape))]
    moves = [in_memory.index(at) for dim in dims for at, factor in enumerate(factors) if factor.after == dim]
    if not factors or (moves != sorted(moves) and max(places, key=places.__getitem__) == max(places)):
        return None
    moved = hlo.transpose(hlo.reshape(source, [factors[at].size for at in in_memory]), moves)
    return hlo.transpose(hlo.reshape(moved, [shape[dim] for dim in dims]), inverse(dims))


def _held_up(value: Value) -> Value | None:
    """What the value is a reshape of, if that is a change of layout which could not pass."""
    source = reshape.operands[0] if (reshape := made_by(value, "stablehlo.reshape")) else None
    return source if source and changes_innermost(source) and not in_registers(value.type) else None


def _ends_long_chain(value: Value) -> bool:
    """Of views. Were each op to pass all of those before it, the time would grow with the square of their number."""
    for _ in range(_MOST_VIEWS):
        if not (view := made_by(value, "stablehlo.reshape", "stablehlo.transpose")):
            return False
        value = view.operands[0]
    return True


@RULES.on(*ELEMENTWISE)
def compute_before_reshaping(hlo: Hlo, op: Operation) -> Value | None:
    sources = {x: source for x in op.operands if (source := _held_up(x))}
    if len(shapes := {source.shape for source in sources.values()}) != 1 or any(map(_ends_long_chain, sources)):
        return None
    (shape,), others = shapes, [x for x in op.operands if x.shape and x not in sources and splat_of(x) is None]
    factors = _factors(shape, op.result.shape)
    if not all(factors and _can_repeat(x, factors) for x in others):
        return None
    sources |= {x: _repeated(hlo, x, factors, shape) for x in others}
    operands = [sources.get(x) or (hlo.reshape(x, shape) if x.shape else x) for x in op.operands]
    return hlo.reshape(hlo.like(op, operands)[0], op.result.shape)


def _spanned(broadcast: Operation, factors: list[_Factor]) -> list[_Factor]:
    """All factors of the old dimensions along which the broadcast changes."""
    dims = {factor.before for factor in factors if factor.after in broadcast.integers("broadcast_dimensions")}
    return [factor for factor in factors if factor.before in dims]


def _can_repeat(value: Value, factors: list[_Factor]) -> bool:
    if not (broadcast := made_by(value, "stablehlo.broadcast_in_dim")) or 1 in broadcast.operands[0].shape:
        return False
    return _LEAST_REPEATS * typical(math.prod(x.size for x in _spanned(broadcast, factors))) <= typical_size(value)


def _repeated(hlo: Hlo, value: Value, factors: list[_Factor], shape: Sequence[int]) -> Value:
    """The same broadcast in the old shape. A number for each group, say, becomes one for each channel."""
    assert value.producer
    (small,), dims = value.producer.operands, value.producer.integers("broadcast_dimensions")
    spanned = _spanned(value.producer, factors)
    own, old_dims = [at for at, x in enumerate(spanned) if x.after in dims], sorted({x.before for x in spanned})
    split = hlo.reshape(hlo.transpose(small, inverse(dims)), [spanned[at].size for at in own])
    whole = hlo.reshape(hlo.broadcast_in_dim(split, [x.size for x in spanned], own), [shape[dim] for dim in old_dims])
    return hlo.broadcast_in_dim(stored(hlo, whole) if len(own) < len(spanned) else whole, shape, old_dims)


@RULES.on("stablehlo.reduce")
def reduce_before_reshaping(hlo: Hlo, op: Operation) -> Value | None:
    """Over the old dimensions that the reduction takes whole. What is left of it follows."""
    identity, source, shape = identity_of(op.body), _held_up(op.operands[0]), op.operands[0].shape
    if identity is None or source is None:
        return None
    factors = _factors(source.shape, shape)
    kept = {factor.before for factor in factors if factor.after not in op.integers("dimensions")}
    if not (whole := sorted({factor.before for factor in factors} - kept)):
        return None
    (partial,) = hlo.like(op, [source, hlo.constant(identity)], dimensions=DenseArrayAttr.of(whole))
    rest = [math.prod(x.size for x in factors if x.after == dim and x.before in kept) for dim in range(len(shape))]
    return hlo.like(op, [hlo.reshape(partial, rest), op.operands[1]])[0]
