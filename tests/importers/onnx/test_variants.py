"""Uses of the standard's ops that its own tests leave out."""

import numpy as np
import onnx
import pytest

import befit
from tests.importers.onnx.models import assert_agrees, drawn, model_of
from tests.models import floats

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", ["", ", axis = 0", ", axis = -2"])
def test_unique_in_one_build(axis, is_sorted, tmp_path):
    text = f"""g (float[n, m, 2] x) => (float[] y, int64[] firsts, int64[] numbers, int64[] counts) {{
      y, firsts, numbers, counts = Unique <sorted = {is_sorted}{axis}> (x) }}"""
    feeds = [{"x": np.float32(RNG.integers(-1, 1, (*shape, 2)))} for shape in ((30, 2), (1, 20), (1, 1))]
    assert_agrees(model_of(text), feeds, tmp_path)


def test_a_deformable_convolution_in_one_build(tmp_path):
    text = """g (float[n, 4, h, w] x, float[n, 24, p, q] moves, float[n, 12, p, q] mask) => (float[] y) {
      y = DeformConv <group = 2, offset_group = 2, pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>
        (x, kernel, moves, bias, mask) }"""
    sizes = (2, 7, 6, 4, 5), (1, 4, 9, 3, 8)
    feeds = [drawn(x=(n, 4, h, w), moves=(n, 24, p, q), mask=(n, 12, p, q)) for n, h, w, p, q in sizes]
    assert_agrees(model_of(text, **drawn(kernel=(6, 2, 3, 2), bias=(6,))), feeds, tmp_path)


def test_an_old_resize_that_shrinks_one_axis_and_stretches_another(tmp_path):
    text = "g (float[1, 1, 10, 10] x) => (float[] y) { y = Resize (x, scales) }"
    assert_agrees(model_of(text, 10, scales=np.float32([1, 1, 0.6, 1.5])), [drawn(x=(1, 1, 10, 10))], tmp_path)


def test_a_region_reads_only_its_own_image_and_keeps_its_digits_late_in_a_batch(tmp_path):
    text = """g (float[n, 1, 800, 4] x) => (float[] y) {
      y = RoiAlign <output_height = 3, output_width = 2, sampling_ratio = 2> (x, regions, images) }"""
    x = floats(40, 1, 800, 4)
    x[1] = np.nan
    model = model_of(text, regions=np.float32([[0, 797, 3, 801], [0.3, 0.7, 3, 5.1]]), images=[0, 39])
    assert_agrees(model, [{"x": x}], tmp_path, 1e-4)


@pytest.mark.parametrize("bounds", [(0, 1), (-1, 2**62)])
@pytest.mark.parametrize("use", ["Sum (x, row, row)", "Expand (row, shape)", "MatMul (row, x)", "Add (row, five)"])
def test_one_row_of_an_open_size_broadcasts_in_one_build(use, bounds, tmp_path):
    text = f"g (float[n, 3, 3] x) => (float[] y) {{ row = Slice (x, start, end) shape = Shape (x) y = {use} }}"
    model = model_of(text, start=bounds[:1], end=bounds[1:], five=floats(5, 3, 3))
    assert_agrees(model, [drawn(x=(n, 3, 3)) for n in (1, 2, 7)], tmp_path)
    assert befit.compile(model_of(text.replace("five", "x"), start=[0], end=[1]))(floats(0, 3, 3))["y"].size == 0


@pytest.mark.parametrize("start", ["Sub (rows, n)", "Neg (n)"])
def test_the_last_rows_of_a_short_table_in_one_build(start, tmp_path):
    text = f"""g (float[n] x) => (float[] y) {{
      n = Size (x) start = {start} part = Slice (table, start, rows) y = Add (x, part) }}"""
    befit.compile(model_of(text, table=(table := floats(20)), rows=20)).save(tmp_path / "model.bef")
    for n in 1, 9, 20:
        assert (befit.load(tmp_path / "model.bef", compile=False)(table[:n])["y"] == table[:n] + table[-n:]).all()


def test_the_magnitudes_of_unsigned_numbers():
    program = befit.compile(model_of("g (uint32[3] x) => (uint32[1] y) { y = ReduceL1 (x) }"))
    assert program(np.uint32([1, 0, 5]))["y"].tolist() == [6]


def test_an_old_pad_of_doubles(tmp_path):
    text = "g (double[n] x) => (double[] y) { y = Pad <pads = [1, 2], value = 1.5> (x) }"
    assert_agrees(model_of(text, 10), [{"x": np.arange(3.0)}], tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Softmax <axis = [1]>", "Softmax has a list of integers for the attribute 'axis', which must be an integer"),
        ("Transpose <perm = 1>", "Transpose has an integer for the attribute 'perm', which must be a list of integers"),
        ('LeakyRelu <alpha = "x">', "LeakyRelu has a string for the attribute 'alpha', which must be a float"),
        ("Squeeze <axes = 0.5>", "Squeeze has a float for the attribute 'axes', which must be a list of integers"),
        ('DepthToSpace <blocksize = 2, mode = "RCD">', "the mode 'RCD', and befit supports only 'DCR', 'CRD'"),
        ('MaxPool <kernel_shape = [2, 2], auto_pad = "SAME">', "MaxPool has the auto_pad 'SAME'"),
        ("Cast", "Cast lacks the attribute 'to'"),
    ],
)
def test_a_wrong_attribute_is_named(call, message):
    with pytest.raises(befit.Error, match=f"node: .*{message}"):
        befit.compile(model_of(f"g (float[1, 4, 2, 2] x) => (float[] y) {{ [node] y = {call} (x) }}"))


def test_a_sequence_that_grows_by_an_open_count_gets_a_build_for_each(tmp_path):
    text = """g (float[n, 4] x) => (int64[] y) {
      count = Shape <end = 1> (x) none = SequenceEmpty <dtype = 7> ()
      all = Loop (count, yes, none) <body = b (int64 i, bool go, seq(int64[]) old) => (bool on, seq(int64[]) new) {
        on = Identity (go) row = Gather (x, i) kept = Relu (row) places = NonZero (kept)
        new = SequenceInsert (old, places) }>
      y = ConcatFromSequence <axis = 1> (all) }"""
    assert_agrees(model_of(text, yes=True), [drawn(x=(n, 4)) for n in (3, 1, 4)], tmp_path, compile=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Conv (x)", "Conv lacks its input 1"),
        ("Gather (, x)", "Gather lacks its input 0"),
        ("Softmax (x, x)", "Softmax has 2 inputs, and takes at most 1"),
        ("LSTM (x, , x)", "lacks an input that it needs"),
    ],
)
def test_a_missing_or_further_input_is_named(call, message):
    with pytest.raises(befit.Error, match=f"node: {message}"):
        befit.compile(model_of(f"g (float[1, 4, 2] x) => (float[] y) {{ [node] y = {call} }}"))


FAR = 2**63 - 1


@pytest.mark.parametrize(
    "bounds", [(-4, -FAR, -1), (-FAR - 1, -FAR - 1, -2), (-FAR - 1, -FAR - 1, 1), (FAR, -FAR, -2), (FAR, FAR, 1)]
)
@pytest.mark.parametrize("is_given", [False, True])
def test_a_slice_with_bounds_outside_an_open_size(bounds, is_given, tmp_path):
    text = f"g (float[n] x{', int64[1] start' * is_given}) => (float[] y) {{ y = Slice (x, start, end, axis, step) }}"
    weights = {name: np.int64([x]) for name, x in zip(("start", "end", "step", "axis"), (*bounds, 0))}
    given = {"start": weights.pop("start")} if is_given else {}
    assert_agrees(model_of(text, **weights), [drawn(x=(n,)) | given for n in (7, 2, 1)], tmp_path)


@pytest.mark.parametrize("equation", ["ij,ij->i", "ij,ij->ji", "ij,ij"])
def test_einsum_broadcasts_a_named_dimension(equation, tmp_path):
    text = f'g (float[1, n] x, float[3, 1] z) => (float[] y) {{ y = Einsum <equation = "{equation}"> (x, z) }}'
    assert_agrees(model_of(text), [drawn(x=(1, n), z=(3, 1)) for n in (4, 9)], tmp_path)


@pytest.mark.parametrize("positions", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_the_nearest_pixel_at_every_ratio_of_small_sizes(rounding, positions, tmp_path):
    text = f"""g (float[n] x, float[k] like) => (float[] y) {{ sizes = Shape (like)
      y = Resize <coordinate_transformation_mode = "{positions}", nearest_mode = "{rounding}"> (x, , , sizes) }}"""
    feeds = [drawn(x=(n,), like=(k,)) for n in range(2, 30) for k in range(2, 30)]
    assert_agrees(model_of(text), feeds, tmp_path)


def test_an_empty_list_may_be_of_any_kind():
    model = model_of("g (float[1, 1, 1] x) => (float[] y) { y = RNN (x, x, x) }")
    model.graph.node[0].attribute.add(name="activations", type=onnx.AttributeProto.INTS)
    np.testing.assert_allclose(befit.compile(model)([[[0.5]]])["y"], np.tanh(0.25), 1e-6)


ONES = {"ones": np.ones((1, 1, 1), np.float32)}


@pytest.mark.parametrize(
    ("node", "opset", "constants", "want"),
    [
        ("Squeeze (x, none)", 19, {"none": np.int64([])}, [[[1, 2, 3]]]),
        ("Slice (x, two, most, two, back)", 19, {"two": [2], "most": [2**63 - 1], "back": [-1]}, [[[]]]),
        ("OneHot (back, two, both)", 9, {"back": [-1], "two": [2], "both": np.float32([0, 1])}, [[0, 0]]),
        ('MaxPool <kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER"> (x)', 19, {}, [[[2, 3, 2]]]),
        ('ConvTranspose <strides = [2], auto_pad = "SAME_UPPER"> (x, ones)', 19, ONES, [[[1, 0, 2, 0, 3, 0]]]),
        ("Resize (x, none, more)", 19, {"none": np.float32([]), "more": np.float32([1, 1, 1.3])}, [[[1, 2, 2]]]),
        ('RNN <hidden_size = 1, activations = ["Affine"]> (ones, ones, ones)', 19, ONES, [[[[1]]]]),
    ],
)
def test_corners_in_which_onnx_runtime_differs(node, opset, constants, want):
    model = model_of(f"g (float[1, 1, 3] x) => (float[] y) {{ y = {node} }}", opset, **constants)
    assert befit.compile(model)(np.float32([[[1, 2, 3]]]))["y"].tolist() == want


def test_a_sequence_of_no_steps_ends_in_its_initial_state():
    text = 'g (float[1, 1, 1] x) => (float[] y) { all, y = RNN <hidden_size = 1> (ones, ones, ones, "", none, x) }'
    program = befit.compile(model_of(text, none=np.int32([0]), **ONES))
    assert program(np.float32([[[7]]]))["y"].tolist() == [[[7]]]
