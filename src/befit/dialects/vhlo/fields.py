"""How the flat fields of a VHLO op correspond to the attributes of today's op, in both directions.

A field's value passes through three stages: as stored, as `from_stored` gives it, and gathered into a structure.
Defaults are known in the middle stage.
"""

from __future__ import annotations

from typing import Any, get_type_hints

import numpy as np

from befit.dialects.stablehlo import attributes as hlo
from befit.dialects.stablehlo.meshes import ReplicaGroupMeshAxes
from befit.ir import (
    FALSE,
    I1,
    I32,
    I64,
    TRUE,
    UNIT,
    ArrayAttr,
    Attribute,
    DenseArrayAttr,
    DenseElementsAttr,
    DictionaryAttr,
    IntegerAttr,
    Operation,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    Type,
    TypeAttr,
)
from befit.ir.types import NoneType
from befit.limits import DIMENSION_LIST

Fields = dict[str, Attribute]

_STRUCTURES: dict[str, dict[str, type[Attribute]]] = {
    "stablehlo.convolution": {"dimension_numbers": hlo.ConvDimensions},
    "stablehlo.dynamic_conv": {"dimension_numbers": hlo.ConvDimensions},
    "stablehlo.dot_general": {"dot_dimension_numbers": hlo.DotDimensions, "algorithm": hlo.DotAlgorithm},
    "stablehlo.gather": {"dimension_numbers": hlo.GatherDimensions},
    "stablehlo.dynamic_gather": {"dimension_numbers": hlo.GatherDimensions},
    "stablehlo.scatter": {"scatter_dimension_numbers": hlo.ScatterDimensions},
}
_MEMBERS = {kind: get_type_hints(kind) for structures in _STRUCTURES.values() for kind in structures.values()}
_LISTS = {
    "base_dilations", "broadcast_dimensions", "broadcast_sizes", "dimensions", "edge_padding_high", "edge_padding_low",
    "fft_length", "interior_padding", "known_expanding_dimensions", "known_nonexpanding_dimensions", "lhs_dilation",
    "limit_indices", "permutation", "rhs_dilation", "slice_sizes", "start_indices", "strides", "window_dilations",
    "window_dimensions", "window_reversal", "window_strides",
    *(name for members in _MEMBERS.values() for name, hint in members.items() if hint == tuple[int, ...]),
}  # fmt: skip
_SYMBOLS = {"callee", "decomposition", "called_computations"}
_FLAGS = {"use_global_device_ids", "has_dynamic_root"}

_NO_DIMS, _EMPTY, _ZERO, _UNSET = DenseArrayAttr(I64, ()), ArrayAttr(()), IntegerAttr(0), TypeAttr(NoneType())
_DEFAULTS: Fields = {
    **dict.fromkeys(("backend_config", "infeed_config", "outfeed_config", "sym_visibility"), StringAttr("")),
    **dict.fromkeys(("arg_attrs", "res_attrs", "layout", "called_computations", "output_operand_aliases"), _EMPTY),
    **dict.fromkeys(("operand_layouts", "result_layouts", "result_tilings"), _EMPTY),
    **dict.fromkeys(
        ("has_side_effect", "indices_are_sorted", "unique_indices", "is_host_transfer", "is_stable"), FALSE
    ),
    **dict.fromkeys(_FLAGS, FALSE),
    **dict.fromkeys(("known_expanding_dimensions", "known_nonexpanding_dimensions"), _NO_DIMS),
    **dict.fromkeys(("operand_batching_dims", "start_indices_batching_dims"), _NO_DIMS),
    **dict.fromkeys(("input_batching_dims", "scatter_indices_batching_dims"), _NO_DIMS),
    **dict.fromkeys(hlo.DotAlgorithm.__match_args__, _UNSET),
    "api_version": IntegerAttr(1, I32),
    "channel_id": _ZERO,
    "compare_type": hlo.EnumAttr("comparison_type", "NOTYPE"),
    "composite_attributes": DictionaryAttr(()),
    "precision_config": ArrayAttr((hlo.EnumAttr("precision", "DEFAULT"),) * 2),
    "result_accuracy": hlo.ResultAccuracy(0.0, 0.0, 0, hlo.EnumAttr("result_accuracy_mode", "DEFAULT")),
    "version": _ZERO,
}
_TYPED_FFI = IntegerAttr(4, I32)
_NO_PAIRS: Fields = {"source_target_pairs": DenseElementsAttr.of(np.zeros(0, np.int64))}
_OWN_DEFAULTS: dict[str, Fields] = {
    "stablehlo.cholesky": {"lower": FALSE},
    "stablehlo.sort": {"dimension": IntegerAttr(-1)},
    "stablehlo.send": _NO_PAIRS,
    "stablehlo.recv": _NO_PAIRS,
}
_WINDOW_RANK = {
    "stablehlo.convolution": "input_spatial_dimensions",
    "stablehlo.dynamic_conv": "input_spatial_dimensions",
    "stablehlo.reduce_window": "window_dimensions",
    "stablehlo.select_and_scatter": "window_dimensions",
}


def defaults_of(source: str, op: Operation, fields: Fields) -> Fields:
    """The value that each field has when today's op leaves it out."""
    if source in _OWN_DEFAULTS:
        return _DEFAULTS | _OWN_DEFAULTS[source]
    if fields.get("api_version") is _TYPED_FFI:
        return _DEFAULTS | {"backend_config": DictionaryAttr(())}
    if source not in _WINDOW_RANK:
        return _DEFAULTS
    window = fields.get(_WINDOW_RANK[source])
    rank = len(window.values) if isinstance(window, DenseArrayAttr) else len(op.operands[0].shape) if op.operands else 0
    ones = DenseArrayAttr(I64, (1,) * rank)
    return {
        **_DEFAULTS,
        **dict.fromkeys(("window_strides", "window_dilations", "base_dilations", "lhs_dilation", "rhs_dilation"), ones),
        **({} if window else {"window_dimensions": ones}),
        "window_reversal": DenseArrayAttr(I1, (0,) * rank),
        "padding": DenseElementsAttr.of(np.zeros((rank, 2), np.int64)),
    }


def from_stored(name: str, value: Attribute, op: Operation) -> Attribute:
    if name in _LISTS:
        is_list = isinstance(value, DenseElementsAttr) and value.type.element in (I1, I64)
        if not isinstance(value, DenseElementsAttr) or not is_list or value.type.size > DIMENSION_LIST:
            raise op.error(f"needs a list of at most {DIMENSION_LIST} integers in '{name}'")
        return DenseArrayAttr.of(value.array.ravel().tolist(), value.type.element)
    if name in _SYMBOLS and isinstance(value, ArrayAttr):
        return ArrayAttr(tuple(from_stored(name, element, op) for element in value.values))
    if name in _SYMBOLS and isinstance(value, StringAttr):
        return SymbolRefAttr(value.value)
    if isinstance(value, ReplicaGroupMeshAxes) and isinstance(value.mesh, StringAttr):
        return ReplicaGroupMeshAxes(SymbolRefAttr(value.mesh.value), value.axes)
    return value


def to_stored(name: str, value: Attribute) -> Attribute:
    if name in _LISTS and isinstance(value, DenseArrayAttr):
        data = np.array(value.values, np.bool_ if value.element is I1 else np.int64)
        return DenseElementsAttr.from_bytes(TensorType(data.shape, I1 if value.element is I1 else I64), data.tobytes())
    if name in _SYMBOLS and isinstance(value, ArrayAttr):
        return ArrayAttr(tuple(to_stored(name, element) for element in value.values))
    if name in _SYMBOLS and isinstance(value, SymbolRefAttr) and not value.nested:
        return StringAttr(value.root)
    if isinstance(value, ReplicaGroupMeshAxes) and isinstance(value.mesh, SymbolRefAttr):
        return ReplicaGroupMeshAxes(StringAttr(value.mesh.root), value.axes)
    return value


def gather(source: str, op: Operation, fields: Fields) -> Fields:
    """Today's attributes from the fields of a version."""
    defaults = defaults_of(source, op, fields)
    attributes = {name: value for name, value in fields.items() if defaults.get(name) is not value}
    if "operand_layouts" in attributes or "result_layouts" in attributes:  # they are given together or not at all
        attributes |= {name: fields[name] for name in ("operand_layouts", "result_layouts")}
    if fields.get("precision_config") is _EMPTY:
        del attributes["precision_config"]
    for name in _FLAGS.intersection(attributes):
        attributes[name] = UNIT
    if "channel_id" in attributes or "channel_type" in attributes:
        handle, type = (_member(attributes.pop(name, _ZERO), int, name, op) for name in ("channel_id", "channel_type"))
        attributes["channel_handle"] = hlo.ChannelHandle(handle, type)
    for name, kind in _STRUCTURES.get(source, {}).items():
        if any(member in attributes for member in _MEMBERS[kind]):
            members = (defaults | attributes).items()
            attributes[name] = kind(**{
                member: _member(value, _MEMBERS[kind][member], member, op)
                for member, value in members
                if member in _MEMBERS[kind]
            })  # fmt: skip
            attributes = {key: value for key, value in attributes.items() if key not in _MEMBERS[kind]}
    return attributes


def flatten(op: Operation, names: tuple[str, ...]) -> Fields:
    """The op's attributes with the structures that `names` has fields for taken apart. Defaults are not added."""
    fields = dict(op.attributes)
    for name, kind in _STRUCTURES.get(op.name, {}).items():
        if name in fields:
            del fields[name]
            fields |= {member: _field(value) for member, value in op.get(name, kind).fields().items()}
    if "channel_id" in names and "channel_handle" in fields:
        del fields["channel_handle"]
        channel = op.get("channel_handle", hlo.ChannelHandle)
        fields["channel_id"] = IntegerAttr(channel.handle)
        if "channel_type" in names:
            fields["channel_type"] = IntegerAttr(channel.type)
    for name in _FLAGS.intersection(names, fields):
        fields[name] = TRUE
    return fields


def _member(value: Attribute, hint: Any, name: str, op: Operation) -> Any:
    if isinstance(value, DenseArrayAttr) and hint == tuple[int, ...]:
        return value.values
    if isinstance(value, IntegerAttr) and hint in (int, bool):
        return hint(value.value)
    if isinstance(value, TypeAttr) and hint is Type:
        return value.value
    raise op.error(f"has the wrong kind of value in '{name}'")


def _field(member: tuple[int, ...] | int | Type) -> Attribute:
    if isinstance(member, tuple):
        return DenseArrayAttr(I64, member)
    if isinstance(member, Type):
        return TypeAttr(member)
    return IntegerAttr(int(member), I1 if isinstance(member, bool) else I64)
