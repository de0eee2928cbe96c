import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import befit
from befit import reference
from befit.dialects import registry
from befit.formats.text import print_module
from befit.ir import F32, TensorType
from befit.ir.dtypes import type_of
from befit.ir.symbols import symbols_of
from befit.ir.verifier import verify
from befit.passes.expand import expand
from befit.passes.shapes import specialize
from tests.conformance.programs import assert_same, parsed

KEY = np.arange(4, dtype=np.uint32)

PROGRAMS = {
    "reshapes": lambda x: (x.reshape(-1, 2).T + x.mean(), jnp.concatenate([x, x[::-2]]), x[: x.shape[0] // 2]),
    "padding and iota": lambda x: jnp.pad(x, ((x.shape[0], 1), (0, 0))) * jnp.arange(2 * x.shape[0] + 1)[:, None],
    "slices at data": lambda x: lax.dynamic_slice(x, (x.argmax(), 1), (x.shape[0] - 1, 2)),
    "gather and scatter": lambda x: (x[:, x[0].argsort()], x.at[x.argmax(0)].add(1), jnp.sort(x, 0)),
    "windows": lambda x: (x.cumsum(0), lax.reduce_window(x, -np.inf, lax.max, (3, 1), (2, 1), "SAME")),
    "convolution": lambda x: lax.conv(x.T[None], jnp.ones((2, 4, 3)), (2,), "SAME"),
    "top k": lambda x: (lax.top_k(x.T, x.shape[0] - 1), lax.top_k(x, 2), lax.approx_max_k(x.T, x.shape[0] - 1)),
    "control flow": lambda x: lax.scan(lambda c, row: (lax.cond(row[0] > 0, jnp.sin, jnp.cos, c) + row, c.sum()), x, x),
    "random": lambda x: (jax.random.normal(jax.random.key(1), x.shape), lax.rng_bit_generator(KEY, x.shape)),
    "special": lambda x: (jax.scipy.special.erf(x), jnp.sinh(x), jnp.fft.fft(x).imag),
    "lapack": lambda x: jax.scipy.linalg.solve(x @ x.T + jnp.eye(x.shape[0]), x, assume_a="pos"),
}


def exported(function, *shapes):
    scope = export.SymbolicScope(["b >= 2"])
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]
    return export.export(jax.jit(function))(*specs)


def specialized(source, *types):
    module = parsed(source)
    specialize(module, symbols_of(module)["main"], types)
    return module


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_jax(name):
    program, x = exported(PROGRAMS[name], "b, 4"), np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    module = specialized(program.mlir_module(), type_of(x))
    verify(module, registry())
    expand(module)
    expected = [np.asarray(leaf) for leaf in jax.tree.leaves(jax.jit(program.call)(x))]
    assert_same(reference.run(module, "main", [x]), expected, tolerance=1e-5)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [((2, 5), r"args\[1\].shape\[0\] \(= 5\) and the specification '2\*b' \(= 4\)"), ((1, 2), "constraint b >= 2")],
)
def test_a_failed_assertion_speaks_of_the_arguments(sizes, message):
    source = exported(lambda x, y: x.sum() + y, "b", "2*b").mlir_module()
    with pytest.raises(befit.Error, match=message) as raised:
        specialized(source, *(TensorType((size,), F32) for size in sizes))
    assert "http" not in str(raised.value)


def function(body, result="tensor<?xf32>"):
    return f"func.func @main(%x: tensor<?xf32>) -> {result} {{\n{body}\nreturn %r : {result} }}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            """%c = stablehlo.constant dense<1.0> : tensor<3xf32>
            %r = stablehlo.add %x, %c : (tensor<?xf32>, tensor<3xf32>) -> tensor<?xf32>""",
            "model.mlir:3:.*'stablehlo.add' needs operands of one shape",
        ),
        ("%r = func.call @main(%x) : (tensor<?xf32>) -> tensor<?xf32>", "is recursive"),
    ],
)
def test_refusal(body, message):
    with pytest.raises(befit.Error, match=message):
        specialized(function(body), TensorType((2,), F32))


def test_arguments_must_fit_the_declaration():
    with pytest.raises(befit.Error, match=r"takes \(tensor<\?xf32>\), got \(tensor<f32>\)"):
        specialized(function("%r = stablehlo.abs %x : tensor<?xf32>"), TensorType((), F32))


def test_a_static_module_is_left_alone():
    source = jax.jit(lambda x: jnp.where(x > 0, x, jnp.cumsum(x))).lower(np.ones(3, np.float32)).as_text()
    assert print_module(specialized(source, TensorType((3,), F32))) == print_module(parsed(source))
