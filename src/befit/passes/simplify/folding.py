"""Computing at compile time what does not depend on the arguments."""

import functools
import importlib.util
import math
from collections.abc import Callable

import numpy as np

from befit import reference
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.dialects.stablehlo.reducers import identity_of
from befit.dialects.stablehlo.windows import window_of
from befit.ir import Attribute, Block, DenseElementsAttr, FloatType, Operation, TensorType, Type, Value
from befit.ir.dtypes import Array, dtype_of, tensor_bytes
from befit.ir.rewriting import ANY_OP, Rules
from befit.passes.simplify.matching import constant_of, is_ordinary, terms_of
from befit.reference import lapack
from befit.sizes import surely

STATIC_RULES: Rules[Hlo] = Rules()

FEW_ELEMENTS = 32
"""A constant this small is a list of numbers, not a weight. Even a broadcast or an iota is written out."""
_SMALL_GROWTH = 4096
"""Bytes that a folded constant may take beyond its operands. Larger results stay expressions, and files stay small."""
_MOST_SPLAT_ELEMENTS = 1 << 24
"""A splat takes one element to write down, but all of them to sum or to index."""
_MOST_STEPS = 1 << 27
"""The work of one op, in elements that NumPy goes through: a fraction of a second."""
_STEPS_A_TURN = 1 << 13
"""What a turn of a loop in Python is worth."""
_MOST_PENDING_OPS = 12

_MOVEMENT = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "reshape", "transpose", "slice", "reverse")}
_VIEWS = {f"stablehlo.{name}" for name in ("broadcast_in_dim", "iota", "reshape", "transpose")}
"""They cost nothing where they are used. A weight keeps its layout until a compile has chosen one."""
_OTHERS = (
    "iota concatenate pad gather scatter dynamic_update_slice bitcast_convert reduce reduce_window dot_general "
    "convolution fft cholesky triangular_solve custom_call"
)
_FOLDED = ELEMENTWISE | _MOVEMENT | {f"stablehlo.{name}" for name in _OTHERS.split()}


@STATIC_RULES.on(*_FOLDED)
def fold(hlo: Hlo, op: Operation) -> Value | list[Value] | None:
    """Ops that were too large to fold by themselves are folded with their user, if its result is small enough."""
    pending: dict[Operation, None] = {}
    is_small = all(surely(x.tensor.size <= FEW_ELEMENTS) for x in op.operands)  # those would have been folded already
    if not _collect(op, pending, 0 if is_small else _MOST_PENDING_OPS):
        return None
    constants = [constant for x in op.operands if (constant := constant_of(x))]
    is_direct = len(pending) == 1
    if is_direct and all(x.is_splat for x in constants) and (op.name in ELEMENTWISE or op.name in _MOVEMENT):
        return _fold_splats(hlo, op, constants)
    if any(result.tensor.size > FEW_ELEMENTS for result in op.results):
        freed = sum(len(x.data) for x in constants) if is_direct else _freed_bytes(op)
        growth = _SMALL_GROWTH if is_direct else min(freed, _SMALL_GROWTH)
        if op.name in _VIEWS or joins_elements(op):
            return None
        if max(tensor_bytes(result.tensor) for result in op.results) > freed + growth:
            return None
    if not all(map(_is_quick, pending)) or any(x.result.tensor.size > _MOST_SPLAT_ELEMENTS for x in list(pending)[:-1]):
        return None
    known: dict[Value, Array] = {}
    for each in pending:
        arrays = [constant.array if (constant := constant_of(x)) else known[x] for x in each.operands]
        known.update(zip(each.results, reference.evaluate(each, arrays)))
    return [hlo.constant(known[result]) for result in op.results]


def joins_elements(op: Operation) -> bool:
    """As a bitcast from bytes to words does."""
    return op.name == "stablehlo.bitcast_convert" and len(op.result.shape) < len(op.operands[0].shape)


def is_arithmetic(op: Operation) -> bool:
    """Whether an op may be erased once `fold` has made it unused."""
    return (op.name == "stablehlo.constant" or op.name in _FOLDED) and reference.can_evaluate(op)


def _collect(op: Operation, pending: dict[Operation, None], depth: int) -> bool:
    """Whether only a few ops lie between constants and this op. Each is added to `pending`, after its operands."""
    for operand in op.operands:
        if not constant_of(operand) and (inner := operand.producer) not in pending:
            if (
                not depth
                or not inner
                or inner.name not in _FOLDED
                or inner.results[1:]
                or not is_ordinary(operand.type)
            ):
                return False
            if not _collect(inner, pending, depth - 1):
                return False
    pending[op] = None
    return len(pending) <= _MOST_PENDING_OPS


def _freed_bytes(op: Operation) -> float:
    """Its share of the constants behind it, which stay in the file for as long as anything else uses them."""
    if op.name == "stablehlo.constant" and (constant := constant_of(op.result)):
        return len(constant.data)
    return sum(_freed_bytes(x.producer) / len(x.users) for x in set(op.operands) if x.producer)


def _is_quick(op: Operation) -> bool:
    """Whether the reference can run the op, and soon."""
    constants, name = list(map(constant_of, op.operands)), op.name.removeprefix("stablehlo.")
    if op.name not in ELEMENTWISE and any(x and x.is_splat and x.type.size > _MOST_SPLAT_ELEMENTS for x in constants):
        return False
    if name == "custom_call":
        is_finite = all(x and np.isfinite(x.array).all() for x in constants)
        if not lapack.knows(op.string("call_target_name")) or not is_finite or not importlib.util.find_spec("scipy"):
            return False
    elif op.regions and (not reference.can_evaluate(op) or op.results[1:]):
        return False
    size = op.results[0].tensor.size
    match name:
        case "reduce":
            return identity_of(op.body) is not None
        case "dot_general":
            steps = size * terms_of(op) // (32 if isinstance(op.result.element, FloatType) else 1)
        case "convolution" | "reduce_window":
            channels = op.operands[1].tensor.size // (taps := math.prod(window_of(op).dimensions))
            steps = taps * (_STEPS_A_TURN + size * (1 + math.isqrt(channels)))
        case "scatter":
            steps = op.operands[-1].tensor.size * _STEPS_A_TURN
        case "cholesky" | "triangular_solve" | "custom_call":
            steps = max(x.tensor.size for x in op.operands) * _STEPS_A_TURN // 64
        case _:
            steps = 0
    return steps <= _MOST_STEPS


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
        if any(0 not in result.shape for result in op.results):
            match op.name.removeprefix("stablehlo."):
                case "pad" | "reduce" | "reduce_window" | "select_and_scatter":
                    fillers = zip(op.operands[-len(op.results) :], op.results)
                    return [hlo.full(result.shape, filler, result.element) for filler, result in fillers]
                case "scatter" | "dynamic_update_slice":
                    return [hlo.convert(target, result.element) for target, result in zip(op.operands, op.results)]
                # These sum over nothing, or have an open size that is 0.
                case name if name not in ("gather", "dot_general", "convolution", "fft", "reshape"):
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
        return all(0 not in value.shape for value in others)
    if is_host_call(op):
        return any(0 not in result.shape for result in op.results)
    return not op.results or op.name in ("stablehlo.constant", "stablehlo.while", "stablehlo.case", "func.call")
