"""Random ensembles: loops whose lengths depend on each member's data, and whose members sometimes meet."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from befit.compiler.ensembles import tiles
from tests.fuzz import steps
from tests.fuzz.programs import KEEPING_THE_SHAPE, control
from tests.fuzz.writer import MOST_ELEMENTS, Tensor, Writer, random_array, require

MEMBERS = [2, 3, 5, 8, 16, 17, 33, 64, 100, 257]
SHAPES = [(), (), (1,), (2,), (3,), (3,), (5,), (2, 2), (3, 3), (2, 3), (4, 1), (33,), (70,), (9, 9)]
MOST_STEPS = 5
SLIPS = ["no mask", "counted", "stale mask", "rising flag", "all", "neighbour", "shifted window", "other row", "added"]


def square_product(w, t):
    require(t.x.ndim and t.x.dtype.kind == "f")
    size = t.x.shape[-1]
    own = jnp.tanh(t.x.reshape(-1, size)[0])
    return Tensor(t.x @ w.one_of(w.fresh((size, size), t.x.dtype), jnp.outer(own, own[::-1])) / size, False)


def small_solve(w, t):
    require(t.x.ndim == 1 and t.x.size <= 5 and t.x.dtype.kind == "f")
    a = jnp.outer(jnp.tanh(t.x), jnp.tanh(t.x)) + jnp.eye(t.x.size, dtype=t.x.dtype)
    if w.rng.random() < 0.5:
        return Tensor(jnp.linalg.solve(a[::-1], t.x), False)
    return Tensor(jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(a, w.one_of(False, True)), t.x), False)


def inner_loop(w, t):
    require(w.depth < 3)
    count = (w.shift + w.integer(0, 9)) % 3
    return Tensor(lax.fori_loop(0, count, lambda _, x: advance(w, x, w.shift, [steps.function]), t.x), False)


STEPS = [*KEEPING_THE_SHAPE, square_product, small_solve, inner_loop, control]


def advance(w, x, own, kinds=STEPS):
    """A few steps that keep the type. Their indices depend on the integer `own`."""
    inner = w.inside([Tensor(x, x.dtype.kind == "i")])
    inner.shift = own
    inner.run(w.integer(1, 2), kinds)
    return next(t.x for t in reversed(inner.tensors) if (t.x.shape, t.x.dtype) == (x.shape, x.dtype))


def meeting(w, x):
    """Under `vmap` with the name `members`."""
    return w.one_of(
        lambda: lax.pmax(x, "members"),
        lambda: x - lax.all_gather(x, "members")[w.one_of(0, -1)],
        lambda: jnp.where(lax.pmax(lax.axis_index("members") % 2, "members") > 0, x, 1),
        lambda: x + (lax.axis_index("members") % 3).astype(x.dtype),
    )()


def vmapped(w, x, lengths):
    """JAX itself masks the members that are done."""
    meets, is_logged = w.rng.random() < 0.25, w.rng.random() < 0.4

    def step(state):
        count, own, x, log = state
        x = advance(w, meeting(w, x) if meets else x, own)
        return count + 1, own * 5 % 7 + count, x, log.at[count].set(x) if is_logged else log

    def member(x, length):
        goes_on = w.one_of(
            lambda s: s[0] < length,
            lambda s: (s[1] % 4 != 0) & (s[0] < MOST_STEPS),
            lambda s: s[0] < 3,
            *[lambda s: s[0] < lax.pmin(length, "members") + length % 2] * meets,
        )
        log = jnp.zeros((MOST_STEPS, *x.shape), x.dtype)
        count, _, x, log = lax.while_loop(goes_on, step, (np.int32(0), length, x * 2, log))
        return x + count.astype(x.dtype), log

    match w.one_of("plain", "plain", "last", "nested", *["map"] * (not meets)):
        case "last":
            return jax.vmap(member, (-1, 0), -1, "members")(jnp.moveaxis(x, 0, -1), lengths)
        case "nested":
            axis, many = w.one_of((None, lengths), (0, jnp.stack([lengths, lengths[::-1], lengths // 2])))
            return jax.vmap(jax.vmap(member, axis_name="members"), (0, axis))(jnp.stack([x, x[::-1], -x]), many)
        case "map":
            return lax.map(lambda pair: member(*pair), (x, lengths), batch_size=w.one_of(None, None, 2))
    return jax.vmap(member, axis_name="members")(x, lengths)


def masked_by_hand(w, x, lengths):
    """As Equinox and Diffrax write it, but often with a slip by which a member can tell how long the others ran."""
    slip = w.one_of(*[None] * 6, *SLIPS)
    has_flag, carries_mask = w.rng.random() < 0.4 or slip == "rising flag", w.rng.random() < 0.5
    if w.rng.random() < 0.25:  # a grid of members
        x, lengths = jnp.stack([x, x[::-1], -x]), jnp.stack([lengths, lengths[::-1], lengths // 2])

    def each(function):
        return jax.vmap(function if lengths.ndim == 1 else jax.vmap(function))

    def note(log, at, is_active, x):
        """A member that is done writes back what is there, or by a slip something else."""
        if slip == "shifted window":  # near the end, only the read is shifted
            window = jnp.where(is_active, x, lax.dynamic_slice_in_dim(log, at, 2))
            return log.at[at + jnp.arange(2)].set(window, mode="drop")
        kept = jnp.where(is_active, x, log[at - (slip == "other row")])
        return log.at[at].add(kept) if slip == "added" else log.at[at].set(kept)

    def step(state):
        turn, counts, mask, flags, x, log = state
        mask = mask if carries_mask else counts < lengths
        new = each(lambda x, own: advance(w, x, own))(x, counts + lengths)
        new = jnp.roll(new, 1, w.one_of(0, lengths.ndim - 1)) if slip == "neighbour" else new
        new = jnp.where(flags.any(), new + 1, new) if has_flag else new
        x = new if slip == "no mask" else each(jnp.where)(mask, new, x)
        log = lax.fori_loop(0, w.one_of(1, 2), lambda at, log: each(note)(log, counts + at, mask, new), log)
        counts = jnp.where(mask, counts + 1, counts)
        flags = jnp.where(
            mask, counts == lengths - 1 if slip == "rising flag" else flags & (counts < lengths - 1), flags
        )
        return turn + 1, counts, jnp.where(mask, counts < lengths + (slip == "stale mask"), mask), flags, x, log

    def goes_on(state):
        return (state[1] < lengths + 1).all() & (state[0] < 4) if slip == "all" else (state[1] < lengths).any()

    log = jnp.stack([x + row for row in range(MOST_STEPS)], lengths.ndim)
    start = np.int32(0), jnp.zeros_like(lengths), lengths > 0, lengths > w.one_of(-1, 2), x, log
    turns, counts, _, _, x, log = lax.while_loop(goes_on, step, start)
    return x, counts + turns * (slip == "counted"), log


def program(seed):
    """A function and its arguments."""
    rng = np.random.default_rng(seed)
    members, shape = rng.choice(MEMBERS), SHAPES[rng.integers(len(SHAPES))]
    x = random_array(rng, (members, *shape), rng.choice(["float32", "float32", "float64", "int32"]))
    lengths = rng.integers(0, MOST_STEPS + 1, members, np.int32)

    def generated(noise, x, lengths):
        w = Writer(np.random.default_rng([seed, 1]), [], noise)
        return list(w.one_of(vmapped, vmapped, masked_by_hand)(w, x, lengths))

    return generated, (random_array(rng, (MOST_ELEMENTS,), "float32"), x, lengths)


@contextlib.contextmanager
def any_tiles(pick):
    """The cost model would leave such small loops whole. `pick` takes one from the tiles that it would compare."""
    choices, thresholds = tiles._choices, {"_LEAST_CYCLES": 0, "_LEAST_GAIN": 0, "_MOST_LOSS": np.inf}
    with mock.patch.multiple(tiles, **thresholds, _choices=lambda *arguments: [pick(list(choices(*arguments)))]):
        yield
