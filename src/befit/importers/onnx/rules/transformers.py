"""The fused ops that ONNX Runtime's and Optimum's exports of transformers have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from befit.dialects.stablehlo.formula import Term, apply
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.networks import gelu, softmax
from befit.importers.graphs.shared.products import einsum, matmul
from befit.importers.graphs.shared.reductions import mean, widened
from befit.importers.graphs.shared.shapes import stack
from befit.importers.graphs.table import Rules
from befit.importers.onnx.rules.indexing import gather, update_cache
from befit.importers.onnx.rules.networks import layer_norm
from befit.importers.onnx.rules.shapes import split
from befit.ir import I32, I64, Value
from befit.sizes import largest

RULES = Rules()


@RULES.family({"com.microsoft.BiasGelu": False, "com.microsoft.FastGelu": True})
def _biased_gelu(by_tanh: bool, b: Lowering, x: Value, bias: Value | None = None) -> Value:
    return gelu(b, _sum(b, x, bias), by_tanh)


@RULES.op("com.microsoft.QuickGelu")
def _quick_gelu(b: Lowering, x: Value, *, alpha: float = 1.702) -> Value:
    return b.multiply(x, b.apply("logistic", b.multiply(x, alpha)))


@RULES.op("com.microsoft.FusedMatMul")
def _product(
    b: Lowering,
    x: Value,
    y: Value,
    *,
    alpha: float = 1,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    def arranged(z: Value, swaps: int, moves_batch: int) -> Value:
        order = list(range(len(z.shape)))
        order = [*order[1:-1], 0, order[-1]] if moves_batch else order
        return b.transpose(z, [*order[:-2], *order[-2:][:: -1 if swaps else 1]])

    return b.multiply(matmul(b, arranged(x, trans_a, trans_batch_a), arranged(y, trans_b, trans_batch_b)), alpha)


def _sum(b: Lowering, x: Value, *others: Value | None) -> Value:
    for other in filter(None, others):
        x = b.add(x, other)
    return x


def _refuse(b: Lowering, **operands: object) -> None:
    if given := [name for name, operand in operands.items() if operand]:
        raise b.error(f"has {given[0]}, which is not supported")


@RULES.op("SimplifiedLayerNormalization")
def _root_mean_square(
    b: Lowering, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide, axes = widened(b, x), list(range(b.axis(axis, len(x.shape)), len(x.shape)))
    factor = b.apply("rsqrt", b.add(mean(b, b.multiply(wide, wide), axes, keep_dims=True), epsilon))
    return [b.multiply(b.convert(b.multiply(wide, factor), scale.element), scale), factor]


@RULES.op("com.microsoft.SkipLayerNormalization")
def _skip_norm(
    b: Lowering,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    return [*layer_norm(b, total := _sum(b, x, skip, bias), scale, shift, epsilon=epsilon), total]


@RULES.op("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_root_mean_square(
    b: Lowering, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    y, factor = _root_mean_square(b, total := _sum(b, x, skip, bias), scale, epsilon=epsilon)
    return [y, b.full_like(factor, 0), factor, total]


@RULES.op("com.microsoft.EmbedLayerNormalization")
def _embed(b: Lowering, ids: Value, *operands: Value | None, epsilon: float = 1e-12) -> list[Value]:
    segment_ids, words, positions, segments, scale, shift, mask, places = (*operands, None, None)[:8]
    words, positions, scale = map(b.tensor, (words, positions, scale))
    by_segment = segments and segment_ids and gather(b, segments, segment_ids)
    rows = gather(b, words, ids), gather(b, positions, places or b.iota(ids.shape[1:], 0)), by_segment
    return embedded(b, rows, scale, shift, mask, epsilon)


def embedded(
    b: Lowering, rows: Sequence[Value | None], scale: Value, shift: Value | None, mask: Value | None, epsilon: float
) -> list[Value]:
    """The normalised sum of the rows that were looked up, each sequence's length, and the plain sum."""
    total = _sum(b, b.tensor(rows[0]), *rows[1:])
    lengths = b.sum(b.convert(mask, I32), [1]) if mask else b.full(total.shape[:1], 0, I32)
    return [layer_norm(b, total, scale, shift, epsilon=epsilon)[0], lengths, total]


def _heads(b: Lowering, x: Value, count: int) -> Value:
    """From [batch, step, all heads] to [batch, head, step, one head], unless it is so already."""
    return (
        x if len(x.shape) == 4 else b.transpose(b.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), (0, 2, 1, 3))
    )


def _merged(b: Lowering, x: Value) -> Value:
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def _attend(
    b: Lowering,
    q: Value,
    k: Value,
    v: Value,
    scale: float,
    biases: Sequence[Value | None],
    sees: Value | None,
    cap: float = 0,
) -> Value:
    """Several heads of the queries may share one of the keys."""
    (batch, heads, steps, width), (_, shared, length, _) = q.shape, k.shape
    grouped = b.reshape(q, (batch, shared, heads // shared, steps, width))
    scores = b.reshape(einsum(b, grouped, k, equation="bhgqd,bhkd->bhgqk"), (batch, heads, steps, length))
    scores = b.multiply(scores, scale or width**-0.5)
    scores = _sum(b, (apply("tanh", Term(b, scores) / cap) * cap).value if cap else scores, *biases)
    weights = softmax(b, b.select(sees, scores, -math.inf) if sees else scores)
    mixed = einsum(b, b.reshape(weights, (*grouped.shape[:-1], length)), v, equation="bhgqk,bhkd->bhgqd")
    return _merged(b, b.reshape(mixed, (batch, heads, steps, v.shape[-1])))


@dataclass(frozen=True)
class Heads:
    num_heads: int
    scale: float = 0
    unidirectional: int = 0
    mask_filter_value: float = -1e4
    qkv_hidden_sizes: Sequence[int] = ()
    do_rotary: int = 0
    past_present_share_buffer: int = 0


def _masked_attention(b: Lowering, qkv: Sequence[Value], mask: Value | None, bias: Value | None, heads: Heads) -> Value:
    """A mask has each sequence's length, or a 1 for each key that is seen. The others get a penalty added."""
    (batch, _, steps, _), length, penalty = qkv[0].shape, qkv[1].shape[2], None
    if mask is not None:
        _refuse(
            b,
            a_mask_with_starts=len(mask.shape) == 1 and not b.agree(mask.shape, [batch]),
            a_square_mask=len(mask.shape) > 3,
        )
        keeps = (
            b.compare("LT", b.iota([length], 0, mask.element), stack(b, mask, axis=1))
            if len(mask.shape) == 1
            else b.compare("GT", mask, 0)
        )
        keeps = b.reshape(keeps, (batch, 1, *keeps.shape[1:-1], *[1] * (len(keeps.shape) == 2), length))
        penalty = b.select(keeps, b.constant(0, qkv[0].element), heads.mask_filter_value)
    ahead = b.subtract(b.iota((steps, length), 1), b.iota((steps, length), 0))
    sees = b.compare("LE", ahead, length - steps) if heads.unidirectional else None
    return _attend(b, qkv[0], qkv[1], qkv[2], heads.scale, [penalty, bias], sees)


@RULES.op("com.microsoft.Attention")
def _attention(b: Lowering, x: Value, weights: Value, *operands: Value | None, heads: Heads) -> list[Value]:
    bias, mask, past, attention_bias = (*operands, *[None] * 4)[:4]
    return self_attention(b, _sum(b, matmul(b, x, weights), bias), mask, past, attention_bias, heads)


def self_attention(
    b: Lowering, projected: Value, mask: Value | None, past: Value | None, bias: Value | None, heads: Heads
) -> list[Value]:
    """`projected` has the queries, the keys and the values side by side."""
    _refuse(b, do_rotary=heads.do_rotary, past_present_share_buffer=heads.past_present_share_buffer)
    parts = split(b, projected, list(heads.qkv_hidden_sizes) or None, axis=2, outputs=3)
    q, *kv = (_heads(b, part, heads.num_heads) for part in parts)
    if past:
        kv = [b.concatenate([gather(b, past, b.constant(at, I64)), new], 2) for at, new in enumerate(kv)]
    y = _masked_attention(b, [q, *kv], mask, bias, heads)
    return [y, stack(b, *kv)] if kv[0].type is kv[1].type else [y]


@RULES.op("com.microsoft.MultiHeadAttention")
def _multi_head(b: Lowering, *operands: Value | None, heads: Heads) -> list[Value]:
    q, k, v, bias, mask, attention_bias, *past = (*operands, *[None] * 8)[:8]
    _refuse(b, a_shared_buffer=any(operands[8:]), packed_inputs=not k or not v)
    q, k, v = map(b.tensor, (q, k, v))
    widths = [x.shape[-1] * (heads.num_heads if len(x.shape) == 4 else 1) for x in (q, k, v)]
    biases = split(b, bias, widths, outputs=3) if bias else [None] * 3
    query, *kv = (
        _heads(b, _sum(b, x, own if len(x.shape) == 3 else None), heads.num_heads) for x, own in zip((q, k, v), biases)
    )
    kv = [b.concatenate([old, new], 2) if old else new for old, new in zip(past, kv)]
    return [_masked_attention(b, [query, *kv], mask, attention_bias, heads), *kv]


def _rotated(b: Lowering, x: Value, places: Value, cosines: Value, sines: Value, is_interleaved: int) -> Value:
    """`x` is [batch, head, step, one head], and `places` is [batch, step]. The tables say how much of a head turns."""
    half = cosines.shape[1]
    cos, sin = (Term(b, stack(b, gather(b, table, places), axis=1)) for table in (cosines, sines))
    ends = [(0, 2 * half, 2), (1, 2 * half, 2)] if is_interleaved else [(0, half, 1), (half, 2 * half, 1)]
    first, second = (Term(b, b.slice_along(x, 3, *each)) for each in ends)
    turned = stack(
        b, (first * cos - second * sin).value, (first * sin + second * cos).value, axis=-1 if is_interleaved else -2
    )
    return b.concatenate([b.reshape(turned, (*x.shape[:3], 2 * half)), b.slice_along(x, 3, 2 * half, x.shape[3])], 3)


@RULES.op("com.microsoft.RotaryEmbedding")
def _rotary(
    b: Lowering,
    x: Value,
    places: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Value:
    heads = _heads(b, x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if len(places.shape) == 1:
        places = b.add(b.iota((1, heads.shape[2]), 1, places.element), places)
    y = _rotated(b, heads, places, cosines, sines, interleaved)
    return y if len(x.shape) == 4 else _merged(b, y)


@RULES.op("com.microsoft.GroupQueryAttention")
def _grouped(
    b: Lowering,
    q: Value,
    *operands: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
) -> list[Value]:
    """Each sequence has a length of its own. The cache may be longer, and is zero past what it has been given."""
    k, v, past_keys, past_values, last, total, cosines, sines, given_places, bias = (*operands, *[None] * 6)[:10]
    _refuse(b, smooth_softmax=smooth_softmax > 0, further_inputs=any(operands[10:]))
    last, total = b.tensor(last), b.tensor(total)
    width = q.shape[2] // (num_heads + 2 * kv_num_heads * (k is None))
    counts = num_heads, kv_num_heads, kv_num_heads
    parts = [q, k, v] if k and v else split(b, q, [count * width for count in counts], axis=2, outputs=3)
    q, k, v = (_heads(b, part, count) for part, count in zip(parts, counts))
    batch, steps, total = q.shape[0], q.shape[2], b.convert(b.reshape(total, ()), I64)
    lengths = b.add(b.convert(b.reshape(last, (batch, 1)), I64), 1)
    starts = b.select(
        b.compare("EQ", total, steps), 0, b.subtract(lengths, steps)
    )  # a first prompt is padded at its end
    places = b.add(starts, b.iota((batch, steps), 1, I64))
    if do_rotary and cosines and sines:
        q, k = (_rotated(b, x, given_places or places, cosines, sines, rotary_interleaved) for x in (q, k))
    room, kv = largest(b.integer(total), past_keys.shape[2] if past_keys else 0), []
    for old, new in (past_keys, k), (past_values, v):
        old = old or b.slice_along(new, 2, 0, 0)
        kv.append(
            update_cache(
                b, b.pad(old, 0, [0] * 4, [0, 0, room - old.shape[2], 0]), new, b.reshape(starts, [batch]), axis=2
            )
        )
    keys, at = Term(b, b.iota([length := b.integer(total)], 0, I64)), Term(b, b.reshape(places, (batch, 1, steps, 1)))
    sees = (keys <= at) & (keys < Term(b, b.reshape(lengths, (batch, 1, 1, 1))))
    sees = sees & (keys > at - local_window_size) if local_window_size >= 0 else sees
    k, v = (b.slice_along(x, 2, 0, length) for x in kv)
    return [_attend(b, q, k, v, scale, [bias], sees.value, softcap), *kv]
