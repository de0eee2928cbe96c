"""Importing jax.export: the imported module, run by the reference interpreter, gives JAX's results."""

import collections
import contextlib
import inspect
import json
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

from befit import Error, reference
from befit.dialects import func, registry
from befit.importers import import_model
from befit.ir import DYNAMIC, ArrayAttr, DenseElementsAttr
from befit.ir.verifier import verify
from tests.support.mlir import spelled

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)

Point = export.register_namedtuple_serialization(collections.namedtuple("Point", "y x"), serialized_name="tests.Point")


@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, content):
        self.content = content

    def tree_flatten(self):
        return (self.content,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


export.register_pytree_node_serialization(
    Box, serialized_name="tests.Box", serialize_auxdata=lambda _: b"\xff", deserialize_auxdata=lambda _: None
)


def exported(function, *args, platforms=None, **kwargs):
    return export.export(jax.jit(function), platforms=platforms)(*args, **kwargs)


def imported(source):
    """An export is imported from its bytes, and must give the same function when it is imported as an object."""
    module = import_model(source.serialize() if isinstance(source, export.Exported) else source)
    if isinstance(source, export.Exported):
        live = spelled(import_model(source)).replace(r"[\22object\22,\22None\22,0]", r"[\22bytes\22,\22ff\22]")
        assert live == spelled(module).replace("tests.", "")
    verify(module, registry())
    assert {op.name.partition(".")[0] for op in module.walk()} <= {"builtin", "func", "stablehlo"}
    return module


def entry(module, name="main"):
    return next(function for function in func.functions(module) if func.name_of(function) == name)


def structure(module, name="main"):
    return json.loads(entry(module, name).string("befit.structure"))


def paths(dictionaries):
    return [[step.value for step in each["tf_saved_model.index_path"].values] for each in dictionaries]


def test_nested_arguments_keep_their_paths_and_unused_ones_come_back():
    def function(inputs, unused, *, scale):
        return {"y": inputs["x"] * scale, "rest": (None, [inputs["n"] + 1])}

    module = imported(exported(function, {"x": X, "n": np.int32(1)}, np.zeros(7, np.int8), scale=np.float32(2)))
    main = entry(module)
    assert [str(type) for type in func.type_of(main).inputs] == [
        "tensor<i32>",
        "tensor<2x3xf32>",
        "tensor<7xi8>",
        "tensor<f32>",
    ]
    assert paths(func.argument_attributes(main)) == [[0, "n"], [0, "x"], [1], ["scale"]]
    assert paths(func.result_attributes(main)) == [["rest", 1, 0], ["y"]]
    assert structure(module)["r"] == [["sdict", ["rest", ["stuple", None, ["slist", ["leaf", 0]]]], ["y", ["leaf", 1]]]]
    n, y = reference.run(module, "main", [np.int32(4), X, np.zeros(7, np.int8), np.float32(3)])
    assert n == 5 and np.array_equal(y, X * 3)


def test_named_tuples_ordered_dictionaries_and_custom_nodes():
    module = imported(
        exported(lambda point, box: collections.OrderedDict(b=point.x, a=box.content), Point(X, X), Box(X))
    )
    assert structure(module) == {
        "a": [
            ["snamedtuple", "tests.Point", ["y", ["leaf", 0]], ["x", ["leaf", 1]]],
            ["snode", "tests.Box", ["bytes", "ff"], ["leaf", 2]],
        ],
        "r": [["sdict", ["b", ["leaf", 0]], ["a", ["leaf", 1]]]],
        "v": 1,
    }


def test_an_export_in_memory_needs_no_registered_containers():
    module = import_model(exported(jnp.linalg.qr, X))
    assert structure(module)["r"] == [["snamedtuple", "QRResult", ["Q", ["leaf", 0]], ["R", ["leaf", 1]]]]


def test_an_unused_tangent_of_an_integer_is_boolean():
    module = imported(exported(lambda x, tangent: x, X, np.zeros(2, jax.dtypes.float0)))
    assert str(entry(module).body.arguments[1].type) == "tensor<2xi1>"


def test_the_text_of_a_function_with_a_random_key_imports():
    key = jax.random.key(3)
    source = jax.jit(lambda key: jax.random.bits(key, (3,))).lower(key).as_text()
    assert "sdy.sharding_constraint" in source
    (bits,) = reference.run(imported(source.encode()), "main", [np.asarray(jax.random.key_data(key))])
    assert np.array_equal(bits, jax.random.bits(key, (3,)))


def test_random_keys_are_their_words_and_leave_no_sharding():
    key = jax.random.key(3)
    module = imported(
        exported(lambda key, unused: jax.random.bits(key, (3,)), key, jax.random.key(0, impl="unsafe_rbg"))
    )
    assert structure(module)["a"] == [["leaf", 0, {"key": "threefry2x32"}], ["leaf", 1, {"key": "unsafe_rbg"}]]
    (bits,) = reference.run(module, "main", [np.asarray(jax.random.key_data(key)), np.zeros(4, np.uint32)])
    assert np.array_equal(bits, jax.random.bits(key, (3,)))


def test_symbolic_dimensions_keep_their_names():
    module = imported(exported(jnp.ravel, *export.symbolic_args_specs((X,), "b, _")))
    assert structure(module)["a"] == [["leaf", 0, {"dims": ["b", 3]}]]
    assert structure(module)["r"] == [["leaf", 0, {"dims": ["3*b"]}]]
    assert entry(module).body.arguments[0].shape == (DYNAMIC, 3)


def test_only_the_cpu_branch_of_several_platforms_is_left():
    @jax.jit
    def inner(x):
        return jnp.linalg.qr(lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos))[1]

    module = imported(exported(lambda x: lax.map(inner, x[None]), X, platforms=["cuda", "cpu", "tpu"]))
    targets = {op.string("call_target_name") for op in module.walk() if op.name == "stablehlo.custom_call"}
    assert targets and all(target.startswith("lapack_") for target in targets)
    assert not {"stablehlo.cosine", "stablehlo.case"} & {op.name for op in module.walk()}
    np.testing.assert_allclose(reference.run(module, "main", [X])[0][0], inner(X), atol=1e-6)


def test_the_tokens_of_ordered_effects_are_dropped():
    from jax._src import core, effects
    from jax._src.interpreters import mlir

    class Ordered(effects.Effect):
        def __eq__(self, other):
            return isinstance(other, Ordered)

        def __hash__(self):
            return 0

    for kind in (effects.ordered_effects, effects.lowerable_effects):
        kind.add_type(Ordered)
    primitive = core.Primitive("ordered")
    primitive.def_effectful_abstract_eval(lambda x: (x, {Ordered()}))
    mlir.register_lowering(primitive, lambda context, x: context.set_tokens_out(context.tokens_in) or [x])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jax._src.export.serialization._serialize_effect", effect_table)
        module = imported(exported(lambda x: primitive.bind(x) + 1, X))
    assert str(func.type_of(entry(module))) == "(tensor<2x3xf32>) -> (tensor<2x3xf32>)"
    assert np.array_equal(reference.run(module, "main", [X])[0], X + 1)


def effect_table(builder, effect):
    """JAX serializes only effects whose class it can import."""
    builder.StartObject(1)
    return builder.EndObject()


def test_a_stored_vjp_is_exported_too():
    module = imported(bytes(exported(lambda x: jnp.where(x > 0, jnp.sin(x), 0), X).serialize(vjp_order=1)))
    assert entry(module, "vjp").get("tf_saved_model.exported_names", ArrayAttr).values[0].value == "vjp"
    (gradient,) = reference.run(module, "vjp", [X, np.ones_like(X)])
    np.testing.assert_allclose(gradient, np.where(X > 0, np.cos(X), 0), atol=1e-6)
    np.testing.assert_allclose(reference.run(module, "main", [X])[0], np.where(X > 0, np.sin(X), 0), atol=1e-6)


def test_shard_map_on_one_device_is_inlined():
    mesh, spec = jax.make_mesh((1,), ("d",), (jax.sharding.AxisType.Auto,)), jax.P("d")
    module = imported(exported(jax.shard_map(jnp.negative, mesh=mesh, in_specs=spec, out_specs=spec), X))
    assert np.array_equal(reference.run(module, "main", [X])[0], -X)


def test_an_op_points_at_the_users_own_line():
    def function(x):
        return jnp.tanh(x)

    op = next(op for op in imported(exported(function, X)).walk() if op.name == "stablehlo.tanh")
    assert str(op.location).startswith(f"{__file__}:{inspect.getsourcelines(function)[1] + 1}:")


def test_weights_are_views_of_the_file(tmp_path):
    weights = np.arange(1 << 16, dtype=np.float32)
    (tmp_path / "MODEL.BIN").write_bytes(exported(lambda x: x + weights, weights).serialize())
    constant = next(op for op in imported(tmp_path / "MODEL.BIN").walk() if op.name == "stablehlo.constant")
    value = constant.get("value", DenseElementsAttr)
    assert type(value.data.obj).__name__ == "mmap" and np.array_equal(value.array, weights)


def test_another_platform_and_several_devices_are_refused():
    with pytest.raises(Error, match=r'exported for tpu.*platforms=\["cpu"\]'):
        import_model(exported(jnp.sin, X, platforms=["tpu"]))
    sharding = jax.NamedSharding(jax.sharding.AbstractMesh((2,), ("d",)), jax.P("d"))
    with pytest.raises(Error, match="for 2 devices"):
        import_model(exported(jnp.sin, jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=sharding)))


def test_damaged_exports_end_in_success_or_a_refusal():
    function = lambda pair, key, *, scale: {"y": pair.x * scale, "key": key}  # noqa: E731
    data = exported(function, Point(X, X), jax.random.key(0), scale=2.0, platforms=["cpu", "tpu"]).serialize()
    rng, accepted = random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 3, 4, 5, 255, rng.randrange(256)])
        with contextlib.suppress(Error):
            accepted += bool(import_model(damaged))
    assert 0 < accepted < 600
    for size in range(1, len(data), 37):
        with pytest.raises(Error):
            import_model(data[: min(size, len(data) // 2)])


def test_the_exports_of_three_releases(corpora):
    files = sorted((corpora / "jax_exports").glob("*/*.jaxexport"))
    assert len(files) == 29
    for path in files:
        main, stored = entry(imported(path)), np.load(path.with_suffix(".npz"))
        found = [("args", func.argument_attributes(main)), ("results", func.result_attributes(main))]
        assert {f"{kind}/{'/'.join(map(str, steps))}" for kind, each in found for steps in paths(each)} == set(stored)
