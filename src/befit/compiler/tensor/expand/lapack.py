"""LAPACK calls with no reflections to make or apply. Their list of reflections is empty, which no kernel can take."""

import re

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Operation, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


@RULES.on("stablehlo.custom_call")
def _without_reflections(hlo: Hlo, op: Operation) -> list[Value] | None:
    call = re.fullmatch(r"lapack_[sdcz](gehrd|sytrd|hetrd|orgqr|ungqr)_ffi", op.string("call_target_name"))
    if not call or not op.operands or not op.results or all(x.tensor.size for x in (*op.operands, *op.results)):
        return None
    a = op.operands[0]
    if not a.tensor.size or len(a.shape) < 2 or a.type is not op.results[0].type:
        return None
    if call[1].endswith("gqr"):
        known = [hlo.broadcast_to(hlo.constant(np.eye(a.shape[-2], a.shape[-1]), a.element), a.shape)]
    elif a.shape[-2:] != (1, 1):
        return None
    else:
        known = [a] if call[1] == "gehrd" else [a, hlo.reshape(hlo.apply("real", a), a.shape[:-1])]
    return [*known, *(hlo.full(result.shape, 0, result.element) for result in op.results[len(known) :])]
