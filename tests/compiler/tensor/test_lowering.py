"""What the tensor phase makes of typical code. The fuzzer and the conformance tests see to it that it is right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import chlo
from jax.interpreters import mlir

import befit
from befit.compiler.builds import Options, module_after
from befit.formats.text import parse, print_module
from befit.ir.symbols import Symbols
from tests.models import exported, floats


def kernels_of(function, *shapes, exact=False):
    """For each dispatch, its kernel."""
    module = module_after("schedule", exported(function, *(floats(*shape) for shape in shapes)), Options(exact=exact))
    return [Symbols(module).callee(op, "kernel") for op in module.walk() if op.name == "flow.dispatch"]


def count(kernels, name):
    return sum(op.name == name for kernel in kernels for op in kernel.body)


def convolution(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def test_a_layer_is_one_kernel_and_equal_layers_share_it():
    def layers(x):
        for seed in range(4):
            x = x + jax.nn.relu(x @ floats(64, 64, seed=seed) + floats(64, seed=seed))
        return x

    kernels = kernels_of(layers, (20, 64))
    assert (len(kernels), len(set(kernels))) == (4, 1)


@pytest.mark.parametrize(
    "function",
    [
        jax.nn.softmax,
        lambda x: (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5),
        lambda x: jax.nn.softmax(x @ x.swapaxes(1, 2)) @ x,
    ],
    ids=["softmax", "normalisation", "attention"],
)
def test_work_by_rows_is_one_pass_over_memory(function):
    (kernel,) = kernels_of(function, (8, 96, 64))
    assert kernel.attributes["schedule"].count >= 8


def test_a_sparse_product_is_one_pass():
    rows, columns = np.random.default_rng(0).integers(0, 300, (2, 2000), np.int32)
    (kernel,) = kernels_of(lambda x, y: jax.ops.segment_sum(x * y[columns], rows, 300), (2000,), (300,))
    assert count([kernel], "stablehlo.gather") == count([kernel], "stablehlo.scatter") == 1


def test_a_complex_argument_goes_straight_to_its_transform():
    module = module_after("schedule", exported(jnp.fft.fft, floats(40, 64).astype(np.complex64)), Options())
    assert sum(op.name == "flow.dispatch" for op in module.walk()) == 1


def test_the_nearest_few_need_no_sort():
    kernels = kernels_of(lambda x: lax.approx_min_k(x, 5, 0), (500, 3))
    assert (count(kernels, "chlo.top_k"), count(kernels, "stablehlo.sort")) == (1, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("shape", [(1,), (7,), (0, 5), (40, 1), (37, 101), (2, 40_000)])
def test_the_greatest_element_is_found_in_the_total_order(shape, dtype):
    rng = np.random.default_rng(0)
    if dtype.startswith("float"):
        pool = np.array([-np.nan, -np.inf, -2, -1, -0.0, 0, 1, np.inf, np.nan], dtype)
    else:
        pool = np.array([np.iinfo(dtype).min, -1, 0, 1, np.iinfo(dtype).max], dtype)
    with jax.enable_x64():
        program = befit.compile(exported(lambda x: lax.top_k(x, 1), np.zeros(shape, dtype)))
    for count in range(1, len(pool) + 1):
        ranks = rng.integers(count, size=shape)
        best, place = program(pool[ranks])
        assert best.tobytes() == pool[ranks.max(-1)].tobytes()
        np.testing.assert_array_equal(place, ranks.argmax(-1, keepdims=True))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("shape", [(300_000, 3), (2, 3, 300_000), (9, 60, 4), (0, 50, 2)])
def test_singular_values_need_no_room_for_vectors(shape, exact):
    x = floats(*shape)
    values = befit.compile(exported(jnp.linalg.svdvals, x), exact=exact)(x)
    np.testing.assert_allclose(values, np.linalg.svd(x.astype(float), compute_uv=False), rtol=1e-5)


def test_the_nearest_one_is_a_reduction():
    assert not count(kernels_of(lambda x: lax.approx_min_k(x, 1, 0), (500, 30)), "chlo.top_k")


@pytest.mark.parametrize(("is_counted", "depth"), [(True, 0), (False, 1)])
def test_an_invariant_loop_leaves_its_loop_if_it_surely_ends(is_counted, depth):
    def inner(x):
        return (
            lax.fori_loop(0, 9, lambda _, y: jnp.sin(y), x)
            if is_counted
            else lax.while_loop(lambda y: y < 9, jnp.exp, x)
        )

    program = exported(lambda x: lax.fori_loop(0, x.astype(int), lambda _, y: y * inner(x), x), floats())
    loops = [op for op in module_after("simplify", program, Options()).walk() if op.name == "stablehlo.while"]
    assert (len(loops), sum(op.parent_op in loops for op in loops)) == (2, depth)


def test_a_small_loop_needs_no_kernel():
    assert not kernels_of(lambda y: lax.fori_loop(0, 9, lambda _, y: jnp.sin(jnp.roll(y, 1)) * y.sum(), y), (12,))


def test_transpositions_between_channels_first_layers_cancel():
    def network(x):
        for seed in range(3):
            x = jax.nn.relu(lax.conv(x, floats(8, 8, 1, 1, seed=seed), (1, 1), "SAME") + floats(8)[:, None, None])
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "SAME")
        return x

    assert count(kernels_of(network, (2, 8, 10, 12)), "stablehlo.transpose") == 2


def test_a_loop_packs_its_weights_once():
    def loop(x, w):
        return lax.fori_loop(0, 5, lambda _, x: jnp.tanh(x @ w), x)

    module = module_after("tensor", exported(loop, floats(4, 100), floats(100, 100)), Options())
    homes = [op.parent_op.name for op in module.walk() if op.name == "flow.dispatch"]
    assert homes == ["func.func", "stablehlo.while"]


def test_a_packed_weight_is_stored_once(tmp_path):
    weight = floats(700, 1000)
    befit.compile(exported(lambda x: x @ jnp.asarray(weight).T, floats(3, 1000))).save(tmp_path / "m.bef")
    assert (tmp_path / "m.bef").stat().st_size < 1.1 * weight.nbytes


def test_the_phase_prints_as_text_that_reads_back():
    source = exported(lambda x: jax.nn.softmax(convolution(x, floats(3, 3, 64, 64))), floats(1, 24, 24, 64))
    text = print_module(module_after("tensor", source, Options()))
    assert print_module(parse(text)) == text


def test_a_long_float32_sum_stays_accurate():
    x = np.full((3_000_001, 2), 0.1, np.float32)
    for function in (jnp.sum, lambda x: x.sum(0)):
        np.testing.assert_allclose(befit.compile(exported(function, x))(x), function(x.astype(float)), rtol=1e-5)


def test_argmax_takes_the_first_of_equals_and_of_nans():
    x = np.zeros((4, 300), np.float32)
    x[0, [70, 9, 200]], x[1, [150, 41]], x[1, 3], x[2] = 5, np.nan, np.inf, -np.inf
    assert count(kernels_of(lambda x: x.argmax(1), x.shape), "stablehlo.reduce") == 2
    assert befit.compile(exported(lambda x: x.argmax(1), x))(x).tolist() == [9, 41, 0, 0]


def test_spelled_out_erfc_is_recognised_by_what_it_computes():
    erfc = Primitive("erfc")  # `lax.erfc` as it is in JAX 0.10. JAX 0.12 writes a short formula of its own.
    erfc.def_abstract_eval(lambda x: x)
    mlir.register_lowering(erfc, lambda _, x: [chlo.erfc(x)])
    module = module_after("import", exported(lambda x: x * erfc.bind(x * -0.7) / 2, floats(100)), Options())
    for op in [op for op in module.walk() if op.name == "stablehlo.composite"]:  # which would give the name away
        op.name, op.attributes = "func.call", {"callee": op.attributes["decomposition"]}

    def is_recognised():
        return any(op.name == "chlo.erfc" for op in module_after("tensor", module.clone(), Options()).walk())

    assert is_recognised()
    next(op for op in module.walk() if op.name == "stablehlo.exponential").name = "stablehlo.tanh"
    assert not is_recognised()


@pytest.mark.parametrize(("side", "channels", "points"), [(30, 64, 6), (7, 256, 4)])
def test_winograd_keeps_its_bound_and_does_not_spread_nan(side, channels, points):
    kernel, x = floats(3, 3, channels, channels), np.abs(floats(1, side, side, channels, seed=1))

    def layer(x):
        return convolution(x, kernel)

    transforms = [op for k in kernels_of(layer, x.shape) for op in k.body if op.name == "flow.winograd_input"]
    assert [op.result.shape[2] for op in transforms] == [points]
    assert not count(kernels_of(layer, x.shape, exact=True), "flow.winograd_input")
    program = befit.compile(exported(layer, x))
    x[0, 1, 2, 3], x[0, side - 1, side - 1, 0] = np.nan, np.inf
    got, want = program(x), np.asarray(layer(x))
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want[np.isfinite(want)]).max())
    assert np.isnan(got).sum() == 9 * channels


def test_results_do_not_depend_on_the_threads(tmp_path):
    def mixed(x):
        image = x.reshape(1, 30, 50, 100)
        layout = ("NHWC", "HWIO", "NHWC")
        filters = x.ravel()[: 9 * 100 * 32].reshape(3, 3, 100, 32)
        convolved = jax.lax.conv_general_dilated(image, filters, (1, 1), "SAME", dimension_numbers=layout)
        return (x @ x.T).sum(), jax.nn.softmax(x).sum(0), x.sum(), x.cumsum(1), convolved

    x = floats(300, 500)
    befit.compile(exported(mixed, x)).save(tmp_path / "m.bef")
    alone = befit.load(tmp_path / "m.bef", threads=1)(x)
    for threads in 2, 7, 64:
        shared = befit.load(tmp_path / "m.bef", threads=threads)
        for _ in range(3):
            assert [result.tobytes() for result in shared(x)] == [result.tobytes() for result in alone]
