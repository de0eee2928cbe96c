import numpy as np

import befit
from tests.models import run_python

DIVIDES_A_SLICE = b"""
func.func @main(%x: tensor<8xi64>, %y: tensor<5xi64>, %n: tensor<i32>) -> tensor<5xi64> {
  %part = stablehlo.slice %x [0:5] : (tensor<8xi64>) -> tensor<5xi64>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %end:2 = stablehlo.while(%i = %one, %a = %part) : tensor<i32>, tensor<5xi64> cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %quotient = stablehlo.divide %a, %y : tensor<5xi64>
    stablehlo.return %next, %quotient : tensor<i32>, tensor<5xi64>
  }
  return %end#1 : tensor<5xi64>
}"""


def test_the_lanes_that_fill_up_a_vector_do_not_trap_a_division():
    x = np.int64([1, 2, 3, 4, 5, *[-(2**63)] * 3])
    result = befit.compile(DIVIDES_A_SLICE)(x, np.full(5, -1), np.int32(4))
    np.testing.assert_array_equal(result, -x[:5])


def test_three_integers_narrowed_to_bytes_compile_for_aarch64():
    """In a process of its own, since LLVM would abort it."""
    script = """
        import befit
        befit.compile(b'''func.func @main(%x: tensor<3xi64>) -> tensor<3xi8> {
          %y = stablehlo.convert %x : (tensor<3xi64>) -> tensor<3xi8>
          return %y : tensor<3xi8>
        }''', cpu="neoverse-n1")
        print("compiled")
    """
    assert run_python(script) == "compiled"


def test_masks_added_to_vectors_that_are_filled_up_compile_for_avx512():
    """`nonzero` rounds a quotient down by such a sum. In a process of its own, since LLVM would never return."""
    script = """
        import signal
        import jax, jax.numpy as jnp, numpy as np
        import befit

        signal.alarm(120)
        jax.config.update("jax_enable_x64", True)
        matrix = np.arange(40, dtype=np.float32).reshape(8, 5) % 7
        for size in 20, 24, 28:
            def entries(m):
                places = jnp.nonzero(m, size=size)
                return m[places], *(place.astype(np.int32) for place in places)

            exported = jax.export.export(jax.jit(entries))(matrix)
            befit.compile(exported, cpu="icelake-server")
            places = [place[:size] for place in np.nonzero(matrix)]
            np.testing.assert_array_equal(befit.compile(exported)(matrix), [matrix[tuple(places)], *places])
        print("right")
    """
    assert run_python(script) == "right"
