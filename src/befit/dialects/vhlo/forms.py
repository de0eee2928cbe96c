"""Every version of every VHLO op. A version has all of its attributes, with structures flattened and no defaults."""

from typing import NamedTuple

from befit.dialects.stablehlo.attributes import DOT_EXTRAS
from befit.dialects.vhlo.versions import OLDEST, Opset


class Form(NamedTuple):
    name: str
    source: str
    """The op that it stands for."""
    since: Opset
    fields: tuple[str, ...]


_CONVOLUTION = (
    "batch_group_count feature_group_count input_batch_dimension input_feature_dimension input_spatial_dimensions "
    "kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation "
    "output_batch_dimension output_feature_dimension output_spatial_dimensions padding precision_config rhs_dilation "
    "window_reversal window_strides"
)
_GATHER = "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"
_GROUPS = "channel_id replica_groups"
_WITH_ACCURACY = "cbrt cosine exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan tanh"
_WITHOUT_FIELDS = (
    "abs add after_all and async_done async_start atan2 bitcast_convert case ceil clamp complex convert "
    "count_leading_zeros create_token divide dynamic_pad dynamic_reshape dynamic_update_slice exponential floor if "
    "imag is_finite maximum minimum multiply negate not optimization_barrier or partition_id popcnt power real "
    "real_dynamic_slice remainder replica_id reshape return round_nearest_afz round_nearest_even select shift_left "
    "shift_right_arithmetic shift_right_logical sign subtract tuple uniform_dequantize uniform_quantize while xor"
)

_FIRST_FIELDS = dict.fromkeys(f"{_WITHOUT_FIELDS} {_WITH_ACCURACY}".split(), "") | {
    "all_gather": f"{_GROUPS} all_gather_dim use_global_device_ids",
    "all_reduce": f"{_GROUPS} use_global_device_ids",
    "all_to_all": f"{_GROUPS} concat_dimension split_count split_dimension",
    "batch_norm_grad": "epsilon feature_index",
    "batch_norm_inference": "epsilon feature_index",
    "batch_norm_training": "epsilon feature_index",
    "broadcast": "broadcast_sizes",
    "broadcast_in_dim": "broadcast_dimensions",
    "call": "callee",
    "cholesky": "lower",
    "collective_broadcast": _GROUPS,
    "collective_permute": "channel_id source_target_pairs",
    "collective_reduce": f"{_GROUPS} has_dynamic_root use_global_device_ids",
    "compare": "compare_type comparison_direction",
    "composite": "composite_attributes decomposition name version",
    "concatenate": "dimension",
    "constant": "value",
    "convolution": _CONVOLUTION,
    "cross-replica-sum": "replica_groups",
    "custom_call": "api_version backend_config call_target_name called_computations has_side_effect operand_layouts "
    "output_operand_aliases result_layouts",
    "dot": "precision_config",
    "dot_general": "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions "
    "rhs_contracting_dimensions",
    "dynamic_broadcast_in_dim": "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
    "dynamic_conv": _CONVOLUTION,
    "dynamic_gather": _GATHER,
    "dynamic_iota": "iota_dimension",
    "dynamic_slice": "slice_sizes",
    "einsum": "einsum_config",
    "fft": "fft_length fft_type",
    "func": "arg_attrs function_type res_attrs sym_name sym_visibility",
    "gather": f"{_GATHER} slice_sizes",
    "get_dimension_size": "dimension",
    "get_tuple_element": "index",
    "infeed": "infeed_config layout",
    "iota": "iota_dimension",
    "map": "dimensions",
    "outfeed": "outfeed_config",
    "pad": "edge_padding_high edge_padding_low interior_padding",
    "recv": "channel_id channel_type is_host_transfer",
    "reduce": "dimensions",
    "reduce_precision": "exponent_bits mantissa_bits",
    "reduce_scatter": f"{_GROUPS} scatter_dimension use_global_device_ids",
    "reduce_window": "base_dilations padding window_dilations window_dimensions window_strides",
    "reverse": "dimensions",
    "rng": "rng_distribution",
    "rng_bit_generator": "rng_algorithm",
    "scatter": "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices "
    "update_window_dims",
    "select_and_scatter": "padding window_dimensions window_strides",
    "send": "channel_id channel_type is_host_transfer",
    "set_dimension_size": "dimension",
    "slice": "limit_indices start_indices strides",
    "sort": "dimension is_stable",
    "torch_index_select": "batch_dims dim",
    "transpose": "permutation",
    "triangular_solve": "left_side lower transpose_a unit_diagonal",
    "unary_einsum": "einsum_config",
}

_INTRODUCED: dict[str, Opset] = {
    "collective_broadcast": (0, 16, 0),
    "composite": (0, 19, 0),
    "tan": (1, 4, 0),
    "async_start": (1, 15, 0),
    "async_done": (1, 15, 0),
    "collective_reduce": (1, 19, 0),
}

# When an op got its second version, and the fields that came or went with it.
_SECOND_VERSIONS: dict[str, tuple[Opset, str]] = {
    "dynamic_conv": ((0, 20, 0), "padding"),
    **dict.fromkeys(("gather", "dynamic_gather"), ((1, 1, 0), "operand_batching_dims start_indices_batching_dims")),
    "scatter": ((1, 1, 0), "input_batching_dims scatter_indices_batching_dims"),
    **dict.fromkeys(("all_gather", "all_reduce", "all_to_all"), ((1, 5, 0), "")),
    "dot_general": (
        (1, 6, 0),
        "lhs_precision_type rhs_precision_type accumulation_type lhs_component_count rhs_component_count "
        "num_primitive_operations allow_imprecise_accumulation",
    ),
    "exponential": ((1, 9, 0), "result_accuracy"),
    **dict.fromkeys(_WITH_ACCURACY.split(), ((1, 10, 0), "result_accuracy")),
    **dict.fromkeys(("send", "recv"), ((1, 12, 0), "source_target_pairs")),
    "composite": ((1, 14, 0), ""),
    "custom_call": ((1, 18, 0), "result_tilings"),
    "collective_broadcast": ((1, 20, 0), "has_dynamic_root"),
}

ONE_OPERAND = {"vhlo.all_gather_v1", "vhlo.all_reduce_v1", "vhlo.all_to_all_v1", "vhlo.collective_broadcast_v1"}
NO_REGIONS = {"vhlo.composite_v1"}


def _history(stem: str) -> list[Form]:
    source = f"func.{stem}" if stem in ("func", "call") else f"stablehlo.{stem}"
    fields = set(_FIRST_FIELDS[stem].split())
    history = [Form(f"vhlo.{stem}_v1", source, _INTRODUCED.get(stem, OLDEST), tuple(sorted(fields)))]
    if stem in _SECOND_VERSIONS:
        since, changed = _SECOND_VERSIONS[stem]
        history.append(Form(f"vhlo.{stem}_v2", source, since, tuple(sorted(fields ^ set(changed.split())))))
    return history


HISTORIES = {history[0].source: history for history in map(_history, _FIRST_FIELDS)}
"""The forms of each op, oldest first."""
HISTORIES["func.return"] = HISTORIES["stablehlo.return"]

_DOT = HISTORIES["stablehlo.dot_general"][-1]
LATER_DOT = Form("vhlo.dot_general_v3", _DOT.source, (1, 26, 0), tuple(sorted(_DOT.fields + DOT_EXTRAS)))
"""Every product of a later release has this form. So it is read, though never written, if it uses no extra."""

FORMS = {form.name: form for history in (*HISTORIES.values(), [LATER_DOT]) for form in history}
