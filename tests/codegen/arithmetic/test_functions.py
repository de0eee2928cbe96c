import re
from pathlib import Path

import numpy as np
import pytest

from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.runtime.elf import ObjectFile
from tests.codegen.arithmetic import accuracy
from tests.codegen.arithmetic.lanes import BASELINE, HOST, assert_identical, block_of, run, run_op, unit_of

FLOATS = [np.float32, np.float64]


def documented_bound(name, dtype):
    page = (Path(__file__).parents[3] / "docs" / "accuracy.md").read_text()
    row = re.search(rf"^\| `{name}` +\| ([\d.]+) +\| ([\d.]+) +\|", page, re.MULTILINE)
    return float(row[1 + FLOATS.index(dtype)])


def every_function(hlo, x, y):
    return [hlo.apply(name, *[x, y][: 1 + (name in accuracy.BINARY)]) for name in accuracy.EXACT]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", accuracy.EXACT)
def test_error_is_within_the_documented_bound(name, dtype):
    count = 300 if "erf" in name and dtype == np.float64 else 10_000
    error, where = accuracy.worst_error(name, dtype, count, [HOST, BASELINE])
    assert error <= documented_bound(name, dtype), where


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_do_not_depend_on_the_number_of_lanes(dtype):
    with np.errstate(all="ignore"):
        x, y = accuracy.arguments("power", dtype, 500)
    expected = run(every_function, x, y, lanes=1)
    for lanes in (3, 13):
        for name, actual, wanted in zip(accuracy.EXACT, run(every_function, x, y, lanes=lanes), expected):
            assert_identical(actual, wanted, name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_reach_their_limits_and_never_pass_them(dtype):
    x = np.concatenate([np.linspace(-30, 30, 200_001), [-np.inf, -1e30, 1e30, np.inf]]).astype(dtype)
    ranges = {"tanh": (-1, 1), "chlo.erf": (-1, 1), "chlo.erfc": (0, 2), "logistic": (0, 1)}
    for (name, limits), y in zip(ranges.items(), run(lambda hlo, x: [hlo.apply(op, x) for op in ranges], x)):
        assert (y.min(), y.max()) == limits, name
        assert set(y[-4:]) == set(limits), name


@pytest.mark.parametrize("dtype", FLOATS)
def test_values_that_programs_count_on_are_exact(dtype):
    names = ["exponential", "cosine", "chlo.erfc", "logistic"]
    at_zero = run(lambda hlo, x: [hlo.apply(name, x) for name in names], np.zeros(1, dtype))
    assert [y[0] for y in at_zero] == [1, 1, 1, 0.5]
    cases = [(b, e) for b in range(-40, 41) for e in range(60) if abs(b) ** e <= 2 ** np.finfo(dtype).nmant]
    assert run_op("power", *np.array(cases, dtype).T).tolist() == [b**e for b, e in cases]
    whole = np.arange(-200, 200).astype(dtype)
    assert_identical(run_op("cbrt", whole**3), whole)


@pytest.mark.parametrize("cpu", ["skylake-avx512", "neoverse-n1"])
def test_other_cpus_need_no_library_but_libm(cpu):
    target = Target.named(cpu)
    for dtype in (np.float16, np.float64):
        unit = unit_of(block_of(every_function, dtype, dtype), 8, target)
        symbols = ObjectFile(compile_object(unit.text(), target)).symbols
        assert {s.name for s in symbols if s.is_global and not s.section} == {"sin", "cos", "tan", "fmod"}


def test_many_calls_share_one_definition():
    def chain(hlo, x):
        for _ in range(60):
            x = hlo.apply("tanh", x)
        return x

    expected = x = np.linspace(-2, 2, 9)
    for _ in range(60):
        expected = np.tanh(expected)
    np.testing.assert_allclose(run(chain, x, lanes=1)[0], expected, rtol=1e-14)
    assert len(unit_of(block_of(chain, np.float64), 1, HOST).functions) == 2
