"""LAPACK calls with an empty operand or result, which no kernel can take. Their answers need no arithmetic."""

import re

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


@RULES.on("stablehlo.custom_call")
def _with_nothing_to_compute(hlo: Hlo, op: Operation) -> list[Value] | None:
    call = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", op.string("call_target_name"))
    if not call or not op.operands or not op.results or all(0 not in x.shape for x in (*op.operands, *op.results)):
        return None
    known = _known_results(hlo, call[1], op)
    if known is None or any(value.type is not op.results[index].type for index, value in known.items()):
        return None
    return [known.get(result.index) or hlo.full_like(result, 0) for result in op.results]


def _known_results(hlo: Hlo, routine: str, op: Operation) -> dict[int, Value] | None:
    """By position. The others are empty, or a status of 0. None leaves the call to a kernel, or to be refused."""

    def identity(like: Value) -> Value:
        rows, columns = (1, 1, *like.shape)[-2:]
        return hlo.broadcast_to(hlo.constant(np.eye(rows, columns), like.element), like.shape)

    a = op.operands[0]
    match routine, op.operands, op.results:
        case "orgqr" | "ungqr", [_, reflections], _ if not reflections.tensor.size:
            return {0: identity(a)}
        case "ormqr" | "unmqr", [_, reflections, c], _ if not reflections.tensor.size or not c.tensor.size:
            return {0: c}
        case "gehrd", _, _ if a.shape[-2:] == (1, 1):
            return {0: a}
        case "sytrd" | "hetrd", _, [_, _, *_] if a.shape[-2:] == (1, 1):
            diagonal = hlo.apply("real", a)
            return {0: hlo.convert(diagonal, a.element), 1: hlo.reshape(diagonal, a.shape[:-1])}
        case "gesdd" | "gesvd", _, [_, _, u, vt, _] if not a.tensor.size:
            return {2: identity(u), 3: identity(vt)}
        case "geqp3", _, [_, order, *_] if not a.tensor.size and order.shape:
            return {1: hlo.add(hlo.iota(order.shape, len(order.shape) - 1, order.element), 1)}
    return None if all(operand.tensor.size for operand in op.operands) else {}
