"""Arguments and results: what is taken, what is converted, and what is refused."""

import collections
import dataclasses
import gc
import inspect
import json
import pickle
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import befit
from befit.runtime.binding import bind
from befit.runtime.conversion import Mismatch, dense_array
from befit.runtime.signature import Signature
from befit.runtime.trees import Leaf
from tests.models import exported, floats

X, BIAS = floats(2, 3), floats(3)


@pytest.fixture(scope="module")
def nested():
    def function(inputs, pair, nothing, *, scale):
        y = inputs["x"] * scale + inputs["extra"][0]
        return {"y": y, "more": (pair[0] + 1, [None, inputs["x"]])}

    inputs, pair = {"x": X, "extra": [BIAS]}, (np.int32(0), np.zeros(0, bool))
    return befit.compile(exported(function, inputs, pair, None, scale=np.float32(1)))


def call(program, x=X, extra=(BIAS,), count=5, scale=2.0):
    return program({"x": x, "extra": extra}, (count, np.zeros(0, bool)), None, scale=scale)


def python_frames(action):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        action()
    finally:
        sys.setprofile(None)
    return names


def test_results_are_fresh_arrays_nested_as_the_function_returned_them(nested):
    result = call(nested)
    np.testing.assert_allclose(result["y"], X * 2 + BIAS, rtol=1e-6)
    count, (nothing, copy) = result["more"]
    assert (type(result["more"]), type(result["more"][1]), nothing) == (tuple, list, None)
    assert (type(count), count.dtype, count.shape, count) == (np.ndarray, np.int32, (), 6)
    assert np.array_equal(copy, X) and not np.shares_memory(copy, X) and copy.flags.owndata and copy.flags.writeable


@pytest.mark.parametrize("scalars", [(5, 2.0), (np.int32(5), np.float32(2)), (np.array(5, "i4"), np.array(2, "f4"))])
def test_exact_arguments_run_no_python(nested, scalars):
    call(nested)
    x = pickle.loads(pickle.dumps(X))  # whose dtype is equal to float32, but another object
    assert python_frames(lambda: call(nested, x, [BIAS], *scalars)) == ["<lambda>", "call"]


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def strided(array):
    return np.repeat(array[::-1], 2, 1)[::-1, ::2]


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.float64,
        jnp.asarray,
        OnlyDlpack,
        misaligned,
        strided,
        np.ma.array,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(complex),
    ],
)
def test_every_form_of_an_array_gives_the_same_result(nested, form):
    assert np.array_equal(call(nested, form(X))["y"], call(nested)["y"])


def test_jax_and_dlpack_arrays_are_not_copied():
    leaf, on_device = Leaf(X.dtype, X.shape), jnp.asarray(X)
    assert dense_array(on_device, leaf).ctypes.data == on_device.unsafe_buffer_pointer()
    assert dense_array(OnlyDlpack(X), leaf).ctypes.data == X.ctypes.data


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X.T}, r"main: the argument args\[0\]\['x'\] must have shape \(2, 3\), got \(3, 2\)"),
        ({"x": X[0]}, r"must have shape \(2, 3\), got \(3,\)"),
        ({"x": X + 1j}, "must be float32, got complex64 with the value"),
        ({"x": X.astype(str)}, "must hold float32 numbers, got dtype <U"),
        ({"x": None}, r"must be float32\[2, 3\], got NoneType"),
        ({"x": [[1], [2, 3]]}, "got a list that is no array"),
        ({"x": np.ma.masked_less(X, 0)}, "has masked elements"),
        ({"extra": [BIAS, BIAS]}, r"args\[0\]\['extra'\] must have length 1, got 2"),
        ({"extra": BIAS}, "must be a list or tuple of length 1, got ndarray"),
        ({"count": 1.5}, r"args\[1\]\[0\] must be int32, got float64 with the value 1.5"),
        ({"count": 2**31}, "with the value 2147483648"),
        ({"count": 2**80}, "must hold int32 numbers"),
        ({"scale": [1.0]}, r"the argument scale must have shape \(\), got \(1,\)"),
    ],
)
def test_a_wrong_leaf_is_refused_with_its_path(nested, changes, message):
    with pytest.raises(befit.Error, match=message):
        call(nested, **changes)


INPUTS, PAIR = {"x": X, "extra": [BIAS]}, (1, [])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((INPUTS,), {"scale": 1}, "takes 3 positional arguments, got 1"),
        ((INPUTS, PAIR, None, 1.0), {}, "takes 3 positional arguments, got 4"),
        ((INPUTS, PAIR, None), {}, "the argument 'scale' is missing"),
        ((INPUTS, PAIR, None), {"scales": 1.0}, "unexpected keyword 'scales'"),
        ((INPUTS, PAIR, X), {"scale": 1.0}, r"args\[2\] must be None"),
        (({"y": X, "extra": [BIAS]}, PAIR, None), {"scale": 1.0}, "lacks 'x' and has the unknown 'y'"),
        (([X, [BIAS]], PAIR, None), {"scale": 1.0}, "must be a dict with the keys 'extra', 'x', got list"),
    ],
)
def test_a_wrong_structure_is_refused(nested, args, kwargs, message):
    with pytest.raises(befit.Error, match=message):
        nested(*args, **kwargs)


def test_calls_leak_no_references(nested):
    x, wrong = X.copy(), np.zeros(9)
    gc.collect()  # what earlier tests left holds the dtype too
    before = [sys.getrefcount(each) for each in (x, BIAS, wrong, x.dtype)]
    for _ in range(50):
        call(nested, x)
        call(nested, x, scale=np.float64(2))
        with pytest.raises(befit.Error):
            call(nested, x, scale=wrong)
    gc.collect()
    assert [sys.getrefcount(each) for each in (x, BIAS, wrong)] == before[:3]
    assert abs(sys.getrefcount(x.dtype) - before[3]) < 25


WHOLE = [bool, np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64, ml_dtypes.int4, ml_dtypes.uint4]
REAL = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
EDGES = [
    sign * (2**power + step)
    for sign in (1, -1)
    for power in (0, 3, 7, 8, 11, 24, 31, 32, 53, 63)
    for step in (-1, 0, 1)
]


@given(st.sampled_from(WHOLE + REAL), st.sampled_from(WHOLE + REAL), st.sampled_from(EDGES))
def test_a_conversion_across_kinds_keeps_the_value_or_fails(source, target, number):
    with np.errstate(all="ignore"):
        array = np.array([number % 2**64], np.uint64).view(np.int64).astype(source)
        value, naive = array.tolist()[0], array.astype(float if source in REAL else np.int64).astype(target).tolist()[0]
    try:
        converted = dense_array(array, Leaf(np.dtype(target), (1,))).tolist()[0]
    except Mismatch:
        assert naive != value
    else:
        assert converted == value or (source in REAL and target in REAL)


State = collections.namedtuple("State", ["position", "speed"])
jax.export.register_namedtuple_serialization(State, serialized_name="test_calls.State")


def test_named_tuples_go_by_field_and_come_back_with_their_fields():
    program = befit.compile(exported(lambda s: State(s.position + s.speed, s.speed), State(BIAS, BIAS)))
    state = program(State(BIAS, 2 * BIAS))
    assert state._fields == State._fields and np.array_equal(state.position, BIAS + 2 * BIAS)
    swapped = collections.namedtuple("Swapped", ["speed", "position"])(2 * BIAS, BIAS)
    assert np.array_equal(program(swapped).speed, 2 * BIAS)
    assert np.array_equal(program(pickle.loads(pickle.dumps(state))._replace(speed=BIAS * 0)).position, state.position)
    with pytest.raises(befit.Error, match="lacks 'speed'"):
        program(collections.namedtuple("Other", ["position", "mass"])(BIAS, BIAS))


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Pair:
    left: object
    right: object


jax.export.register_pytree_node_serialization(
    Pair, serialized_name="test_calls.Pair", serialize_auxdata=lambda _: b"", deserialize_auxdata=lambda _: ()
)


def test_a_custom_node_is_taken_as_itself_or_as_its_children():
    program = befit.compile(exported(lambda pair: pair.left - pair.right, Pair(X, BIAS)))
    assert np.array_equal(program(Pair(X, BIAS)), X - BIAS) and np.array_equal(program((X, BIAS)), X - BIAS)


def test_a_random_key_is_taken_as_itself_or_as_its_words():
    key = jax.random.key(7)
    program = befit.compile(exported(jax.random.key_data, key))
    assert program(key).tolist() == program([0, 7]).tolist() == [0, 7]
    with pytest.raises(befit.Error, match="random key of rbg"):
        program(jax.random.key(7, impl="rbg"))


def test_signatures_are_shown(nested):
    text = "({'extra': [float32[3]], 'x': float32[2, 3]}, (int32[], bool[0]), None, *, scale: float32[]) -> "
    assert str(nested.functions["main"]).startswith(text)
    assert f"main{text}" in repr(nested) and f"main{text}" in repr(nested["main"])
    for callable_ in nested, nested["main"]:
        kinds = [(name, each.kind.name) for name, each in inspect.signature(callable_).parameters.items()]
        assert kinds == [(f"arg{i}", "POSITIONAL_ONLY") for i in range(3)] + [("scale", "KEYWORD_ONLY")]


def test_a_record_may_let_parameters_go_by_position_or_keyword_and_fix_constants():
    record = {"a": ["f32", ["named", "y", "f32"], ["named", "training", ["const", False]]], "r": [], "n": ["x", "y"]}
    signature = Signature("f", json.dumps(record))
    for args, kwargs in ((1, 2), {}), ((1,), {"y": 2, "training": False}), ((), {"y": 2, "x": 1}):
        assert bind(signature, *args, **kwargs) == [1, 2]
    for kwargs, message in ({"x": 1}, "two values for keyword 'x'"), ({"training": True}, "must be False"):
        with pytest.raises(befit.Error, match=message):
            bind(signature, 1, 2, **kwargs)


def test_into_reuses_arrays_whatever_the_model_calls_its_keywords():
    step = befit.compile(exported(lambda x, *, out: [x[::-1] + out, x], floats(100), out=floats(100)))["main"]
    x, offset = floats(100), floats(100, seed=2)
    expected, out = [x[::-1] + offset, x.copy()], [x, np.empty_like(x)]
    assert step.into(out, x, out=offset) is out
    assert np.array_equal(out, expected)
    frozen = np.broadcast_to(x, (100,))
    for bad, message in ([x, x], "share memory"), ([x, frozen], "writable"), ([x, np.zeros(100)], "got float64"):
        with pytest.raises(befit.Error, match=message):
            step.into(bad, x, out=offset)


def test_the_default_function_is_the_only_one_else_main_else_serve():
    def program(*names):
        body = "() -> tensor<i32> {{ %0 = stablehlo.constant dense<{}> : tensor<i32>\n return %0 : tensor<i32> }}\n"
        return befit.compile("".join(f"func.func @{name}{body.format(i)}" for i, name in enumerate(names)).encode())

    assert (program("f")(), program("f", "serve", "main")(), program("f", "serve")()) == (0, 2, 1)
    neither = program("f", "g")
    assert neither["g"]() == 1 and list(neither) == ["f", "g"]
    for action in neither, lambda: neither["h"]:
        with pytest.raises(befit.Error, match="Its functions: f, g"):
            action()


def test_large_results_are_aligned_and_reuse_memory_only_once_it_is_free():
    x = floats(1 << 16)
    program = befit.compile(exported(lambda x: -x, x))
    view, second = program(x)[5:], program(2 * x)
    address = second.ctypes.data
    del second
    third = program(3 * x)
    assert third.ctypes.data == address and address % 64 == 0 and np.array_equal(view, -x[5:])
    third.resize(1 << 17, refcheck=False)
    assert np.array_equal(third[: 1 << 16], -3 * x)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@pytest.mark.parametrize("finish", [lambda big: big, lambda big: jnp.sort(big, axis=1)[0, 0]], ids=["result", "arena"])
def test_memory_that_cannot_be_had_is_an_error(finish):
    x = floats(1 << 8)
    program = befit.compile(exported(lambda x: finish(jnp.broadcast_to(x, (1 << 20, 1 << 20, 1 << 8)) + 1), x))
    with pytest.raises(befit.Error, match=r"cannot allocate the [\d,]+ bytes"):
        program(x)
