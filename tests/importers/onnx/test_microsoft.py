"""The ops of the domain `com.microsoft`, against ONNX Runtime at two sizes."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.importers.onnx.models import assert_agrees, drawn, model_of
from tests.models import floats

RNG = np.random.default_rng(0)
ANGLES = np.arange(32)[:, None] / 3.0 ** np.arange(8)
WEIGHTS = drawn(scale=(64,), bias=(64,), bias3=(192,), words=(9, 64), positions=(32, 64), segments=(2, 64)) | {
    "qkv": floats(64, 192) / 8,
    "cos": np.cos(ANGLES).astype(np.float32),
    "sin": np.sin(ANGLES).astype(np.float32),
    "bytes": RNG.integers(-60, 60, (64, 5), np.int8),
    "steps": np.float32([0.1, 0.02, 0.03, 0.04, 0.05]),
    "nibbles": RNG.integers(0, 256, (5, 2, 16), np.uint8),
    "block_steps": floats(10) / 9,
    "zeros": RNG.integers(0, 256, 5, np.uint8),
}
INPUTS = {
    "x": "float[b, n, 64]", "z": "float[b, n, 64]", "narrow": "float[b, n, 32]", "ids": "int32[b, n]",
    "mask": "int32[b, n]", "lengths": "int32[b]", "places": "int64[b, n]", "past": "float[b, 4, p, 16]",
    "old": "float[b, 2, p, 16]", "both": "float[2, b, 4, p, 16]", "last": "int32[b]", "total": "int32",
}  # fmt: skip
NODES = [
    "y = BiasGelu (x, bias)",
    "y = FastGelu (x, bias)",
    "y = QuickGelu (x)",
    "y = FusedMatMul <alpha = 0.5, transB = 1> (x, z)",
    "y, , , sum = SkipLayerNormalization (x, z, scale, bias, bias)",
    "y, , , sum = SkipSimplifiedLayerNormalization (x, z, scale, bias)",
    "y, count = EmbedLayerNormalization (ids, mask, words, positions, segments, scale, bias, mask)",
    "y = Attention <num_heads = 4> (x, qkv, bias3, lengths)",
    "y = Attention <num_heads = 4, scale = 0.1> (x, qkv, bias3, mask)",
    "y, present = Attention <num_heads = 4, unidirectional = 1> (x, qkv, bias3, , both)",
    "y = MultiHeadAttention <num_heads = 4> (x, z, x, bias3, mask)",
    "y, keys, values = MultiHeadAttention <num_heads = 4, unidirectional = 1> (x, z, x, , , , past, past)",
    "y = RotaryEmbedding (x, places, cos, sin)",
    "y = RotaryEmbedding <interleaved = 1, num_heads = 2, rotary_embedding_dim = 16> (x, places, cos, sin)",
    "y, keys, values = GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1> "
    "(x, narrow, narrow, old, old, last, total, cos, sin)",
    "y, keys, values = GroupQueryAttention <num_heads = 4, kv_num_heads = 2, local_window_size = 2, softcap = 3.0> "
    "(x, narrow, narrow, old, old, last, total)",
    "y = DynamicQuantizeMatMul (x, bytes, steps)",
    "y = MatMulNBits <K = 64, N = 5, bits = 4, block_size = 32> (x, nibbles, block_steps, zeros)",
    "y = MatMulNBits <K = 64, N = 5, bits = 4, block_size = 32> (x, nibbles, block_steps)",
]


def feed(b, n, p):
    lengths = np.int32(n - np.arange(b) % n)
    return drawn(x=(b, n, 64), z=(b, n, 64), narrow=(b, n, 32), past=(b, 4, p, 16), old=(b, 2, p, 16)) | {
        "both": floats(2, b, 4, p, 16),
        "ids": RNG.integers(0, 9, (b, n), np.int32),
        "mask": np.int32(np.arange(n) < lengths[:, None]),
        "lengths": lengths,
        "places": RNG.integers(0, 32, (b, n)),
        "last": np.full(b, n + p - 1, np.int32),
        "total": np.array(n + p, np.int32),
    }


@pytest.mark.parametrize("node", NODES)
def test_it_agrees(node, tmp_path):
    results, _, call = node.partition(" = ")
    used = set(call[call.index("(") + 1 : -1].split(", "))
    taken = ", ".join(f"{type} {name}" for name, type in INPUTS.items() if name in used)
    given = ", ".join(f"{'int32' if name == 'count' else 'float'}[] {name}" for name in results.split(", ") if name)
    text = f"g ({taken}) => ({given}) {{ {results} = com.microsoft.{call} }}"
    feeds = [{name: x for name, x in feed(*sizes).items() if name in used} for sizes in ((2, 5, 0), (3, 1, 6))]
    assert_agrees(model_of(text, **{name: x for name, x in WEIGHTS.items() if name in used}), feeds, tmp_path, 1e-4)


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "LeakyRelu <alpha = 0.3>", "HardSigmoid <beta = 0.1>"])
def test_layers_that_the_optimiser_has_fused_with_their_activations(activation, tmp_path):
    text = f"""g (float[n, 2, 3, 3] x) => (float[n, 5] y) {{
      a = Conv (x, kernel) b = {activation} (a) c = Conv (b, mix) d = Clip (c, low, high) e = Flatten (d)
      f = Gemm <transB = 1> (e, w) y = {activation} (f) }}"""
    weights = drawn(kernel=(3, 2, 2, 2), mix=(3, 3, 1, 1), w=(5, 12)) | {"low": np.float32(-1), "high": np.float32(2)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model_of(text, **weights).SerializeToString(), options)
    model = onnx.load(tmp_path / "fused.onnx")
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in model.graph.node}
    assert_agrees(model, [drawn(x=(n, 2, 3, 3)) for n in (1, 4)], tmp_path)
