"""Rules for the chlo dialect, whose ops stand among StableHLO's."""

from befit.dialects.stablehlo.inference.constraints import (
    Rule,
    Shape,
    common_element,
    common_shape,
    require,
    require_axes,
    require_kind,
    sizes_agree,
)
from befit.ir import DYNAMIC, I1, I32, ComplexType, Operation, TensorType
from befit.sizes import expect

BROADCASTING = (
    "add", "and", "atan2", "compare", "complex", "divide", "maximum", "minimum", "multiply", "next_after", "or",
    "polygamma", "power", "remainder", "select", "shift_left", "shift_right_arithmetic", "shift_right_logical",
    "subtract", "xor", "zeta",
)  # fmt: skip
_OPS_BY_KINDS = {
    "float": "bessel_i1e digamma erf erf_inv erfc lgamma next_after polygamma zeta",
    "float complex": "acos acosh asin asinh atan atanh conj cosh sinh tan",
    "signed unsigned": "mulhi",
    "signed unsigned float complex": "square",
}


def broadcast_operands(op: Operation) -> tuple[Shape, list[Shape]]:
    """The shape that a broadcasting op works in, and where the dimensions of each operand lie in it."""
    rank = max(len(value.shape) for value in op.operands)
    shape, placements = [1] * rank, []
    for value in op.operands:
        axes = tuple(range(rank - len(value.shape), rank))
        axes = op.integers("broadcast_dimensions", axes) if 0 < len(axes) < rank else axes
        require(op, len(axes) == len(value.shape), "a broadcast dimension for each dimension")
        require_axes(op, axes, rank, "'broadcast_dimensions'")
        for axis, size in zip(axes, value.shape):
            if size != 1:
                require(op, shape[axis] == 1 or sizes_agree(shape[axis], size), "shapes that broadcast")
                shape[axis] = size if shape[axis] in (1, DYNAMIC) else shape[axis]
        placements.append(axes)
    return tuple(shape), placements


def _broadcasting(op: Operation) -> TensorType:
    element = common_element(op, op.operands[-2:])
    special = {"chlo.broadcast_compare": I1, "chlo.broadcast_complex": ComplexType(element)}
    return TensorType(broadcast_operands(op)[0], special.get(op.name, element))


def _elementwise(kinds: str, gives_booleans: bool = False) -> Rule:
    def rule(op: Operation) -> TensorType:
        require_kind(op, op.operands[0], f"{kinds} quantized")
        shape = common_shape(op, [value.shape for value in op.operands])
        return TensorType(shape, I1 if gives_booleans else common_element(op, op.operands))

    return rule


def _top_k(op: Operation) -> list[TensorType]:
    source, k = op.operands[0].tensor, op.integer("k")
    fits = source.rank and expect(k >= 0) and (source.shape[-1] == DYNAMIC or k <= source.shape[-1])
    require(op, fits, f"rows from which {k} elements can be taken")
    return [TensorType((*source.shape[:-1], k), element) for element in (source.element, I32)]


RULES: dict[str, Rule] = {
    **{f"broadcast_{name}": _broadcasting for name in BROADCASTING},
    **{name: _elementwise(kinds) for kinds, names in _OPS_BY_KINDS.items() for name in names.split()},
    **dict.fromkeys(("is_inf", "is_neg_inf", "is_pos_inf"), _elementwise("float", gives_booleans=True)),
    "constant_like": lambda op: TensorType(op.operands[0].shape, op.result.element),
    "top_k": _top_k,
}
