"""PyTorch's tensors, types and symbolic sizes as befit's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from befit.errors import Error
from befit.ir import DYNAMIC, F64, I1, I64, TensorType, Type
from befit.ir.dtypes import Array, dtype_of, element_of

_SCALARS = {bool: I1, torch.SymBool: I1, int: I64, torch.SymInt: I64, float: F64, torch.SymFloat: F64}


def element_type(dtype: Any) -> Type:
    import ml_dtypes  # noqa: F401  # teaches NumPy the narrow types, which PyTorch names as it does

    try:
        return element_of(str(dtype).removeprefix("torch."))
    except TypeError:
        raise Error(f"tensors of {dtype} are not supported") from None


def type_of(example: Any) -> TensorType:
    if type(example) in _SCALARS:
        return TensorType((), _SCALARS[type(example)])
    if not isinstance(example, torch.Tensor) or example.layout is not torch.strided:
        kind = getattr(example, "layout", type(example).__name__)
        raise Error(f"an argument or a result is a {kind}, which is not supported")
    shape = tuple(int(size) if is_concrete_int(size) else DYNAMIC for size in example.shape)
    return TensorType(shape, element_type(example.dtype))


def dims_of(shape: Sequence[Any], names: Mapping[str, str]) -> list[int | str | None]:
    """Export allows `2*n + 1` and nothing harder in an argument's shape. Anything else is left open."""

    def spelled(expression: Any) -> str | None:
        offset, term = expression.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if not (symbol.is_Symbol and factor.is_Integer and offset.is_Integer):
            return None
        name = str(names.get(symbol.name, symbol.name))
        scaled = name if factor == 1 else f"{factor}*{name}"
        return scaled if offset == 0 else f"{scaled} {'-' if offset < 0 else '+'} {abs(offset)}"

    return [int(size) if is_concrete_int(size) else spelled(size.node.expr) for size in shape]


def identity_of(tensor: Any) -> object:
    """The same for weights that are tied."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def array_of(tensor: Any, name: str) -> Array:
    """A copy, since the module may go on training."""
    dtype = dtype_of(element_type(tensor.dtype))
    try:
        copy = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
        array: Array = copy.reshape(-1).view(torch.uint8).numpy()
    except (RuntimeError, TypeError) as error:
        raise Error(f"cannot read the values of '{name}': {error}") from None
    return array.view(dtype).reshape(tensor.shape)


def tensor_of(array: Array) -> Any:
    """By way of bytes, since PyTorch does not know NumPy's narrow floats."""
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    return (
        torch.from_numpy(np.require(array, requirements=("C", "W")).reshape(-1).view(np.uint8))
        .view(dtype)
        .view(array.shape)
    )
