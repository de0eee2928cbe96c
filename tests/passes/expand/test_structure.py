"""Ops that JAX does not write, before and after expansion, and what is refused."""

import jax.numpy as jnp
import numpy as np
import pytest

import befit
from befit.dialects import func
from befit.ir import ComplexType
from befit.ir.dtypes import dtype_of
from befit.ir.symbols import symbols_of
from befit.passes.expand import expand
from tests.conformance.engines import expanded, interpreted, native
from tests.conformance.programs import assert_same, parsed, traced

Q = "!quant.uniform<i8:f32, 0.05:3>"
SUM = (
    "^bb0(%p: tensor<{0}>, %q: tensor<{0}>): %s = stablehlo.add %p, %q : tensor<{0}> stablehlo.return %s : tensor<{0}>"
)
NORM = "{epsilon = 0.5 : f32, feature_index = 1 : i64}"
X, V, Z = "tensor<2x3xf32>", "tensor<3xf32>", "tensor<3xcomplex<f32>>"

# Each is the type of %r, and the ops that make it from %x, %v, %z and %i.
BODIES = {
    "tuples and tokens in a loop": (V, f"""
        %token = stablehlo.after_all : !stablehlo.token
        %t = stablehlo.tuple %v, %token, %z : tuple<{V}, !stablehlo.token, {Z}>
        %yes = stablehlo.constant dense<true> : tensor<i1>
        %w:2 = stablehlo.while(%a = %t, %go = %yes) : tuple<{V}, !stablehlo.token, {Z}>, tensor<i1>
        cond {{ stablehlo.return %go : tensor<i1> }} do {{
          %c = stablehlo.get_tuple_element %a[2] : (tuple<{V}, !stablehlo.token, {Z}>) -> {Z}
          %m = stablehlo.abs %c : ({Z}) -> {V}
          %b = stablehlo.tuple %m, %token, %c : tuple<{V}, !stablehlo.token, {Z}>
          %stop = stablehlo.not %go : tensor<i1>
          stablehlo.return %b, %stop : tuple<{V}, !stablehlo.token, {Z}>, tensor<i1>
        }}
        %r = stablehlo.get_tuple_element %w#0[0] : (tuple<{V}, !stablehlo.token, {Z}>) -> {V}"""),
    "if": (V, f"""
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %first = stablehlo.slice %i [0:1] : (tensor<2xi32>) -> tensor<1xi32>
        %scalar = stablehlo.reshape %first : (tensor<1xi32>) -> tensor<i32>
        %p = stablehlo.compare GE, %scalar, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
        %r = "stablehlo.if"(%p) ({{ stablehlo.return %v : {V} }}, {{
          %n = stablehlo.negate %v : {V}
          stablehlo.return %n : {V} }}) : (tensor<i1>) -> {V}"""),
    "map": (V, f"""
        %r = "stablehlo.map"(%v, %v) ({{ {SUM.format("f32")} }}) {{dimensions = array<i64: 0>}} : ({V}, {V}) -> {V}"""),
    "map of a call": (V, f"""
        %r = "stablehlo.map"(%v) ({{ ^bb0(%p: tensor<f32>):
          %s = func.call @twice(%p) : (tensor<f32>) -> tensor<f32>
          stablehlo.return %s : tensor<f32> }}) {{dimensions = array<i64: 0>}} : ({V}) -> {V}"""),
    "chlo constants": (V, f"""
        %c = chlo.constant dense<[1.0, 2.0, 3.0]> : {V}
        %like = "chlo.constant_like"(%v) {{value = 0.5 : f32}} : ({V}) -> {V}
        %r = stablehlo.multiply %c, %like : {V}"""),
    "quantized constant": (V, f"""
        %q = "stablehlo.constant"() {{value = dense<[-3, 0, 100]> : tensor<3xi8>}} : () -> tensor<3x{Q}>
        %r = stablehlo.uniform_dequantize %q : (tensor<3x{Q}>) -> {V}"""),
    "complex iota and comparison": ("tensor<3xi1>", f"""
        %n = stablehlo.iota dim = 0 : {Z}
        %r = stablehlo.compare NE, %n, %z : ({Z}, {Z}) -> tensor<3xi1>"""),
    "the first device": ("tensor<ui32>", """
        %id = stablehlo.replica_id : tensor<ui32>
        %r = "stablehlo.collective_permute"(%id) {source_target_pairs = dense<0> : tensor<1x2xi64>}
        : (tensor<ui32>) -> tensor<ui32>"""),
    "dot": ("tensor<2xf32>", f"%r = stablehlo.dot %x, %v : ({X}, {V}) -> tensor<2xf32>"),
    "broadcast": (X, f"%r = stablehlo.broadcast %v, sizes = [2] : ({V}) -> {X}"),
    "einsum": (X, f"""%r = "stablehlo.einsum"(%x, %x) {{einsum_config = "ab,cb->cb"}} : ({X}, {X}) -> {X}"""),
    "index select": ("tensor<2xf32>", f"""
        %r = "stablehlo.torch_index_select"(%x, %i) {{dim = 1 : i64, batch_dims = 1 : i64}}
        : ({X}, tensor<2xi32>) -> tensor<2xf32>"""),
    "batch norms": (X, f"""
        %t:3 = "stablehlo.batch_norm_training"(%x, %v, %v) {NORM} : ({X}, {V}, {V}) -> ({X}, {V}, {V})
        %g:3 = "stablehlo.batch_norm_grad"(%x, %v, %t#1, %t#2, %t#0)
          {NORM} : ({X}, {V}, {V}, {V}, {X}) -> ({X}, {V}, {V})
        %r = "stablehlo.batch_norm_inference"(%g#0, %g#1, %g#2, %v, %t#2) {NORM} : ({X}, {V}, {V}, {V}, {V}) -> {X}"""),
    "wider reducer": ("tensor<f64>", f"""
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %r = "stablehlo.reduce"(%v, %zero) ({{ {SUM.format("f64")} }})
          {{dimensions = array<i64: 0>}} : ({V}, tensor<f32>) -> tensor<f64>"""),
    "one device": (V, f"""
        %a = "stablehlo.all_reduce"(%v) ({{ {SUM.format("f32")} }})
          {{replica_groups = dense<0> : tensor<1x1xi64>}} : ({V}) -> {V}
        %s = "stablehlo.cross-replica-sum"(%a)
          {{replica_groups = dense<0> : tensor<1x1xi64>}} : ({V}) -> {V}
        %b = stablehlo.optimization_barrier %s : {V}
        %r = stablehlo.custom_call @Sharding(%b) : ({V}) -> {V}"""),
    "quantized": ("tensor<3x3xf32>", f"""
        %q = stablehlo.uniform_quantize %x : ({X}) -> tensor<2x3x{Q}>
        %t = stablehlo.transpose %q, dims = [1, 0] : (tensor<2x3x{Q}>) -> tensor<3x2x{Q}>
        %d = stablehlo.dot_general %t, %q, contracting_dims = [1] x [0]
          : (tensor<3x2x{Q}>, tensor<2x3x{Q}>) -> tensor<3x3x{Q}>
        %r = stablehlo.uniform_dequantize %d : (tensor<3x3x{Q}>) -> tensor<3x3xf32>"""),
    "half-precision solve": ("tensor<2x3xf16>", f"""
        %b = stablehlo.convert %x : ({X}) -> tensor<2x3xf16>
        %a = stablehlo.constant dense<[[4.0, 2.0], [2.0, 5.0]]> : tensor<2x2xf16>
        %l = stablehlo.cholesky %a, lower = true : tensor<2x2xf16>
        %r = "stablehlo.triangular_solve"(%l, %b)
          {{left_side = true, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>}}
          : (tensor<2x2xf16>, tensor<2x3xf16>) -> tensor<2x3xf16>"""),
    "wider scatter": ("tensor<3xf64>", f"""
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %r = "stablehlo.select_and_scatter"(%v, %v, %zero) ({{ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
          %s = stablehlo.compare GE, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %s : tensor<i1> }}, {{ {SUM.format("f64")} }})
          {{window_dimensions = array<i64: 2>, padding = dense<[[0, 1]]> : tensor<1x2xi64>}}
          : ({V}, {V}, tensor<f32>) -> tensor<3xf64>"""),
    "complex bits": ("tensor<3x4xi16>", f"%r = stablehlo.bitcast_convert %z : ({Z}) -> tensor<3x4xi16>"),
    "broadcasting": ("tensor<2x3xi1>", f"""
        %f = stablehlo.convert %i : (tensor<2xi32>) -> tensor<2xf32>
        %a = chlo.broadcast_multiply %x, %f {{broadcast_dimensions = array<i64: 0>}} : ({X}, tensor<2xf32>) -> {X}
        %r = chlo.broadcast_compare %a, %v {{comparison_direction = #chlo<comparison_direction LT>}}
          : ({X}, {V}) -> tensor<2x3xi1>"""),
}  # fmt: skip


def module_of(result, body):
    return parsed(f"""func.func @main(%x: {X}, %v: {V}, %z: {Z}, %i: tensor<2xi32>) -> {result} {{
          {body}
          return %r : {result}
        }}
        func.func private @twice(%p: tensor<f32>) -> tensor<f32> {{
          %s = stablehlo.add %p, %p : tensor<f32>
          return %s : tensor<f32>
        }}""")


def arguments_of(module):
    random, types = np.random.default_rng(1), func.type_of(symbols_of(module)["main"]).inputs
    draws = [random.uniform(0, 3, (*type.shape, 2)).view(np.complex128)[..., 0] for type in types]
    return [
        (z if isinstance(type.element, ComplexType) else z.real).astype(dtype_of(type.element))
        for z, type in zip(draws, types)
    ]


@pytest.mark.parametrize("engine", [expanded, native])
@pytest.mark.parametrize("name", BODIES)
def test_expansion_keeps_the_result(name, engine):
    module = module_of(*BODIES[name])
    arguments = arguments_of(module)
    assert_same(engine(module, arguments), interpreted(module, arguments), tolerance=1e-6)


@pytest.mark.parametrize("size", [0, 1, 5, 100])
@pytest.mark.parametrize("transform", [lambda xp, z: z, lambda xp, z: xp.fft.fft(z) if z.size else z])
def test_a_complex_tensor_that_is_known_reaches_a_result_or_a_library_op(transform, size):
    def known(xp):
        tensors = xp.arange(size, dtype=np.complex64), xp.full(size, 2 - 1j, np.complex64)
        return [transform(xp, z) for z in tensors]

    module, _ = traced(lambda: known(jnp))
    assert_same(native(module, []), known(np), tolerance=1e-6)


def test_a_composite_becomes_its_decomposition_unless_a_native_op_is_better(checked_rewrites):
    checked_rewrites.trusted.add("calls.composite")  # this decomposition lies, to show whether it is used
    module = module_of("tensor<f32>", """
        %c = stablehlo.constant dense<0.5> : tensor<f32>
        %e = stablehlo.composite "chlo.erf" %c {decomposition = @twice} : (tensor<f32>) -> tensor<f32>
        %r = stablehlo.composite "my.op" %e {decomposition = @twice} : (tensor<f32>) -> tensor<f32>""")  # fmt: skip
    assert expanded(module, arguments_of(module))[0] == pytest.approx(2 * 0.5204999)


@pytest.mark.parametrize(
    ("element", "a", "b", "distribution", "mean", "deviation"),
    [("f32", 2.0, 3.0, "NORMAL", 2, 3), ("f32", 2.0, 4.0, "UNIFORM", 3, 0.577), ("i32", -1, 2, "UNIFORM", 0, 0.816)],
)
def test_rng_has_its_distribution(element, a, b, distribution, mean, deviation):
    scalar, result = f"tensor<{element}>", f"tensor<20000x{element}>"
    module = module_of(result, f"""
        %a = stablehlo.constant dense<{a}> : {scalar}
        %b = stablehlo.constant dense<{b}> : {scalar}
        %n = stablehlo.constant dense<20000> : tensor<1xi64>
        %r = stablehlo.rng %a, %b, %n, distribution = {distribution}
          : ({scalar}, {scalar}, tensor<1xi64>) -> {result}""")  # fmt: skip
    with pytest.warns(UserWarning, match="same numbers on every run"):
        results = expanded(module, arguments_of(module))
    for draws in (*results, *interpreted(module, arguments_of(module))):
        assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("stablehlo.custom_call @xla_ffi_python_cpu_callback(%v)", "'xla_ffi_python_cpu_callback' calls back.*remove"),
        ("stablehlo.custom_call @cusolver_getrf_ffi(%v)", "another platform.*platforms=\\['cpu'\\]"),
        ("stablehlo.custom_call @lapack_sgetrf(%v)", "old release of JAX"),
        ("stablehlo.custom_call @my_kernel(%v)", "custom call 'my_kernel' is unknown"),
        ('"stablehlo.collective_permute"(%v) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>}', "several dev"),
        ('"mine.op"(%v)', "'mine.op' is not supported"),
    ],
)
def test_refusal_names_the_op_and_its_line(op, message):
    with pytest.raises(befit.Error, match=f"^user.py:12:3: .*{message}"):
        expand(module_of(V, f'%r = {op} : ({V}) -> {V} loc("user.py":12:3)'))


def test_a_branch_that_is_never_taken_may_hold_anything():
    module = module_of(V, f"""
        %platform = stablehlo.constant dense<1> : tensor<i32>
        %r = "stablehlo.case"(%platform) ({{
          %c = stablehlo.custom_call @cu_kernel(%v) : ({V}) -> {V}
          stablehlo.return %c : {V} }}, {{ stablehlo.return %v : {V} }}) : (tensor<i32>) -> {V}""")  # fmt: skip
    expand(module)
    assert [op.name for op in module.walk()] == ["builtin.module", "func.func", "func.return"]
