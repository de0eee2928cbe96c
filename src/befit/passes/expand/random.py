"""Random bits, the same as XLA's, from the generators of Salmon et al., "Parallel random numbers" (2011)."""

import itertools
import math
import warnings

from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import bit_width, kind_of
from befit.dialects.stablehlo.formula import Term, apply, terms, where
from befit.ir import F64, I1, UI32, UI64, IntegerType, Operation, TensorType, Value
from befit.ir.rewriting import Rules

Shape = tuple[int, ...]


def rules() -> Rules[Hlo]:
    rules: Rules[Hlo] = Rules()
    seeds = itertools.count()
    rules.on("stablehlo.rng_bit_generator")(_bit_generator)

    @rules.on("stablehlo.rng")
    def fixed_draws(hlo: Hlo, op: Operation) -> Value:
        return _fixed_draws(hlo, op, next(seeds))

    return rules


def _halves(x: Term) -> list[Term]:
    return [x.to(UI32), (x >> 32).to(UI32)]


def _whole(low: Term, high: Term) -> Term:
    return low.to(UI64) | (high.to(UI64) << 32)


def _interleave(hlo: Hlo, words: list[Term], axis: int) -> Value:
    shape = words[0].value.shape
    stacked = hlo.concatenate(
        [hlo.reshape(x.value, (*shape[: axis + 1], 1, *shape[axis + 1 :])) for x in words], axis + 1
    )
    return hlo.reshape(stacked, (*shape[:axis], shape[axis] * len(words), *shape[axis + 1 :]))


def _threefry(hlo: Hlo, state: list[Term], shape: Shape, is_wide: bool) -> tuple[list[Term], Value]:
    """A counter gives two words. Narrow elements take them side by side along the first even or longest dimension."""
    evens = (axis for axis, size in enumerate(shape) if not size % 2)
    axis = 0 if is_wide or len(shape) == 1 else next(evens, shape.index(max(shape)))
    grid = shape if is_wide else (*shape[:axis], -(-shape[axis] // 2), *shape[axis + 1 :])
    keys = _halves(state[0])
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x, y = _halves(Term(hlo, hlo.reshape(hlo.iota([math.prod(grid)], 0, UI64), grid)) + state[1])
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for distance in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x += y
            y = x ^ ((y << distance) | (y >> (32 - distance)))
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    bits = _whole(x, y).value if is_wide else hlo.slice_along(_interleave(hlo, [x, y], axis), axis, 0, shape[axis])
    return [state[0], state[1] + math.prod(grid), *state[2:]], bits


def _philox(hlo: Hlo, state: list[Term], shape: Shape, is_wide: bool) -> tuple[list[Term], Value]:
    """The counter has 128 bits. In a state of two words, the key doubles as its upper half."""

    def advanced(steps: Term | int) -> list[Term]:
        low = state[1] + steps
        return [low, state[2 % len(state)] + (low < state[1]).to(UI64)]

    count = -(-math.prod(shape) // (2 if is_wide else 4))
    words = [half for word in advanced(Term(hlo, hlo.iota([count], 0, UI64))) for half in _halves(word)]
    keys = _halves(state[0])
    for _ in range(10):
        first, second = _halves(words[0].to(UI64) * 0xD2511F53), _halves(words[2].to(UI64) * 0xCD9E8D57)
        words = [second[1] ^ words[1] ^ keys[0], second[0], first[1] ^ words[3] ^ keys[1], first[0]]
        keys = [keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85]
    stream = _interleave(hlo, [_whole(*words[:2]), _whole(*words[2:])] if is_wide else words, 0)
    return [state[0], *advanced(count)][: len(state)], hlo.slice_along(stream, 0, 0, math.prod(shape))


def _bit_generator(hlo: Hlo, op: Operation) -> list[Value]:
    (packed,), wanted = op.operands, op.results[1].tensor
    if packed.type not in (TensorType((2,), UI64), TensorType((3,), UI64)):
        raise op.error(f"needs a state of two or three ui64, got {packed.type}")
    state = terms(hlo, [hlo.slice(packed, [at], [at + 1]) for at in range(packed.shape[0])])
    generate = _threefry if op.get("rng_algorithm", EnumAttr).value == "THREE_FRY" else _philox
    width = bit_width(wanted.element)
    following, bits = generate(hlo, state, wanted.shape or (1,), width == 64)
    narrowed = hlo.convert(hlo.reshape(bits, wanted.shape), IntegerType(width, "u"))
    return [hlo.concatenate([word.value for word in following], 0), hlo.bitcast(narrowed, wanted.element)]


def _fixed_draws(hlo: Hlo, op: Operation, seed: int) -> Value:
    """The specification allows `rng` to be deterministic."""
    warnings.warn(str(op.error("has no state, so it draws the same numbers on every run: use a key")), stacklevel=1)
    result, (a, b) = op.result.tensor, terms(hlo, op.operands[:2])
    state = terms(hlo, [hlo.constant([word], UI64) for word in (seed, 0)])
    bits = Term(hlo, hlo.reshape(_threefry(hlo, state, (result.size,), is_wide=True)[1], result.shape))
    if kind_of(result.element) != "float":
        if result.element is I1:
            return (a | (bits & 1).to(I1)).value
        return (a.to(UI64) + bits % (b.to(UI64) - a.to(UI64))).to(result.element).value
    unit, first, second = ((bits >> 12).to(F64) + 0.5) * 2.0**-52, a.to(F64), b.to(F64)
    if op.get("rng_distribution", EnumAttr).value == "NORMAL":
        return (first + second * math.sqrt(2) * apply("chlo.erf_inv", 2 * unit - 1)).to(result.element).value
    draws = (first + unit * (second - first)).to(result.element)
    return where(draws < b, draws, a).value
