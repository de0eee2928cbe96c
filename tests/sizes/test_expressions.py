import itertools
import math
import operator
import random

import numpy as np
import pytest

from befit.errors import Error
from befit.sizes import (
    Condition,
    Facts,
    NeedsNumber,
    Restart,
    assume,
    ceil_div,
    common_divisor,
    divides,
    evaluate,
    indicator,
    largest,
    parse_size,
    smallest,
    surely,
    symbol,
    typical,
    unify,
)

b, n = symbol("b"), symbol("n")
POINTS = [{"b": x, "n": y} for x, y in itertools.product([0, 1, 2, 3, 7, 64], [0, 1, 2, 3, 4, 5, 9, 31, 1000])]


def recipe(chance, depth):
    """A function of b and n that serves for numbers and for expressions alike."""
    if depth == 0:
        number = chance.randint(-4, 9)
        return chance.choice([lambda b, n: b, lambda b, n: n, lambda b, n: n, lambda b, n: number])
    left, right, divisor = (
        recipe(chance, depth - 1),
        recipe(chance, chance.randrange(depth)),
        chance.choice([-3, 2, 3, 4]),
    )
    combine = chance.choice(
        [
            *(operator.add, operator.sub, operator.mul, largest, smallest),
            *(lambda x, y: x // divisor, lambda x, y: x % divisor, lambda x, y: ceil_div(x, abs(divisor))),
            *(lambda x, y: x // (abs(y) + 1), lambda x, y: indicator(x < y)),
        ]
    )
    return lambda b, n: combine(left(b, n), right(b, n))


@pytest.mark.parametrize("seed", range(8))
def test_an_expression_has_the_value_that_numbers_give_and_no_false_claim_is_proved(seed):
    chance, proved, least = random.Random(seed), 0, {"b": seed % 2, "n": seed % 3}
    points = [point for point in POINTS if all(point[name] >= least[name] for name in least)]
    for _ in range(60):
        first, second = recipe(chance, 3), recipe(chance, 2)
        with Facts(least=least).in_force():
            x, y = first(b, n), second(b, n)
            claim = x >= y
        assert [evaluate(x, point) for point in points] == [first(**point) for point in points]
        assert [evaluate(parse_size(repr(x)), point) for point in points] == [first(**point) for point in points]
        if not isinstance(claim, Condition):
            proved += 1
            assert {first(**point) >= second(**point) for point in points} == {claim}, (x, y)
    assert proved > 5


def test_equal_sizes_are_mostly_one_expression():
    assert (2 * n + 1) // 2 == n and (4 * b * n + 2 * n) // n == 4 * b + 2 and (6 * n + 4) % 2 == 0
    assert ceil_div(ceil_div(n, 2), 2) == ceil_div(n, 4) == -(-n // 4) and n // 2 // 3 == n // 6
    assert largest(n, 5) == largest(5, n) == n + 5 - smallest(n, 5) and largest(n, n + b) == n + b
    assert repr(2 * n + 1) == "2*n + 1" and str(n // 4) == "${floordiv(n, 4)}"


def test_what_kernels_need_is_proved():
    for claim in (
        n // 8 * 8 <= n,
        n % 8 < 8,
        n % 8 >= 0,
        smallest(n, 5) <= n,
        ceil_div(n, 4) * 4 >= n,
        n // b * b <= n,
    ):
        assert surely(claim)
    assert not surely(b * n >= n)
    with Facts(least={"b": 1}).in_force():
        assert surely(b * n >= n)


def test_divisors():
    assert divides(n + 1, b * n + b) and not divides(2, n) and not divides(n, n + 1)
    assert common_divisor(6 * b * n, 4 * n * n, 0) == 2 * n and common_divisor(n + 1, b * n + b) == n + 1


@pytest.mark.parametrize(
    "use",
    [range, float, bool, np.zeros, lambda x: x < 8 or 0, lambda x: max(x, 1), lambda x: x / 2, math.isqrt, [1].__mul__],
)
def test_whatever_needs_the_number_says_so(use):
    with pytest.raises(NeedsNumber) as raised:
        use(n - b)
    assert raised.value.names == {"b", "n"}


def test_guesses_and_conditions():
    facts = Facts(typical={"b": 4, "n": 100}, is_learning=True)
    with facts.in_force():
        assert typical(b * n + 1) == 401
        assert assume(n >= 3) and not assume(n < 0) and not unify(n, n + 1)
        assert unify(n, b) and unify(2 * n, 2 * b)
        with pytest.raises(Restart):
            facts.require_settled()
    assert list(facts.assumed) == [n - 3] and facts.shape((n, 2)) == (b, 2)


@pytest.mark.parametrize(
    "text", ["", "n +", "open('x')", "n ** n", "9 ** 9 ** 9", "n.x", "1.5", "floordiv(n, 0)", "(" * 999]
)
def test_other_text_is_refused(text):
    with pytest.raises(Error, match="is not a size"):
        parse_size(text)
