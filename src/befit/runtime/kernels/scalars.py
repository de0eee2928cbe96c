"""The `tfrt.*` kernels on numbers and chains.

A number is a Python `int`, `float`, `bool` or `complex` within its type's range, and a chain is None. Integers wrap,
and floats are rounded to their type after each operation.
"""

from __future__ import annotations

import math
import operator
import struct
import sys
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from befit.errors import Error
from befit.formats.bef.attributes import Code
from befit.runtime.kernels.site import CHAIN, Implementation, Site

_Entries = Iterator[tuple[str, Callable[[Site], Implementation]]]


def binders() -> _Entries:
    yield "tfrt.new.chain", _typed([], [CHAIN], lambda: None)
    yield "tfrt.merge.chains", _merge_chains
    yield "tfrt.alias.value", _alias
    yield "tfrt.and.i1", _typed(["i1", "i1"], ["i1"], operator.and_)
    yield "tfrt.print.i1", _printer("i1", lambda value: f"int1 = {value:d}")
    yield "tfrt.print.f16", _printer("f16", lambda value: f"f16 = {int.from_bytes(struct.pack('>e', value))}")
    for type in ("i1", "i32", "i64", "ui32", "ui64", "f16", "bf16", "f32", "f64"):
        yield f"tfrt.constant.{type}", partial(_constant, type)
        yield f"tfrt.constant_s.{type}", partial(_constant, type)
    for width in (32, 64):
        yield from _integer_kernels(width)
        yield from _float_kernels(width)


def _integer_kernels(width: int) -> _Entries:
    type, half = f"i{width}", 1 << (width - 1)

    def wrap(value: int) -> int:
        return (value + half) % (2 * half) - half

    # Python compares fastest below 2^30, so the common case is decided there.
    def add(left: int, right: int) -> int:
        return total if -0x3FFFFFFF < (total := left + right) < 0x3FFFFFFF else wrap(total)

    def minus(left: int, right: int) -> int:
        return rest if -0x3FFFFFFF < (rest := left - right) < 0x3FFFFFFF else wrap(rest)

    def multiply(left: int, right: int) -> int:
        return product if -0x3FFFFFFF < (product := left * right) < 0x3FFFFFFF else wrap(product)

    def divide(left: int, right: int) -> tuple[int, int]:
        _check_divisor(right)
        quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
        return wrap(quotient), left - quotient * right

    for name, function in {"add": add, "add_s": add, "minus": minus, "mul": multiply, "mul_s": multiply}.items():
        yield f"tfrt.{name}.{type}", _typed([type, type], [type], function)
    yield f"tfrt.div.{type}", _typed([type, type], [type, type], divide)
    yield f"tfrt.equal.{type}", _typed([type, type], ["i1"], operator.eq)
    yield f"tfrt.lessequal.{type}", _typed([type, type], ["i1"], operator.le)
    yield f"tfrt.print.{type}", _printer(type, lambda value: f"int{width} = {value:d}")


def _float_kernels(width: int) -> _Entries:
    type, complex_name = f"f{width}", f"complex{2 * width}"
    operations: dict[str, Callable[[float, float], float]]
    operations = {"add": operator.add, "multiply": operator.mul, "div": _divide_floats, "minimum": min}
    for name, function in operations.items():
        yield f"tfrt.{name}.{type}", _typed([type, type], [type], _rounded(function) if width == 32 else function)
    yield f"tfrt.cast.i64_to_{type}", _typed(["i64"], [type], _integer_to_f32 if width == 32 else float)
    yield f"tfrt.cast.{type}_to_i64", _typed([type], ["i64"], _float_to_i64)
    yield f"tfrt.print.{type}", _printer(type, lambda value: f"{type} = {value:f}")
    yield f"tfrt.constant.{complex_name}", partial(_complex_constant, type)
    yield (
        f"tfrt.print.{complex_name}",
        _printer(f"complex<{type}>", lambda value: f"{complex_name} = {value.real:f}+{value.imag:f}i"),
    )


def round_to_f32(value: float) -> float:
    return array("f", (value,))[0]


def _rounded(function: Callable[[float, float], float]) -> Callable[[float, float], float]:
    """A double has over twice the digits of an f32, so rounding twice gives what rounding once would."""
    return lambda left, right: array("f", (function(left, right),))[0]


def _integer_to_f32(value: int) -> float:
    dropped = max(value.bit_length() - 24, 0)
    quotient, rest = divmod(value, 1 << dropped)
    rounds_up = 2 * rest + quotient % 2 > 1 << dropped  # to nearest, and a tie to even
    return float((quotient + rounds_up) << dropped)


def _float_to_i64(value: float) -> int:
    if not (math.isfinite(value) and -(2**63) <= value < 2**63):
        raise Error(f"{value} is out of range for i64")
    return int(value)


def _check_divisor(divisor: float) -> None:
    if divisor == 0:
        raise Error("Divide by zero")


def _divide_floats(left: float, right: float) -> float:
    _check_divisor(right)
    return left / right


def _typed(operands: list[str], results: list[str], function: Callable[..., Any]) -> Callable[[Site], Implementation]:
    def bind(site: Site) -> Implementation:
        site.expect_types("result", site.result_types, results)
        return site.taking(operands, function)

    return bind


def _printer(type: str, spell: Callable[[Any], str]) -> Callable[[Site], Implementation]:
    def show(value: Any) -> None:
        sys.stdout.write(spell(value) + "\n")  # one write, so that the lines of two threads do not mix

    return _typed([type], [CHAIN], show)


def _constant(type: str, site: Site) -> Implementation:
    (value,) = site.attributes(Code[type.upper()])
    return _typed([], [type], lambda: value)(site)


def _complex_constant(type: str, site: Site) -> Implementation:
    imaginary, real = site.attributes(Code[type.upper()], Code[type.upper()])
    return _typed([], [f"complex<{type}>"], partial(complex, real, imaginary))(site)


def _merge_chains(site: Site) -> Implementation:
    site.expect_types("result", site.result_types, [CHAIN])
    return lambda *operands: None


def _alias(site: Site) -> Implementation:
    site.expect_count("result", site.result_types, 1)
    return site.taking([CHAIN, *site.result_types], lambda chain, value: value)
