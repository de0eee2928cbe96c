"""One build for all sizes, what specialises all the same, and calls that may not compile."""

import json
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.compiler.builds import Options, module_after, text_after
from befit.compiler.phases import Phase
from tests.fuzz import open_sizes
from tests.known_failures import OPEN_SIZE_SEEDS
from tests.models import assert_layer, befit_command, exported, floats, layer, saved, symbolic


def factors(x):
    return jnp.linalg.cholesky(x[:, None] * x[:, :, None] + jnp.eye(x.shape[1]))[:, -1]


NHWC = "NHWC", "HWIO", "NHWC"
FACTORS = bytes(exported(factors, symbolic("b, n")).serialize())


def fixed(source, tmp_path, **options):
    """A program that has only the code in its file."""
    return befit.load(saved(source, tmp_path / "model.bef", **options), compile=False)


def test_the_file_serves_every_size(tmp_path):
    program = fixed(layer("b"), tmp_path)
    for rows in 1, 2, 5, 6, 7, 64, 1001:
        assert_layer(program(floats(rows, 48)), floats(rows, 48))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.softmax(x @ x.T) @ x,
        lambda x: (x.T * 2, x.max(1), x.sum(1), (x > 2).any(1)),
        lambda x: lax.fori_loop(0, 3, lambda _, y: lax.dynamic_update_slice(y, y[1:] * 2 + 1, (1, 0)), x),
    ],
    ids=["attention", "maps and reductions", "in place"],
)
def test_every_length_of_a_last_vector_is_right(function, tmp_path):
    program = fixed(exported(function, symbolic("m, n", constraints=["m >= 2"])), tmp_path)
    for m, n in zip(range(2, 42, 3), range(40, 0, -3)):
        x = floats(m, n)
        for got, wanted in zip(*map(jax.tree.leaves, (program(x), jax.jit(function)(x))), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_agree_with_jax_between_guard_pages(seed):
    assert open_sizes.verdict(seed, is_packed=seed % 4 == 3) == "agree"


@pytest.mark.parametrize("seed", OPEN_SIZE_SEEDS)
def test_random_programs_that_are_known_to_specialise(seed):
    assert OPEN_SIZE_SEEDS[seed] in open_sizes.verdict(seed)


def test_threads_share_one_large_image_of_an_open_batch():
    def function(x):
        y = jnp.tanh(x @ floats(320, 80))
        return y, lax.conv_general_dilated(y, floats(7, 7, 1, 80), (1, 1), "SAME", None, None, NHWC, 80)

    module = module_after("schedule", exported(function, symbolic("b, 28, 28, 320")), Options(["x86-64-v3"]))
    (product,) = (op for op in module.walk() if op.name == "flow.product")
    assert "schedule" not in product.parent.parent_op.attributes  # which would be tiles of whole images


def test_sizes_may_be_expressions(tmp_path):
    x, y = (jax.ShapeDtypeStruct((size,), np.float32) for size in jax.export.symbolic_shape("2*n + 1, n"))
    program = fixed(exported(lambda x, y: (x[1::2] * y, x[: y.size // 4]), x, y), tmp_path)
    for n in 1, 4, 27:
        product, head = program(x := floats(2 * n + 1), y := floats(n, seed=1))
        np.testing.assert_equal((product, head), (x[1::2] * y, x[: n // 4]))


def test_a_file_whose_sizes_are_equal_as_sums_can_be_inspected(tmp_path):
    text = b"""func.func @main(%mask: tensor<?xf32>, %old: tensor<?xf32>, %new: tensor<?xf32>) -> tensor<?xf32> {
      %all = stablehlo.concatenate %old, %new, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
      %kept = stablehlo.multiply %all, %mask : tensor<?xf32>
      return %kept : tensor<?xf32>
    }"""
    program, old, new, mask = fixed(text, tmp_path), floats(5), floats(2), floats(7)
    np.testing.assert_array_equal(program(mask, old, new), np.concatenate([old, new]) * mask)
    assert befit_command("inspect", tmp_path / "model.bef")[0] == 0


def test_size_0_works_where_the_model_allows_it(tmp_path):
    text = b"""func.func @main(%x: tensor<?x3xf32>, %w: tensor<?x2xf32>) -> (tensor<3x2xf32>, tensor<?x3xf32>) {
      %p = stablehlo.dot_general %x, %w, contracting_dims = [0] x [0]
        : (tensor<?x3xf32>, tensor<?x2xf32>) -> tensor<3x2xf32>
      %e = stablehlo.exponential %x : tensor<?x3xf32>
      return %p, %e : tensor<3x2xf32>, tensor<?x3xf32> }"""
    product, powers = fixed(text, tmp_path)(floats(0, 3), floats(0, 2))
    assert product.tolist() == [[0, 0]] * 3 and powers.shape == (0, 3)


def test_a_build_for_given_shapes_is_preferred_and_the_general_one_takes_the_rest(tmp_path):
    program = fixed(layer("b"), tmp_path, shapes="b=5")
    model = program.default._model
    assert [str(model.entry("main", ((rows, 48),)).plan.signature.result) for rows in (5, 6)] == [
        "float32[5, 40]",
        "float32[b, 40]",
    ]
    for rows in 5, 6, 5:
        assert_layer(program(floats(rows, 48)), floats(rows, 48))


def test_only_the_size_that_cannot_be_general_specialises_and_each_compile_is_logged(tmp_path, caplog):
    program = befit.load(saved(FACTORS, tmp_path / "model.bef"))
    with caplog.at_level(logging.INFO, "befit"):
        for shape in (1, 8), (5, 8), (2, 6), (9, 8), (3, 6):
            np.testing.assert_allclose(program(floats(*shape)), factors(floats(*shape)), atol=1e-5)
    first, second = (record.getMessage() for record in caplog.records if record.name == "befit")
    assert "[b, 8]" in first and "specialises n = 6, since it is a side of the matrices of 'potrf'" in second


def test_inspect_says_what_specialises_and_why(tmp_path):
    path = saved(FACTORS, tmp_path / "model.bef")
    assert (
        "main is built for each n, since it is a side of the matrices of 'potrf'" in befit_command("inspect", path)[1]
    )
    assert list(json.loads(befit_command("inspect", path, "--json")[1])["specialised"]["main"]) == ["n"]


def test_the_commands_take_a_general_build(tmp_path):
    path = saved(layer("b"), tmp_path / "model.bef")
    assert "the figures are for b = " in befit_command("inspect", path)[1]
    assert befit_command("inspect", path, "--html", tmp_path / "page.html")[0] == 0
    (tmp_path / "model").write_bytes(layer("b"))
    assert "agrees with the reference" in befit_command("check", tmp_path / "model", "--shapes", "b=7")[1]
    report = json.loads(befit_command("bench", path, "--shapes", "b=7", "--profile", "--seconds", 0, "--json")[1])
    assert [each["results"] for each in report["dispatches"]] == [["float32[b, 40]"]]


def test_compiling_can_be_forbidden(tmp_path):
    program = fixed(FACTORS, tmp_path, shapes={"b": 2, "n": 4})
    assert program(floats(2, 4)).shape == (2, 4)
    with pytest.raises(befit.Error, match=r"compiling is switched off.*specialises n = 5"):
        program(floats(2, 5))
    for command in "run --random", "bench --seconds 0":
        name, *options = *command.split(), "--no-compile", "--shapes"
        assert befit_command(name, tmp_path / "model.bef", *options, "b=2,n=4")[0] == 0
        status, _, error = befit_command(name, tmp_path / "model.bef", *options, "b=2,n=5")
        assert status == 1 and "compiling is switched off" in error


def test_nor_is_anything_compiled_for_another_cpu_or_from_a_model(tmp_path):
    with pytest.raises(befit.Error, match=r"compiling is switched off.*aarch64"):
        fixed(layer("b"), tmp_path, cpu="neoverse-n1")
    (tmp_path / "model").write_bytes(layer())
    assert "is not a .bef file" in befit_command("run", tmp_path / "model", "--random", "--no-compile")[2]


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((3, 3), (7,)), r"args\[1\].*7.*2\*a"),
        (((3, 4), (6,)), r"args\[0\].*4.*a"),
        (((1, 1), (2,)), "a >= 2"),
    ],
)
def test_sizes_that_disagree_are_named(shapes, message, compile, tmp_path):
    a, b = jax.export.symbolic_shape("a, 2*a", constraints=["a >= 2"])
    source = exported(lambda x, y: x.sum(0) + y[::2], *(jax.ShapeDtypeStruct(x, np.float32) for x in ((a, a), (b,))))
    with pytest.raises(befit.Error, match=message):
        befit.load(saved(source, tmp_path / "model.bef"), compile=compile)(*(floats(*shape) for shape in shapes))


@pytest.mark.parametrize(
    ("length", "message"),
    [(1 << 31, r"too large for any address, where n = 2147483648 \(from args\[0\]"), (1 << 16, "cannot allocate")],
)
def test_a_size_that_no_memory_can_hold_is_an_error(length, message, tmp_path):
    def cube(x):
        steps = jnp.arange(x.shape[0], dtype=np.float32)
        return steps[:, None, None] * steps[:, None] * steps

    x = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), 0), np.float32)
    with pytest.raises(befit.Error, match=message):
        fixed(exported(cube, x), tmp_path)(np.empty((length, 0), np.float32))


@pytest.mark.parametrize("phase", list(Phase)[1:])
def test_a_general_build_resumes_from_each_printed_phase(phase, tmp_path):
    def model(x):
        y = jax.nn.softmax(x @ x.T) @ x
        return jnp.sort(lax.scan(lambda state, row: (jnp.tanh(state + row),) * 2, y[0], y)[1], 0)[::2]

    source = exported(model, symbolic("n, 8"))
    resumed, direct = fixed(text_after(phase, source, Options()).encode(), tmp_path), befit.compile(source)
    for n in 1, 30:
        np.testing.assert_array_equal(resumed(floats(n, 8)), direct(floats(n, 8)))
