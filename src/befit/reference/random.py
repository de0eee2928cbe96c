"""Random bits as XLA draws them, from the generators of Salmon et al., "Parallel random numbers" (2011)."""

import math

import numpy as np

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.ir import Operation
from befit.ir.dtypes import Array
from befit.reference.numbers import convert, from_bits, kind, widen, width
from befit.reference.rules import in_dialect, result_dtype

_WORD = 2**32 - 1
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _threefry(key: int, counters: Array) -> list[Array]:
    keys = [key & _WORD, key >> 32, (key ^ key >> 32 ^ 0x1BD11BDA) & _WORD]
    x, y = (counters + keys[0]) & _WORD, ((counters >> 32) + keys[1]) & _WORD
    for group in range(5):
        for distance in _ROTATIONS[group % 2]:
            x = (x + y) & _WORD
            y = ((y << distance | y >> (32 - distance)) & _WORD) ^ x
        x, y = (x + keys[(group + 1) % 3]) & _WORD, (y + keys[(group + 2) % 3] + group + 1) & _WORD
    return [x, y]


def _threefry_bits(state: list[int], shape: tuple[int, ...], is_wide: bool) -> tuple[list[int], Array]:
    """A counter gives two words. Narrow elements take them side by side along the first even or longest dimension."""
    sizes = list(shape or (1,))
    axis = next((axis for axis, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    whole = sizes[axis]
    sizes[axis] = whole if is_wide else -(-whole // 2)
    low, high = _threefry(state[0], np.arange(math.prod(sizes), dtype=np.uint64).reshape(sizes) + state[1])
    paired = np.stack([low, high], axis + 1).reshape(*sizes[:axis], 2 * sizes[axis], *sizes[axis + 1 :])
    bits = low | high << 32 if is_wide else np.take(paired, range(whole), axis)
    return [state[0], (state[1] + low.size) % 2**64, *state[2:]], bits.reshape(shape)


def _philox_bits(state: list[int], shape: tuple[int, ...], is_wide: bool) -> tuple[list[int], Array]:
    key, first, upper = state[0], state[1], state[2 % len(state)]
    count = -(-math.prod(shape) // (2 if is_wide else 4))
    low = np.arange(count, dtype=np.uint64) + first
    high = (low < first).astype(np.uint64) + upper
    x = [low & _WORD, low >> 32, high & _WORD, high >> 32]
    for turn in range(10):
        keys = (key + turn * 0x9E3779B9) & _WORD, ((key >> 32) + turn * 0xBB67AE85) & _WORD
        p, q = x[0] * 0xD2511F53, x[2] * 0xCD9E8D57
        x = [q >> 32 ^ x[1] ^ keys[0], q & _WORD, p >> 32 ^ x[3] ^ keys[1], p & _WORD]
    bits = np.stack([x[0] | x[1] << 32, x[2] | x[3] << 32] if is_wide else x, 1).ravel()
    carry, following = divmod(first + count, 2**64)
    return [key, following, (upper + carry) % 2**64][: len(state)], bits[: math.prod(shape)].reshape(shape)


def _rng_bit_generator(op: Operation, state: Array) -> list[Array]:
    dtype = result_dtype(op, 1)
    generate = _threefry_bits if op.get("rng_algorithm", EnumAttr).value == "THREE_FRY" else _philox_bits
    following, bits = generate(state.tolist(), op.results[1].shape, width(dtype) == 64)
    return [np.array(following, np.uint64), from_bits(bits, dtype)]


def _rng(op: Operation, a: Array, b: Array, shape: Array) -> Array:
    generator, first, second = np.random.default_rng(0), widen(a), widen(b)
    if op.get("rng_distribution", EnumAttr).value == "NORMAL":
        return convert(np.asarray(generator.normal(first, second, shape.tolist())), a.dtype)
    draws = first + generator.random(shape.tolist()) * (second.astype(np.float64) - first)
    rounded = convert(np.asarray(draws if kind(a.dtype) == "float" else np.floor(draws)), a.dtype)
    return np.where(widen(rounded) < second, rounded, a)


RULES = in_dialect("stablehlo", {"rng": _rng, "rng_bit_generator": _rng_bit_generator})
