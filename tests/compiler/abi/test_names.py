import pytest

import befit

COUNTER = """
util.global private mutable @VARIABLE = dense<10> : tensor<i32>
func.func @SYMBOL(%x: tensor<i32> {tf_saved_model.index_path = [0]}, %old: tensor<i32> {befit.variable = @VARIABLE})
    -> (tensor<i32> {tf_saved_model.index_path = []}, tensor<i32> {befit.variable = @VARIABLE})
    attributes {tf_saved_model.exported_names = ["EXPORTED"]} {
  %new = stablehlo.add %old, %x : tensor<i32>
  return %new, %new : tensor<i32>, tensor<i32>
}"""


@pytest.mark.parametrize(
    ("variable", "symbol", "exported"),
    [
        ("add", "f", "add"),
        ("kernels", "f", "add"),
        ("total", "kernels", "add"),
        ("total", "kernels", "kernels"),
        ("kernels", "kernels_0", "kernels"),
    ],
)
def test_any_names_work(variable, symbol, exported, tmp_path):
    source = COUNTER.replace("VARIABLE", variable).replace("SYMBOL", symbol).replace("EXPORTED", exported)
    program = befit.compile(source.encode())
    assert list(program) == [exported] and program(1) == 11
    program.save(tmp_path / "counter.bef")
    assert befit.load(tmp_path / "counter.bef")[exported](2) == 13


def test_a_function_of_open_sizes_may_be_named_kernels():
    program = befit.compile(b"""func.func @kernels(%x: tensor<?xi32>) -> tensor<?xi32> {
      %y = stablehlo.add %x, %x : tensor<?xi32>
      return %y : tensor<?xi32> }""")
    assert program["kernels"]([1, 2, 3]).tolist() == [2, 4, 6]
