"""What the constant folder and `befit check` rely on. The ops' results are tested in tests/conformance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import befit
from befit import reference
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import F32, DenseArrayAttr, TensorType
from tests.conformance.programs import built

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def last_op(body, *arguments):
    return built(body, *arguments).body.first.body.terminator.operands[0].producer


def flow_op(name, shape, **lists):
    attributes = {key: DenseArrayAttr.of(values) for key, values in lists.items()}
    return lambda hlo, *operands: hlo.create(f"flow.{name}", operands, [TensorType(shape, F32)], attributes).result


@pytest.mark.parametrize(
    "body",
    [
        lambda hlo, x: hlo.transpose(x, [1, 0]),
        lambda hlo, x: hlo.reshape(x, [2, 6]),
        lambda hlo, x: hlo.slice(x, [1, 0], [3, 4], [1, 2]),
        lambda hlo, x: hlo.reverse(x, [1]),
        lambda hlo, x: hlo.broadcast_in_dim(x, [4, 1000, 3], [2, 0]),
    ],
)
def test_moving_elements_copies_nothing(body):
    assert np.shares_memory(reference.evaluate(last_op(body, X), [X])[0], X)


def test_only_what_follows_from_the_operands_can_be_evaluated():
    def capturing(hlo, x):
        outside = hlo.constant(1, F32)
        return hlo.reduce([x], [0], [0], lambda inner, a, b: inner.add(a, outside))

    bodies = (
        lambda hlo, x: hlo.sum(x, [0]),
        capturing,
        lambda hlo, x: hlo.while_([x], lambda inner, _: inner.constant(True), lambda inner, y: y),
        lambda hlo, x: hlo.create("mine.op", [x], [x.type]).result,
    )
    assert [reference.can_evaluate(last_op(body, X)) for body in bodies] == [True, False, False, False]


def test_a_region_that_does_not_broadcast_runs_element_by_element():
    def through_a_vector(hlo, a, b):
        return hlo.sum(hlo.concatenate([hlo.reshape(a, [1]), hlo.reshape(b, [1])], 0), [0])

    module = built(lambda hlo, x: hlo.reduce([x], [0], [0], through_a_vector), X)
    np.testing.assert_array_equal(reference.run(module, "main", [X])[0], X.sum(0))


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, np.nan]), max_size=40))
def test_sort_is_a_permutation_and_stable_when_it_can_be(keys):
    keys, places = np.array(keys), np.arange(len(keys))
    module = built(
        lambda hlo, *both: hlo.sort(both, 0, lambda inner, a, b, *_: inner.compare("LT", a, b)), keys, places
    )
    order = reference.run(module, "main", [keys, places])[1]
    assert sorted(order) == list(places)
    assert np.isnan(keys).any() or list(order) == list(keys.argsort(kind="stable"))


@pytest.mark.parametrize(
    ("body", "operands", "expected"),
    [
        (flow_op("tensor.slice", (2,)), [X, np.int64(20)], [5, 6]),
        (flow_op("tensor.update", (4,)), [X[0], np.int64(8), X[2, :1]], [0, 1, 8, 3]),
        (flow_op("windows", (2, 2), strides=[3], dilations=[2]), [X.ravel()], [[0, 2], [3, 5]]),
        (flow_op("insert", (4,), starts=[1]), [X[0], X[2, :2]], [0, 8, 9, 3]),
        (flow_op("product", (3, 3)), [X, X.T[None]], X @ X.T),
    ],
)
def test_flow_op(body, operands, expected):
    np.testing.assert_array_equal(reference.run(built(body, *operands), "main", operands)[0], expected)


def test_a_wrong_call_is_an_error():
    module = built(Hlo.add, X, X)
    with pytest.raises(befit.Error, match="no function @other"):
        reference.run(module, "other", [])
    with pytest.raises(befit.Error, match="takes 2 arguments, got 1"):
        reference.run(module, "main", [X])
