"""Computing at compile time what does not depend on the arguments."""

import functools
import math

import numpy as np

from befit import reference
from befit.compiler.tensor.matching import constant_of
from befit.compiler.tensor.weights import Origins
from befit.dialects.flow import REGISTER_ELEMENTS
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.dialects.stablehlo.reducers import identity_of
from befit.formats.model.storage import release_pages
from befit.ir import Attribute, Block, DenseElementsAttr, Operation, TensorType, Type, Value
from befit.ir.dtypes import dtype_of, tensor_bytes
from befit.ir.rewriting import ANY_OP, Rules

_MOVEMENT = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "reshape", "transpose", "slice", "reverse")}
_VECTORISED = {f"stablehlo.{name}" for name in ("iota", "concatenate", "pad", "gather", "bitcast_convert")}
_SMALL_GROWTH = 4096
"""Bytes that a folded constant may take beyond its operands. Larger results stay expressions, and files stay small."""


def folding_rules(origins: Origins) -> Rules[Hlo]:
    rules: Rules[Hlo] = Rules()
    rules.on(ANY_OP)(fold_empty)

    @rules.on(*ELEMENTWISE, *_MOVEMENT, *_VECTORISED, "stablehlo.reduce", "stablehlo.dot_general")
    def fold(hlo: Hlo, op: Operation) -> Value | None:
        constants = []
        for operand in op.operands:
            if not (constant := constant_of(operand)):
                return None
            constants.append(constant)
        if all(constant.is_splat for constant in constants) and (op.name in ELEMENTWISE or op.name in _MOVEMENT):
            return _fold_splats(hlo, op, constants)
        if not _is_worth_folding(op, sum(len(constant.data) for constant in constants)):
            return None
        result = hlo.constant(reference.evaluate(op, [constant.array for constant in constants])[0])
        if op.name == "stablehlo.transpose":
            release_pages(constants[0].data)
        origins.note(op, result)
        return result

    return rules


def _is_worth_folding(op: Operation, operand_bytes: int) -> bool:
    if op.name == "stablehlo.reduce" and identity_of(op.body) is None:
        return False
    if op.name == "stablehlo.dot_general" and math.prod(operand.tensor.size for operand in op.operands) >= 1 << 32:
        return False
    result = op.result.tensor
    if result.size <= REGISTER_ELEMENTS:
        return True
    is_view = op.name in ("stablehlo.broadcast_in_dim", "stablehlo.iota")
    return not is_view and tensor_bytes(result) <= operand_bytes + _SMALL_GROWTH


def _fold_splats(hlo: Hlo, op: Operation, constants: list[DenseElementsAttr]) -> Value:
    """One element stands for all, however large the tensor is."""
    element = constants[0].data
    if op.name in ELEMENTWISE:
        scalars = [(each.type.element, bytes(each.data)) for each in constants]
        element = _scalar_result(op.name, frozenset(op.attributes.items()), op.result.element, *scalars)
    value = DenseElementsAttr.from_bytes(op.result.tensor, element)
    return hlo.create("stablehlo.constant", (), [value.type], {"value": value}).result


@functools.lru_cache(maxsize=1024)
def _scalar_result(
    name: str, attributes: frozenset[tuple[str, Attribute]], element: Type, *operands: tuple[Type, bytes]
) -> bytes:
    """Cached, since inlined library code asks the same few questions thousands of times."""
    arguments = Block(TensorType((), type) for type, _ in operands).arguments
    op = Operation(name, arguments, [TensorType((), element)], dict(attributes))
    return reference.evaluate(op, [np.ndarray((), dtype_of(type), data) for type, data in operands])[0].tobytes()


def fold_empty(hlo: Hlo, op: Operation) -> list[Value] | None:
    """Native code never meets an op on an empty tensor: its result is known, or does not depend on that operand."""
    if not [x for x in op.operands + op.results if isinstance(x.type, TensorType) and 0 in x.type.shape]:
        return None
    if not op.results or op.name in ("stablehlo.constant", "stablehlo.while", "stablehlo.case", "func.call"):
        return None
    if is_host_call(op) and any(result.tensor.size for result in op.results):
        return None
    count, shape = len(op.results), op.results[0].shape
    if any(result.tensor.size for result in op.results):
        match op.name.removeprefix("stablehlo."):
            case "concatenate":
                return [hlo.concatenate([piece for piece in op.operands if piece.tensor.size], op.integer("dimension"))]
            case "pad" | "reduce" | "reduce_window" | "select_and_scatter":
                fillers = zip(op.operands[-count:], op.results)
                return [hlo.full(shape, filler, result.element) for filler, result in fillers]
            case "gather" | "scatter" if _lacks_only_indices(op):
                return None
            case "scatter" | "dynamic_update_slice":
                return [hlo.convert(target, result.element) for target, result in zip(op.operands, op.results)]
            case name if name not in ("gather", "dot_general", "convolution", "fft"):  # these sum over nothing
                raise op.error("is not supported on an empty tensor")
    return [hlo.full(result.shape, 0, result.element) for result in op.results]


def _lacks_only_indices(op: Operation) -> bool:
    """An index vector of no components still names a place, the origin: `x.at[:].add(y)` scatters to it."""
    indices = len(op.results)
    return all(operand.tensor.size for at, operand in enumerate(op.operands) if at != indices)
