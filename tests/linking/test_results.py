"""A library gives the bits that Python does. `python -m tests.linking.matrix` has the large models and more
compilers."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.api.test_data_sizes import COUNTED, DOUBLED, EITHER
from tests.linking.programs import assert_same_bits, scipy_as_lapack
from tests.models import COUNTER, exported, floats, layer, symbolic


def two_loops(x):
    return [lax.fori_loop(0, 30_000, lambda _, y, rate=rate: y + rate * jnp.sin(y), x) for rate in (1e-4, 2e-4)]


def mixed(given, scale):
    return {"a": given["z"] * scale, "b": (given["flags"], given["half"] + 1), "none": given["z"][:0], "again": scale}


MIXED = {"z": floats(3) + 1j * floats(3), "flags": floats(40) > 0, "half": floats(5).astype("float16")}, np.float32(2)
KERNEL = floats(3, 3, 64, 64)

CASES = {
    "fixed": lambda: (layer(), [("main", floats(4, 48))], {}),
    "open": lambda: (layer("n"), [("main", floats(n, 48)) for n in (1, 700, 3)], {"shapes": [{"n": 3}]}),
    "several CPUs": lambda: (
        layer("300", 200, 200),
        [("main", floats(300, 200))],
        {"cpu": ["x86-64", "host", "x86-64-v4"]},
    ),
    "narrow": lambda: (layer("n", 128, 64), [("main", floats(5, 128))], {"weights": "int4"}),
    "waves": lambda: (exported(two_loops, floats(4)), [("main", floats(4))], {}),
    "nests and types": lambda: (exported(mixed, *MIXED), [("main", *MIXED)], {}),
    "variables": lambda: (COUNTER, [("add", [1, 2]), ("read",), ("add", [5, 5]), ("read",)], {}),
    "only some shapes": lambda: (
        exported(jnp.linalg.cholesky, symbolic("n, n")),
        [("main", np.eye(8) + 0.5)],
        {"shapes": [{"n": 8}]},
    ),
    "a size from data": lambda: (COUNTED, [("main", [n], 0.5) for n in (0, 5, 100_000)], {}),
    "a growing loop": lambda: (DOUBLED, [("main", floats(3), times) for times in (0, 4)], {}),
    "branches": lambda: (EITHER, [("main", floats(3), floats(5), first) for first in (True, False)], {}),
    "winograd": lambda: (
        exported(lambda x: lax.conv(x, KERNEL.transpose(2, 3, 0, 1), (1, 1), "SAME"), floats(1, 64, 20, 20)),
        [("main", floats(1, 64, 20, 20))],
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_bits_are_the_same(case, tmp_path):
    source, calls, options = CASES[case]()
    assert_same_bits(source, calls, tmp_path, **options)


def test_a_model_that_calls_lapack(tmp_path):
    x = floats(60, 60)
    model = exported(lambda x: (jnp.linalg.eigvals(x), jnp.linalg.svd(x)[1]), x)
    assert_same_bits(model, [("main", x)], tmp_path, *scipy_as_lapack(tmp_path))


def test_a_cache_that_is_updated_in_place(tmp_path):
    text = b"""util.global private mutable @cache = dense<0.0> : tensor<500x8xf32>
    func.func @write_(%row: tensor<1x8xf32> {tf_saved_model.index_path = [0]},
    %at: tensor<i32> {tf_saved_model.index_path = [1]},
        %old: tensor<500x8xf32> {befit.variable = @cache})
        -> (tensor<8x8xf32> {tf_saved_model.index_path = []}, tensor<500x8xf32> {befit.variable = @cache})
        attributes {tf_saved_model.exported_names = ["write"]} {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %new = stablehlo.dynamic_update_slice %old, %row, %at, %zero
        : (tensor<500x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<500x8xf32>
      %head = stablehlo.slice %new [0:8, 0:8] : (tensor<500x8xf32>) -> tensor<8x8xf32>
      return %head, %new : tensor<8x8xf32>, tensor<500x8xf32> }"""
    assert_same_bits(text, [("write", floats(1, 8, seed=at), at) for at in (0, 3, 5)], tmp_path)
