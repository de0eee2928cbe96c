import numpy as np
import pytest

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
