"""Einsum, of which every product of matrices is a case."""

from collections.abc import Hashable

from befit.dialects.stablehlo.attributes import DotDimensions
from befit.importers.graphs.interpreter import Lowering
from befit.ir import Value
from befit.sizes import unify

Labels = list[Hashable]


def _labels(term: str, rank: int) -> Labels:
    """The dimensions under an ellipsis are numbered from the right, as broadcasting lines them up."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(len(before) + len(after) - rank, 0) if ellipsis else ()), *after]


def einsum(b: Lowering, *operands: Value, equation: str, stretches: bool = False) -> Value:
    """Several operands are multiplied from left to right. A 1 broadcasts under an ellipsis, or anywhere if it
    `stretches`."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "..." * ("..." in inputs) + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    terms = [(x, _labels(term, len(x.shape))) for x, term in zip(operands, inputs.split(","), strict=True)]
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            if not ((stretches or isinstance(label, int)) and 1 in (size, known)) and not unify(size, known):
                raise b.error(f"has dimensions of {known} and {size} that must agree in '{equation}'")
            sizes[label] = size if known == 1 else known
    wanted = _labels(output, len(output.replace("...", "")) + sum(isinstance(label, int) for label in sizes))
    terms = [_without_stretched(b, x, labels, sizes) for x, labels in terms]
    others = [{label for other in terms if other is not term for label in other[1]} for term in terms]
    terms = [_summed(b, x, labels, {*wanted, *shared}) for (x, labels), shared in zip(terms, others)]
    result, labels = terms[0]
    for at, term in enumerate(terms[1:], 2):
        needed = dict.fromkeys([*wanted, *(label for _, later in terms[at:] for label in later)])
        result, labels = _contracted(b, result, labels, *term, list(needed))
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


def matmul(b: Lowering, x: Value, y: Value) -> Value:
    """NumPy's."""
    left, right = "...ij" if len(x.shape) > 1 else "j", "...jk" if len(y.shape) > 1 else "j"
    batch = "..." * (len(x.shape) + len(y.shape) > 2)
    return einsum(b, x, y, equation=f"{left},{right}->{batch}{'i' * (left != 'j')}{'k' * (right != 'j')}")
