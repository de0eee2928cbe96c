"""Writing StableHLO from Python. Result types are inferred, and a malformed op raises at the builder's location."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import numpy.typing as npt

from befit.dialects.common import types_of
from befit.dialects.stablehlo.attributes import (
    ConvDimensions,
    DotDimensions,
    EnumAttr,
    GatherDimensions,
    ScatterDimensions,
)
from befit.dialects.stablehlo.inference import infer_types
from befit.ir import (
    DYNAMIC,
    FALSE,
    I1,
    I32,
    I64,
    TRUE,
    Attribute,
    Block,
    Builder,
    DenseArrayAttr,
    DenseElementsAttr,
    IntegerAttr,
    Operation,
    Region,
    TensorType,
    Type,
    Value,
)
from befit.ir.dtypes import Array, dtype_of, element_of
from befit.ir.locations import error_at
from befit.sizes import Size, current_facts, is_open, surely

Operand = Value | bool | int | float | complex
"""A Python number takes the element type of the values beside it."""

Ints = Iterable[int]
Padding = Iterable[Sequence[int]]

Body = Callable[..., Value | Sequence[Value]]
"""Called as `body(hlo, *arguments)` to fill a region, so `Hlo.add` or `Hlo.maximum` will do for a reducer."""

_ints = DenseArrayAttr.of
_SIZE = TensorType((), I64)


def padding_attribute(padding: Padding) -> Attribute:
    amounts = [amount for pair in padding for amount in pair]
    return _ints(amounts) if is_open(*amounts) else DenseElementsAttr.of(np.array(amounts, np.int64).reshape(-1, 2))


class Hlo(Builder):
    """A builder with a method for each StableHLO op. An op that would change nothing is not created."""

    def emit(
        self,
        name: str,
        operands: Iterable[Value],
        declared: Iterable[Type],
        regions: Iterable[Region] = (),
        **attributes: Attribute,
    ) -> list[Value]:
        """Any op. `declared` has a type for each result, of which only what cannot be inferred is kept."""
        full_name = name if "." in name else f"stablehlo.{name}"
        op = self.create(full_name, operands, declared, attributes, regions)
        for result, type in zip(op.results, infer_types(op), strict=True):
            result.type = type
        return list(op.results)

    def single(self, name: str, *operands: Value, like: Type | None = None, **attributes: Attribute) -> Value:
        """An op with one result and no region."""
        return self.emit(name, operands, [like or operands[0].type], (), **attributes)[0]

    def like(self, op: Operation, operands: Iterable[Value], **attributes: Attribute) -> list[Value]:
        """A copy of `op` and its regions with other operands, and with `attributes` in place of its own."""
        copy = op.clone()
        copy.set_operands(())
        declared = [result.type for result in op.results]
        return self.emit(op.name, operands, declared, copy.regions, **(op.attributes | attributes))

    def region(self, argument_types: Iterable[Type], body: Body) -> Region:
        inner = type(self)(Block(argument_types), location=self.location)
        results = body(inner, *inner.block.arguments)
        inner.create("stablehlo.return", [results] if isinstance(results, Value) else results)
        return Region([inner.block])

    # Making tensors

    def constant(self, values: npt.ArrayLike, element: Type | None = None) -> Value:
        """Open sizes among the values are read at run time."""
        array = np.asarray(values)
        if array.dtype == object and element is not None and is_open(*array.flat):
            sizes = (self.create("flow.size", (), [_SIZE], {"value": IntegerAttr(x)}).result for x in array.flat)
            return self.convert(
                self.reshape(self.concatenate([self.reshape(x, [1]) for x in sizes], 0), array.shape), element
            )
        with np.errstate(all="ignore"):
            array = array if element is None else array.astype(dtype_of(element), copy=False)
        attribute = DenseElementsAttr.of(array)
        return self.create("stablehlo.constant", (), [attribute.type], {"value": attribute}).result

    def full(self, shape: Ints, fill: Operand | np.generic, element: Type) -> Value:
        if isinstance(fill, Value | Size):
            scalar = self.convert(fill, element) if isinstance(fill, Value) else self.constant(fill, element)
            return self.broadcast_to(scalar, shape)
        with np.errstate(all="ignore"):
            return self.splat(shape, np.asarray(fill).astype(dtype_of(element)))

    def splat(self, shape: Ints, number: Array) -> Value:
        """A constant that repeats an array of rank 0."""
        type = TensorType(current_facts().shape(tuple(shape)), element_of(number.dtype))
        value = DenseElementsAttr.from_bytes(type, number.tobytes())
        return self.create("stablehlo.constant", (), [type], {"value": value}).result

    def full_like(self, value: Value, fill: Operand) -> Value:
        if value.tensor.is_static:
            return self.full(value.shape, fill, value.element)
        return self.broadcast(value, fill)[1]

    def iota(self, shape: Ints, dimension: int, element: Type = I32) -> Value:
        return self.single("iota", like=TensorType(tuple(shape), element), iota_dimension=IntegerAttr(dimension))

    def dimension_size(self, value: Value, dimension: int) -> Value:
        """A `tensor<i32>`."""
        if value.shape[dimension] != DYNAMIC:
            return self.constant(value.shape[dimension], I32)
        return self.single("get_dimension_size", value, dimension=IntegerAttr(dimension % len(value.shape)))

    # Elementwise ops

    def broadcast(self, *operands: Operand) -> list[Value]:
        """The operands in one shape, by NumPy's rules. Dynamic dimensions are compared when they become known."""
        values = list(dict.fromkeys(operand for operand in operands if isinstance(operand, Value)))
        element = next((value.element for value in values if value.element is not I1), I1)
        rank = max(len(value.shape) for value in values)
        columns = [
            [(v, axis) for v in values if len(v.shape) >= -axis and v.shape[axis] != 1] for axis in range(-rank, 0)
        ]
        shape = tuple(
            max((value.shape[axis] for value, axis in column), key=lambda n: -1 if is_open(n) else n, default=1)
            for column in columns
        )
        if all(value.tensor.is_static for value in values):
            return [
                self.broadcast_to(x, shape) if isinstance(x, Value) else self.full(shape, x, element) for x in operands
            ]

        def either(first: Value, second: Value) -> Value:
            return self.select(self.compare("EQ", first, 1), second, first)

        @functools.cache
        def sizes() -> Value:
            known = ([self.dimension_size(*entry) for entry in column] or [self.constant(1, I32)] for column in columns)
            return self.concatenate([self.reshape(functools.reduce(either, column), [1]) for column in known], 0)

        def stretched(value: Value) -> Value:
            if len(value.shape) == rank and all(other is value for column in columns for other, _ in column):
                return value
            axes, like = _ints(range(rank - len(value.shape), rank)), TensorType(shape, value.element)
            return self.single("dynamic_broadcast_in_dim", value, sizes(), like=like, broadcast_dimensions=axes)

        return [stretched(x if isinstance(x, Value) else self.constant(x, element)) for x in operands]

    def apply(self, name: str, *operands: Operand, **attributes: Attribute) -> Value:
        """An elementwise op by name, such as "tanh" or "chlo.erf", on operands that broadcast."""
        return self.single(name, *self.broadcast(*operands), like=None, **attributes)

    def add(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("add", lhs, rhs)

    def subtract(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("subtract", lhs, rhs)

    def multiply(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("multiply", lhs, rhs)

    def divide(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("divide", lhs, rhs)

    def maximum(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("maximum", lhs, rhs)

    def minimum(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("minimum", lhs, rhs)

    def and_(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("and", lhs, rhs)

    def or_(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("or", lhs, rhs)

    def compare(self, direction: str, lhs: Operand, rhs: Operand, total_order: bool = False) -> Value:
        """`direction` is "EQ", "NE", "LT", "LE", "GT" or "GE"."""
        order = {"compare_type": EnumAttr("comparison_type", "TOTALORDER")} if total_order else {}
        return self.apply(
            "compare", lhs, rhs, comparison_direction=EnumAttr("comparison_direction", direction), **order
        )

    def select(self, predicate: Value, on_true: Operand, on_false: Operand) -> Value:
        if not isinstance(on_true, Value) and not isinstance(on_false, Value):
            raise TypeError("one of the choices must be a value, to give the element type")
        return self.apply("select", predicate, on_true, on_false)

    def convert(self, value: Value, element: Type) -> Value:
        return value if value.element is element else self.single("convert", value, like=TensorType((), element))

    def bitcast(self, value: Value, element: Type) -> Value:
        if value.element is element:
            return value
        return self.single("bitcast_convert", value, like=TensorType((), element))

    # Moving elements

    def reshape(self, value: Value, shape: Ints) -> Value:
        """One size may be -1, as in NumPy."""
        sizes = tuple(shape)
        if -1 in sizes:
            rest = -math.prod(sizes)
            sizes = tuple(value.tensor.size // (1 if rest == 0 else rest) if size == -1 else size for size in sizes)
        return value if sizes == value.shape else self.single("reshape", value, like=TensorType(sizes, value.element))

    def transpose(self, value: Value, permutation: Ints) -> Value:
        order = tuple(permutation)
        if order == tuple(range(len(value.shape))):
            return value
        return self.single("transpose", value, permutation=_ints(order))

    def broadcast_in_dim(self, value: Value, shape: Ints, dimensions: Ints) -> Value:
        like, axes = TensorType(tuple(shape), value.element), tuple(dimensions)
        if like.shape == value.shape and axes == tuple(range(like.rank)):
            return value
        return self.single("broadcast_in_dim", value, like=like, broadcast_dimensions=_ints(axes))

    def broadcast_to(self, value: Value, shape: Ints) -> Value:
        sizes = tuple(shape)
        if len(sizes) < len(value.shape):
            raise error_at(self.location, f"cannot broadcast {value.type} to the shape {list(sizes)}")
        return self.broadcast_in_dim(value, sizes, range(len(sizes) - len(value.shape), len(sizes)))

    def slice(self, value: Value, starts: Ints, limits: Ints, strides: Ints | None = None) -> Value:
        rank = len(value.shape)
        start, limit, stride = _ints(starts), _ints(limits), _ints([1] * rank if strides is None else strides)
        if (start.values, limit.values, stride.values) == ((0,) * rank, value.shape, (1,) * rank):
            return value
        return self.single("slice", value, start_indices=start, limit_indices=limit, strides=stride)

    def slice_along(self, value: Value, axis: int, start: int | None, limit: int | None, stride: int = 1) -> Value:
        """`start:limit:stride` of one dimension, counted as Python counts. With open sizes, it must lie inside."""
        ranges, size = [(0, size, 1) for size in value.shape], value.shape[axis]
        if is_open(start, limit, size):
            ends = (default if x is None else x + size * surely(x < 0) for x, default in ((start, 0), (limit, size)))
            ranges[axis] = next(ends), next(ends), stride
        else:
            first, last, step = builtins.slice(start, limit, stride).indices(size)
            ranges[axis] = first, max(first, last), step
        return self.slice(value, *zip(*ranges))

    def concatenate(self, values: Sequence[Value], dimension: int) -> Value:
        if len(values) == 1:
            return values[0]
        return self.single("concatenate", *values, dimension=IntegerAttr(dimension))

    def pad(self, value: Value, fill: Operand, low: Ints, high: Ints, interior: Ints | None = None) -> Value:
        amounts = {
            "edge_padding_low": _ints(low),
            "edge_padding_high": _ints(high),
            "interior_padding": _ints([0] * len(value.shape) if interior is None else interior),
        }
        if all(x == 0 for amount in amounts.values() for x in amount.values):
            return value
        return self.single("pad", value, self.full((), fill, value.element), like=None, **amounts)

    def pad_along(self, value: Value, fill: Operand, axis: int, low: int, high: int) -> Value:
        lows, highs = ([n if at == axis else 0 for at in range(len(value.shape))] for n in (low, high))
        return self.pad(value, fill, lows, highs)

    def reverse(self, value: Value, dimensions: Ints) -> Value:
        axes = _ints(dimensions)
        return self.single("reverse", value, dimensions=axes) if axes.values else value

    # Indexing

    def _starts(self, starts: Sequence[Value | int]) -> list[Value]:
        element = next((start.element for start in starts if isinstance(start, Value)), I64)
        return [self.full((), start, element) for start in starts]

    def dynamic_slice(self, value: Value, starts: Sequence[Value | int], sizes: Ints) -> Value:
        return self.single("dynamic_slice", value, *self._starts(starts), slice_sizes=_ints(sizes))

    def dynamic_update_slice(self, value: Value, update: Value, starts: Sequence[Value | int]) -> Value:
        return self.single("dynamic_update_slice", value, update, *self._starts(starts))

    def gather(self, value: Value, indices: Value, numbers: GatherDimensions, slice_sizes: Ints) -> Value:
        return self.single("gather", value, indices, dimension_numbers=numbers, slice_sizes=_ints(slice_sizes))

    def scatter(
        self, inputs: Sequence[Value], indices: Value, updates: Sequence[Value], numbers: ScatterDimensions, body: Body
    ) -> list[Value]:
        operands, regions = [*inputs, indices, *updates], [self._reducer(inputs, body)]
        return self.emit("scatter", operands, types_of(inputs), regions, scatter_dimension_numbers=numbers)

    # Products

    def dot_general(self, lhs: Value, rhs: Value, numbers: DotDimensions, element: Type | None = None) -> Value:
        like = TensorType((), element or lhs.element)
        return self.single("dot_general", lhs, rhs, like=like, dot_dimension_numbers=numbers)

    def convolution(
        self,
        lhs: Value,
        rhs: Value,
        numbers: ConvDimensions,
        strides: Ints | None = None,
        padding: Padding | None = None,
        lhs_dilation: Ints | None = None,
        rhs_dilation: Ints | None = None,
        feature_groups: int = 1,
        batch_groups: int = 1,
        element: Type | None = None,
    ) -> Value:
        window = _window(padding, window_strides=strides, lhs_dilation=lhs_dilation, rhs_dilation=rhs_dilation)
        groups = {"feature_group_count": IntegerAttr(feature_groups), "batch_group_count": IntegerAttr(batch_groups)}
        like = TensorType((), element or lhs.element)
        return self.single("convolution", lhs, rhs, like=like, dimension_numbers=numbers, **window, **groups)

    # Ops with regions

    def _reducer(self, inputs: Sequence[Value], body: Body) -> Region:
        return self.region([TensorType((), value.element) for value in inputs] * 2, body)

    def _reduction(
        self,
        name: str,
        inputs: Sequence[Value],
        initials: Sequence[Operand],
        body: Body,
        attributes: dict[str, Attribute],
    ) -> list[Value]:
        scalars = [self.full((), initial, value.element) for value, initial in zip(inputs, initials, strict=True)]
        return self.emit(name, [*inputs, *scalars], types_of(inputs), [self._reducer(inputs, body)], **attributes)

    def reduce(self, inputs: Sequence[Value], initials: Sequence[Operand], dimensions: Ints, body: Body) -> list[Value]:
        """`body` gets all the accumulators, then all the elements."""
        return self._reduction("reduce", inputs, initials, body, {"dimensions": _ints(dimensions)})

    def sum(self, value: Value, dimensions: Ints) -> Value:
        return self.reduce([value], [0], dimensions, Hlo.add)[0]

    def reduce_window(
        self,
        inputs: Sequence[Value],
        initials: Sequence[Operand],
        window: Ints,
        body: Body,
        strides: Ints | None = None,
        padding: Padding | None = None,
        base_dilations: Ints | None = None,
        window_dilations: Ints | None = None,
    ) -> list[Value]:
        dilations = {"base_dilations": base_dilations, "window_dilations": window_dilations}
        attributes = _window(padding, window_dimensions=window, window_strides=strides, **dilations)
        return self._reduction("reduce_window", inputs, initials, body, attributes)

    def sort(self, inputs: Sequence[Value], dimension: int, precedes: Body, is_stable: bool = True) -> list[Value]:
        """`precedes` gets two elements of the first input, then two of the second, and so on."""
        regions = [self.region([TensorType((), value.element) for value in inputs for _ in range(2)], precedes)]
        stable = TRUE if is_stable else FALSE
        return self.emit("sort", inputs, types_of(inputs), regions, dimension=IntegerAttr(dimension), is_stable=stable)

    def while_(self, state: Sequence[Value], condition: Body, body: Body) -> list[Value]:
        types = types_of(state)
        return self.emit("while", state, types, [self.region(types, condition), self.region(types, body)])

    def case(self, index: Value, branches: Sequence[Body]) -> list[Value]:
        """An index out of range takes the last branch. An `i1` index takes the first when false."""
        chosen = self.convert(index, I32) if index.element is I1 else index
        regions = [self.region([], branch) for branch in branches]
        return self.emit("case", [chosen], types_of(regions[0].blocks[0].terminator.operands), regions)


def _window(padding: Padding | None, **lists: Ints | None) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {name: _ints(values) for name, values in lists.items() if values is not None}
    return attributes if padding is None else attributes | {"padding": padding_attribute(padding)}
