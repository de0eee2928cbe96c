"""The sliding window of a convolution, a `reduce_window` or a `select_and_scatter`, with its defaults filled in."""

from dataclasses import dataclass

from befit.dialects.stablehlo.attributes import ConvDimensions
from befit.ir import DYNAMIC, Operation
from befit.sizes import expect, largest, surely


@dataclass(frozen=True)
class Window:
    """One entry for each dimension that the window slides along: for a convolution, the spatial ones."""

    dimensions: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    """Low and high, applied after base dilation. Either may be negative."""
    base_dilations: tuple[int, ...]
    window_dilations: tuple[int, ...]
    reversal: tuple[bool, ...]

    def positions(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many places the window takes along each dimension of an input of this shape."""
        counts = []
        for axis, size in enumerate(shape):
            if DYNAMIC in (size, self.dimensions[axis]):
                counts.append(DYNAMIC)
                continue
            padded = dilated(size, self.base_dilations[axis]) + sum(self.padding[axis])
            span = dilated(self.dimensions[axis], self.window_dilations[axis])
            counts.append(0 if surely(padded <= 0) else largest((padded - span) // self.strides[axis] + 1, 0))
        return tuple(counts)


def dilated(size: int, dilation: int) -> int:
    return size if dilation == 1 else largest((size - 1) * dilation + 1, 0)


def window_of(op: Operation) -> Window:
    if "dimension_numbers" in op.attributes:
        spatial = op.get("dimension_numbers", ConvDimensions).kernel_spatial_dimensions
        dimensions = tuple(op.operands[1].shape[axis] for axis in spatial)
        base, window = "lhs_dilation", "rhs_dilation"
    else:
        dimensions = op.integers("window_dimensions", [1] * op.operands[0].tensor.rank)
        base, window = "base_dilations", "window_dilations"

    def listed(name: str, default: int, per_dimension: int = 1) -> tuple[int, ...]:
        count = len(dimensions) * per_dimension
        values = op.integers(name, ()) or (default,) * count
        if len(values) != count:
            raise op.error(f"needs {count} values in '{name}', got {len(values)}")
        if default == 1 and not all(expect(value > 0) for value in values):
            raise op.error(f"needs positive values in '{name}', got {list(values)}")
        return values

    padding = listed("padding", 0, 2)
    return Window(
        dimensions,
        listed("window_strides", 1),
        tuple(zip(padding[::2], padding[1::2])),
        listed(base, 1),
        listed(window, 1),
        tuple(map(bool, listed("window_reversal", 0))),
    )


def group_counts(convolution: Operation) -> tuple[int, int]:
    """The feature group count and the batch group count."""
    return convolution.integer("feature_group_count", 1), convolution.integer("batch_group_count", 1)
