"""Products of matrices, and distances between their rows."""

from typing import Any

import numpy as np

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import take
from befit.importers.graphs.shared.products import einsum, matmul
from befit.importers.graphs.shared.reductions import widened
from befit.importers.graphs.shared.shapes import expand_dims
from befit.importers.graphs.table import Rules
from befit.importers.pytorch.rules.operands import Operand, cast
from befit.importers.pytorch.rules.reductions import norm
from befit.ir import I64, Value

RULES = Rules()


@RULES.op("mm", "bmm", "matmul")
def _product(b: Lowering, x: Value, y: Value) -> Value:
    return matmul(b, x, y)


@RULES.op("addmm", "addmv", "addbmm")
def _add_product(b: Lowering, bias: Value, x: Value, y: Value, beta: Operand, alpha: Operand) -> Value:
    def scaled(value: Value, factor: Operand) -> Value:
        return value if factor == 1 else b.multiply(value, cast(b, factor, value.element))

    product = scaled(einsum(b, x, y, equation="bij,bjk->ik") if len(x.shape) == 3 else matmul(b, x, y), alpha)
    return product if beta == 0 else b.add(product, scaled(bias, beta))


@RULES.op("linear")
def linear(b: Lowering, x: Value, weight: Value, bias: Value | None) -> Value:
    product = einsum(b, x, weight, equation="...i,oi->...o" if len(weight.shape) == 2 else "...i,i->...")
    return product if bias is None else b.add(product, bias)


@RULES.op("_cdist_forward")
def _distances(b: Lowering, x: Value, y: Value, order: float, compute_mode: Any) -> Value:
    differences = b.subtract(expand_dims(b, widened(b, x), -2), expand_dims(b, widened(b, y), -3))
    return b.convert(norm(b, differences, order, [-1]), x.element)


@RULES.op("_pdist_forward")
def _pair_distances(b: Lowering, x: Value, order: float) -> Value:
    first, second = (take(b, x, b.constant(rows, I64), 0) for rows in np.triu_indices(int(x.shape[0]), 1))
    return b.convert(norm(b, b.subtract(first, second), order, [1]), x.element)


@RULES.op("bilinear")
def _bilinear(b: Lowering, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    product = einsum(b, x, weight, y, equation="...i,oij,...j->...o")
    return product if bias is None else b.add(product, bias)


@RULES.op("dist")
def _distance(b: Lowering, x: Value, y: Value, order: float) -> Value:
    difference = b.subtract(x, y)
    return b.convert(norm(b, difference, order, range(len(difference.shape))), x.element)
