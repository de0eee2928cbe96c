"""A malformed op must be an error at its location, since native code trusts the types."""

import numpy as np
import pytest

import befit
from befit.dialects.stablehlo.attributes import ConvDimensions, DotDimensions, GatherDimensions, ScatterDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.inference import verify_types
from befit.ir import DYNAMIC, F32, F64, I32, Block, FileLocation, TensorType

ROWS = GatherDimensions(offset_dims=(1,), collapsed_slice_dims=(0,), start_index_map=(0,), index_vector_dim=1)
TO_ROWS = ScatterDimensions((1,), (0,), scatter_dims_to_operand_dims=(0,), index_vector_dim=1)
NO_SPACE = ConvDimensions(0, 1, (), 0, 1, (), 0, 1, ())


def start(*shape):
    block = Block([TensorType(shape, F32), TensorType((5,), I32)])
    return Hlo(block, location=FileLocation("model.py", (7,))), *block.arguments


MALFORMED = {
    "operands of one element type": lambda h, x, i: h.add(x, h.convert(x, F64)),
    "boolean or signed or unsigned elements": lambda h, x, i: h.and_(x, x),
    "dimensions that are 1": lambda h, x, i: h.add(x, h.transpose(x, [1, 0])),
    "as many elements": lambda h, x, i: h.reshape(x, [7]),
    "distinct dimensions below 2": lambda h, x, i: h.transpose(x, [1, 1]),
    "ranges inside its operand": lambda h, x, i: h.slice(x, [0, 0], [2, 4]),
    "the other dimensions of one shape": lambda h, x, i: h.concatenate([x, h.transpose(x, [1, 0])], 0),
    "padding that leaves no dimension negative": lambda h, x, i: h.pad(x, 0, [-3, 0], [0, 0]),
    "a last dimension of 2": lambda h, x, i: h.bitcast(x, F64),
    "a slice that fits": lambda h, x, i: h.gather(x, i, ROWS, [1, 4]),
    "slices of size 1": lambda h, x, i: h.gather(x, i, ROWS, [2, 3]),
    "one start index for each": lambda h, x, i: h.dynamic_slice(x, [0], [1, 1]),
    "an update that fits": lambda h, x, i: h.dynamic_update_slice(x, h.transpose(x, [1, 0]), [0, 0]),
    "one window for each index": lambda h, x, i: h.scatter([x], i, [x], TO_ROWS, Hlo.add),
    "a window that fits": lambda h, x, i: h.scatter([x], i, [h.full([5, 4], 0, F32)], TO_ROWS, Hlo.add),
    "contracting dimensions of equal": lambda h, x, i: h.dot_general(x, x, DotDimensions((), (), (1,), (0,))),
    "as many input features": lambda h, x, i: h.convolution(x, x, NO_SPACE),
    "positive values in 'window_strides'": lambda h, x, i: h.reduce_window([x], [0], [1, 1], Hlo.add, [0, 1]),
    "a region of type": lambda h, x, i: h.reduce([x], [0], [0], lambda h, a, b: h.compare("LT", a, b)),
    "a dimension that its operands have": lambda h, x, i: h.sort([x], 2, lambda h, a, b: h.compare("LT", a, b)),
    "a tensor<i32> to choose by": lambda h, x, i: h.case(i, [lambda h: x]),
    "square matrices": lambda h, x, i: h.single("cholesky", x),
}


@pytest.mark.parametrize("need", MALFORMED)
def test_malformed(need):
    with pytest.raises(befit.Error, match=f"^model.py:7: 'stablehlo.[a-z_]+' needs {need}"):
        MALFORMED[need](*start(2, 3))


def test_a_declared_result_must_agree_with_the_operands():
    hlo, x, _ = start(2, 3)
    verify_types(hlo.create("stablehlo.abs", [x], [TensorType((DYNAMIC, 3), F32)]))
    with pytest.raises(befit.Error, match=r"declares the result \(tensor<3x3xf32>\), but .* \(tensor<2x3xf32>\)"):
        verify_types(hlo.create("stablehlo.abs", [x], [TensorType((3, 3), F32)]))


def test_dynamic_dimensions_pass_through():
    hlo, x, i = start(DYNAMIC, 3)
    results = hlo.add(x, 1), hlo.concatenate([x, x], 0), hlo.pad(x, 0, [1, 1], [0, 0]), hlo.gather(x, i, ROWS, [1, 2])
    assert [result.shape for result in results] == [(DYNAMIC, 3), (DYNAMIC, 3), (DYNAMIC, 4), (5, 2)]


def test_broadcasting_follows_numpy():
    random = np.random.default_rng(0)
    for _ in range(50):
        whole = random.integers(0, 4, 4)
        shapes = [tuple(np.where(random.random(4) < 0.4, 1, whole)[random.integers(5) :].tolist()) for _ in range(2)]
        hlo, x, _ = start(*shapes[0])
        assert hlo.add(x, hlo.full(shapes[1], 1, F32)).shape == np.broadcast_shapes(*shapes)


def test_an_op_that_changes_nothing_is_not_created():
    hlo, x, _ = start(2, 3)
    same = hlo.reshape(x, [-1, 3]), hlo.transpose(x, [0, 1]), hlo.convert(x, F32), hlo.slice_along(x, 1, None, 9)
    assert set(same) == {x}
    assert hlo.block.first is None
