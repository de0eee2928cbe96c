"""Importing plain StableHLO, and refusing what is no model."""

import numpy as np
import pytest

import befit
from befit import Error
from befit.dialects import func
from befit.formats import text
from befit.formats.bytecode import write_artifact, write_bytecode
from befit.importers import import_model
from befit.ir import DenseElementsAttr
from tests.support.mlir import spelled

PROGRAM = """
func.func @one(%x: tensor<2xi16>, %unused: tensor<f32>) -> tensor<2xi16> {
  %w = stablehlo.constant dense_resource<w> : tensor<2xi16>
  %s = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{replicated}"} : (tensor<2xi16>) -> tensor<2xi16>
  %y = stablehlo.add %s, %w : tensor<2xi16>
  return %y : tensor<2xi16>
}
func.func @two(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) { return %x, %x : tensor<f32>, tensor<f32> }
func.func private @hidden() { return }
{-# dialect_resources: {builtin: {w: "0x020000000100FEFF"}} #-}
"""


def paths(dictionaries):
    return [[step.value for step in each["tf_saved_model.index_path"].values] for each in dictionaries]


def test_public_functions_are_exported_with_flat_paths():
    one, two, hidden = func.functions(import_model(PROGRAM.encode()))
    assert (paths(func.argument_attributes(one)), paths(func.result_attributes(one))) == ([[0], [1]], [[]])
    assert paths(func.result_attributes(two)) == [[0], [1]]
    assert "tf_saved_model.exported_names" not in hidden.attributes
    assert [op.name for op in one.body] == ["stablehlo.constant", "stablehlo.add", "func.return"]
    assert np.array_equal(one.body.first.get("value", DenseElementsAttr).array, [1, -2])


def test_tuples_cross_as_nested_sequences():
    program = befit.compile(b"""
      !pair = tuple<tensor<i32>, tensor<i32>>
      func.func @main(%pair: !pair, %x: tensor<i32>) -> tuple<tensor<i32>, !pair> {
        %second = stablehlo.get_tuple_element %pair[1] : (!pair) -> tensor<i32>
        %sum = stablehlo.add %second, %x : tensor<i32>
        %all = stablehlo.tuple %sum, %pair : tuple<tensor<i32>, !pair>
        return %all : tuple<tensor<i32>, !pair>
      }""")
    assert program((1, 2), 10) == (12, (1, 2))


def test_every_form_of_a_module_imports_alike():
    module = text.parse(PROGRAM)
    before, expected = spelled(module), spelled(import_model(PROGRAM.encode()), False)
    saved_on_windows = b"\xef\xbb\xbf" + PROGRAM.replace("\n", "\r\n").encode()
    for source in (module, b"".join(write_bytecode(module)), b"".join(write_artifact(module)), saved_on_windows):
        assert spelled(import_model(source), False) == expected
    assert spelled(module) == before
    assert spelled(import_model(import_model(module)), False) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "is empty; expected a serialized jax.export"),
        (b"PK\3\4" + bytes(100), "not a model that befit knows"),
        (b"\x0b\xef\0\0", "already compiled"),
        (b"func.func private @f()", "no public function"),
        (PROGRAM.partition("{-#")[0].encode(), "resource 'w' is not in the file"),
        (PROGRAM.replace("FEFF", "").encode(), "2 bytes of the resource 'w' are not a tensor<2xi16>"),
        (b"module attributes {mhlo.num_replicas = 4 : i32} {}", "for 4 devices"),
        ("no/such/model.mlir", "cannot read no/such/model.mlir"),
        (len, "not a builtin_function_or_method"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(Error, match=message):
        import_model(source)


def test_the_models_of_torch_mlir(corpora):
    for path in sorted((corpora / "torch").glob("*.mlirbc")):
        module = import_model(path)
        assert spelled(module, False) == spelled(import_model(path.with_suffix(".mlir")), False)
        assert {op.name.partition(".")[0] for op in module.walk()} == {"builtin", "func", "stablehlo"}
