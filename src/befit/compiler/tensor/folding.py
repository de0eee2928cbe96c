"""Computing at compile time what does not depend on the arguments."""

import math

import numpy as np

from befit import reference
from befit.compiler.tensor.matching import constant_of, splat_of
from befit.compiler.tensor.weights import Origins
from befit.dialects.flow import REGISTER_ELEMENTS
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import Operation, TensorType, Value
from befit.ir.dtypes import tensor_bytes
from befit.ir.rewriting import ANY_OP, Rules

_MOVEMENT = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "reshape", "transpose", "slice", "reverse")}
_VECTORISED = {f"stablehlo.{name}" for name in ("iota", "concatenate", "pad", "gather", "bitcast_convert")}
_SMALL_GROWTH = 4096
"""Bytes that a folded constant may take beyond its operands. Larger results stay expressions, and files stay small."""


def folding_rules(origins: Origins) -> Rules[Hlo]:
    rules: Rules[Hlo] = Rules()
    rules.on(ANY_OP)(fold_empty)
    rules.on(*ELEMENTWISE, *_MOVEMENT)(fold_splats)

    @rules.on(ANY_OP)
    def fold(hlo: Hlo, op: Operation) -> list[Value] | None:
        constants = [constant for operand in op.operands if (constant := constant_of(operand))]
        if len(constants) < len(op.operands) or not _is_worth_folding(op, sum(len(c.data) for c in constants)):
            return None
        with np.errstate(all="ignore"):
            results = [hlo.constant(array) for array in reference.evaluate(op, [c.array for c in constants])]
        origins.note(op, results[0])
        return results

    return rules


def _is_worth_folding(op: Operation, operand_bytes: int) -> bool:
    is_sum = op.name == "stablehlo.reduce" and identity_of(op.body) is not None
    if op.name not in ELEMENTWISE and op.name not in _MOVEMENT and op.name not in _VECTORISED and not is_sum:
        is_product = op.name == "stablehlo.dot_general"
        if not (is_product and math.prod(operand.tensor.size for operand in op.operands) < 1 << 32):
            return False
    result = op.result.tensor
    if result.size <= REGISTER_ELEMENTS:
        return True
    is_view = op.name in ("stablehlo.broadcast_in_dim", "stablehlo.iota")
    return not is_view and tensor_bytes(result) <= operand_bytes + _SMALL_GROWTH


def fold_splats(hlo: Hlo, op: Operation) -> Value | None:
    splats = [splat for operand in op.operands if (splat := splat_of(operand)) is not None]
    if len(splats) < len(op.operands):
        return None
    if op.name in ELEMENTWISE:
        scalar = Operation(op.name, (), [TensorType((), op.result.element)], op.attributes)
        scalar.operands = tuple(Value(TensorType((), operand.element), scalar, 0) for operand in op.operands)
        with np.errstate(all="ignore"):
            splats = reference.evaluate(scalar, splats)
    return hlo.constant(np.broadcast_to(splats[0], op.result.shape))


def fold_empty(hlo: Hlo, op: Operation) -> list[Value] | None:
    """Native code never meets an op on an empty tensor: its result is known, or does not depend on that operand."""
    values = (*op.operands, *op.results)
    if not any(isinstance(value.type, TensorType) and not value.type.size for value in values):
        return None
    if not op.results or op.name in ("stablehlo.constant", "stablehlo.while", "stablehlo.case", "func.call"):
        return None
    count, shape = len(op.results), op.results[0].shape
    if any(result.tensor.size for result in op.results):
        match op.name.removeprefix("stablehlo."):
            case "concatenate":
                return [hlo.concatenate([piece for piece in op.operands if piece.tensor.size], op.integer("dimension"))]
            case "pad" | "reduce" | "reduce_window" | "select_and_scatter":
                fillers = zip(op.operands[-count:], op.results)
                return [hlo.full(shape, filler, result.element) for filler, result in fillers]
            case "scatter" | "dynamic_update_slice":
                return [hlo.convert(target, result.element) for target, result in zip(op.operands, op.results)]
            case "gather" if op.operands[0].tensor.size:
                return None  # an index vector of no components is never read
            case name if name not in ("gather", "dot_general", "convolution", "fft"):  # these sum over nothing
                raise op.error("is not supported on an empty tensor")
    return [hlo.full(result.shape, 0, result.element) for result in op.results]
