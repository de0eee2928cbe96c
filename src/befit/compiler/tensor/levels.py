"""Recognising a quantised tensor: `(levels - zero) * scale`, with levels of 8 bits, behind any views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import F32, F64, I8, I16, I32, I64, UI8, Operation, Type, Value
from befit.ir.dtypes import dtype_of
from befit.passes.simplify.matching import constant_of, made_by, splat_of, squeezed, wide_dims


@dataclass(frozen=True)
class Parameter:
    """A zero point or a scale."""

    value: Value
    dims: tuple[int, ...] = ()
    """Those of the tensor that its own run along. With none, it is a scalar or a splat."""

    def broadcast(self, hlo: Hlo, element: Type, shape: Sequence[int], dims: Mapping[int, int] | range) -> Value:
        """Over another tensor, in which the dimensions lie at `dims`."""
        if (number := splat_of(self.value)) is not None:
            return hlo.full(shape, number.item(), element)
        return hlo.broadcast_in_dim(hlo.convert(self.value, element), shape, [dims[dim] for dim in self.dims])


@dataclass(frozen=True)
class Levels:
    source: Value
    views: tuple[Operation, ...] = ()
    zero: Parameter | None = None
    scale: Parameter | None = None

    @property
    def dims(self) -> set[int]:
        """Those along which a parameter changes."""
        return {dim for each in (self.zero, self.scale) if each for dim in each.dims}

    def viewed(self, hlo: Hlo) -> Value:
        """The levels, in the shape of the whole tensor."""
        value = self.source
        for view in self.views:
            if view.name == "stablehlo.reshape":
                value = hlo.reshape(value, view.result.shape)
            elif view.name == "stablehlo.pad":
                zero = self.zero.broadcast(hlo, value.element, (), {}) if self.zero else hlo.constant(0, value.element)
                (value,) = hlo.like(view, [value, zero])
            elif view.name == "stablehlo.broadcast_in_dim":
                value = hlo.broadcast_in_dim(value, view.result.shape, view.integers("broadcast_dimensions"))
            else:
                (value,) = hlo.like(view, [value])
        return value

    def through(self, view: Operation, dims: Mapping[int, int]) -> Levels | None:
        """`dims` has those that the view keeps whole, and where it puts them."""
        if not self.dims <= dims.keys():
            return None
        zero, scale = (x and replace(x, dims=tuple(map(dims.__getitem__, x.dims))) for x in (self.zero, self.scale))
        return Levels(self.source, (*self.views, view), zero, scale)


def levels_of(value: Value, depth: int = 12) -> Levels | None:
    if value.element in (I8, UI8):
        return Levels(value)
    if not (op := value.producer) or not op.operands or not depth or value.element not in (I16, I32, I64, F32, F64):
        return None
    name = op.name.removeprefix("stablehlo.")
    if name == "multiply" and value.element in (F32, F64):
        for levels, scale in op.operands, op.operands[::-1]:
            if (parameter := _parameter(scale)) and (inner := levels_of(levels, depth - 1)) and not inner.scale:
                return replace(inner, scale=parameter)
    if name not in ("broadcast_in_dim", "convert", "pad", "reshape", "slice", "subtract", "transpose"):
        return None
    if not (inner := levels_of(source := op.operands[0], depth - 1)):
        return None
    match name:
        case "convert":
            return None if inner.scale else inner
        case "subtract":
            zero = _parameter(op.operands[1])
            is_padded = any(view.name == "stablehlo.pad" for view in inner.views)
            is_zero_point = zero and not (inner.zero or inner.scale or is_padded) and _is_level(zero, inner.source)
            return replace(inner, zero=zero) if is_zero_point else None
        case "transpose":
            return inner.through(op, {dim: at for at, dim in enumerate(op.integers("permutation"))})
        case "reshape" if squeezed(source.shape) == squeezed(value.shape):
            return inner.through(op, dict(zip(wide_dims(source.shape), wide_dims(value.shape))))
        case "pad" if splat_of(op.operands[1]) != 0:
            return None
    return inner.through(op, {})


def _parameter(value: Value) -> Parameter | None:
    if splat_of(value) is not None:
        return Parameter(value)
    broadcast = made_by(value, "stablehlo.broadcast_in_dim")
    if not broadcast or 1 in broadcast.operands[0].shape:
        return None
    return Parameter(broadcast.operands[0], broadcast.integers("broadcast_dimensions"))


def _is_level(zero: Parameter, levels: Value) -> bool:
    """Whether the levels' own type holds it."""
    if constant := constant_of(zero.value):
        numbers, limits = constant.first if constant.is_splat else constant.array, np.iinfo(dtype_of(levels.element))
        return bool(np.all((numbers >= limits.min) & (numbers <= limits.max) & (numbers == np.rint(numbers))))
    inner = levels_of(zero.value, 4)
    return inner is not None and inner.source.element is levels.element and not (inner.zero or inner.scale)
