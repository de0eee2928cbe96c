"""Brings every product to a `dot_general` or a `convolution` whose operands have one element type."""

import re

from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elements import kind_of
from befit.ir import I1, I64, Operation, TensorType, Type, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()


def product_like(hlo: Hlo, op: Operation, lhs: Value, rhs: Value, element: Type) -> Value:
    return hlo.single(op.name, lhs, rhs, like=TensorType((), element), **op.attributes)


@RULES.on("stablehlo.convolution", "stablehlo.dot_general")
def _one_element_type(hlo: Hlo, op: Operation) -> Value | None:
    (lhs, rhs), wanted = op.operands, op.result.element
    if lhs.element is rhs.element and kind_of(lhs.element) == kind_of(wanted) != "boolean":
        return None
    element = I64 if wanted is I1 else wanted
    lhs, rhs = (hlo.convert(hlo.convert(value, wanted), element) for value in op.operands)
    return hlo.convert(product_like(hlo, op, lhs, rhs, element), wanted)


@RULES.on("stablehlo.dot")
def _dot(hlo: Hlo, op: Operation) -> Value:
    lhs, rhs = op.operands
    return hlo.dot_general(lhs, rhs, DotDimensions((), (), (len(lhs.shape) - 1,), (0,)), op.result.element)


@RULES.on("stablehlo.einsum", "stablehlo.unary_einsum")
def _einsum(hlo: Hlo, op: Operation) -> Value:
    formula = op.string("einsum_config").replace(" ", "")
    sources, _, wanted = formula.partition("->")
    names = sources.split(",")
    is_plain = re.fullmatch(r"[A-Za-z,]*->[A-Za-z]*", formula) and set(wanted) <= set(sources)
    is_distinct = all(len(set(letters)) == len(letters) for letters in (*names, wanted))
    if not (is_plain and is_distinct and list(map(len, names)) == [len(value.shape) for value in op.operands]):
        raise op.error(f"needs one distinct letter for each dimension, which '{formula}' does not give")

    def summed(value: Value, letters: str, needed: str) -> tuple[Value, str]:
        axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
        value = hlo.convert(value, op.result.element)
        return hlo.sum(value, axes) if axes else value, "".join(letter for letter in letters if letter in needed)

    result, letters = summed(op.operands[0], names[0], wanted + "".join(names[1:]))
    if len(names) == 2:
        rhs, others = summed(op.operands[1], names[1], wanted + letters)
        shared = [letter for letter in letters if letter in others]
        batch, contracted = ([x for x in shared if (x in wanted) == is_kept] for is_kept in (True, False))
        axes = [tuple(map(side.index, group)) for group in (batch, contracted) for side in (letters, others)]
        result = hlo.dot_general(result, rhs, DotDimensions(*axes))
        letters = "".join(batch + [letter for letter in letters + others if letter not in shared])
    result = hlo.transpose(result, map(letters.index, wanted))
    if result.type is not op.result.type:
        raise op.error(f"declares the result {op.result.type}, but '{formula}' gives {result.type}")
    return result
