import numpy as np
import pytest

import befit
from befit import reference
from befit.importers import import_model

SOLVE = """
func.func @main(%a: tensor<2x2xf64>, %b: tensor<2x1xf64>) -> tensor<2x1xf64> {
  %no = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %n = stablehlo.constant dense<2> : tensor<i32>
  %alpha = stablehlo.constant dense<3.0> : tensor<f64>
  %l:2 = stablehlo.custom_call @lapack_dpotrf(%one, %one, %n, %a)
    : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<i32>)
  %x = stablehlo.custom_call CALL
  return %x : tensor<2x1xf64>
}"""
WITH_OPERANDS = f"""@blas_dtrsm(%one, %one, %one, %no, %n, %one, %one, %alpha, %l#0, %b)
    : ({"tensor<i32>, " * 7}tensor<f64>, tensor<2x2xf64>, tensor<2x1xf64>) -> tensor<2x1xf64>"""
WITH_ALPHA = """@lapack_dtrsm_ffi(%l#0, %b, %alpha)
    {mhlo.backend_config = {diag = 78 : ui8, side = 76 : ui8, trans_x = 84 : ui8, uplo = 76 : ui8}}
    : (tensor<2x2xf64>, tensor<2x1xf64>, tensor<f64>) -> tensor<2x1xf64>"""


@pytest.mark.parametrize("call", [WITH_OPERANDS, WITH_ALPHA], ids=["operands", "alpha"])
def test_old_calls_become_todays(call):
    module = import_model(SOLVE.replace("CALL", call).encode())
    calls = [(op.string("call_target_name"), len(op.operands)) for op in module.walk() if op.name.endswith("_call")]
    assert calls == [("lapack_dpotrf_ffi", 1), ("lapack_dtrsm_ffi", 2)]
    a, b = np.array([[4.0, 2], [2, 10]]), np.array([[1.0], [2]])
    np.testing.assert_allclose(
        reference.run(module, "main", [a, b])[0], np.linalg.solve(np.linalg.cholesky(a).T, 3 * b)
    )


SYMBOLIC = """
func.func @main(%a: tensor<?x?xf64>) -> tensor<?x?xf64> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %n = stablehlo.get_dimension_size %a, dim = 0 : (tensor<?x?xf64>) -> tensor<i32>
  %square = stablehlo.broadcast_in_dim %n, dims = [] : (tensor<i32>) -> tensor<2xi32>
  %scalar = stablehlo.constant dense<> : tensor<0xi32>
  %l:2 = stablehlo.custom_call @lapack_dpotrf(%one, %one, %n, %a, %square, %scalar)
    {indices_of_shape_operands = dense<[4, 5]> : tensor<2xi64>}
    : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<?x?xf64>, tensor<2xi32>, tensor<0xi32>)
    -> (tensor<?x?xf64>, tensor<i32>)
  return %l#0 : tensor<?x?xf64>
}"""


def test_an_old_call_keeps_the_shapes_of_its_results():
    a = np.array([[4.0, 2], [2, 10]])
    np.testing.assert_allclose(np.tril(befit.compile(SYMBOLIC.encode())(a)), np.linalg.cholesky(a))


def test_the_shape_operand_of_a_solve_is_not_taken_for_its_scale():
    jax = pytest.importorskip("jax")
    batch, size = jax.export.symbolic_shape("b, n")
    specs = [jax.ShapeDtypeStruct((batch, size, columns), np.float32) for columns in (size, 3)]
    program = befit.compile(jax.export.export(jax.jit(jax.numpy.linalg.solve))(*specs))
    random = np.random.default_rng(0)
    a, b = random.random((2, 4, 4), np.float32) + 4 * np.eye(4, dtype=np.float32), random.random((2, 4, 3), np.float32)
    np.testing.assert_allclose(program(a, b), np.linalg.solve(a, b), atol=1e-6)
