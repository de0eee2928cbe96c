"""StableHLO's own attributes and types. Fields have the names that MLIR's text gives them."""

from befit.ir import Attribute, DialectType, Type

TOKEN = DialectType("stablehlo", "token")


ENUMS: dict[str, dict[int, str]] = {
    "comparison_direction": dict(enumerate(("EQ", "NE", "GE", "GT", "LE", "LT"))),
    "comparison_type": dict(enumerate(("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"))),
    "fft_type": dict(enumerate(("FFT", "IFFT", "RFFT", "IRFFT"))),
    "precision": dict(enumerate(("DEFAULT", "HIGH", "HIGHEST"))),
    "result_accuracy_mode": dict(enumerate(("DEFAULT", "HIGHEST", "TOLERANCE"))),
    "rng_algorithm": dict(enumerate(("DEFAULT", "THREE_FRY", "PHILOX"))),
    "rng_distribution": dict(enumerate(("UNIFORM", "NORMAL"), 1)),
    "transpose": dict(enumerate(("TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))),
}
"""The cases of each kind of `EnumAttr`, by the numbers under which bytecode stores them."""


class EnumAttr(Attribute):
    """`#stablehlo<comparison_direction EQ>` is `EnumAttr("comparison_direction", "EQ")`."""

    kind: str
    value: str


class DotDimensions(Attribute):
    lhs_batching_dimensions: tuple[int, ...] = ()
    rhs_batching_dimensions: tuple[int, ...] = ()
    lhs_contracting_dimensions: tuple[int, ...] = ()
    rhs_contracting_dimensions: tuple[int, ...] = ()


DOT_EXTRAS = ("block_scaling_config", "sparsity_config")
"""What `dot_general` gained in StableHLO 1.26. befit reads a product that uses neither."""


class DotAlgorithm(Attribute):
    lhs_precision_type: Type
    rhs_precision_type: Type
    accumulation_type: Type
    lhs_component_count: int
    rhs_component_count: int
    num_primitive_operations: int
    allow_imprecise_accumulation: bool


class GatherDimensions(Attribute):
    offset_dims: tuple[int, ...] = ()
    collapsed_slice_dims: tuple[int, ...] = ()
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()
    start_index_map: tuple[int, ...] = ()
    index_vector_dim: int = 0


class ScatterDimensions(Attribute):
    update_window_dims: tuple[int, ...] = ()
    inserted_window_dims: tuple[int, ...] = ()
    input_batching_dims: tuple[int, ...] = ()
    scatter_indices_batching_dims: tuple[int, ...] = ()
    scatter_dims_to_operand_dims: tuple[int, ...] = ()
    index_vector_dim: int = 0


class ConvDimensions(Attribute):
    input_batch_dimension: int
    input_feature_dimension: int
    input_spatial_dimensions: tuple[int, ...]
    kernel_input_feature_dimension: int
    kernel_output_feature_dimension: int
    kernel_spatial_dimensions: tuple[int, ...]
    output_batch_dimension: int
    output_feature_dimension: int
    output_spatial_dimensions: tuple[int, ...]

    @property
    def input_order(self) -> list[int]:
        """The dimensions as [batch, space..., channel]."""
        return [self.input_batch_dimension, *self.input_spatial_dimensions, self.input_feature_dimension]

    @property
    def kernel_order(self) -> list[int]:
        """The dimensions as [space..., in, out]."""
        features = self.kernel_input_feature_dimension, self.kernel_output_feature_dimension
        return [*self.kernel_spatial_dimensions, *features]

    @property
    def output_order(self) -> list[int]:
        return [self.output_batch_dimension, *self.output_spatial_dimensions, self.output_feature_dimension]


class ChannelHandle(Attribute):
    handle: int
    type: int


class OutputOperandAlias(Attribute):
    output_tuple_indices: tuple[int, ...]
    operand_index: int
    operand_tuple_indices: tuple[int, ...]


class Bounds(Attribute):
    """The encoding of a tensor whose dynamic dimensions have upper bounds."""

    bounds: tuple[int, ...]


class ResultAccuracy(Attribute):
    atol: float
    rtol: float
    ulps: int
    mode: EnumAttr
