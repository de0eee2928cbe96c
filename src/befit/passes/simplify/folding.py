"""Computing at compile time what does not depend on the arguments."""

import functools
import math
from collections.abc import Callable

import numpy as np

from befit import reference
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import Attribute, Block, DenseElementsAttr, Operation, TensorType, Type, Value
from befit.ir.dtypes import dtype_of, tensor_bytes
from befit.ir.rewriting import ANY_OP, Rules
from befit.passes.simplify.matching import constant_of, is_ordinary

STATIC_RULES: Rules[Hlo] = Rules()

FEW_ELEMENTS = 32
"""A constant this small is a list of numbers, not a weight. Even a broadcast or an iota is written out."""
_SMALL_GROWTH = 4096
"""Bytes that a folded constant may take beyond its operands. Larger results stay expressions, and files stay small."""
_MOST_SPLAT_ELEMENTS = 1 << 24
"""A splat takes one element to write down, but all of them to sum or to index."""

_MOVEMENT = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "reshape", "transpose", "slice", "reverse")}
_OTHERS = {f"stablehlo.{name}" for name in ("iota", "concatenate", "pad", "gather", "bitcast_convert")}


@STATIC_RULES.on(*ELEMENTWISE, *_MOVEMENT, *_OTHERS, "stablehlo.reduce", "stablehlo.dot_general")
def fold(hlo: Hlo, op: Operation) -> Value | None:
    constants = []
    for operand in op.operands:
        if not (constant := constant_of(operand)):
            return None
        constants.append(constant)
    if all(constant.is_splat for constant in constants) and (op.name in ELEMENTWISE or op.name in _MOVEMENT):
        return _fold_splats(hlo, op, constants)
    if not _is_worth_folding(op, constants):
        return None
    return hlo.constant(reference.evaluate(op, [constant.array for constant in constants])[0])


def _is_worth_folding(op: Operation, constants: list[DenseElementsAttr]) -> bool:
    if op.name == "stablehlo.reduce" and identity_of(op.body) is None:
        return False
    if op.name == "stablehlo.dot_general" and math.prod(operand.tensor.size for operand in op.operands) >= 1 << 32:
        return False
    if op.name not in ELEMENTWISE and any(x.is_splat and x.type.size > _MOST_SPLAT_ELEMENTS for x in constants):
        return False
    if op.result.tensor.size <= FEW_ELEMENTS:
        return True
    # Views cost nothing where they are used. A weight keeps its layout until a compile has chosen one.
    is_view = op.name.removeprefix("stablehlo.") in ("broadcast_in_dim", "iota", "reshape", "transpose")
    return not is_view and tensor_bytes(op.result.tensor) <= sum(len(each.data) for each in constants) + _SMALL_GROWTH


def _fold_splats(hlo: Hlo, op: Operation, constants: list[DenseElementsAttr]) -> Value:
    """An op on splats gives a splat, so only one element is computed, however large the tensor is."""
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


def empty_tensor_rules(is_pure: Callable[[Operation], bool]) -> Rules[Hlo]:
    rules: Rules[Hlo] = Rules()

    @rules.on(ANY_OP)
    def fold_empty(hlo: Hlo, op: Operation) -> list[Value] | None:
        """The result of an op on an empty tensor is known, or does not depend on that operand."""
        if not touches_empty_tensor(op) or not op.name.startswith(("stablehlo.", "chlo.")) or not is_pure(op):
            return None
        if not all(is_ordinary(value.type) for value in op.operands + op.results) or may_be_empty(op):
            return None
        if any(result.tensor.size for result in op.results):
            match op.name.removeprefix("stablehlo."):
                case "pad" | "reduce" | "reduce_window" | "select_and_scatter":
                    fillers = zip(op.operands[-len(op.results) :], op.results)
                    return [hlo.full(result.shape, filler, result.element) for filler, result in fillers]
                case "scatter" | "dynamic_update_slice":
                    return [hlo.convert(target, result.element) for target, result in zip(op.operands, op.results)]
                case name if name not in ("gather", "dot_general", "convolution", "fft"):  # these sum over nothing
                    return None
        return [hlo.full(result.shape, 0, result.element) for result in op.results]

    return rules


def touches_empty_tensor(op: Operation) -> bool:
    return bool([x for x in op.operands + op.results if isinstance(x.type, TensorType) and 0 in x.type.shape])


def may_be_empty(op: Operation) -> bool:
    """Whether the op only passes an empty tensor on, or has work to do all the same."""
    if op.name in ("stablehlo.gather", "stablehlo.scatter"):
        # An index vector of no components still names a place, the origin: `x.at[:].add(y)` scatters to it.
        others = [*op.results, *(operand for at, operand in enumerate(op.operands) if at != len(op.results))]
        return all(value.tensor.size for value in others)
    if is_host_call(op):
        return any(result.tensor.size for result in op.results)
    return not op.results or op.name in ("stablehlo.constant", "stablehlo.while", "stablehlo.case", "func.call")
