import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from befit.kernels.indices import Division, Index, Irregular, Position, ravel, strides_of, unravel
from befit.kernels.stages import tiles_are_boxes


def lanes_of(index, values):
    def number(atom):
        if not isinstance(atom, Division):
            return values[atom]
        (dividend,) = lanes_of(atom.dividend, values)
        assert dividend >= 0, "the emitted division is unsigned"
        return divmod(dividend, atom.divisor)[atom.is_remainder]

    return [sum(number(atom) * factor for atom, factor in index.terms) + offset for offset in index.offsets]


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(2, 5), st.sampled_from([-16, -3, -1, 1, 2, 4, 8, 12, 48])), max_size=3),
    st.integers(-20, 20),
    st.lists(st.integers(0, 7), min_size=1, max_size=4),
    st.sampled_from([1, 2, 3, 8, 16, 24]),
)
def test_division_and_bounds_agree_with_python(terms, start, offsets, divisor):
    symbols = [Index.symbol(count) for count, _ in terms]
    index = ravel(symbols, [factor for _, factor in terms]) + Index.of((), offsets) + start
    try:
        quotient, remainder = divmod(index, divisor)
    except Irregular:
        assert index.lanes > 1
        return
    for point in itertools.product(*(range(count) for count, _ in terms)):
        values = {symbol.terms[0][0]: value for symbol, value in zip(symbols, point)}
        wanted = lanes_of(index, values)
        for part, result in enumerate((quotient, remainder)):
            got, (low, high) = lanes_of(result, values), result.bounds()
            assert got * (len(wanted) // len(got)) == [divmod(value, divisor)[part] for value in wanted]
            assert low <= min(got) <= max(got) <= high


def test_a_flat_index_survives_being_taken_apart():
    shape, flat = (7, 1, 5, 3), Index.symbol(105)
    assert ravel(unravel(flat, shape), strides_of(shape)) == flat


def test_lanes_stay_contiguous_through_a_reshape_that_they_do_not_straddle():
    vector = Index.symbol(48) * 8 + Index.of((), range(8))
    assert Position((12, 32), vector).indices[1].offsets == tuple(range(8))
    with pytest.raises(Irregular):
        _ = Position((32, 12), vector).indices


@pytest.mark.parametrize(
    ("outer", "size", "holds"),
    [
        (1, 4, True),
        (1, 2, True),
        (4, 6, True),
        (8, 3, True),
        (24, 5, True),
        (1, 24, False),
        (1, 3, False),
        (2, 4, False),
    ],
)
def test_tiles_are_boxes_only_where_a_slab_lies_along_one_dimension(outer, size, holds):
    assert tiles_are_boxes((4, 6, 10), outer, size) == holds
