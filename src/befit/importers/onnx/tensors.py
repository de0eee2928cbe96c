"""The types and the stored values of an ONNX model."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from befit.errors import Error
from befit.files import map_file
from befit.importers.onnx.elements import ELEMENTS
from befit.ir import DYNAMIC, TensorType, Type, UnrankedTensorType
from befit.ir.dtypes import Array, dtype_of


def element_type(number: int, owner: str) -> Type:
    if number not in ELEMENTS:
        kind = TensorProto.DataType.Name(number).lower() if number in TensorProto.DataType.values() else number
        raise Error(f"'{owner}' has elements of the type {kind}, which is not supported")
    return ELEMENTS[number]


def declared_type(value: onnx.ValueInfoProto) -> tuple[Type, list[int | str | None] | None]:
    """Also its dimensions, with their names. A name such as "past + 1" is only a comment, which nothing holds to."""
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        raise Error(f"'{value.name}' is of the type {str(kind).removesuffix('_type')}, and only a tensor can be passed")
    tensor = value.type.tensor_type
    element = element_type(tensor.elem_type, value.name)
    if not tensor.HasField("shape"):
        return UnrankedTensorType(element), None
    dims: list[int | str | None] = [
        x.dim_value
        if x.HasField("dim_value") and x.dim_value >= 0
        else x.dim_param
        if x.dim_param.isidentifier()
        else None
        for x in tensor.shape.dim
    ]
    return TensorType(tuple(size if isinstance(size, int) else DYNAMIC for size in dims), element), dims


class Tensors:
    def __init__(self, path: Path | None) -> None:
        self._path, self._files = path, dict[Path, memoryview]()

    def array(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            values, places = self.array(tensor.values), self.array(tensor.indices)
            dense = np.zeros(tensor.dims, values.dtype)
            dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
            return dense
        dtype = dtype_of(element_type(tensor.data_type, tensor.name))
        try:
            if tensor.data_location != TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            data = self._external(tensor)
            if len(data) == math.prod(tensor.dims) * dtype.itemsize:
                return np.frombuffer(data, dtype).reshape(tensor.dims)
            return numpy_helper.to_array(helper.make_tensor("", tensor.data_type, tensor.dims, bytes(data), raw=True))
        except (ValueError, TypeError) as error:
            raise Error(f"the tensor '{tensor.name}' is damaged: {error}") from None

    def _external(self, tensor: TensorProto) -> memoryview:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, start = fields.get("location", ""), int(fields.get("offset", 0))
        if self._path is None:
            raise Error(f"the tensor '{tensor.name}' lies in the file '{location}', so give the model by its path")
        # A model hub's cache links both the model and its data into one other folder.
        file, homes = (
            (self._path.parent / location).resolve(),
            (self._path.parent.resolve(), self._path.resolve().parent),
        )
        if not any(map(file.is_relative_to, homes)):
            raise Error(f"the tensor '{tensor.name}' lies in '{location}', which is outside the model's folder")
        if file not in self._files:
            self._files[file] = map_file(self._path.parent / location)
        data = self._files[file]
        end = start + int(fields.get("length", len(data) - start))
        if not 0 <= start <= end <= len(data):
            raise Error(f"{location} is too short: it has {len(data):,} bytes, and '{tensor.name}' ends at {end:,}")
        return data[start:end]
