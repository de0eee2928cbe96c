"""The kernels at other vector widths, which run here, and for other CPUs, which only compile."""

import dataclasses

import numpy as np
import pytest

from befit.codegen.target import Target
from befit.dialects.stablehlo.attributes import ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import TRUE
from befit.runtime.elf import ObjectFile
from tests.codegen.arithmetic.lanes import BASELINE, HOST
from tests.codegen.library.kernels import assert_near, kernel_of, normal, object_of, run_kernel
from tests.codegen.library.test_cumulative import scan
from tests.codegen.library.test_fft import fft
from tests.codegen.library.test_linear_algebra import positive
from tests.codegen.library.test_sort import by_jax


class Wide(Target):
    vector_bytes = 64


def scatter_rows(hlo, x, indices, updates):
    hlo.scatter([x], indices, [updates], ScatterDimensions((1,), (0,), (), (), (0,), 1), Hlo.add)


X = normal(np.random.default_rng(0), (6, 300), "f4")
CASES = {
    "scatter": (scatter_rows, X, np.array([1, 4, 1]), X[:3]),
    "sort": (lambda hlo, x: hlo.sort([x], 1, by_jax), X),
    "sum along rows": (scan(1, Hlo.add), X, np.zeros((), "f4")),
    "sum down columns": (scan(0, Hlo.add, backwards=True), X.reshape(-1, 3), np.zeros((), "f4")),
    "fft": (fft("RFFT", (6, 300)), X),
    "cholesky": (lambda hlo, a: hlo.single("cholesky", a, lower=TRUE), positive(21, "f4")),
}


@pytest.mark.parametrize("name", CASES)
def test_every_target(name):
    build, *arrays = CASES[name]
    kernel = kernel_of(build, *arrays)
    (expected,) = run_kernel(kernel, arrays)
    for target in (BASELINE, Wide(*dataclasses.astuple(HOST))):
        assert_near(run_kernel(kernel, arrays, target)[0], expected, 10)
    for cpu in ("skylake-avx512", "neoverse-n1"):
        symbols = ObjectFile(object_of(kernel, Target.named(cpu))).symbols
        assert {s.name for s in symbols if s.is_global and not s.section} <= {"memcpy", "memmove", "memset"}
