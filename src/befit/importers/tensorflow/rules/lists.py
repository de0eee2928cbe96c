"""TensorLists, which hold the steps of a recurrent layer or a `tf.TensorArray`, each kept as one stacked tensor."""

import dataclasses
from collections.abc import Sequence

from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import never_empty, scatter_slices, take
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import TensorList
from befit.ir import I32, I64, Type, Value

RULES = Rules()


def _complete(b: Lowering, shape: Value) -> tuple[int, ...] | None:
    """An element shape has -1 for a size that is not known, and is a bare -1 if the rank is not."""
    sizes = [-1 if isinstance(size, Value) else size for size in b.entries(shape)]
    return None if -1 in sizes else tuple(sizes)


def _items(b: Lowering, tensors: TensorList, item_shape: Sequence[int] | None) -> Value:
    """An item that has not been stored reads as zeros."""
    if tensors.items is not None:
        return tensors.items
    shape = tensors.item_shape if item_shape is None else item_shape
    if shape is None:
        raise b.error("reads a list before the shape of its items is known")
    return b.full((tensors.length, *shape), 0, tensors.element)


def _of(items: Value) -> TensorList:
    return TensorList(items.shape[0], items.element, items)


def _start(b: Lowering, items: Value, index: Value) -> list[Value | int]:
    (at,) = b.entries(index)
    if not isinstance(at, Value) and not (b.holds(at >= 0) and b.holds(at < items.shape[0])):
        raise b.error(f"uses item {b.integer(index)} of a list of {items.shape[0]}")
    return [index, *[0] * (len(items.shape) - 1)]


@RULES.op("TensorListReserve")
def _reserve(b: Lowering, item_shape: Value, length: int, *, element_dtype: Type) -> TensorList:
    return TensorList(length, element_dtype, None, _complete(b, item_shape))


@RULES.op("EmptyTensorList")
def _empty(b: Lowering, item_shape: Value, capacity: Value, *, element_dtype: Type) -> TensorList:
    return _reserve(b, item_shape, 0, element_dtype=element_dtype)


@RULES.op("TensorListFromTensor")
def _from_tensor(b: Lowering, items: Value, item_shape: Value) -> TensorList:
    return _of(items)


@RULES.op("TensorListLength")
def _length(b: Lowering, tensors: TensorList) -> Value:
    return b.constant(tensors.length, I32)


@RULES.op("TensorListStack")
def _stack(b: Lowering, tensors: TensorList, item_shape: Value) -> Value:
    return _items(b, tensors, _complete(b, item_shape))


@RULES.op("TensorListConcatV2")
def _concatenate(b: Lowering, tensors: TensorList, item_shape: Value, leading_sizes: Value) -> list[Value]:
    items = _items(b, tensors, _complete(b, item_shape))
    length, rows, *rest = items.shape
    return [b.reshape(items, (length * rows, *rest)), b.full([length], rows, I64)]


@RULES.op("TensorListGetItem")
def _get(b: Lowering, tensors: TensorList, index: Value, item_shape: Value) -> Value:
    items = _items(b, tensors, _complete(b, item_shape))
    row = b.dynamic_slice(never_empty(b, items, [0]), _start(b, items, index), (1, *items.shape[1:]))
    return b.reshape(row, items.shape[1:])


@RULES.op("TensorListGather")
def _gather(b: Lowering, tensors: TensorList, indices: Value, item_shape: Value) -> Value:
    return take(b, _items(b, tensors, _complete(b, item_shape)), indices, 0)


@RULES.op("TensorListSetItem")
def _set(
    b: Lowering, tensors: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    if resize_if_index_out_of_bounds:
        tensors = _resize(b, tensors, b.integer(b.maximum(b.add(index, 1), tensors.length)))
    items = _items(b, tensors, item.shape)
    if not b.agree(items.shape[1:], item.shape):
        raise b.error(f"stores a {item.type} in a list of shape {list(items.shape[1:])}; items must have one shape")
    return _of(b.dynamic_update_slice(items, b.reshape(item, (1, *item.shape)), _start(b, items, index)))


@RULES.op("TensorListScatterIntoExistingList")
def _scatter(b: Lowering, tensors: TensorList, items: Value, indices: Value) -> TensorList:
    """TensorFlow lengthens the list to hold every index, whether or not it was meant to grow."""
    (length,) = b.reduce([b.add(indices, 1)], [tensors.length], [0], Hlo.maximum)
    target = _items(b, _resize(b, tensors, b.integer(length)), items.shape[1:])
    return _of(scatter_slices(b, target, b.reshape(indices, (*indices.shape, 1)), items, None))


@RULES.op("TensorListResize")
def _resize(b: Lowering, tensors: TensorList, length: int) -> TensorList:
    if tensors.items is None:
        return dataclasses.replace(tensors, length=length)
    none = [0] * len(tensors.items.shape)
    return _of(b.pad(tensors.items, 0, none, [length - tensors.length, *none[1:]]))


@RULES.op("TensorListPushBack")
def _push(b: Lowering, tensors: TensorList, item: Value) -> TensorList:
    return _of(b.concatenate([_items(b, tensors, item.shape), b.reshape(item, (1, *item.shape))], 0))


@RULES.op("TensorListPopBack")
def _pop(b: Lowering, tensors: TensorList, item_shape: Value) -> list[TensorList | Value]:
    last = _get(b, tensors, b.constant(tensors.length - 1, I32), item_shape)
    return [_resize(b, tensors, tensors.length - 1), last]
