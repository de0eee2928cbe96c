"""One build of an ONNX model serves all sizes, and agrees with ONNX Runtime."""

import numpy as np
import pytest

from tests.importers.onnx.models import assert_agrees, drawn, model_of
from tests.models import floats

IMAGES = [drawn(x=shape) for shape in ((1, 4, 3, 3), (2, 4, 5, 8), (1, 4, 17, 12))]
KERNELS = drawn(k=(6, 2, 3, 3), t=(4, 3, 3, 2), bias=(6,), four=(4,))
OF_IMAGES = [
    'Conv <group = 2, auto_pad = "SAME_LOWER", strides = [2, 3]> (x, k, bias)',
    "Conv <group = 2, pads = [2, 0, 1, 2], dilations = [2, 1]> (x, k)",
    "ConvTranspose <group = 2, strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]> (x, t, bias)",
    "MaxPool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1, pads = [1, 0, 1, 0]> (x)",
    "AveragePool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1, pads = [1, 1, 1, 0]> (x)",
    "AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1, pads = [1,1,1,1]> (x)",
    "GlobalAveragePool (x)",
    "InstanceNormalization (x, four, four)",
    "GroupNormalization <num_groups = 2> (x, four, four)",
    'Resize <mode = "linear"> (x, , scales)',
    'Resize <mode = "cubic", coordinate_transformation_mode = "align_corners"> (x, , scales)',
    'Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , scales)',
    'Resize <mode = "linear", axes = [2, 3], coordinate_transformation_mode = "pytorch_half_pixel"> (x, , , sides)',
    'Pad <mode = "reflect"> (x, pads)',
    'Pad <mode = "wrap"> (x, pads)',
    "DepthToSpace <blocksize = 2> (x)",
    "Trilu <upper = 0> (x)",
    "LogSoftmax <axis = 2> (x)",
    "Flatten <axis = -1> (x)",
    "Slice (x, starts, ends, axes, steps)",
    'Einsum <equation = "bchw,bcvw,c->bvh"> (x, x, four)',
]


@pytest.mark.parametrize("node", OF_IMAGES)
def test_an_op_on_images(node, tmp_path):
    numbers = {"pads": [0, 0, 2, 1, 0, 0, 1, 2], "sides": [7, 4], "starts": [-2, 1], "ends": [-(2**63), 2**63 - 1]}
    numbers |= {"axes": [2, 3], "steps": [-1, 2], "scales": np.float32([1, 1, 2, 1.5])}
    weights = {name: x for name, x in (KERNELS | numbers).items() if name in node}
    assert_agrees(
        model_of(f"g (float[b, 4, h, w] x) => (float[] y) {{ y = {node} }}", **weights), IMAGES, tmp_path, 1e-4
    )


@pytest.mark.parametrize(
    ("op", "gates", "options", "outputs"),
    [
        ("LSTM", 4, "clip = 2.0", "float[] y, float[] h, float[] c"),
        ("GRU", 3, "linear_before_reset = 1", "float[] y, float[] h"),
        ("GRU", 3, "linear_before_reset = 0", "float[] y, float[] h"),
        ("RNN", 1, 'activations = ["Relu", "LeakyRelu"], activation_alpha = [0.3]', "float[] y, float[] h"),
    ],
)
def test_a_recurrent_layer_with_lengths(op, gates, options, outputs, tmp_path):
    names = outputs.replace("float[] ", "")
    node = f'{names} = {op} <hidden_size = 5, direction = "bidirectional", {options}> (x, w, r, bias, lengths)'
    weights = {name: x / 3 for name, x in drawn(w=(2, gates * 5, 3), r=(2, gates * 5, 5), bias=(2, gates * 10)).items()}
    model = model_of(f"g (float[n, b, 3] x, int32[b] lengths) => ({outputs}) {{ {node} }}", **weights)
    feeds = [{"x": floats(max(x), len(x), 3), "lengths": np.int32(x)} for x in ([1], [9, 2, 5])]
    assert_agrees(model, feeds, tmp_path)


def test_sizes_that_the_data_decide(tmp_path):
    text = """g (float[n, 3] x, int64[1] k)
      => (int64[] places, float[] kept, float[] best, float[] line, float[] distinct) {
      zero = Constant <value = float {0}> ()
      first = Constant <value_int = 0> ()
      is_positive = Greater (x, zero)
      places = NonZero (is_positive)
      column = Gather <axis = 1> (is_positive, first)
      kept = Compress <axis = 0> (x, column)
      best, at = TopK <axis = 1, largest = 0> (x, k)
      shape = Constant <value_ints = [-1]> ()
      both = Concat <axis = 0> (k, shape)
      tiled = Expand (best, k)
      line = Reshape (tiled, both)
      rounded = Round (x)
      whole = Abs (rounded)
      distinct = Unique (whole) }"""
    feeds = [{"x": floats(n, 3, seed=n), "k": np.int64([k])} for n, k in ((1, 1), (2, 3), (20, 2))]
    assert_agrees(model_of(text), feeds, tmp_path)


def test_arithmetic_on_sizes_and_indices_that_they_bound(tmp_path):
    text = """g (float[n, 3] x) => (float[] head, float[] rows) {
      one = Constant <value_ints = [1]> ()
      two = Constant <value_ints = [2]> ()
      n = Shape <end = 1> (x)
      last = Sub (n, one)
      half = Div (last, two)
      head = Slice (x, half, n)
      rows = GatherND (x, places) }"""
    assert_agrees(model_of(text, places=[[0], [-1]]), [drawn(x=(n, 3)) for n in (1, 2, 9)], tmp_path)


@pytest.mark.parametrize("options", ["sampling_ratio = 2", 'coordinate_transformation_mode = "output_half_pixel"'])
def test_regions_of_interest(options, tmp_path):
    text = f"""g (float[2, 3, h, w] x, float[k, 4] boxes, int64[k] images) => (float[] y) {{
      y = RoiAlign <output_height = 2, output_width = 3, spatial_scale = 0.5, {options}> (x, boxes, images) }}"""
    boxes = np.cumsum(abs(floats(7, 2, 2)) * 9, 1).reshape(7, 4) - 3
    feeds = [{"x": floats(2, 3, 8, 5 + k), "boxes": boxes[:k], "images": np.arange(k) % 2} for k in (0, 1, 7)]
    assert_agrees(model_of(text), feeds, tmp_path)


LOOP = """g (float[n] x, int64 most, float limit) => (float[] last, float[] rows) {
  yes = Constant <value = bool {1}> ()
  last, rows = Loop (most, yes, x) <body = b (int64 i, bool go, float[n] old) => (bool on, float[n] new, float[n] row) {
    new = Add (old, x)
    row = Sin (new)
    total = ReduceL1 <keepdims = 0> (new)
    on = CONDITION }> }"""


@pytest.mark.parametrize("condition", ["Identity (go)", "Less (total, limit)"])
def test_a_loop_with_a_row_for_each_iteration(condition, tmp_path):
    feeds = [
        {"x": floats(n), "most": np.array(most), "limit": np.array(9, np.float32)}
        for n, most in ((1, 1), (3, 4), (5, 30))
    ]
    assert_agrees(model_of(LOOP.replace("CONDITION", condition)), feeds, tmp_path)


def test_a_scan_a_branch_and_a_local_function(tmp_path):
    text = """g (float[2, n] x, bool doubles) => (float[2] total, float[] sums) {
      start = Constant <value = float[2] {0, 1}> ()
      total, sums = Scan <num_scan_inputs = 1,
        scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],
        body = b (float[2] old, float[2] column) => (float[2] new, float[2] out) {
          new = Add (old, column)
          out = If (doubles) <then_branch = t () => (float[2] a) { a = local.Leaky <slope = 0.5> (new) },
                              else_branch = e () => (float[2] c) { c = local.Leaky (new) }> }> (start, x) }
    <domain: "local", opset_import: ["": 21]>
    Leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }"""
    feeds = [{"x": floats(2, n), "doubles": np.array(n > 3)} for n in (1, 3, 10)]
    assert_agrees(model_of(text), feeds, tmp_path)


def test_sequences_of_known_length(tmp_path):
    text = """g (float[n, 3] x) => (float[] y, int64 count, float[] item, float[] grown) {
      one = Constant <value_int = 1> ()
      yes = Constant <value = bool {1}> ()
      columns = SplitToSequence <axis = 1, keepdims = 0> (x)
      item = SequenceAt (columns, one)
      fewer = SequenceErase (columns, one)
      more = SequenceInsert (fewer, item)
      y = ConcatFromSequence <axis = 1, new_axis = 1> (more)
      count = SequenceLength (more)
      none = SequenceEmpty ()
      all = Loop (count, yes, none) <body = b (int64 i, bool go, seq(float[]) old) => (bool on, seq(float[]) new) {
        on = Identity (go)
        next = SequenceAt (more, i)
        new = SequenceInsert (old, next) }>
      grown = ConcatFromSequence <axis = 0> (all) }"""
    assert_agrees(model_of(text), [drawn(x=(n, 3)) for n in (1, 4)], tmp_path)


@pytest.mark.parametrize(
    "node",
    [
        "Softmax (x)",
        "Clip <min = -0.5> (x)",
        "ReduceMean <axes = [0, -1]> (x)",
        "Slice <starts = [1], ends = [99], axes = [2]> (x)",
        "Unsqueeze <axes = [0, 4]> (x)",
        "Pad <pads = [0, 1, 0, 0, 0, 2], value = 7.0> (x)",
        "Upsample <scales = [1.0, 2.0, 2.5]> (x)",
    ],
)
def test_opset_7(node, tmp_path):
    model = model_of(f"g (float[n, 2, 4] x) => (float[] y) {{ y = {node} }}", opset=7)
    assert_agrees(model, [drawn(x=(n, 2, 4)) for n in (1, 3)], tmp_path)
