"""Ops that only name or replace a run of bytes need no kernel: the stream phase gives them an address."""

import functools
import operator

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import bit_width
from befit.ir import I64, UI64, ComplexType, Operation, Value
from befit.ir.dtypes import element_bytes, tensor_bytes
from befit.kernels.indices import strides_of
from befit.passes.simplify.matching import integer_of, is_contiguous, wide_dims
from befit.sizes import largest, smallest


def is_contiguous_slice(op: Operation) -> bool:
    if op.name == "stablehlo.slice" and any(op.integers("strides")[dim] != 1 for dim in wide_dims(op.result.shape)):
        return False
    is_slice = op.name in ("stablehlo.slice", "stablehlo.dynamic_slice")
    return is_slice and is_contiguous(op.result.shape, op.operands[0].shape)


def is_byte_range(op: Operation) -> bool:
    match op.name.removeprefix("stablehlo."):
        case "reshape":
            return True
        case "bitcast_convert":
            elements = op.operands[0].element, op.result.element
            return bit_width(elements[0]) != bit_width(elements[1]) or ComplexType in map(type, elements)
        case "concatenate":
            return all(size == 1 for size in op.result.shape[: op.integer("dimension")])
        case "dynamic_update_slice":
            return is_contiguous(op.operands[1].shape, op.result.shape)
    return is_contiguous_slice(op)


def lower_view(op: Operation) -> None:
    hlo, source, type = Hlo.ahead_of(op), op.operands[0], op.result.type

    def update(target: Value, offset: Value, piece: Value) -> Value:
        return hlo.create("flow.tensor.update", [target, offset, piece], [type]).result

    if op.name == "stablehlo.concatenate":
        result, offset = hlo.create("flow.tensor.empty", (), [type]).result, 0
        for piece in op.operands:
            result, offset = update(result, hlo.constant(offset, I64), piece), offset + tensor_bytes(piece.tensor)
    elif op.name == "stablehlo.dynamic_update_slice":
        result = update(source, _dynamic_offset(hlo, source, op.operands[1], op.operands[2:]), op.operands[1])
    else:
        if op.name == "stablehlo.dynamic_slice":
            start = _dynamic_offset(hlo, source, op.result, op.operands[1:])
        else:
            first = sum(map(operator.mul, op.integers("start_indices", ()), strides_of(source.shape)))
            start = hlo.constant(first * element_bytes(source.element), I64)
        result = hlo.create("flow.tensor.slice", [source, start], [type]).result
    op.replace([result])


def _dynamic_offset(hlo: Hlo, whole: Value, part: Value, starts: tuple[Value, ...]) -> Value:
    terms, known = [], 0
    for start, outer, inner, stride in zip(starts, whole.shape, part.shape, strides_of(whole.shape)):
        step, constant = stride * element_bytes(whole.element), 0 if outer == inner else integer_of(start)
        if constant is not None:
            known += 0 if constant == 0 else smallest(largest(constant, 0), outer - inner) * step
        else:
            wide = start if start.element is UI64 else hlo.maximum(hlo.convert(start, I64), 0)
            terms.append(hlo.multiply(hlo.convert(hlo.minimum(wide, outer - inner), I64), step))
    return functools.reduce(hlo.add, terms, hlo.constant(known, I64))
