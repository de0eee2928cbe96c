"""Older releases of JAX gave LAPACK its options and sizes as constant operands. Today's calls have attributes."""

import re

import numpy as np

from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.custom_calls import SHAPE_OPERANDS, own_operands, shape_operands
from befit.ir import (
    UI8,
    Attribute,
    DenseElementsAttr,
    DictionaryAttr,
    IntegerAttr,
    Module,
    Operation,
    StringAttr,
    Value,
)

_OLD_CALL = re.compile(r"(?:lapack|blas)_([sdcz])(\w{5}|trsm)")

_LOWER = {"uplo": "UL"}
_CALLS: dict[str, tuple[dict[str, str], int, int]] = {
    "potrf": (_LOWER, 1, 2),
    "trsm": ({"side": "RL", **_LOWER, "trans_x": "NTC", "diag": "NU"}, 3, 1),
    "getrf": ({}, 1, 3),
    "geqrf": ({}, 1, 3),
    "orgqr": ({}, 2, 2),
    "ungqr": ({}, 2, 2),
}
"""The options that the first operands choose among, how many of the last operands are data, and how many results are.
Further results were workspaces."""


def upgrade_lapack_calls(module: Module) -> None:
    for op in module.walk():
        if op.name != "stablehlo.custom_call":
            continue
        target = op.string("call_target_name")
        if (old := _OLD_CALL.fullmatch(target)) and old[2] in _CALLS:
            _upgrade(op, f"lapack_{old[1]}{old[2]}_ffi", *_CALLS[old[2]])
        elif re.fullmatch(r"lapack_.trsm_ffi", target) and len(operands := own_operands(op)) == 3:
            a, b, alpha = operands
            _replace(op, [a, Hlo.ahead_of(op).multiply(b, alpha)], 1, {})


def _upgrade(op: Operation, target: str, options: dict[str, str], operand_count: int, result_count: int) -> None:
    """A call that is not as JAX wrote it is left alone, and refused later."""
    operands = own_operands(op)
    choices = [_constant(value) for value in operands[: len(options)]]
    if len(operands) < len(options) + operand_count or any(result.users for result in op.results[result_count:]):
        return
    if any(choice not in range(len(letters)) for choice, letters in zip(choices, options.values())):
        return
    codes = {name: IntegerAttr(ord(options[name][choice]), UI8) for name, choice in zip(options, choices)}
    operands = operands[-operand_count:]
    if "side" in options:
        alpha, a, b = operands
        operands = [a, Hlo.ahead_of(op).multiply(b, alpha)]
    changes = {"call_target_name": StringAttr(target), "mhlo.backend_config": DictionaryAttr.of(codes)}
    _replace(op, operands, result_count, changes)


def _constant(value: Value) -> int:
    attribute = value.producer.attributes.get("value") if value.producer else None
    return int(attribute.array.item()) if isinstance(attribute, DenseElementsAttr) and not value.shape else -1


def _replace(op: Operation, operands: list[Value], result_count: int, changes: dict[str, Attribute]) -> None:
    """Layouts and aliases are hints for XLA that count operands, so they go."""
    kept = {name: value for name, value in op.attributes.items() if name in ("call_target_name", "mhlo.backend_config")}
    if shapes := shape_operands(op)[:result_count]:
        kept[SHAPE_OPERANDS] = DenseElementsAttr.of(np.arange(len(shapes), dtype=np.int64) + len(operands))
        operands = operands + shapes
    new = Hlo.ahead_of(op).create(op.name, operands, [old.type for old in op.results[:result_count]], kept | changes)
    for old, result in zip(op.results, new.results):
        old.replace_uses(result)
    op.erase()
