"""Custom nodes, the keys of dictionaries, and random keys, from an export to a call."""

import collections
import dataclasses
import datetime
import enum
import functools
import json
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.experimental import checkify

import befit
from befit.runtime.binding import bind
from befit.runtime.signature import Signature
from befit.runtime.spelling import spelling

X = np.arange(3, dtype=np.float32)


def node_class(name, serialized=True, dumps=pickle.dumps, loads=pickle.loads):
    kind = dataclasses.make_dataclass(name, ["x", "static"])
    jax.tree_util.register_pytree_node(kind, lambda n: ([n.x], n.static), lambda static, xs: kind(*xs, static))
    if serialized:
        export.register_pytree_node_serialization(
            kind, serialized_name=f"pytrees.{name}", serialize_auxdata=dumps, deserialize_auxdata=loads
        )
    return kind


Scaled, Shifted, Unregistered = node_class("Scaled"), node_class("Shifted"), node_class("Unregistered", False)
Colour = enum.Enum("Colour", "RED GREEN")


def exported(function, *args):
    return export.export(jax.jit(function))(*args)


def reloaded(program, tmp_path):
    program.save(tmp_path / "model.bef")
    return befit.load(tmp_path / "model.bef")


@pytest.mark.parametrize("way", ["live", "reloaded", "pickled", "serialized", "symbolic"])
def test_a_node_must_have_the_class_and_the_static_fields_of_the_export(way, tmp_path):
    x = jax.ShapeDtypeStruct(export.symbolic_shape("n"), X.dtype) if way == "symbolic" else X
    source = exported(lambda given: given["node"].x * given["node"].static, {"node": Scaled(x, 2)})
    program = befit.compile(source.serialize() if way == "serialized" else source)
    if way in ("reloaded", "serialized"):
        program = reloaded(program, tmp_path)
    elif way == "pickled":
        program = pickle.loads(pickle.dumps(program))
    for node in Scaled(X, 2), Scaled(X, 2.0), (X,), [X]:
        np.testing.assert_array_equal(program({"node": node}), X * 2)
    with pytest.raises(befit.Error, match=r"args\[0\]\['node'\] must have the static fields 2, .* got 3"):
        program({"node": Scaled(X, 3)})
    for node in Shifted(X, 2), Unregistered(X, 2), {"x": X}, collections.namedtuple("One", "x")(X):
        with pytest.raises(befit.Error, match=rf"must be the .*Scaled .* got {type(node).__name__}"):
            program({"node": node})


def test_the_exporting_process_tells_apart_what_looks_alike():
    double, triple = (lambda x, factor=factor: x * factor for factor in (2, 3))
    program = befit.compile(exported(lambda node: node.static(node.x), Unregistered(X, double)))
    np.testing.assert_array_equal(program(Unregistered(X, double)), X * 2)
    with pytest.raises(befit.Error, match="looks the same but is not equal"):
        program(Unregistered(X, triple))


def test_a_node_whose_static_fields_are_serialised_like_the_fields_of_a_named_tuple():
    kind = node_class("Labelled", dumps=lambda names: json.dumps(names).encode(), loads=lambda b: tuple(json.loads(b)))
    program = befit.compile(exported(lambda node: node.x + len(node.static[0]), kind(X, ("ab",))).serialize())
    np.testing.assert_array_equal(program(kind(X, ("ab",))), X + 2)
    with pytest.raises(befit.Error, match="static fields"):
        program(kind(X, ("abc",)))


def test_a_node_does_not_pass_for_a_named_tuple():
    program = befit.compile(exported(lambda one: one.x, collections.namedtuple("One", "x")(X)))
    with pytest.raises(befit.Error, match="got Unregistered"):
        program(Unregistered(X, None))


def test_a_record_with_only_a_name_refuses_what_is_known_to_differ():
    def call(name, node):
        return bind(Signature("f", json.dumps({"a": [["scustom", name, ["ndarray", "f32", 1, 3]]], "r": []})), node)

    for name, kind in ("Scaled", Scaled), ("pytrees.Scaled", Scaled), ("some.Name", Unregistered):
        assert call(name, kind(X, 5))[0] is X
    with pytest.raises(befit.Error, match="got Shifted"):
        call("Scaled", Shifted(X, 5))


class Settings:
    def __init__(self, rate):
        self.rate, self._cache, self.itself = rate, object(), self


def values():
    loop = [1]
    loop.append(loop)
    return [
        *(None, True, 1, 1.5, "1", b"1", (1,), (1, 2), {"a": 1}, {"a": 2}, frozenset("abcdefg"), frozenset("abcdefh")),
        *(Colour.RED, Colour.GREEN, np.float32, np.float64, jnp.tanh, jax.nn.relu, Settings(1), Settings(2), loop),
        *(functools.partial(jax.nn.gelu, approximate=flag) for flag in (True, False)),
        *(np.arange(500), np.arange(501), Scaled(1, 2), Scaled(1, 3), datetime.date(2020, 1, 1), object()),
    ]


def test_spellings_tell_values_apart_and_are_the_same_in_another_process():
    texts = list(map(spelling, values()))
    assert len(set(texts)) == len(texts)
    assert spelling(np.dtype("float32")) == spelling(jnp.float32) and spelling(np.int8(2)) == spelling(2.0)
    script = f"from {__name__} import *; print(json.dumps(list(map(spelling, values()))))"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment)) == texts


def test_spellings_stay_as_files_have_them():
    value = ({"b": 2.0, "a": {3, 1}}, Colour.RED, Settings(0.5), Scaled(None, "é"), jnp.tanh, np.dtype("int8"))
    wanted = r"({'a': {1, 3}, 'b': 2}, Colour.RED, Settings(rate=0.5), Scaled(static='\xe9', x=None), tanh, int8)"
    assert spelling(value) == wanted


def test_dictionaries_keep_keys_of_any_kind(tmp_path):
    def function(given):
        return collections.OrderedDict((key, x * index) for index, (key, x) in enumerate(given.items()))

    literals = [-1, 7, "7", 2.5, None, True, b"\xff", (), (1, ("a", None)), 2**70, np.int64(9)]
    objects = [Colour.RED, Colour.GREEN, (0, Colour.RED), frozenset({1, 2}), datetime.date(2020, 1, 1), int]
    given = collections.OrderedDict.fromkeys(literals + objects, X)
    program, wanted = befit.compile(exported(function, given)), function(given)
    np.testing.assert_equal(program(dict(reversed(given.items()))), dict(wanted))
    loaded = reloaded(program, tmp_path)
    result = loaded(dict(reversed(given.items())))
    assert list(result) == literals + list(map(spelling, objects))
    np.testing.assert_array_equal(list(result.values()), list(wanted.values()))
    np.testing.assert_array_equal(loaded(result)[7], X)
    with pytest.raises(befit.Error, match="lacks 7 and has the unknown 8"):
        program({8 if key == 7 else key: X for key in given})


def test_checkify():
    def function(x, index):
        checkify.check(index > 0, "the index is {}", index)
        return jnp.log(x[index])

    source = exported(checkify.checkify(function, checkify.all_checks), X, 1)
    program = befit.compile(source)
    for x, index, message in (X, 2, None), (X, -1, "the index is -1"), (-X, 1, "nan"), (X, 5, "out-of-bounds"):
        error, value = source.out_tree.unflatten(jax.tree.leaves(program(x, index)))
        assert message in error.get() if message else error.get() is None
        np.testing.assert_allclose(value, source.call(x, index)[1], rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["philox2x32", "philox4x32", "threefry4x32"])
def test_random_keys_of_every_algorithm(algorithm):
    def function(key):
        return jax.random.bits(key, (5,)), jax.random.split(key)

    key = jax.random.key(3, impl=algorithm)
    program, (bits, keys) = befit.compile(exported(function, key)), function(key)
    for given in key, jax.random.key_data(key):
        np.testing.assert_equal(program(given), (np.asarray(bits), np.asarray(jax.random.key_data(keys))))
    with pytest.raises(befit.Error, match="got a random key of threefry2x32"):
        program(jax.random.key(3))
