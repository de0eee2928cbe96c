"""What ONNX Runtime's quantiser writes, against ONNX Runtime."""

import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import befit
from tests.importers.onnx.models import assert_agrees, drawn, model_of
from tests.models import befit_command, bytes_beside_code, floats

RNG = np.random.default_rng(0)
LAYERS = [
    "QLinearAdd (x, a, p, z, b, q, c, r)",
    "QLinearAdd (row, b, q, x, a, p, c, r)",
    "QLinearMul (x, a, p, row, b, q, c, r)",
    "QLinearSigmoid (x, a, p, fine, r)",
    "QLinearLeakyRelu <alpha = 0.3> (x, a, p, c, r)",
    "QLinearSoftmax <axis = 1, opset = 13> (x, a, p, fine, r)",
    "QLinearSoftmax <axis = 2, opset = 11> (x, a, p, fine, r)",
    "QLinearWhere (mask, x, a, p, z, b, q, c, r)",
    "QLinearConcat <axis = -2> (c, r, x, a, p, z, b, q)",
    "QLinearGlobalAveragePool (x, a, p, b, r)",
    "QLinearGlobalAveragePool <channels_last = 1> (x, a, p, b, r)",
    "QLinearAveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 1], strides = [2, 1]> (x, a, p, b, r)",
    "QLinearAveragePool <kernel_shape = [2, 3], pads = [0, 1, 0, 1], count_include_pad = 1, channels_last = 1> "
    "(x, a, p, b, r)",
    "QGemm <transB = 1, alpha = 0.1> (rows, a, p, matrix, steps, zeros, bias, c, r)",
]


def levels(dtype, *shape):
    """Seven bits, since without VNNI ONNX Runtime's sums of two products saturate."""
    return (RNG.integers(0, 128, shape) - 64 * (dtype is np.int8)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("call", LAYERS)
def test_a_layer_is_at_most_one_rounding_away(call, dtype):
    kind, used = dtype.__name__, call[call.index("(") + 1 : -1].split(", ")
    scales = {"a": 0.0313, "b": 0.0171, "c": 0.0437, "fine": 1 / 256, "steps": [0.011, 0.007, 0.013]}
    weights = {name: np.float32(x) for name, x in scales.items()} | {"bias": np.int32([900, -70, 0])}
    weights |= {name: dtype(x - 64 * (dtype is np.int8)) for name, x in zip("pqr", (59, 70, 66))} | {
        "row": levels(dtype, 6),
        "mask": np.arange(6) % 2 == 0,
    }
    weights |= {"matrix": levels(dtype, 3, 40), "zeros": levels(dtype, 3)}
    taken = ", ".join(f"{kind}[n, {'40' if x == 'rows' else '4, h, 6'}] {x}" for x in ("x", "z", "rows") if x in used)
    text = f"g ({taken}) => ({kind}[] y) {{ y = com.microsoft.{call} }}"
    model = model_of(text, **{name: x for name, x in weights.items() if name in used})
    program, session = befit.compile(model), onnxruntime.InferenceSession(model.SerializeToString())
    for n, h in (40, 5), (33, 8):
        feed = {"x": levels(dtype, n, 4, h, 6), "z": levels(dtype, n, 4, h, 6), "rows": levels(dtype, n, 40)}
        feed = {name: x for name, x in feed.items() if name in used}
        got, (wanted,) = program(**feed)["y"], session.run(None, feed)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape) and len(np.unique(wanted)) > 5
        assert abs(got.astype(int) - wanted).max() <= 1 and np.mean(got != wanted) < 0.02


def test_a_product_without_a_scale_stays_in_floats(tmp_path):
    text = "g (uint8[40, n] x) => (float[] y) { y = com.microsoft.QGemm <transA = 1> (x, a, p, w, a, q) }"
    model = model_of(text, a=np.float32(0.02), p=np.uint8(9), w=levels(np.int8, 40, 3), q=np.int8(0))
    assert_agrees(model, [{"x": levels(np.uint8, 40, n)} for n in (1, 5)], tmp_path)


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, ", zeros"), (8, ", zeros")])
def test_an_embedding_in_blocks(bits, zeros, tmp_path):
    call = f"GatherBlockQuantized <block_size = 16, bits = {bits}> (table, ids, scales{zeros})"
    weights = {"table": RNG.integers(0, 256, (9, 8 * bits), np.uint8), "scales": floats(9, 4)}
    weights |= {"zeros": RNG.integers(0, 256, (9, bits // 2), np.uint8)} if zeros else {}
    model = model_of(f"g (int64[b, n] ids) => (float[] y) {{ y = com.microsoft.{call} }}", **weights)
    assert_agrees(model, [{"ids": RNG.integers(-9, 9, shape)} for shape in ((2, 5), (1, 1))], tmp_path)


def written_by(quantise, model, folder, *arguments, **options):
    onnx.save(model, folder / "floats.onnx")
    quantise(folder / "floats.onnx", folder / "integers.onnx", *arguments, reduce_range=True, **options)
    return onnx.load(folder / "integers.onnx")


def ops_of(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_recurrent_layer_from_the_quantiser(per_channel, tmp_path):
    text = """g (float[n, b, 6] x, float[2, b, 5] h) => (float[n, 2, b, 5] y, float[2, b, 5] last) {
      y, last = LSTM <direction = "bidirectional", hidden_size = 5> (x, w, r, bias, , h) }"""
    model = model_of(text, **drawn(w=(2, 20, 6), r=(2, 20, 5), bias=(2, 40)))
    model = written_by(quantization.quantize_dynamic, model, tmp_path, per_channel=per_channel)
    assert ops_of(model) == {"DynamicQuantizeLSTM"}
    assert_agrees(model, [drawn(x=(n, b, 6), h=(2, b, 5)) for n, b in ((4, 1), (3, 2))], tmp_path, 1e-4)


def test_attention_from_the_quantiser(tmp_path):
    text = """g (float[b, n, 8] x, int32[b] lengths) => (float[b, n, 8] y) {
      y = com.microsoft.Attention <num_heads = 2> (x, w, bias, lengths) }"""
    model = written_by(quantization.quantize_dynamic, model_of(text, **drawn(w=(8, 24), bias=(24,))), tmp_path)
    assert "QAttention" in ops_of(model)
    feeds = [drawn(x=(len(lengths), 5, 8)) | {"lengths": np.int32(lengths)} for lengths in ([5, 2], [4])]
    assert_agrees(model, feeds, tmp_path, 1e-4)


@pytest.mark.parametrize("operands", ["ids, , words, places, , g, h", "ids, mask, words, places, kinds, g, h, mask"])
def test_embeddings_from_the_quantiser(operands, tmp_path):
    text = f"""g (int32[b, n] ids, int32[b, n] mask) => (float[b, n, 8] y, int32[b] lengths) {{
      y, lengths = com.microsoft.EmbedLayerNormalization <epsilon = 0.001> ({operands}) }}"""
    model = model_of(text, **drawn(words=(9, 8), places=(7, 8), kinds=(2, 8), g=(8,), h=(8,)))
    model = written_by(quantization.quantize_dynamic, model, tmp_path)
    assert "QEmbedLayerNormalization" in ops_of(model)
    masks = (np.int32(np.arange(n) < np.int32(lengths)[:, None]) for n, lengths in ((7, [7, 2]), (1, [1])))
    assert_agrees(model, [{"ids": RNG.integers(0, 9, x.shape, np.int32), "mask": x} for x in masks], tmp_path)


@pytest.mark.parametrize("rows", ["m", "1", "4", "70"])
@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block", "zeros"),
    [(512, 480, 4, 32, ""), (520, 501, 4, 128, ", z"), (384, 272, 8, 64, ", z"), (1024, 528, 2, 16, ", z")],
)
def test_narrow_weights_are_stored_once_and_widened_inside_their_product(
    rows, depth, columns, bits, block, zeros, tmp_path
):
    blocks, count = -(-depth // block), 7 if rows == "m" else int(rows)
    weights = {"w": RNG.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8), "s": floats(columns * blocks)}
    weights |= {"z": RNG.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)} if zeros else {}
    call = f"MatMulNBits <K = {depth}, N = {columns}, bits = {bits}, block_size = {block}> (x, w, s{zeros})"
    model = model_of(f"g (float[{rows}, {depth}] x) => (float[] y) {{ y = com.microsoft.{call} }}", **weights)
    assert_agrees(model, [{"x": floats(count, depth) / (depth << bits) * 8}], tmp_path)
    assert bytes_beside_code(path := tmp_path / "model.bef") < model.ByteSize() + 20_000
    assert (
        json.loads(befit_command("inspect", path, "--json")[1])["builds"][0]["functions"][0]["arena_size"]
        < depth * columns
    )


def nibbles(dtype, *shape):
    least = -8 * (dtype is ml_dtypes.int4)
    return RNG.integers(least, least + 16, shape, np.int8).astype(dtype)


@pytest.mark.parametrize("zeros", ["", ", z"])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("depth", "columns", "block"), [(512, 480, 32), (520, 501, 128), (600, 256, 16)])
def test_a_tensor_of_four_bits_is_stored_in_as_many(depth, columns, block, dtype, zeros, tmp_path):
    blocks = -(-depth // block)
    weights = {"w": nibbles(dtype, depth, columns), "s": floats(blocks, columns), "z": nibbles(dtype, blocks, columns)}
    weights |= {"table": weights["w"].T.copy(), "ts": weights["s"].T.copy(), "tz": weights["z"].T.copy()}
    nodes = f"""wide = DequantizeLinear <axis = 0, block_size = {block}> (w, s{zeros}) y = MatMul (x, wide)
      rows = com.microsoft.GatherBlockQuantized <block_size = {block}> (table, ids, ts{zeros.replace("z", "tz")})"""
    model = model_of(f"g (float[m, {depth}] x, int64[n] ids) => (float[] y, float[] rows) {{ {nodes} }}", **weights)
    befit.compile(model).save(path := tmp_path / "model.bef")
    got = befit.load(path, compile=False)(x := floats(7, depth), ids := np.int64([0, -1, 5]))
    zero, scale = (weights[name].astype(np.float32).repeat(block, 0)[:depth] for name in "zs")
    wide = (weights["w"].astype(np.float32) - zero * bool(zeros)) * scale
    np.testing.assert_allclose(got["y"], want := x.astype(float) @ wide, 0, 1e-5 * abs(want).max())
    np.testing.assert_array_equal(got["rows"], wide.T[ids])
    assert bytes_beside_code(path) < 1.08 * model.ByteSize() + 20_000


@pytest.mark.parametrize("zeros", ["", "z"])
@pytest.mark.parametrize("is_in_a_branch", [False, True])
def test_weights_for_a_product_in_integers_are_stored_once(is_in_a_branch, zeros, tmp_path):
    weights = {"w": levels(np.uint8, 480, 16, 16), "s": floats(480 * 16), "z": levels(np.uint8, 480, 8)}
    node = (
        f"com.microsoft.MatMulNBits <K = 512, N = 480, block_size = 32, accuracy_level = 4> (x, w, s, {zeros}, , bias)"
    )
    if is_in_a_branch:
        other = "else_branch = e () => (float[] b) { b = Slice (x, start, stop, axes) }"
        node = f"If <then_branch = t () => (float[] a) {{ a = {node} }}, {other}> (flag)"
        weights |= {"start": np.int64([0]), "stop": np.int64([480]), "axes": np.int64([1])}
    model = model_of(f"g (float[m, 512] x, bool flag) => (float[] y) {{ y = {node} }}", bias=floats(480), **weights)
    feed = {"x": floats(7, 512), "flag": np.array(True)}
    befit.compile(model).save(path := tmp_path / "model.bef")
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(befit.load(path, compile=False)(**feed)["y"], want, 0, 1e-3 * abs(want).max())
    assert bytes_beside_code(path) < (1 + is_in_a_branch) * model.ByteSize() + 20_000


def test_a_convolutional_network_from_the_quantiser(tmp_path):
    text = """g (float[n, 4, 8, 8] x) => (float[n, 3] y) {
      a = Conv <pads = [1, 1, 1, 1]> (x, kernel) gate = Sigmoid (a) gated = Mul (a, gate) sum = Add (gated, x)
      leaky = LeakyRelu (sum) high = MaxPool <kernel_shape = [2, 2]> (leaky)
      mean = AveragePool <kernel_shape = [2, 2]> (leaky) both = Concat <axis = 1> (high, mean)
      pooled = GlobalAveragePool (both) flat = Flatten (pooled) y = Gemm (flat, w, bias) }"""
    feed, model = drawn(x=(50, 4, 8, 8)), model_of(text, **drawn(kernel=(4, 4, 3, 3), w=(8, 3), bias=(3,)))

    class Samples(quantization.CalibrationDataReader):
        left = iter([feed])

        def get_next(self):
            return next(self.left, None)

    options = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    model = written_by(quantization.quantize_static, model, tmp_path, Samples(), **options)
    assert {"QLinearAdd", "QLinearConcat", "QLinearGlobalAveragePool", "QGemm"} <= ops_of(model)
    (step,) = (onnx.numpy_helper.to_array(x) for x in model.graph.initializer if x.name == "y_scale")
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    steps = np.rint((befit.compile(model)(**feed)["y"] - wanted) / step)
    assert abs(steps).max() <= 1 and np.mean(steps != 0) < 0.05
