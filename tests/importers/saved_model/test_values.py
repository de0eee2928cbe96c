import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import befit
from befit.importers.saved_model import values
from befit.importers.saved_model.checkpoint import _slice_key
from befit.importers.saved_model.protos import parse


def constant(shape, dtype, **fields):
    value = parse("AttrValue", b"", "test")
    value.tensor.MergeFrom(type(value.tensor)(dtype=dtype, **fields))
    for size in shape:
        value.tensor.tensor_shape.dim.add(size=size)
    return values.attribute(value).array


@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        (1, {}, np.float32([0, 0, 0])),
        (3, {"int_val": [1, 7]}, np.int32([1, 7, 7])),
        (19, {"half_val": [0x3C00]}, np.float16([1, 1, 1])),
        (8, {"scomplex_val": [1, 2, 3, 4]}, np.complex64([1 + 2j, 3 + 4j, 3 + 4j])),
        (23, {"uint64_val": [1, 2**64 - 1]}, np.uint64([1, 2**64 - 1, 2**64 - 1])),
        (10, {"bool_val": [True, False]}, np.array([True, False, False])),
    ],
)
def test_the_last_listed_value_repeats(dtype, fields, expected):
    np.testing.assert_array_equal(constant([3], dtype, **fields), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "fields"),
    [([-1], {}), ([1] * 100, {}), ([1 << 40], {"float_val": [1, 2]}), ([2], {"tensor_content": b"1234"})],
)
def test_an_impossible_constant_is_refused(shape, fields):
    with pytest.raises(befit.Error, match=r"tensor|constant"):
        constant(shape, 1, **fields)


@given(st.integers(-1, 1 << 55), st.integers(-1, 1 << 55))
def test_slice_keys_sort_as_their_numbers_do(first, second):
    assert (_slice_key("w", [(first, 1)]) < _slice_key("w", [(second, 1)])) == (first < second)
