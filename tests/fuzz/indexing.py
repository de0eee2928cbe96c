"""Steps that index as people do: every form that `jax.numpy` takes, to read and to update."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.fuzz.writer import Tensor, is_integer, is_wide_float, require


def _slice(w, size):
    def bound():
        return w.one_of(None, 0, size, w.integer(-size - 1, size + 1))

    return w.one_of(slice(None), slice(0, size), slice(bound(), bound(), w.one_of(None, None, 1, 2, 3, -1, -2)))


def _index(w, shape):
    """An index, and whether it may name an element twice."""
    grid, kinds = w.one_of((0,), (1,), (3,), (3,), (33,), (2, 3)), ["slice"] * 3
    kinds += w.one_of([], ["number"], ["number", "array", "array"], ["mask"])
    parts, repeats = [], False
    for size in shape:
        match w.one_of(*kinds) if size else "slice":
            case "slice":
                parts.append(_slice(w, size))
            case "number":
                parts.append(w.one_of(w.integer(-size, size - 1), w.start(size)))
            case "array":
                own = [w.one_of(count, count, 1) for count in grid]
                evenly = np.arange(np.prod(own)).reshape(own) * w.integer(0, 2) % size
                parts.append(w.one_of(w.fresh(own, "int32") % (2 * size + 2) - size - 1, evenly))
                repeats = True
            case "mask":
                parts.append(w.rng.random(size) < w.one_of(0, 0.5, 0.5, 1))
                kinds = ["slice"]
    first, last = sorted(w.integer(0, len(parts)) for _ in range(2))
    parts = w.one_of(parts, parts[:last], [*parts[:first], ..., *parts[last:]])
    if w.rng.random() < 0.2:
        parts.insert(w.integer(0, len(parts)), None)
    return tuple(parts), repeats


def read(w, t):
    at = t.x.at[_index(w, t.x.shape)[0]]
    return Tensor(w.one_of(lambda: at.get(mode="clip"), lambda: at.get(mode="fill", fill_value=1))(), t.exact)


def update(w, t):
    require(is_wide_float(t) or is_integer(t))
    index, repeats = _index(w, t.x.shape)
    shape, ways = t.x[index].shape, ["add", "add", "subtract"] + ["set", "set", "multiply"] * (not repeats)
    way = w.one_of(*ways, *["min", "max"] * (not w.is_differentiated))
    require(way != "multiply" or not w.is_differentiated)
    values = w.one_of(w.fresh(shape, t.x.dtype), w.fresh(shape[1:], t.x.dtype), t.x.at[index].get(mode="clip"))
    result = getattr(t.x.at[index], way)(values, mode=w.one_of("drop", "clip"))
    return Tensor(result, is_integer(t) or (t.exact and way in ("set", "min", "max")))


def masked_update(w, t):
    """As `vmap` makes of a loop or a branch: each row takes its own update, or stays as it is."""
    require((is_wide_float(t) or is_integer(t)) and t.x.ndim > 1 and t.x.size)
    rows, size = t.x.shape[:2]

    def row(x, at, value, is_taken):
        new = x
        for shift in range(w.integer(1, 2)):
            new = w.one_of(new.at[at + shift].set, new.at[at + shift].add)(value)
        return jnp.where(is_taken, *w.one_of((new, x), (x, new)))

    places, at_axis = w.one_of((w.fresh((rows,), "int32") % (size + 2), 0), (w.start(size), None))
    values, taken = w.fresh((rows, *t.x.shape[2:]), t.x.dtype), w.fresh((rows,), "int32") % 2 == 0
    return Tensor(jax.vmap(row, (0, at_axis, 0, 0))(t.x, places, values, taken), is_integer(t))


def overhanging_windows(w, t):
    """Windows at any start, so that some hang over an edge."""
    require((is_wide_float(t) or is_integer(t)) and t.x.size)
    axis, count = w.axis(t), w.one_of(1, 4)
    sizes = [w.one_of(size, w.integer(1, size)) for size in t.x.shape]
    starts, window = w.fresh((count, 1), "int32") % (t.x.shape[axis] + 2) - 1, tuple(range(1, t.x.ndim + 1))
    if w.rng.random() < 0.5:
        numbers = lax.GatherDimensionNumbers(window, (), (axis,))
        return Tensor(lax.gather(t.x, starts, numbers, sizes, mode=w.one_of("fill", "clip"), fill_value=0), t.exact)
    numbers, updates = (
        lax.ScatterDimensionNumbers(window, (), (axis,)),
        jnp.asarray(w.fresh((count, *sizes), t.x.dtype)),
    )
    return Tensor(lax.scatter_add(t.x, starts, updates, numbers, mode=w.one_of("drop", "clip")), is_integer(t))
