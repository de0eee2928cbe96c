"""Every inner loop for narrow operands, against integer arithmetic in NumPy.

A CPU that lacks an instruction runs a model of it, written from Intel's manual, in the layout of one that has it.
`tests/aarch64/run.sh` runs the same cases with AArch64's loops.
"""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.codegen.kernels.products import dots
from befit.codegen.target import Target
from befit.compiler.narrowing.rounding import in_panels
from befit.dialects.packing import PACKINGS
from befit.reference import narrow
from tests.models import exported, floats, symbolic

RNG = np.random.default_rng(0)


def modelled(machine, instruction, takes, gives, *words):
    def lanes(x, bits, at, is_signed):
        moved = x << 32 - bits * (at + 1)
        return moved >> 32 - bits if is_signed else moved.lshr(32 - bits)

    *sums, first, second = words
    if instruction == "pmaddwd":
        return sum(lanes(first, 16, at, True) * lanes(second, 16, at, True) for at in range(2))
    products = [lanes(first, 8, at, False) * lanes(second, 8, at, True) for at in range(4)]
    if instruction == "vpdpbusd":
        return sum(products, sums[0])
    low, high = ((products[at] + products[at + 1]).intrinsic("smin", 32767).intrinsic("smax", -32768) for at in (0, 2))
    return low & 0xFFFF | high << 16


@pytest.fixture(params=["host", "x86-64", "x86-64-v2", "x86 VNNI", "x86 AVX-512", "x86 AVX-512 VNNI", "aarch64 plain"])
def cpu(request, monkeypatch):
    if request.param == "aarch64 plain":  # the loop for a CPU with no such instruction
        monkeypatch.setattr(dots, "choose", lambda *_: dots.HALVES)
        monkeypatch.setattr(Target, "byte_dots", "")
        monkeypatch.setattr(
            dots, "HALVES", dots.HALVES._replace(add=lambda _, *x: dots._halves(Target.named("aarch64"), *x))
        )
    elif " " in request.param:
        monkeypatch.setattr(dots, "_x86", modelled)
        monkeypatch.setattr(dots, "pinned", lambda machine, sums: sums)
        monkeypatch.setattr(Target, "byte_dots", "mixed" if "VNNI" in request.param else "")
        if "512" in request.param:
            monkeypatch.setattr(Target, "vector_bytes", 64)
            monkeypatch.setattr(Target, "vector_registers", 32)
    return request.param if request.param.startswith("x86-") else None


def levels(shape, dtype, low=None, high=None):
    """Rows and columns of either extreme, among random ones."""
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    x = RNG.integers(low, high, shape, dtype, endpoint=True)
    x[..., :1, :], x[..., 1:2, :], x[..., :1], x[..., 1:2] = low, high, low, high
    return x


def wide(x):
    return x.astype("int32")


def test_products_of_bytes_are_exact(cpu, checked_rewrites):
    signed, unsigned, small = levels((131, 37), "int8"), levels((131, 50), "uint8"), levels((131, 21), "int8", -64, 64)
    zeros = RNG.integers(0, 256, 50).astype("int32")

    def products(a, b, c):
        return [
            *(wide(x) @ wide(w) for x in (a, b) for w in (jnp.asarray(signed), jnp.asarray(small), c)),
            (wide(b) - 255) @ (wide(jnp.asarray(unsigned)) - zeros),
            (wide(a) - wide(a[:, :1])) @ (wide(c) - wide(c[0])),
            wide(jnp.asarray(signed)).T @ wide(b[:1]).T,
        ]

    given = levels((13, 131), "int8"), levels((7, 131), "uint8"), levels((131, 19), "int8")
    found = befit.compile(exported(products, *given), cpu=cpu)(*given)
    assert "integers.multiply_bytes" in checked_rewrites.checked
    for x, y in zip(found, products(*given), strict=True):
        np.testing.assert_array_equal(x, y)


def test_convolutions_of_bytes_are_exact(cpu, checked_rewrites):
    kernels = levels((3, 3, 7, 37), "int8"), levels((2, 5, 7, 29), "uint8")

    def convolutions(x):
        pairs = zip(kernels, (0, 200), ((1, 1), (2, 1)))
        return [
            lax.conv_general_dilated(
                wide(x) - 9, wide(jnp.asarray(kernel)) - zero, strides, "SAME", None, (1, 2), ("NCHW", "HWIO", "NCHW")
            )
            for kernel, zero, strides in pairs
        ]

    x = levels((2, 7, 9, 11), "uint8")
    found = befit.compile(exported(convolutions, x), cpu=cpu)(x)
    assert "integers.convolve_bytes" in checked_rewrites.checked
    for got, wanted in zip(found, convolutions(x), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(("width", "peak"), [("int8", 128), ("int4", 8)])
def test_scaled_products_are_exact_where_nothing_rounds(cpu, width, peak):
    """Each group of either side has the level that makes its scale 1, and no sum is too large for a float."""
    weights = levels((192, 77), "int8", -peak, peak - 1).astype(np.float32)
    weights[::32] = -peak
    x = levels((11, 192), "int8", -63, 63).astype(np.float32) * (1 + (width == "int4"))
    x[:, ::32], x[:, 1::32] = RNG.choice([-127, 127], (11, 6)), 0
    program = befit.compile(exported(lambda x: x @ weights, symbolic("n, 192")), cpu=cpu, weights=width)
    for rows in 1, 2, 11:
        np.testing.assert_array_equal(program(x[:rows]), x[:rows].astype("int64") @ weights.astype("int64"))


@pytest.mark.parametrize("width", ["int8", "int4"])
def test_scaled_products_are_what_the_reference_says(cpu, width):
    weights, x = floats(150, 45) * np.exp(floats(45, seed=1)), floats(9, 150) * np.exp(3 * floats(150, seed=2))
    panels = in_panels(weights.T[None, :, None], PACKINGS[width])
    op = befit.ir.Operation("flow.quantize", attributes={"packing": befit.ir.StringAttr(width)})
    left = narrow.quantize(op, np.pad(x, [(0, 0), (0, 42)]).reshape(9, 3, 64))
    right = np.moveaxis(panels[0, :, 0], 0, -2).reshape(3, -1, 48)
    wanted = np.einsum("rbk,bkn->rn", *narrow.unpacked(PACKINGS[width], left, right))[:, :45]
    found = befit.compile(exported(lambda x: x @ weights, x), cpu=cpu, weights=width)(x)
    np.testing.assert_allclose(found, wanted, atol=1e-6 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("cascadelake", "avx512.vpdpbusd.512"),
        ("alderlake", "vpdpbusd.256"),
        ("x86-64-v4", "pmaddubs.w.512"),
        ("neoverse-n1", "sdot"),
    ],
)
def test_the_real_instructions_compile(name, instruction, monkeypatch):
    from befit.codegen import workers

    texts, compile_object, kernel = [], workers.compile_object, levels((64, 40), "int8")
    monkeypatch.setattr(
        workers, "compile_object", lambda text, *rest: texts.append(text) or compile_object(text, *rest)
    )
    model = exported(lambda x, a: (x @ floats(64, 70), wide(a) @ wide(jnp.asarray(kernel))), floats(9, 64), kernel.T)
    for width in "int8", "int4":
        befit.compile(model, cpu=name, weights=width)
        assert instruction in texts.pop()
