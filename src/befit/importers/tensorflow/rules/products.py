"""Products of matrices, and einsum."""

from collections.abc import Hashable

from befit.dialects.stablehlo.attributes import DotDimensions
from befit.importers.tensorflow.interpreter import Lowering
from befit.importers.tensorflow.rules.elementwise import conjugate
from befit.importers.tensorflow.table import Rules
from befit.ir import Type, Value
from befit.sizes import unify

RULES = Rules()

Labels = list[Hashable]


@RULES.op("MatMul")
def _matrix_product(b: Lowering, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    if len(x.shape) != 2 or len(y.shape) != 2:
        raise b.error(f"needs two matrices, got {x.type} and {y.type}")
    return b.dot_general(x, y, DotDimensions((), (), (int(not transpose_a),), (int(transpose_b),)))


@RULES.op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batched_product(
    b: Lowering, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, tout: Type | None = None
) -> Value:
    x, y = (b.convert(conjugate(b, v) if adjoint else v, tout or v.element) for v, adjoint in ((x, adj_x), (y, adj_y)))
    return _einsum(b, x, y, equation=f"...{'ji' if adj_x else 'ij'},...{'kj' if adj_y else 'jk'}->...ik")


def _labels(term: str, rank: int) -> Labels:
    """The dimensions under an ellipsis are numbered from the right, as broadcasting lines them up."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(len(before) + len(after) - rank, 0) if ellipsis else ()), *after]


@RULES.op("Einsum")
def _einsum(b: Lowering, *operands: Value, equation: str) -> Value:
    """Of one operand or two."""
    inputs, _, output = equation.partition("->")
    terms = [(x, _labels(term, len(x.shape))) for x, term in zip(operands, inputs.split(","), strict=True)]
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            if not (isinstance(label, int) and 1 in (size, known)) and not unify(size, known):
                raise b.error(f"has dimensions of {known} and {size} that must agree in '{equation}'")
            sizes[label] = size if known == 1 else known
    wanted = _labels(output, len(output.replace("...", "")) + sum(isinstance(label, int) for label in sizes))
    terms = [_without_stretched(b, x, labels, sizes) for x, labels in terms]
    others = [{label for other in terms if other is not term for label in other[1]} for term in terms]
    terms = [_summed(b, x, labels, {*wanted, *shared}) for (x, labels), shared in zip(terms, others)]
    result, labels = terms[0] if len(terms) == 1 else _contracted(b, *terms[0], *terms[1], wanted)
    return b.transpose(result, [labels.index(label) for label in wanted])


def _without_stretched(b: Lowering, x: Value, labels: Labels, sizes: dict[Hashable, int]) -> tuple[Value, Labels]:
    """A dimension that would be broadcast is dropped, which leaves it to the other operand alone."""
    kept = [label for label, size in zip(labels, x.shape) if size == sizes[label]]
    return b.reshape(x, [sizes[label] for label in kept]), kept


def _summed(b: Lowering, x: Value, labels: Labels, needed: set[Hashable]) -> tuple[Value, Labels]:
    """Take the diagonal of a repeated label, and sum over those that nothing needs."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            x = b.select(b.compare("EQ", b.iota(x.shape, first), b.iota(x.shape, axis)), x, 0)
    gone = [axis for axis, label in enumerate(labels) if label not in needed or labels.index(label) != axis]
    return b.sum(x, gone) if gone else x, [label for axis, label in enumerate(labels) if axis not in gone]


def _contracted(b: Lowering, x: Value, left: Labels, y: Value, right: Labels, wanted: Labels) -> tuple[Value, Labels]:
    batch = [label for label in wanted if label in left and label in right]
    inner = [label for label in left if label not in wanted]
    places = (tuple(map(side.index, group)) for group in (batch, inner) for side in (left, right))
    free = [label for label in left + right if label not in batch + inner]
    return b.dot_general(x, y, DotDimensions(*places)), batch + free


@RULES.op("Cross")
def _cross(b: Lowering, x: Value, y: Value) -> Value:
    def turned(vectors: Value, steps: int) -> Value:
        parts = b.slice_along(vectors, -1, steps, None), b.slice_along(vectors, -1, 0, steps)
        return b.concatenate(parts, len(x.shape) - 1)

    return b.subtract(b.multiply(turned(x, 1), turned(y, 2)), b.multiply(turned(x, 2), turned(y, 1)))
