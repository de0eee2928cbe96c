"""`weights=`, as a user meets it."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax

import befit
from befit.api import programs
from befit.dialects.packing import INT4, INT8, UINT4, words_of
from tests.importers.onnx.models import model_of
from tests.models import befit_command, bytes_beside_code, exported, floats, saved, symbolic

ERRORS = {"bfloat16": 0.004, "int8": 0.025, "int4": 0.2}
BYTES = {"bfloat16": 2.4, "int8": 1.13, "int4": 0.6}
"""For each weight, with what fills up its panels and blocks."""
WIDTHS = pytest.mark.parametrize("width", ERRORS)
W, TABLE, STACK = floats(256, 400) / 16, floats(1100, 128), floats(3, 192, 192) / 14


def error(found, wanted):
    return np.linalg.norm(np.float64(found) - np.float64(wanted)) / np.linalg.norm(np.float64(wanted))


def convolve(x):
    return lax.conv_general_dilated(x, floats(80, 128, 3, 3), (2, 1), "SAME", rhs_dilation=(1, 2))


CASES = {
    "a layer": (lambda x: jnp.tanh(x @ W), floats(5, 256), W.size),
    "one row": (lambda x: x @ W, floats(256), W.size),
    "on the left": (lambda x: W.T @ x, floats(256, 7), W.size),
    "heads": (lambda x: jnp.einsum("bdh,hnd->nb", x, W.reshape(8, 200, 64)), floats(3, 64, 8), W.size),
    "in half precision": (lambda x: x.astype("float16") @ jnp.asarray(W).astype("float16"), floats(5, 256), W.size),
    "a convolution": (convolve, floats(2, 128, 9, 8), 80 * 128 * 9),
    "a table": (lambda i: jnp.asarray(TABLE).at[i].get(mode="clip"), np.int32([[0, 17], [1099, 5000]]), TABLE.size),
    "one row of a table": (lambda i: jnp.asarray(TABLE)[i], np.int32(33), TABLE.size),
    "in a loop": (
        lambda x: lax.fori_loop(0, 20, lambda _, y: y + jnp.tanh(x @ W @ W.T + y) / 99, x),
        floats(4, 256),
        2 * W.size,
    ),
    "layers in a scan": (lambda x: lax.scan(lambda y, w: (y + y @ w, None), x, STACK)[0], floats(2, 192), STACK.size),
}


@WIDTHS
@pytest.mark.parametrize("case", CASES)
def test_weights_shrink_and_results_stay_near(case, width, tmp_path, monkeypatch):
    function, x, count = CASES[case]
    program = befit.load(saved(exported(function, x), tmp_path / "m.bef", weights=width))
    file = program.default._model.file
    assert len(file.weights) + len(file.builds[0].constants[0]) <= BYTES[width] * count + 2000
    found = program(x)
    assert 0 < error(found, function(x)) < ERRORS[width]
    again = programs.rebuild(file, file.builds[0].scope)
    assert len(again.constants[0]) == len(file.builds[0].constants[0])
    monkeypatch.setattr(file, "builds", [])
    np.testing.assert_array_equal(
        befit.Program(programs.CompiledProgram(programs.Model(file, programs.rebuild, 1, True)))(x), found
    )


@pytest.mark.parametrize(("width", "size"), [(None, 4), ("bfloat16", 2), ("int8", 1.07), ("int4", 1.07)])
@pytest.mark.parametrize("count", ["n", "1"])
def test_a_tied_table_is_stored_once(width, size, count, tmp_path):
    def scores(ids):
        table = jnp.asarray(TABLE)
        return jnp.einsum("nd,vd->nv", jnp.tanh(table[ids]), table)

    path, ids = saved(exported(scores, symbolic(count, np.int32)), tmp_path / "m.bef", weights=width), np.int32([1077])
    assert bytes_beside_code(path) < size * TABLE.size + 20_000
    assert error(befit.load(path, compile=False)(ids), scores(ids)) < ERRORS["int8" if width else "bfloat16"]


@WIDTHS
def test_a_row_does_not_depend_on_its_batch_or_the_threads(width, tmp_path):
    path, x = saved(exported(lambda x: x @ W, symbolic("n, 256")), tmp_path / "m.bef", weights=width), floats(70, 256)
    whole = befit.load(path, threads=3, compile=False)(x)

    np.testing.assert_allclose(befit.load(path, threads=1)(x[69:]), whole[69:], atol=1e-5 * (width == "bfloat16"))


@WIDTHS
def test_zero_huge_and_missing_activations(width):
    x = floats(7, 256) * np.float32([[0], [1e36], [1e-30], [1], [1], [1], [1e-42]])
    x[3, 40], x[4, 41] = np.nan, np.inf
    found, wanted = befit.compile(exported(lambda x: x @ W, x), weights=width)(x), x @ W
    assert not found[0].any() and np.isnan(found[3]).all() and np.abs(found[6]).max() < 1e-36
    assert max(error(found[row], wanted[row]) for row in (1, 2, 5)) < ERRORS[width]
    assert ((found[4] == wanted[4]) | (np.isnan(found[4]) & (np.abs(W[41]) < 0.02))).all()


def test_weights_that_other_ops_read_stay_wide():
    mask = np.where(floats(80, 80) > 0, 0, -np.inf).astype(np.float32)

    def function(x):
        return x[:80, :80] + mask, x @ (w := jnp.asarray(W)), x.T @ x[:, :1] * w

    x = floats(90, 256)
    for found, wanted in zip(*(befit.compile(exported(function, x), weights=width)(x) for width in ("int4", None))):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("packing", [INT8, INT4, UINT4])
def test_any_other_reader_of_narrow_weights_gets_them_widened(packing):
    levels, scales = np.arange(16 * 64).reshape(16, 64) * 7 % 2**packing.bits, np.float32([[0.5, -3]] * 16)
    words = words_of(packing, levels.astype(np.uint8), scales, np.uint8([[3, 15]] * 16)).T
    type = f"tensor<1x1x1x1x{packing.words}x16xi32>"
    text = f"""func.func @main(%words: {type}) -> tensor<1x13x1x50xf32> {{
      %0 = stablehlo.custom_call @befit.widen(%words) : ({type}) -> tensor<1x13x1x50xf32>
      return %0 : tensor<1x13x1x50xf32> }}"""
    wanted = (levels - (np.repeat([3, 15], 32) if packing is UINT4 else packing.offset)) * scales.repeat(32, 1)
    np.testing.assert_array_equal(
        befit.compile(text.encode())(words[None, None, None, None])[0, :, 0], wanted[:13, :50]
    )


def test_members_of_an_ensemble_share_the_narrow_weights(checked_rewrites):
    def member(x):
        return lax.while_loop(lambda y: y[0] < 5, lambda y: y.at[0].add(1) + jnp.tanh(y @ W[:64, :64]) / 99, x)

    x = floats(64, 64)
    for width in "int8", "int4":
        assert error(befit.compile(exported(jax.vmap(member), x), weights=width)(x), jax.vmap(member)(x)) < 0.05
    assert "narrow_weights.widen_in_full" not in checked_rewrites.checked


@WIDTHS
@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
def test_a_weight_that_is_no_number_is_refused(width, number):
    weights = W.copy()
    weights[200, 7] = number
    with pytest.raises(befit.Error, match=r"test_narrowing.py.*256x400.*an infinity, a NaN"):
        befit.compile(exported(lambda x: x @ weights, symbolic("n, 256")), weights=width)


@pytest.mark.parametrize(
    "way", [lambda **options: befit.compile(b"", **options), lambda **options: befit.jit(abs, **options)]
)
def test_bad_options_are_refused(way):
    with pytest.raises(befit.Error, match="must be 'bfloat16', 'int8' or 'int4', got 'int3'"):
        way(weights="int3")
    with pytest.raises(befit.Error, match="exact forbids"):
        way(weights="int8", exact=True)


def test_jit_narrows_what_the_function_closes_over():
    fast, x = befit.jit(lambda x: x @ W, weights="int4"), floats(3, 256)
    assert ERRORS["int8"] < error(fast(x), x @ W) < ERRORS["int4"]
    np.testing.assert_array_equal(fast.program(x)(x), fast(x))
    assert error(jax.jit(lambda x: fast(x) + 1)(x), x @ W + 1) < 1e-5


def test_a_graph_with_open_sizes_narrows_from_the_command_line(tmp_path):
    text = "g (float[n, 256] x) => (float[n, 400] y) { y = Gemm <transB = 1> (x, w) }"
    (tmp_path / "m.onnx").write_bytes(model_of(text, w=W.T.copy()).SerializeToString())
    assert befit_command("compile", tmp_path / "m.onnx", "-o", path := tmp_path / "m.bef", "--weights", "int4")[0] == 0
    assert bytes_beside_code(path) < 0.7 * W.size
    assert befit.load(path, compile=False)(floats(0, 256))["y"].shape == (0, 400)
    assert error(befit.load(path, compile=False)(x := floats(3, 256))["y"], x @ W) < ERRORS["int4"]


def test_check_names_the_weight_that_costs_most(tmp_path):
    def function(x):
        return {"y": x @ W / 50 + x @ floats(256, 128) @ floats(128, 400, seed=1) / 1e5}

    (model := tmp_path / "m.jaxexport").write_bytes(exported(function, floats(4, 256)).serialize())
    status, text, _ = befit_command("check", model, "--weights", "int4")
    _, result, count, worst, *others = text.splitlines()
    assert status == 0 and result.endswith("results/y") and 0.05 < float(result.split()[0]) < 0.1
    assert "3 narrowed weights" in count and "f32[256, 400] at" in worst and "test_narrowing.py" in worst
    assert all(0 < float(line.split()[0]) < float(worst.split()[0]) / 5 for line in others)
    assert "over the tolerance" in befit_command("check", model, "--weights", "int4", "--tolerance", "0.01")[2]


QUANTISED = {
    "pairs around a product": "a = QuantizeLinear (x, s, z) b = DequantizeLinear (a, s, z) "
    "c = DequantizeLinear <axis = 1> (w, ws, wz) y = MatMul (b, c)",
    "dynamic": "a, t, u = DynamicQuantizeLinear (x) b = MatMulInteger (a, w, u, wz) "
    "c = Cast <to = 1> (b) y = Mul (c, t)",
    "linear": "a = QuantizeLinear (x, s, z) b = QLinearMatMul (a, s, z, w, ws, wz, large, z) y = Cast <to = 1> (b)",
    "padded convolution": "a = QuantizeLinear (x, s, z) b = DequantizeLinear (a, s, z) r = Reshape (b, image) "
    "c = DequantizeLinear <axis = 0> (k, ws, wz) y = Conv <pads = [1, 2]> (r, c)",
    "four bits": "y = com.microsoft.MatMulNBits <K = 96, N = 50, bits = 4, block_size = 32, accuracy_level = 4> "
    "(x, nibbles, steps, zeros)",
}


@pytest.mark.parametrize("case", QUANTISED)
def test_onnx_models_that_arrive_quantised_run_in_integers(case, checked_rewrites):
    rng = np.random.default_rng(0)
    shapes = {"w": (96, 50), "wz": 50, "k": (50, 32, 3), "nibbles": (50, 3, 16), "zeros": (50, 2)}
    weights = {name: rng.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    weights |= {"s": np.float32(0.03), "z": np.uint8(120), "ws": np.abs(floats(50)) / 99, "large": np.float32(0.9)}
    weights |= {"steps": floats(150), "image": np.int64([-1, 32, 3])}
    model, x = model_of(f"g (float[n, 96] x) => (float[] y) {{ {QUANTISED[case]} }}", **weights), floats(5, 96)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    assert error(befit.compile(model)(x)["y"], wanted) < (1e-3 if case in ("four bits", "linear") else 1e-6)
    assert any(name.startswith(("integers.", "narrow_weights.multiply")) for name in checked_rewrites.fired)


def test_stablehlo_quantised_types_run_in_integers(checked_rewrites):
    left, right = "tensor<4x32x!quant.uniform<i8:f32, 0.05:3>>", "tensor<32x16x!quant.uniform<i8:f32, 0.02>>"
    result = "tensor<4x16x!quant.uniform<i8:f32, 0.3:-1>>"
    text = f"""func.func @main(%x: tensor<4x32xf32>, %w: tensor<32x16xf32>) -> tensor<4x16xf32> {{
      %a = stablehlo.uniform_quantize %x : (tensor<4x32xf32>) -> {left}
      %b = stablehlo.uniform_quantize %w : (tensor<32x16xf32>) -> {right}
      %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({left}, {right}) -> {result}
      %y = stablehlo.uniform_dequantize %c : ({result}) -> tensor<4x16xf32>
      return %y : tensor<4x16xf32> }}""".encode()
    x, w = floats(4, 32), floats(32, 16, seed=1)
    found = befit.compile(text)(x, w)
    assert "integers.multiply_bytes" in checked_rewrites.checked
    np.testing.assert_array_equal(found, befit.compile(text, exact=True)(x, w))


@pytest.mark.parametrize("shape", ["1, 30, 30, 96", "n, 30, 30, 96"])
def test_winograd_kernels_are_made_at_load(shape, tmp_path):
    kernel, x = floats(3, 3, 96, 100) / 30, floats(1, 30, 30, 96)

    def function(x):
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    path = saved(exported(function, symbolic(shape)), tmp_path / "m.bef")
    program = befit.load(path, compile=False)
    assert program.default._model.file.builds[0].recipes and path.stat().st_size < 2.6 * kernel.nbytes
    assert error(program(x), function(x)) < 1e-5
