"""The declaration of every StableHLO operation. `inference` holds the specification's constraints on them."""

from befit.dialects.common import ConstantSyntax
from befit.dialects.encodings.stablehlo import StableHloEncoding
from befit.dialects.stablehlo import op_syntax as syntax
from befit.dialects.stablehlo.attribute_syntax import StablehloSyntax
from befit.dialects.stablehlo.region_syntax import REDUCE, WHILE
from befit.dialects.stablehlo.verification import verify_op, verify_references
from befit.ir import I1, Dialect, OpDefinition, Trait
from befit.ir.assembly import Format
from befit.ir.codecs import INTEGER, INTEGER_32, INTEGERS, STRING, SYMBOL_NAME, Codec, scalar, shortened
from befit.ir.syntax import Custom, OpSyntax

_EFFECTS, _PURE = Trait.NONE, Trait.PURE
_ELEMENTWISE = Trait.PURE | Trait.ELEMENTWISE
_CONTROL_FLOW = Trait.PURE | Trait.CONTROL_FLOW
_CHANNEL = "replica_groups channel_handle?"
_CONVOLUTION = (
    "dimension_numbers feature_group_count batch_group_count precision_config? "
    "window_strides? lhs_dilation? rhs_dilation? window_reversal?"
)


def _op(
    name: str,
    operands: str,
    attributes: str = "",
    form: OpSyntax | None = None,
    *,
    results: str = "result",
    regions: str = "",
    traits: Trait = _PURE,
) -> OpDefinition:
    references = verify_references if name == "composite" else None
    if name not in ("composite", "return"):
        traits |= Trait.SELF_CONTAINED
    return OpDefinition(
        f"stablehlo.{name}", operands, results, attributes, regions, traits, form, verify_op, references
    )


def _functional(head: str, **parts: Codec | Custom) -> Format:
    return Format(f"{head} attr-dict : functional-type", **parts)


def _abridged(head: str, types: Custom = syntax.SAME_TYPES, **parts: Codec | Custom) -> Format:
    return Format(f"{head} attr-dict : $types".lstrip(), types=types, **parts)


def _elementwise(names: str, operands: str, attributes: str = "", traits: Trait = _ELEMENTWISE) -> list[OpDefinition]:
    form = _abridged(", ".join(f"${operand}" for operand in operands.split()))
    return [_op(name, operands, attributes, form, traits=traits) for name in names.split()]


def _plain(name: str, operands: str, traits: Trait = _PURE) -> OpDefinition:
    """An op without attributes, spelled as its operands and a function type."""
    return _op(name, operands, "", _functional(", ".join(f"${name}" for name in operands.split())), traits=traits)


def _labelled(name: str, operands: str, **labels: tuple[str, Codec]) -> OpDefinition:
    """An op spelled as its operands, `label = value` for each attribute, and a function type."""
    head = [f"${operand.rstrip('*')}" for operand in operands.split()]
    head += [f"{label} = ${attribute}" for label, (attribute, _) in labels.items()]
    codecs = dict(labels.values())
    return _op(name, operands, " ".join(codecs), _functional(", ".join(head), **codecs))


_ARITHMETIC = [
    *_elementwise("abs ceil convert count_leading_zeros floor imag negate not popcnt real", "operand"),
    *_elementwise("round_nearest_afz round_nearest_even sign uniform_dequantize uniform_quantize", "operand"),
    *_elementwise("cbrt cosine exponential exponential_minus_one log log_plus_one", "operand", "result_accuracy?"),
    *_elementwise("logistic rsqrt sine sqrt tan tanh", "operand", "result_accuracy?"),
    *_elementwise("add and maximum minimum multiply or xor", "lhs rhs", traits=_ELEMENTWISE | Trait.COMMUTATIVE),
    *_elementwise("atan2 divide power remainder subtract", "lhs rhs"),
    *_elementwise("shift_left shift_right_arithmetic shift_right_logical", "lhs rhs"),
    *_elementwise("clamp", "min operand max"),
    _plain("is_finite", "x", _ELEMENTWISE),
    _plain("bitcast_convert", "operand"),
    _op("complex", "lhs rhs", "", _abridged("$lhs, $rhs", syntax.COMPLEX_TYPES), traits=_ELEMENTWISE),
    _op(
        "compare",
        "lhs rhs",
        "comparison_direction compare_type?",
        _functional(
            "$comparison_direction, $lhs, $rhs{, $compare_type}",
            comparison_direction=syntax.enum("comparison_direction"),
            compare_type=syntax.enum("comparison_type"),
        ),
        traits=_ELEMENTWISE,
    ),
    _op(
        "select",
        "pred on_true on_false",
        form=_abridged("$pred, $on_true, $on_false", syntax.SELECT_TYPES),
        traits=_ELEMENTWISE,
    ),
    _op(
        "reduce_precision",
        "operand",
        "exponent_bits mantissa_bits",
        _abridged("$operand, format = $bits", bits=syntax.FLOAT_FORMAT),
        traits=_ELEMENTWISE,
    ),
]

_MOVEMENT = [
    _op("constant", "", "value", ConstantSyntax(), traits=_PURE | Trait.CONSTANT),
    _op("iota", "", "iota_dimension", Format("dim = $iota_dimension attr-dict : type(result)", iota_dimension=INTEGER)),
    _labelled("broadcast", "operand", sizes=("broadcast_sizes", INTEGERS)),
    _labelled("broadcast_in_dim", "operand", dims=("broadcast_dimensions", INTEGERS)),
    _labelled("concatenate", "inputs*", dim=("dimension", INTEGER)),
    _labelled("transpose", "operand", dims=("permutation", INTEGERS)),
    _labelled(
        "pad",
        "operand padding_value",
        low=("edge_padding_low", INTEGERS),
        high=("edge_padding_high", INTEGERS),
        interior=("interior_padding", INTEGERS),
    ),
    _plain("reshape", "operand"),
    _op("reverse", "operand", "dimensions", _abridged("$operand, dims = $dimensions", dimensions=INTEGERS)),
    _op("slice", "operand", syntax.RANGES.attributes, _functional("$operand $ranges", ranges=syntax.RANGES)),
    _op(
        "dynamic_slice",
        "operand start_indices*",
        "slice_sizes",
        _functional("$operand, $start_indices, sizes = $slice_sizes", slice_sizes=INTEGERS),
    ),
    _op("dynamic_update_slice", "operand update start_indices*", "", _functional("$all", all=syntax.OPERANDS)),
    _op("gather", "operand start_indices", "dimension_numbers slice_sizes indices_are_sorted?"),
    _op(
        "scatter",
        "inputs* scatter_indices updates*",
        "scatter_dimension_numbers indices_are_sorted? unique_indices?",
        results="results*",
        regions="update_computation",
    ),
    _op("torch_index_select", "operand index", "dim batch_dims"),
    _op("tuple", "values*", "", _abridged("$values", syntax.TUPLE_TYPES)),
    _op("get_tuple_element", "operand", "index", _functional("$operand[$index]", index=INTEGER_32)),
]

_DYNAMIC_SHAPES = [
    _labelled("get_dimension_size", "operand", dim=("dimension", INTEGER)),
    _labelled("set_dimension_size", "operand size", dim=("dimension", INTEGER)),
    _labelled("dynamic_iota", "output_shape", dim=("iota_dimension", INTEGER)),
    _plain("dynamic_pad", "operand padding_value edge_padding_low edge_padding_high interior_padding"),
    _plain("dynamic_reshape", "operand output_shape"),
    _plain("real_dynamic_slice", "operand start_indices limit_indices strides"),
    _op(
        "dynamic_broadcast_in_dim",
        "operand output_dimensions",
        "broadcast_dimensions known_expanding_dimensions? known_nonexpanding_dimensions?",
        _functional("$operand, $output_dimensions, dims = $broadcast_dimensions", broadcast_dimensions=INTEGERS),
    ),
    _op("dynamic_conv", "lhs rhs padding", _CONVOLUTION),
    _op("dynamic_gather", "operand start_indices slice_sizes", "dimension_numbers indices_are_sorted?"),
]

_LINEAR_ALGEBRA = [
    _op(
        "dot",
        "lhs rhs",
        "precision_config?",
        _functional("$lhs, $rhs{, precision = $precision_config}", precision_config=syntax.PRECISIONS),
    ),
    _op(
        "dot_general",
        "lhs rhs",
        "dot_dimension_numbers precision_config? algorithm?",
        _functional(
            "$lhs, $rhs, $dot_dimension_numbers{, precision = $precision_config}{, algorithm = $algorithm}",
            dot_dimension_numbers=syntax.DOT_DIMENSIONS,
            precision_config=syntax.PRECISIONS,
            algorithm=shortened("stablehlo", "dot_algorithm"),
        ),
    ),
    _op(
        "convolution",
        "lhs rhs",
        f"{_CONVOLUTION} padding?",
        _functional(
            "($lhs, $rhs) dim_numbers = $dimension_numbers, window = $window",
            dimension_numbers=syntax.CONVOLUTION_DIMENSIONS,
            window=syntax.WINDOW,
        ),
    ),
    _labelled("einsum", "lhs rhs", config=("einsum_config", STRING)),
    _labelled("unary_einsum", "operand", config=("einsum_config", STRING)),
    _labelled("fft", "operand", type=("fft_type", syntax.enum("fft_type")), length=("fft_length", INTEGERS)),
    _op("cholesky", "a", "lower?", _abridged("$a{, lower = $lower}", lower=scalar(I1))),
    _op("triangular_solve", "a b", "left_side lower unit_diagonal transpose_a"),
    _op("batch_norm_inference", "operand scale offset mean variance", "epsilon feature_index"),
    _op("batch_norm_training", "operand scale offset", "epsilon feature_index", results="output batch_mean batch_var"),
    _op(
        "batch_norm_grad",
        "operand scale mean variance grad_output",
        "epsilon feature_index",
        results="grad_operand grad_scale grad_offset",
    ),
]

_REGIONS_AND_CALLS = [
    _op("reduce", "inputs* init_values*", "dimensions", REDUCE, results="results*", regions="body"),
    _op(
        "reduce_window",
        "inputs* init_values*",
        "window_dimensions window_strides? base_dilations? window_dilations? padding?",
        results="results*",
        regions="body",
    ),
    _op(
        "select_and_scatter",
        "operand source init_value",
        "window_dimensions? window_strides? padding?",
        regions="select scatter",
    ),
    _op("map", "inputs*", "dimensions", regions="computation"),
    _op("sort", "inputs*", "dimension? is_stable?", results="results*", regions="comparator"),
    _op("if", "pred", results="results*", regions="true_branch false_branch", traits=_CONTROL_FLOW),
    _op("case", "index", results="results*", regions="branches*", traits=_CONTROL_FLOW),
    _op("while", "operands*", "", WHILE, results="results*", regions="cond body", traits=_CONTROL_FLOW),
    _op(
        "return",
        "values*",
        form=Format("$values attr-dict {: type(values)}"),
        results="",
        traits=_PURE | Trait.TERMINATOR,
    ),
    _op("optimization_barrier", "operands*", "", syntax.BARRIER, results="results*"),
    _op(
        "composite",
        "inputs*",
        "name decomposition composite_attributes? version?",
        _functional("$name $inputs {($bodies)}", name=STRING),
        results="results*",
        regions="bodies*",
        traits=_EFFECTS,
    ),
    _op(
        "custom_call",
        "inputs*",
        "call_target_name has_side_effect? backend_config? api_version? called_computations? "
        "operand_layouts? result_layouts? result_tilings? output_operand_aliases?",
        _functional("$call_target_name($inputs)", call_target_name=SYMBOL_NAME),
        results="results*",
        traits=_EFFECTS,
    ),
    _op(
        "rng",
        "a b shape",
        "rng_distribution",
        _functional(
            "$a, $b, $shape, distribution = $rng_distribution", rng_distribution=syntax.enum("rng_distribution")
        ),
        traits=_EFFECTS,
    ),
    _op(
        "rng_bit_generator",
        "initial_state",
        "rng_algorithm",
        _functional("$initial_state, algorithm = $rng_algorithm", rng_algorithm=syntax.enum("rng_algorithm")),
        results="output_state output",
    ),
]


def _communicating(
    name: str, operands: str, attributes: str, results: str = "results*", regions: str = ""
) -> OpDefinition:
    return _op(name, operands, attributes, results=results, regions=regions, traits=_EFFECTS)


_SEVERAL_DEVICES = [
    _op("after_all", "inputs*", "", _abridged("$inputs")),
    *(_op(name, "", "", Format("attr-dict : type(result)")) for name in ("create_token", "partition_id", "replica_id")),
    _communicating("all_gather", "operands*", f"all_gather_dim {_CHANNEL} use_global_device_ids?"),
    _communicating("all_reduce", "operands*", f"{_CHANNEL} use_global_device_ids?", regions="computation"),
    _communicating("all_to_all", "operands*", f"split_dimension concat_dimension split_count {_CHANNEL}"),
    _communicating("collective_broadcast", "operands*", f"{_CHANNEL} has_dynamic_root?"),
    _communicating("collective_permute", "operand", "source_target_pairs channel_handle?", "result"),
    _communicating(
        "collective_reduce", "operands*", f"{_CHANNEL} use_global_device_ids? has_dynamic_root?", regions="computation"
    ),
    _communicating("cross-replica-sum", "operand", "replica_groups", "result"),
    _communicating(
        "reduce_scatter", "operand", f"scatter_dimension {_CHANNEL} use_global_device_ids?", "result", "computation"
    ),
    _communicating("infeed", "token", "infeed_config? layout?"),
    _communicating("outfeed", "inputs* token", "outfeed_config?", "result"),
    _communicating("send", "inputs* token", "channel_handle is_host_transfer? source_target_pairs?", "result"),
    _communicating("recv", "token", "channel_handle is_host_transfer? source_target_pairs?"),
    _communicating("async_start", "operands*", "", regions="body"),
    _communicating("async_done", "future", ""),
]

DIALECT = Dialect(
    "stablehlo",
    [*_ARITHMETIC, *_MOVEMENT, *_DYNAMIC_SHAPES, *_LINEAR_ALGEBRA, *_REGIONS_AND_CALLS, *_SEVERAL_DEVICES],
    syntax=StablehloSyntax(),
    encoding=StableHloEncoding(),
)
