import ctypes
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import befit
from befit import Error
from befit.codegen.target import Target
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.ir import FALSE, I32, TRUE, DictionaryAttr, IntegerAttr, StringAttr, TensorType
from befit.ir.dtypes import element_of
from befit.runtime import lapack
from befit.runtime.linker import Library
from tests.codegen.library.kernels import assert_near, both, kernel_of, normal, object_of, run

LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
BATCH = 2


def flag(value):
    return TRUE if value else FALSE


def matrices(shape, dtype, seed=0):
    return normal(np.random.default_rng(seed), (BATCH, *shape), dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def positive(n, dtype):
    a = matrices((n, n), dtype)
    return (a @ adjoint(a) / n + np.eye(n)).astype(dtype)


def call(routine, results, **options):
    """A result is its shape without the batch, followed by "int", "real" or "complex" unless it is like the operand."""

    def build(hlo, *operands):
        dtype = next(np.dtype(name) for name in LETTERS if element_of(name) is operands[0].element)
        batch = operands[0].shape[0]
        kinds = {
            "int": I32,
            "real": element_of(np.finfo(dtype).dtype),
            "complex": element_of(np.result_type(dtype, 1j)),
        }
        types = [
            TensorType((batch, *shape[:-1]), kinds[shape[-1]])
            if shape[-1] in kinds
            else TensorType((batch, *shape), element_of(dtype))
            for shape in results
        ]
        name = LETTERS[dtype.name] + (lapack.COMPLEX_NAMES.get(routine, routine) if dtype.kind == "c" else routine)
        settings = {key: IntegerAttr(ord(value) if isinstance(value, str) else value) for key, value in options.items()}
        attributes = {
            "call_target_name": StringAttr(f"lapack_{name}_ffi"),
            "mhlo.backend_config": DictionaryAttr.of(settings),
        }
        hlo.create("stablehlo.custom_call", operands, types, attributes)

    return build


STATUS = ("int",)


def assert_agrees(build, *arrays, roundings=50, skipped=()):
    for index, (actual, expected) in enumerate(both(build, *arrays)):
        if index not in skipped:
            assert_near(actual, expected, roundings)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    ("n", "dtype"), [(1, "f8"), (4, "f8"), (5, "c8"), (11, "f4"), (19, "c16"), (37, "f4"), (130, "f8")]
)
def test_cholesky_reads_one_triangle(n, dtype, lower):
    a = positive(n, dtype)
    masked = np.where(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T, a, np.nan)
    (actual,) = run(lambda hlo, a: hlo.single("cholesky", a, lower=flag(lower)), masked)
    assert_near(actual, np.linalg.cholesky(a, upper=not lower), 10)
    assert_agrees(call("potrf", [(n, n), STATUS], uplo="L" if lower else "U"), a)


def test_cholesky_fails_one_matrix_at_a_time():
    a = np.array([np.diag([4.0, 9, 1]), np.diag([4.0, -1, 0])])
    (factor,) = run(lambda hlo, a: hlo.single("cholesky", a, lower=TRUE), a)
    np.testing.assert_array_equal(factor, [np.diag([2, 3, 1]), np.full((3, 3), np.nan)])
    assert run(call("potrf", [(3, 3), STATUS], uplo="L"), a)[1].tolist() == [0, 2]


SYSTEMS = [
    (3, 1, "f8"),
    (9, 37, "f4"),
    (4, 5, "c16"),
    (60, 3, "c8"),
    (50, 2, "f8"),
    (7, 1, "f4"),
    (45, 70, "f8"),
    (33, 5, "f4"),
    (16, 1, "f4"),
    (21, 19, "c8"),
    (90, 40, "f4"),
]


@pytest.mark.parametrize(("case", "options"), list(enumerate(itertools.product("LR", "LU", "NTC", "NU"))))
def test_triangular_solve(case, options):
    side, uplo, transpose, diagonal = options
    n, count, dtype = SYSTEMS[case % len(SYSTEMS)]
    a, b = positive(n, dtype), matrices((n, count) if side == "L" else (count, n), dtype)
    a += a * 0.3j if a.dtype.kind == "c" else np.triu(a)
    attributes = {
        "left_side": flag(side == "L"),
        "lower": flag(uplo == "L"),
        "unit_diagonal": flag(diagonal == "U"),
        "transpose_a": EnumAttr("transpose", {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[transpose]),
    }
    assert_agrees(lambda hlo, a, b: hlo.single("triangular_solve", a, b, like=b.type, **attributes), a, b)
    assert_agrees(call("trsm", [b.shape[1:]], side=side, uplo=uplo, trans_x=transpose, diag=diagonal), a, b)


SHAPES = [
    (1, 1, "f8"),
    (4, 4, "f8"),
    (3, 5, "f4"),
    (21, 9, "f4"),
    (10, 19, "f8"),
    (60, 50, "f8"),
    (40, 9, "c16"),
    (4, 3, "c8"),
]


@pytest.mark.parametrize(("m", "n", "dtype"), SHAPES)
def test_lu_and_qr(m, n, dtype):
    a, k = matrices((m, n), dtype), min(m, n)
    assert_agrees(call("getrf", [(m, n), (k, "int"), STATUS]), a)
    assert_agrees(call("geqrf", [(m, n), (k,)]), a)
    packed, taus = run(call("geqrf", [(m, n), (k,)]), a)
    (q,) = run(call("orgqr", [(m, k)]), packed[..., :k], taus)
    assert_near(q @ np.triu(packed)[:, :k], a, 20)
    (r,) = run(call("ormqr", [(m, n)], left=1, transpose=1), packed[..., :k], taus, a)
    assert_near(r, np.triu(packed), 20)
    pivoted, order, _ = run(call("geqp3", [(m, n), (n, "int"), (k,)]), a, np.zeros((BATCH, n), np.int32))
    assert_near(
        adjoint(np.triu(pivoted)) @ np.triu(pivoted), adjoint(b := np.take_along_axis(a, order[:, None] - 1, 2)) @ b, 20
    )


@pytest.mark.parametrize(
    ("m", "n", "dtype"), [(64, 64, "f4"), (19, 70, "f4"), (5, 40, "f8"), (70, 17, "f8"), (131, 131, "f8")]
)
def test_lu_in_panels(m, n, dtype):
    a = matrices((m, n), dtype)
    a[1, :, 3] = 0
    assert_agrees(call("getrf", [(m, n), (min(m, n), "int"), STATUS]), a, roundings=200)


@pytest.mark.parametrize("scale", [0, 2.0**-1000, 2.0**1000])
def test_lu_and_qr_of_singular_and_extreme_matrices(scale):
    a = scale * np.array([[[1, 2, 3], [2, 4, 1], [4, 8, 2]], [[0, 1, 2], [0, 3, 5], [0, 4, 4]]], float)
    assert_agrees(call("getrf", [(3, 3), (3, "int"), STATUS]), a)
    assert_agrees(call("geqrf", [(3, 2), (2,)]), a[..., ::2])


@pytest.mark.parametrize("dtype", LETTERS)
@pytest.mark.parametrize("n", [1, 7])
def test_eigenvalue_routines(n, dtype):
    a, square = matrices((n, n), dtype), (n, n)
    values = [(n,)] * (1 if a.dtype.kind == "c" else 2)
    assert_agrees(call("syevd", [square, (n, "real"), STATUS], mode="V", uplo="L"), positive(n, dtype), roundings=200)
    vectors = (n, n, "complex")
    assert_agrees(call("geev", [*values, vectors, vectors, STATUS], compute_left="V", compute_right="V"), a)
    assert_agrees(call("gees", [square, square, *values, STATUS, STATUS], mode="V", sort="N"), a)
    if n > 1:
        assert_agrees(call("gehrd", [square, (n - 1,), STATUS], low=1, high=n), a)
        assert_agrees(call("sytrd", [square, (n, "real"), (n - 1, "real"), (n - 1,), STATUS], uplo="U"), a)
        diagonals = [matrices((n,), dtype, seed) for seed in range(3)]
        assert_agrees(call("gtsv", [(n,), (n,), (n,), square, STATUS]), *diagonals, a, skipped=range(3))


@pytest.mark.parametrize("routine", ["gesdd", "gesvd"])
@pytest.mark.parametrize("mode", "ASN")
@pytest.mark.parametrize(("m", "n", "dtype"), [(5, 3, "f4"), (4, 90, "c16"), (150, 140, "f8")])
def test_singular_values(m, n, dtype, mode, routine):
    a, k = matrices((m, n), dtype), min(m, n)
    results = [(m, n), (k, "real"), (m, k if mode == "S" else m), (k if mode == "S" else n, n), STATUS]
    a[1, 1, 1] = np.inf
    _, values, u, vt, status = run(call(routine, results, mode=mode), a)
    assert status.tolist() == [0, -4]
    assert_near(values[0], np.linalg.svd(a[0], compute_uv=False), 50)
    assert_near(u[0, :, :k] * values[0] @ vt[0, :k], a[0] * (mode != "N"), 200)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (call("getrf", [(4, 4), (3, "int"), STATUS]), "expected 2 of 4xi32, got tensor<2x3xi32>"),
        (call("syevd", [(4, 4)], mode="V", uplo="L"), "a result is missing"),
        (call("potrf", [(4, 4), STATUS], uplo="X"), "'uplo' must be the code of one of L, U"),
        (call("potrf", [(4, 4), STATUS]), "lacks the option 'uplo'"),
        (call("gelsd", [(4, 4)]), "'lapack_dgelsd_ffi', which is not among"),
    ],
)
def test_a_malformed_call_is_refused(build, message):
    with pytest.raises(Error, match=message):
        object_of(kernel_of(build, np.zeros((BATCH, 4, 4))), Target.host())


@pytest.mark.parametrize(("n", "needs_scipy"), [(300, False), (1100, True)])
def test_only_a_large_solve_needs_scipy(n, needs_scipy):
    kernel = kernel_of(call("getrf", [(n, n), (n, "int"), STATUS]), np.zeros((BATCH, n, n)))
    assert Library([object_of(kernel, Target.host())]).defines(lapack.MARKER) == needs_scipy


def test_without_scipy_the_error_says_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.linalg", None)
    with pytest.raises(Error, match="pip install scipy"):
        lapack._pointers.__wrapped__()


def test_overlapping_calls_keep_the_library_on_one_thread_until_the_last_ends(monkeypatch):
    program = befit.compile(b"""func.func @main(%a: tensor<1100x1100xf64>) -> tensor<1100x1100xf64> {
      %r:3 = stablehlo.custom_call @lapack_dgetrf_ffi(%a)
        : (tensor<1100x1100xf64>) -> (tensor<1100x1100xf64>, tensor<1100xi32>, tensor<i32>)
      return %r#0 : tensor<1100x1100xf64> }""")
    settings, seen, first_inside, second_inside = [4], [], threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
    def set_threads(count):
        settings.append(count)
        return settings[-2]

    @ctypes.CFUNCTYPE(None)
    def getrf():
        if not first_inside.is_set():
            first_inside.set()
            second_inside.wait(30)
        else:
            second_inside.set()
            first.result(30)
        seen.append(settings[-1])

    for slot, stand_in in (lapack.SET_THREADS_SLOT, set_threads), (lapack.SLOTS["dgetrf"], getrf):
        pointer = ctypes.c_void_p.from_address(lapack.table() + 8 * slot)
        monkeypatch.setattr(pointer, "value", ctypes.cast(stand_in, ctypes.c_void_p).value)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(program, np.eye(1100))
        assert first_inside.wait(30)
        program(np.eye(1100))
    assert seen == [1, 1] and settings == [4, 1, 4]
