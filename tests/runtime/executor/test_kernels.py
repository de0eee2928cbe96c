"""The built-in kernels on numbers, and the registry of a user's own."""

import asyncio
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pytest

from befit import Error, KernelRegistry
from befit.dialects import tfrt
from tests.formats.bef.programs import load


def scalar(name):
    op = tfrt.SCALAR_OPS[f"tfrt.{name}"]
    operands, results = (", ".join(map(str, types)) for types in (op.operands, op.results))
    uses = ", ".join(f"%{index}" for index in range(len(op.operands)))
    arguments = ", ".join(f"%{index}: {type}" for index, type in enumerate(op.operands))
    outputs = ", ".join(f"%r{index}" for index in range(len(op.results)))
    attributes = ", ".join(
        f"{key} = {'1.5' if 'f' in str(type) else 1} : {type}" for key, type in op.attributes.items()
    )
    return load(f"""func.func @f({arguments}) -> ({results}) {{
        {outputs} = "tfrt.{name}"({uses}) {{{attributes}}} : ({operands}) -> ({results})
        tfrt.return {outputs} : {results} }}""")["f"]


def test_every_scalar_op_runs_with_its_declared_types():
    for name, op in tfrt.SCALAR_OPS.items():
        result = scalar(name.removeprefix("tfrt."))(*[1] * (len(op.operands) - op.operands.count(tfrt.CHAIN)))
        spelled = str(op.results[0])
        kind = {"!": type(None), "c": complex, "f": float, "b": float}.get(spelled[0], bool if spelled == "i1" else int)
        assert type(result[0] if len(op.results) > 1 else result) is kind, name


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("add.i32", (2**31 - 1, 1), -(2**31)),
        ("minus.i64", (-(2**63), 1), 2**63 - 1),
        ("mul.i32", (65537, 65537), 131073),
        ("div.i32", (-7, 2), (-3, -1)),
        ("div.i32", (-(2**31), -1), (-(2**31), 0)),
        ("equal.i64", (3, 3), True),
        ("lessequal.i32", (4, 3), False),
        ("and.i1", (True, False), False),
        ("add.f32", (0.1, 0.2), float(np.float32(0.1) + np.float32(0.2))),
        ("multiply.f32", (1e30, 1e30), math.inf),
        ("minimum.f64", (2.0, -1.0), -1.0),
        ("cast.f64_to_i64", (-2.9,), -2),
        ("cast.i64_to_f32", (2**60 + 2**36 + 1,), 2.0**60 + 2.0**37),
        ("cast.i64_to_f32", (-(2**24) - 1,), -(2.0**24)),
    ],
)
def test_arithmetic_is_that_of_the_type(name, operands, expected):
    assert scalar(name)(*operands) == expected


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("div.i64", (1, 0), r"test\.mlir:2:\d+: 'tfrt.div.i64' failed: Divide by zero"),
        ("cast.f32_to_i64", (math.nan,), "out of range"),
        ("add.i32", (2**31, 0), "argument 0 of 'f' must be of type i32, but is 2147483648"),
        ("add.i32", (0, 1.5), "argument 1"),
        ("add.i32", (0, math.nan), "argument 1"),
        ("add.f32", ("1", 0), "but is a str"),
        ("add.i32", (1,), r"takes \(i32, i32\), but was given 1"),
    ],
)
def test_what_has_no_answer_is_an_error(name, operands, message):
    with pytest.raises(Error, match=message):
        scalar(name)(*operands)


def test_numpy_scalars_are_numbers():
    assert scalar("add.i32")(np.int64(2), np.array(3)) == 5


def using(function, use, strip=False):
    kernels = KernelRegistry()
    kernels.add("my.op", function)
    return load(f'func.func @f(%x: i32) -> i32 {{\n%r = "my.op"{use}\ntfrt.return %r : i32 }}', kernels, strip=strip)[
        "f"
    ]


@pytest.mark.parametrize("strip", [False, True])
def test_attributes_arrive_by_annotation(strip):
    seen = []

    def op(x: int, *, z: np.int32, a: list[str], b: list[float], c: npt.NDArray[np.int8], d: list[str]) -> int:
        seen.extend([z, a, b, c.tolist(), d])
        return x + int(z)

    attributes = 'z = 2 : i32, a = ["s"], b = [], c = dense<1> : tensor<2xi8>, d = []'
    assert using(op, f"(%x) {{{attributes}}} : (i32) -> i32", strip)(1) == 3
    assert seen == [2, ["s"], [], [1, 1], []]


def takes_float(x: float) -> int: ...
def takes_attribute(*, n: int) -> int: ...
def gives_two(x: int) -> tuple[int, int]: ...
def gives_chain(x: int) -> None: ...


@pytest.mark.parametrize(
    ("function", "use", "message"),
    [
        (takes_float, "(%x) : (i32) -> i32", "needs float as operand 0, but has i32"),
        (takes_float, "() : () -> i32", "needs 1 operand, but has 0"),
        (takes_attribute, "(%x) {n = 1} : (i32) -> i32", "needs 0 operands"),
        (takes_attribute, "() : () -> i32", "needs 1 attribute"),
        (takes_attribute, "() {n = 1 : i32} : () -> i32", "needs i64 as attribute 0, but has i32"),
        (gives_two, "(%x) : (i32) -> i32", "needs 2 results"),
        (gives_chain, "(%x) : (i32) -> i32", "needs a chain as result 0"),
    ],
)
def test_a_use_that_does_not_fit_fails_the_load(function, use, message):
    with pytest.raises(Error, match=rf"test\.mlir:2:6: 'my\.op' {message}"):
        using(function, use)


def test_bad_registrations():
    with pytest.raises(Error, match=r"'tfrt\.call' is already registered"):
        KernelRegistry().add("tfrt.call", gives_two)
    with pytest.raises(Error, match="annotation of 'n'"):
        KernelRegistry().add("my.op", lambda *, n: n)


def test_an_unregistered_kernel_or_native_function_fails_the_load():
    with pytest.raises(Error, match=r"test\.mlir:1:18: unknown kernel 'a\.b'.*'c\.d'"):
        load('func.func @f() { "a.b"() : () -> () "c.d"() : () -> () tfrt.return }')
    with pytest.raises(Error, match="unknown kernel 'outside'"):
        load("func.func private @outside() attributes {tfrt.native}")


@pytest.mark.parametrize("is_async", [False, True])
def test_an_exception_names_the_place_and_keeps_its_cause(is_async):
    async def late(x):
        return {}[x]

    with pytest.raises(Error, match=r"test\.mlir:2:6: 'my\.op' failed: KeyError: 4") as caught:
        using(late if is_async else lambda x: {}[x], "(%x) : (i32) -> i32")(4)
    assert isinstance(caught.value.__cause__, KeyError)


def test_async_kernels_overlap_even_inside_an_event_loop():
    kernels, barrier = KernelRegistry(), asyncio.Barrier(2)

    @kernels.kernel("my.meet")
    async def meet(x: int) -> tuple[int, int]:
        await asyncio.wait_for(barrier.wait(), 30)
        return x, x + 1

    source = """func.func @f(%x: i32) -> (i32, i32) {
        %a:2 = "my.meet"(%x) : (i32) -> (i32, i32)
        %b:2 = "my.meet"(%x) : (i32) -> (i32, i32)
        tfrt.return %a#0, %b#1 : i32, i32 }"""

    async def caller():
        return load(source, kernels)["f"](1)

    assert asyncio.run(caller()) == (1, 2)


def test_the_executor_imports_no_compiler():
    check = "import sys, befit.runtime.executor; assert not {'befit.ir', 'befit.dialects'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_example_runs():
    example = Path(__file__).parents[3] / "examples/custom_kernel.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert output == "total for 3 apples and 2 pears: 5.4\n"
