import numpy as np
import pytest

from tests.conformance.cases import Case, Check
from tests.conformance.judge import verdict
from tests.conformance.programs import built

ULP = 2.0**-23


def passes(body, argument, check, result):
    argument = np.float32(argument)
    case = Case("case", built(body, argument), [argument], [Check(*check[:2], np.array(check[2], np.float32))])
    return verdict(case, [np.array(result, np.float32)]) is None


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        (("eq", 0, 1), 1, 1 + ULP),
        (("close", 3, 1), 1 + 3 * ULP, 1 + 4 * ULP),
        (("close", 3, np.inf), np.inf, np.finfo(np.float32).max),
        (("almost_eq", 1e-3, 1), 1.0009, 1.0011),
        (("almost_eq", 1e-3, 1e-5), 1e-4, -1e-5),
        (("almost_eq", 1e-3, np.nan), np.nan, 0),
    ],
)
def test_the_tolerance_is_the_checks_own(check, right, wrong):
    assert [passes(lambda hlo, x: hlo.apply("sine", x), 0, check, x) for x in (right, wrong)] == [True, False]


def test_a_sum_may_round_as_any_order_would():
    verdicts = [passes(lambda hlo, x: hlo.sum(x, [0]), [1e8, 1, -1e8], ("eq", 0, 0), x) for x in (1, 8, 100)]
    assert verdicts == [True, True, False]
