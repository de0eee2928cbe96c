"""Products of matrices, and einsum."""

from befit.dialects.stablehlo.attributes import DotDimensions
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.arithmetic import conjugate
from befit.importers.graphs.shared.products import einsum
from befit.importers.graphs.table import Rules
from befit.ir import Type, Value

RULES = Rules()


@RULES.op("MatMul")
def _matrix_product(b: Lowering, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    if len(x.shape) != 2 or len(y.shape) != 2:
        raise b.error(f"needs two matrices, got {x.type} and {y.type}")
    return b.dot_general(x, y, DotDimensions((), (), (int(not transpose_a),), (int(transpose_b),)))


@RULES.op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batched_product(
    b: Lowering, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, tout: Type | None = None
) -> Value:
    x, y = (b.convert(conjugate(b, v) if adjoint else v, tout or v.element) for v, adjoint in ((x, adj_x), (y, adj_y)))
    return einsum(b, x, y, equation=f"...{'ji' if adj_x else 'ij'},...{'kj' if adj_y else 'jk'}->...ik")


RULES.op("Einsum")(einsum)


@RULES.op("Cross")
def _cross(b: Lowering, x: Value, y: Value) -> Value:
    def turned(vectors: Value, steps: int) -> Value:
        parts = b.slice_along(vectors, -1, steps, None), b.slice_along(vectors, -1, 0, steps)
        return b.concatenate(parts, len(x.shape) - 1)

    return b.subtract(b.multiply(turned(x, 1), turned(y, 2)), b.multiply(turned(x, 2), turned(y, 1)))
