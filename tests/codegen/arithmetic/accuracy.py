"""Measuring the error of the elementary functions.

python -m tests.codegen.arithmetic.accuracy [SAMPLES]
"""

import sys

import mpmath
import numpy as np
import scipy.special

from tests.codegen.arithmetic.lanes import BASELINE, HOST, pairs, run_op


def _by_mpmath(function, rough):
    """SciPy's double is exact enough to judge a float32, and gives the limits, but cannot judge a double."""

    def exact(x):
        result = rough(x.astype(np.float64)).astype(x.dtype)
        if x.dtype == np.longdouble:
            with mpmath.workprec(70):
                for i in np.flatnonzero((abs(x) < 28) & (x != 0)):
                    result[i] = np.longdouble(mpmath.nstr(function(float(x[i])), 22))
        return result

    return exact


EXACT = {
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "log_plus_one": np.log1p,
    "tanh": np.tanh,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "chlo.erf": _by_mpmath(mpmath.erf, scipy.special.erf),
    "chlo.erfc": _by_mpmath(mpmath.erfc, scipy.special.erfc),
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "cbrt": np.cbrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "atan2": np.arctan2,
    "power": np.power,
    "remainder": np.fmod,
}
BINARY = ("atan2", "power", "remainder")


def special_values(dtype):
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.tiny, info.eps, 1 - info.epsneg, 1 + info.eps, 1 / info.eps + 1, info.max]
    sizes = np.array([0, 0.5, 1, 2, 2.5, 3, 10, *ends, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def _samples(rng, dtype, count):
    """Every kind of number, and many where the functions bend, overflow or cross zero."""
    info = np.finfo(dtype)
    turns = np.round(2 ** rng.uniform(0, 38 if dtype == np.float64 else 20, count))
    kinds = [
        np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
        *(rng.uniform(-limit, limit, count) for limit in (1, 4, 28, 1.1 * np.log(float(info.max)))),
        rng.choice([-1, 0, 1], count) + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant - 2, 0, count),
        turns * (np.pi / 2),
    ]
    return np.concatenate([kind.astype(dtype) for kind in kinds])


def arguments(name, dtype, count):
    rng, special = np.random.default_rng(0), special_values(dtype)
    x = _samples(rng, dtype, count)
    if name not in BINARY:
        return [np.concatenate([special, x])]
    y = rng.permutation(_samples(rng, dtype, count))
    if name == "power":
        limit = 1.05 * np.log(float(np.finfo(dtype).max))
        in_range = (rng.uniform(-limit, limit, len(x)) / np.log(abs(x))).astype(dtype)
        y = np.choose(rng.integers(0, 4, len(x)), [y, np.round(y), in_range, in_range])
    return [np.concatenate(both) for both in zip(pairs(special), (x, y))]


def errors(actual, exact):
    """In units of the last place. A wrong NaN, infinity or sign counts as infinite."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    unit = np.spacing(np.minimum(abs(rounded), np.nextafter(info.max, 0, dtype=actual.dtype)))
    error = np.where(np.isfinite(actual) & np.isfinite(rounded), abs(actual - exact) / unit, np.inf)
    error = np.where(np.isinf(actual) & (actual == rounded), 0, error)
    error = np.where(np.signbit(actual) != np.signbit(exact), np.inf, error)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, error)


def worst_error(name, dtype, count, targets):
    """The largest error, and the arguments that have it."""
    with np.errstate(all="ignore"):
        arrays = arguments(name, dtype, count)
        exact = EXACT[name](*(x.astype(np.float64 if dtype == np.float32 else np.longdouble) for x in arrays))
        error = np.max([errors(run_op(name, *arrays, target=target), exact) for target in targets], axis=0)
    return float(error.max()), [float(x[error.argmax()]) for x in arrays]


if __name__ == "__main__":
    samples = int(sys.argv[1]) if sys.argv[1:] else 100_000
    for name in EXACT:
        for dtype in (np.float32, np.float64):
            count = samples // 50 if "erf" in name and dtype == np.float64 else samples
            error, where = worst_error(name, dtype, count, [HOST, BASELINE])
            print(f"{name:22} {dtype.__name__} {error:6.2f} at {where}")
