"""Fits the polynomials of the elementary functions, and prints the module that holds them.

    python tools/fit_coefficients.py > src/befit/codegen/arithmetic/coefficients.py

Each fit minimises the largest relative error that it causes in the final function. That error goes to stderr.
"""

import sys
import textwrap

import mpmath as mp
import numpy as np

mp.mp.dps = 80
ROUNDS = 12


def rounded(value, bits):
    return float(np.float32(float(value))) if bits == 32 else float(value)


def least_squares(columns, values, weights):
    weighted = columns.T * weights
    return np.array(list(mp.lu_solve(mp.matrix((weighted @ columns).tolist()), mp.matrix(list(weighted @ values)))))


def fit(name, bits, function, effect, low, high, terms, denominator_terms=1, first=None):
    """P, or P and Q with Q(0) = 1, such that `(P / Q - function) * effect` is small. `first` fixes P(0).

    Lawson's algorithm: least squares, with the weights moved again and again to where the error is largest.
    The coefficients are then rounded one at a time, and each time the others make up for it.
    """
    count = 5 * (terms + denominator_terms)
    nodes = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]
    values, effects = (np.array([f(x) for x in nodes]) for f in (function, effect))
    powers = np.array([[x**k for k in range(max(terms, denominator_terms))] for x in nodes])
    columns = np.hstack([powers[:, :terms], -values[:, None] * powers[:, 1:denominator_terms]])
    fixed = [] if first is None else [mp.mpf(first)]
    emphasis = divisor = np.full(count, mp.mpf(1))

    def solve():
        rest = values - columns[:, : len(fixed)] @ np.array(fixed) if fixed else values
        return np.array([*fixed, *least_squares(columns[:, len(fixed) :], rest, emphasis * (effects / divisor) ** 2)])

    def errors(solution):
        return abs((columns @ solution - values) * effects / divisor)

    for _ in range(ROUNDS):
        solution = solve()
        divisor = powers[:, :denominator_terms] @ np.array([1, *solution[terms:]])
        emphasis = emphasis * (errors(solution) / max(errors(solution)) + mp.mpf("0.05"))
    while len(fixed) < columns.shape[1]:
        fixed.append(mp.mpf(rounded(solve()[len(fixed)], bits)))
    print(f"{name}, {terms} terms: {mp.nstr(max(errors(np.array(fixed))), 2)}", file=sys.stderr)
    result = [float(term) for term in fixed]
    return result if denominator_terms == 1 else (result[:terms], [1.0, *result[terms:]])


def parts(value, *widths):
    """Numbers of so many significant bits, whose sum is nearly `value`."""
    found = []
    for width in widths:
        with mp.workprec(width):
            part = +value
        found.append(float(part))
        value -= part
    return found


def in_square(function):
    return lambda z: function(mp.sqrt(z))


def exp(bits, terms):
    def series(r):
        return (mp.expm1(r) - r) / r**2

    return fit("exp", bits, series, lambda r: r * r / mp.expm1(r), -mp.mpf("0.3467"), mp.mpf("0.3468"), terms)


def coth(bits, terms):
    return fit("coth", bits, in_square(lambda r: r * mp.coth(r)), mp.sign, 0, mp.mpf("0.1734") ** 2, terms, first=1)


def log(bits, terms, skipped=1):
    """The series of `2 atanh s`, without its first terms."""

    def series(s):
        return (2 * mp.atanh(s) - sum(2 * s**k / k for k in range(1, 2 * skipped, 2))) / s ** (2 * skipped + 1)

    return fit("log", bits, in_square(series), lambda z: z**skipped / 2, 0, mp.mpf("0.1716") ** 2, terms)


def odd_series(name, limit, bits, terms, slope=1):
    function = getattr(mp, name)
    series, effect = in_square(lambda r: (function(r) - slope * r) / r**3), in_square(lambda r: r**3 / function(r))
    return fit(name, bits, series, effect, 0, mp.mpf(limit) ** 2, terms)


def cos(bits, terms):
    series, effect = in_square(lambda r: (mp.cos(r) - 1) / r**2), in_square(lambda r: r * r / mp.cos(r))
    return fit("cos", bits, series, effect, 0, mp.mpf(0.8 if bits == 32 else 0.7855) ** 2, terms)


def erf(bits, terms):
    ratio = in_square(lambda a: mp.erf(a) / a)
    return fit("erf", bits, ratio, lambda z: 1 / ratio(z), 0, 3.9**2, terms, terms)


def erfc(bits, terms):
    def whole(a):
        return mp.exp(-a * a) / mp.erfc(a)

    slope = rounded(mp.sqrt(mp.pi), bits)
    limit = 10.1 if bits == 32 else 27.3
    return fit("erfc", bits, lambda a: whole(a) - slope * a, lambda a: 1 / whole(a), 0, limit, terms, terms + 1, 1)


def tables():
    """Each name, with its values for 32 and for 64 bits."""
    yield "LN2", parts(mp.log(2), 16, 24), parts(mp.log(2), 40, 53)
    yield "HALF_PI", parts(mp.pi / 2, 24, 24, 24), parts(mp.pi / 2, 53, 53, 53)
    yield "SHORT_HALF_PI", None, parts(mp.pi / 2, 33, 33, 33, 53)
    yield "EXP", exp(32, 5), exp(64, 10)
    yield "COTH", coth(32, 3), coth(64, 6)
    yield "LOG", log(32, 3), log(64, 7)
    yield "POWER_LOG", log(64, 4), log(64, 7, skipped=2)
    yield "POWER_EXP", exp(64, 6), None
    yield "SIN", odd_series("sin", 0.8, 32, 3), odd_series("sin", 0.7855, 64, 6)
    yield "COS", cos(32, 4), cos(64, 7)
    yield "ATAN", odd_series("atan", 1, 32, 8), odd_series("atan", 1, 64, 20)
    yield "ERF_NEAR_ZERO", None, odd_series("erf", 1, 64, 12, slope=2 / mp.sqrt(mp.pi))
    numerator, denominator = erf(32, 6)
    yield "ERF_NUMERATOR", numerator, None
    yield "ERF_DENOMINATOR", denominator, None
    single, double = erfc(32, 4), erfc(64, 10)
    yield "ERFC_NUMERATOR", single[0], double[0]
    yield "ERFC_DENOMINATOR", single[1], double[1]


def main():
    print('"""Written by `tools/fit_coefficients.py`. Keys are widths in bits, and the lowest power comes first."""\n')
    print("Table = dict[int, tuple[float, ...]]\n\n# fmt: off")
    for name, *rows in tables():
        print(f"{name}: Table = {{")
        for bits, row in zip((32, 64), rows):
            if row:
                print(textwrap.fill(f"{bits}: {tuple(row)},", 120, initial_indent=" " * 4, subsequent_indent=" " * 9))
        print("}")
    print("# fmt: on")


if __name__ == "__main__":
    main()
