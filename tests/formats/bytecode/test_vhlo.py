"""VHLO artifacts of every release, in both directions."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jax._src.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

from befit import Error
from befit.dialects.vhlo import versions
from befit.formats import text
from befit.formats.bytecode import read_bytecode, write_artifact
from befit.ir import I32, DenseElementsAttr, DictionaryAttr, IntegerAttr
from tests.support.mlir import bytecode_of, parse_with_llvm23, printed, spelled, written

JAXLIB = tuple(map(int, stablehlo.get_current_version().split(".")))

PROGRAM = """
func.func @main(%x: tensor<1x8x8x2xf32> {jax.name = "x"}, %k: tensor<3x3x2x4xf32>, %i: tensor<2x1xi32>)
    -> tensor<2x4xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %bits = stablehlo.constant dense<[true, false, true, true, false, false, true, false, true]> : tensor<9xi1>
  %c = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
    window = {stride = [2, 2], pad = [[0, 1], [0, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x8x8x2xf32>, tensor<3x3x2x4xf32>) -> tensor<1x4x4x4xf32>
  %r = stablehlo.reduce(%c init: %zero) applies stablehlo.add across dimensions = [0, 1]
    : (tensor<1x4x4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
  %d = stablehlo.dot_general %r, %r, contracting_dims = [1] x [0], precision = [HIGHEST, DEFAULT]
    : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %e = func.call @helper(%d) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %g = "stablehlo.gather"(%e, %i) {slice_sizes = array<i64: 1, 4>, dimension_numbers = #stablehlo.gather<
    offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
    : (tensor<4x4xf32>, tensor<2x1xi32>) -> tensor<2x4xf32>
  return %g : tensor<2x4xf32>
}
func.func private @helper(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %e = stablehlo.exponential %x : tensor<4x4xf32>
  %y = stablehlo.custom_call @mine(%e) {called_computations = [@helper]} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
"""


def artifact(module, target=None, **options):
    return b"".join(write_artifact(module, target, **options))


def upgraded_by_jaxlib(data):
    return printed(stablehlo.deserialize_portable_artifact(mlir.make_ir_context(), data), locations=False)


def printed_by_iree(data):
    tool = Path(sys.executable).with_name("iree-opt")
    return subprocess.run([tool, "--mlir-print-op-generic"], input=data, capture_output=True, check=True).stdout


def artifacts(corpora):
    paths = sorted((corpora / "stablehlo" / "vhlo").glob("*.bc"))
    assert len(paths) == 32
    return [(path, path.name.split(".")[1].replace("_", ".")) for path in paths]


def without_spelled_defaults(module):
    """The texts spell out a few defaults that an artifact cannot tell from their absence."""
    default_accuracy = text.parse_attribute(
        "#stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<DEFAULT>>"
    )
    defaults = {
        "api_version": IntegerAttr(1, I32),
        "backend_config": DictionaryAttr(()),
        "result_accuracy": default_accuracy,
    }
    for op in module.walk():
        op.attributes = {name: value for name, value in op.attributes.items() if defaults.get(name) is not value}
    return module


def test_every_artifact_reads_as_its_text(corpora):
    for path, _ in artifacts(corpora):
        expected = without_spelled_defaults(text.parse(path.with_suffix("").read_text(), path.name))
        assert spelled(read_bytecode(path.read_bytes()), False) == spelled(expected, False), path


def test_what_we_write_for_a_target_is_what_stablehlo_wrote(corpora):
    for path, target in artifacts(corpora):
        theirs = path.read_bytes()
        ours = artifact(read_bytecode(theirs), target)
        assert ours[:20] == theirs[:20], "the format version and the producer"
        judge = upgraded_by_jaxlib if versions.parse(target) <= JAXLIB else printed_by_iree
        assert judge(ours) == judge(theirs), path


@pytest.mark.parametrize("target", ["0.9.0", "0.10.0", "0.13.0", "0.14.0", "1.0.0", "1.6.0", "1.15.0"])
def test_jaxlib_and_befit_read_each_other(target):
    module, real = text.parse(PROGRAM), parse_with_llvm23(PROGRAM)
    before = spelled(module)
    assert upgraded_by_jaxlib(artifact(module, target)) == printed(real, locations=False)
    assert spelled(module) == before
    assert spelled(read_bytecode(stablehlo.serialize_portable_artifact(real, target)), False) == spelled(module, False)


def test_stablehlo_in_its_own_encoding_passes_both_ways():
    module, real = text.parse(PROGRAM), parse_with_llvm23(PROGRAM)
    assert spelled(read_bytecode(bytecode_of(real)), False) == spelled(module, False)
    assert printed(parse_with_llvm23(written(module)), False) == printed(real, False)


@pytest.mark.parametrize(
    ("line", "target", "message"),
    [
        ("%0 = stablehlo.tan %x : tensor<f32>", "1.3.0", r"f.mlir:2:.*'stablehlo.tan'.* 1.3.0: the op came with 1.4.0"),
        ("%0 = stablehlo.convert %x : (tensor<f32>) -> tensor<i2>", "1.1.0", "the type i2 came with 1.2.0"),
        ("%0 = stablehlo.convert %x : (tensor<f32>) -> tensor<i3>", "1.20.0", "uses the type i3"),
        ("%0 = chlo.erf %x : tensor<f32> -> tensor<f32>", "1.20.0", "'chlo.erf' is not an op of StableHLO"),
        (
            '%0 = "stablehlo.log"(%x) {result_accuracy = #stablehlo.result_accuracy<'
            "mode = #stablehlo.result_accuracy_mode<HIGHEST>>} : (tensor<f32>) -> tensor<f32>",
            "1.9.0",
            "its 'result_accuracy' came with 1.10.0",
        ),
        (
            "stablehlo.custom_call @f() {api_version = 4 : i32, backend_config = {a = 1}} : () -> ()",
            "1.2.0",
            "dictionary .* came with 1.3.0",
        ),
        ("", "1.21.0", "from 0.9.0 to 1.20.0"),
        ("", "latest", "not 'latest'"),
    ],
)
def test_what_a_target_lacks_is_named(line, target, message):
    module = text.parse(f"func.func @f(%x: tensor<f32>) {{\n{line}\nreturn }}", "f.mlir")
    with pytest.raises(Error, match=message):
        artifact(module, target)


def test_an_op_of_a_later_release_is_refused_by_name():
    data = artifact(text.parse(PROGRAM)).replace(b"reduce_v1", b"reduce_v7")
    with pytest.raises(Error, match=r"'vhlo\.reduce_v7' is newer than StableHLO 1\.20\.0"):
        read_bytecode(data)


def test_the_newest_artifact_that_jaxlib_writes_is_read():
    data = stablehlo.serialize_portable_artifact(parse_with_llvm23(PROGRAM), stablehlo.get_current_version())
    assert (b"dot_general_v3" in data) == (JAXLIB >= (1, 26, 0))
    assert spelled(read_bytecode(data), False) == spelled(text.parse(PROGRAM), False)


def test_a_mixed_module_comes_back_as_it_was():
    module = text.parse("""
      "mine.global"() {sym_name = "g", value = dense<1.0> : tensor<2xf32>} : () -> ()
      func.func @f(%list: !mine.list, %x: tensor<2xf32> {mine.variable = @g, mine.flag}) -> tensor<2xf32> {
        %0 = "mine.get"(%list, %x) {at = array<i64: 1>} : (!mine.list, tensor<2xf32>) -> tensor<2xf32>
        %1 = stablehlo.add %0, %x : tensor<2xf32>
        %2 = chlo.erf %1 : tensor<2xf32> -> tensor<2xf32>
        return %2 : tensor<2xf32>
      }""")
    data = artifact(module, mixed=True)
    assert b"add_v1" in data
    assert spelled(read_bytecode(data)) == spelled(module)


def test_large_constants_are_not_copied():
    weights = np.arange(1 << 16, dtype=np.float32)
    module = text.parse("func.func @f() { %0 = stablehlo.constant dense<0.0> : tensor<65536xf32>\n return }")
    module.body.first.body.first.attributes["value"] = DenseElementsAttr.of(weights)
    assert any(np.shares_memory(np.frombuffer(chunk, np.uint8), weights) for chunk in write_artifact(module))


def test_rare_types_and_attributes_pass_in_both_encodings():
    module = text.parse("""
      func.func private @f(
        tensor<4x!quant.uniform<u8:f32, 0.5:3>>, tensor<2x!quant.uniform<i4<-7:7>:f16:0, {0.5:1, 2.0}>>,
        tensor<?xcomplex<f64>, #stablehlo.bounds<9>>, tuple<!stablehlo.token, tensor<*xf8E8M0FNU>>, memref<2xui2>,
        !stablehlo.future<tensor<f32>>
      ) attributes {t.groups = #stablehlo.replica_group_mesh_axes<
        mesh = #stablehlo.mesh<axes=[<name = "x", size = 4>], device_ids=dense<[3, 2, 1, 0]> : tensor<4xi64>>,
        axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>]>}""")
    for data in (artifact(module), written(module)):
        assert b"uniform" not in data and b"#stablehlo" not in data
        assert spelled(read_bytecode(data)) == spelled(module)
    assert printed_by_iree(written(module)) == printed_by_iree(spelled(module).encode())
    assert b"#vhlo.sub_axis_info_v1<pre_size = 1, size = 2>" in printed_by_iree(artifact(module))


def test_the_attributes_of_every_op_pass_in_stablehlos_own_encoding(corpora):
    source = (corpora / "stablehlo" / "vhlo" / "stablehlo_legalize_to_vhlo.1_20_0.mlir").read_bytes()
    module, tool = text.parse(source), Path(sys.executable).with_name("iree-opt")
    theirs = subprocess.run([tool, "--emit-bytecode"], input=source, capture_output=True, check=True).stdout
    assert printed_by_iree(written(module)) == printed_by_iree(source)
    assert printed_by_iree(written(read_bytecode(theirs))) == printed_by_iree(source)
    assert "opaque" not in read_bytecode(theirs).metadata


@pytest.mark.parametrize("generic", [False, True])
def test_vhlo_as_text_is_refused_with_what_to_do(generic):
    dump = parse_with_llvm23(artifact(text.parse(PROGRAM), "1.0.0")).operation.get_asm(print_generic_op_form=generic)
    with pytest.raises(Error, match=r"VHLO as text.*give the artifact itself"):
        text.parse(dump)
