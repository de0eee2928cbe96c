"""Following the small tensors that hold sizes, through the ops that work them out."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from befit import limits, reference
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.reducers import combining_op
from befit.ir import I1, I64, Block, IntegerType, Operation, TensorType, Value
from befit.ir.dtypes import Array, dtype_of
from befit.kernels.views import AFFINE_VIEWS, OVERLAYS, element_numbers
from befit.passes.shapes.varying import find_size
from befit.sizes import NeedsNumber, Size, assume, indicator, is_open, largest, smallest, surely

_TRACKED_ELEMENTS = 2 * limits.RANK
"""Enough for a pair of sizes for each dimension."""
_MOVES = AFFINE_VIEWS | OVERLAYS | {"stablehlo.reshape"}


@dataclass(frozen=True)
class Step:
    """An op that branches on a sign. As an expression it would be long, so it is kept until the whole is known."""

    name: str
    operands: tuple[Any, ...]


def _truncated(a: int, b: int) -> int:
    if not assume(b >= 1) if is_open(b) else b == 0:
        raise NeedsNumber(a, b)
    return -_truncated(a, -b) if surely(b < 0) else largest(a, 0) // b - largest(-a, 0) // b


_PLAIN: dict[str, Callable[..., int]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negate": operator.neg, "abs": abs,
    "maximum": largest, "minimum": smallest, "clamp": lambda low, x, high: smallest(largest(x, low), high),
    "select": lambda holds, a, b: b + holds * (a - b),
}  # fmt: skip
_LOGICAL: dict[str, Callable[..., int]] = {
    "and": operator.mul, "or": lambda a, b: a + b - a * b, "not": lambda a: 1 - a,
}  # fmt: skip
_STEPS: dict[str, Callable[..., int]] = {
    "divide": _truncated, "remainder": lambda a, b: a - _truncated(a, b) * b,
    "sign": lambda a: indicator(a > 0) - indicator(a < 0), **_LOGICAL,
    "GE": lambda a, b: indicator(a >= b), "GT": lambda a, b: indicator(a > b),
    "LE": lambda a, b: indicator(a <= b), "LT": lambda a, b: indicator(a < b),
    "NE": lambda a, b: indicator(a > b) + indicator(a < b), "EQ": lambda a, b: 1 - _STEPS["NE"](a, b),
}  # fmt: skip


def size_in(element: Any) -> int:

    if isinstance(element, Step):
        return _STEPS[element.name](*map(size_in, element.operands))
    return element if isinstance(element, Size) else int(element)


def _step(name: str, *operands: Any) -> Any:
    step = Step(name, operands)
    return step if is_open(size := size_in(step)) else size


def _rounded_down(holds: Any, corrected: Any, plain: Any) -> int | None:
    """StableHLO's division rounds towards 0. Frameworks round down, with a correction where the signs differ."""
    if not isinstance(plain, Step) or plain.name not in ("divide", "remainder"):
        return None
    remainder, (a, b) = _step("remainder", *plain.operands), map(size_in, plain.operands)
    signs = [_step("sign", x) for x in plain.operands], [_step("LT", x, 0) for x in (remainder, plain.operands[1])]
    signs_differ = [_step("NE", *pair) for pair in signs]
    is_floor = holds in [_step("and", differ, _step("NE", remainder, 0)) for differ in signs_differ]
    correction, exact = (-1, a // b) if plain.name == "divide" else (b, a % b)
    return exact if is_floor and corrected == size_in(plain) + correction else None


def _element(name: str, *operands: Any) -> Any:
    if name == "select":
        if isinstance(operands[0], int):
            return operands[2 - bool(operands[0])]
        if (size := _rounded_down(*operands)) is not None:
            return size
    return _PLAIN[name](*map(size_in, operands)) if name in _PLAIN else _step(name, *operands)


def _symbolic(op: Operation, arrays: Sequence[Array]) -> Array:
    """Raises `NeedsNumber` if the op is beyond expressions."""
    name, result = op.name.removeprefix("stablehlo."), op.results[0]
    if op.name in _MOVES:
        return np.reshape(np.concatenate([x.ravel() for x in arrays])[np.ravel(element_numbers(op))], result.shape)
    if name in ("gather", "dynamic_slice") and all(x.dtype != object for x in arrays[1:]):
        operands = Block([TensorType(arrays[0].shape, I64), *(x.type for x in op.operands[1:])]).arguments
        numbered = Operation(op.name, operands, [TensorType(result.shape, I64)], dict(op.attributes))
        (places,) = reference.evaluate(numbered, [np.arange(arrays[0].size).reshape(arrays[0].shape), *arrays[1:]])
        return np.asarray(arrays[0].ravel()[places])
    elements = [x.element for x in (*op.operands, result)]
    if not all(isinstance(x, IntegerType) and (x is I1 or x.width >= 32) for x in elements) or op.results[1:]:
        raise NeedsNumber()
    objects = [x.astype(object) for x in arrays]
    if name == "convert" and result.element is not I1:
        return objects[0]
    if combining := name == "reduce" and combining_op(op.body):
        name = combining.name.removeprefix("stablehlo.")
    elif name == "compare":
        name = op.get("comparison_direction", EnumAttr).value
    if name not in _PLAIN | _STEPS or (
        (name in _LOGICAL or name in ("add", "subtract")) and (name in _LOGICAL) != (result.element is I1)
    ):
        raise NeedsNumber()
    function = np.frompyfunc(functools.partial(_element, name), len(arrays), 1, identity=None)  # in any order
    if combining:
        return np.asarray(function.reduce(objects[0], tuple(op.integers("dimensions")), initial=objects[1].item()))
    return np.asarray(function(*objects))


def open_attributes(op: Operation) -> bool:
    return any(is_open(*getattr(attribute, "values", ())) for attribute in op.attributes.values())


def _evaluate(op: Operation, arrays: Sequence[Array]) -> list[Array]:
    """As the reference does. An array that depends on open sizes holds objects, which `size_in` reads.

    What no expression can spell, such as arithmetic on floats, gives nothing. It then counts as data.
    """
    if op.name == "flow.size":
        return [np.asarray(op.integer("value"))]
    if not open_attributes(op) and all(array.dtype != object for array in arrays):
        return list(reference.evaluate(op, list(arrays)))
    try:
        result = np.asarray(_symbolic(op, arrays), object)
    except NeedsNumber as error:
        if error.reason:  # it has grown too long, which numbers for some sizes would mend
            raise
        return []
    is_plain = all(isinstance(x, int | float) for x in result.flat)
    return [result.astype(dtype_of(op.result.element)) if is_plain else result]


def is_small(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not is_open(*value.shape) and value.tensor.size <= _TRACKED_ELEMENTS


class Tracker(dict[Value, Array]):
    """The values that follow from shapes and constants alone."""

    def __init__(self) -> None:
        self._found: dict[tuple[Value, int, Block], int] = {}

    def has_numbers(self, value: Value) -> bool:
        return value in self and self[value].dtype != object

    def follow(self, op: Operation) -> None:
        has_operands = all(value in self for value in op.operands) and all(map(is_small, op.results))
        if has_operands and (op.name == "flow.size" or reference.can_evaluate(op)):
            self.update(zip(op.results, _evaluate(op, [self[x] for x in op.operands])))
        elif op.name == "stablehlo.compare":  # so that a loop's bound shows as a size
            op.set_operands([self._spelled_out(x, Hlo.ahead_of(op)) for x in op.operands])

    def _spelled_out(self, value: Value, hlo: Hlo) -> Value:
        is_size = not value.shape and value in self and not self.has_numbers(value) and is_open(self[value].item())
        return hlo.constant(self[value], value.element) if is_size else value

    def sizes(self, value: Value, hlo: Hlo, user: str) -> list[int]:
        """Those that are data get names, and are read at run time ahead of `hlo`."""
        return [self.size(value, at, hlo, user) for at in range(value.tensor.size)]

    def element(self, value: Value, at: int) -> int | None:
        """None if it is data."""
        value, at = self._source(value, at)
        return size_in(self[value].flat[at]) if value in self else None

    def differences(self, limits: Value, starts: Value, hlo: Hlo, user: str) -> list[int]:
        lengths, count = hlo.subtract(limits, starts), limits.tensor.size
        ends = [(self.element(limits, at), self.element(starts, at)) for at in range(count)]
        return [
            self.size(lengths, at, hlo, user) if limit is None or start is None else limit - start
            for at, (limit, start) in enumerate(ends)
        ]

    def _source(self, value: Value, at: int) -> tuple[Value, int]:
        """An element before it was moved or converted."""
        while value not in self and (op := value.producer) and not any(is_open(*x.shape) for x in op.operands):
            if op.name in _MOVES and all(map(is_small, (value, *op.operands))) and not open_attributes(op):
                at = int(element_numbers(op).flat[at])
            elif op.name != "stablehlo.convert" or {x.element for x in (value, *op.operands)} - {IntegerType(32), I64}:
                break
            for value in op.operands:
                if at < value.tensor.size:
                    break
                at -= value.tensor.size
        return value, at

    def size(self, value: Value, at: int, hlo: Hlo, user: str) -> int:
        value, at = self._source(value, at)
        if value in self:
            return size_in(self[value].flat[at])
        block: Block | None = hlo.block
        while block and (value, at, block) not in self._found:
            block = block.parent_op.parent if block.parent_op else None
        if block is None:
            block, scalar = hlo.block, hlo.slice_along(hlo.reshape(value, [-1]), 0, at, at + 1)
            self._found[value, at, block] = find_size(hlo, scalar, user)
        return self._found[value, at, block]
