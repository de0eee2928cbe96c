"""Running a block on symbols. Two values that get the same term are equal, element for element."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from befit import reference
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import I1, Block, Operation, TensorType, Value
from befit.ir.dtypes import Array
from befit.kernels.lookups import as_gather, part_dims
from befit.kernels.views import AFFINE_VIEWS
from befit.passes.simplify.indexing import FAR_OUTSIDE
from befit.passes.simplify.matching import splat_of
from befit.sizes import surely

Term = frozenset[Hashable]
"""The `and` of its factors. A value that is no conjunction is one factor, and true is none."""

TRUE: Term = frozenset()
FALSE: Term = frozenset({"false"})

_LOOK_UP = 12
"""How far above a loop the ops that make its inputs are followed."""


class Terms:
    def __init__(self) -> None:
        self._numbered: dict[Hashable, Term] = {}
        self._splats: dict[Term, Array] = {TRUE: np.array(True), FALSE: np.array(False)}
        self._outer: dict[Value, Term] = {}
        self._sources: dict[Term, tuple[Operation, list[Term]]] = {}

    def of(self, value: Value, depth: int = _LOOK_UP) -> Term:
        """A value about which nothing is assumed."""
        if value not in self._outer:
            op = value.producer
            is_open = op and (depth or not op.operands)
            self._outer[value] = (
                self._of_op(op, value, [self.of(x, depth - 1) for x in op.operands])
                if op and is_open
                else frozenset({value})
            )
        return self._outer[value]

    def run(
        self, block: Block, given: Mapping[Value, Term], false: Sequence[Term] = ()
    ) -> tuple[list[Term], dict[Value, Term]]:
        """What the block gives, and all its values. Each term in `false` is assumed to hold in no element."""

        def assumed(term: Term) -> Term:
            return FALSE if any(each <= term for each in false) else term

        known = {value: assumed(term) for value, term in given.items()}

        def terms_of(op: Operation) -> list[Term]:
            return [known[x] if x in known else assumed(self.of(x)) for x in op.operands]

        for op in block:
            if op.name == "stablehlo.while":  # state that an iteration leaves as it is ends as it began
                body = op.regions[1].blocks[0]
                state = {x: self.of(x) for x in body.arguments}
                steps = zip(op.results, terms_of(op), state.values(), self.run(body, known | state, false)[0])
                known |= {result: first for result, first, old, new in steps if old == new}
            for result in op.results:
                if result not in known:
                    term = self._of_op(op, result, terms_of(op))
                    known[result] = assumed(term) if result.element is I1 else term
        return terms_of(block.terminator), known

    def _atom(self, *key: Hashable) -> Term:
        return self._numbered.setdefault(key, frozenset({len(self._numbered)}))

    def _splat(self, number: Array) -> Term:
        if number.dtype == bool:
            return TRUE if number else FALSE
        term = self._atom(number.dtype, number.tobytes())
        self._splats[term] = number
        return term

    def _of_op(self, op: Operation, result: Value, operands: list[Term]) -> Term:
        name, first = op.name.removeprefix("stablehlo."), operands[0] if operands else TRUE
        if (number := splat_of(result)) is not None:
            return self._splat(number)
        is_view = op.name in AFFINE_VIEWS and (first in self._splats or op.operands[0].tensor.size == 1)
        if is_view or name == "reshape" or (name == "reduce" and _changes_nothing(op, first in (TRUE, FALSE))):
            return first
        if name == "select" and (first in (TRUE, FALSE) or operands[1] == operands[2]):
            return operands[1 if first == TRUE else 2]
        if name == "and" and result.element is I1:
            return FALSE if FALSE in operands else first | operands[1]
        if name == "or" and result.element is I1 and {TRUE, FALSE} & set(operands):
            return TRUE if TRUE in operands else first if operands[1] == FALSE else operands[1]
        if name == "compare" and operands[1] == FALSE and op.get("comparison_direction", EnumAttr).value == "NE":
            return first
        if op.name in ELEMENTWISE and all(term in self._splats for term in operands):
            return self._splat(_on_scalars(op, (self._splats[term] for term in operands)))
        if name in ("dynamic_update_slice", "scatter") and self._writes_nothing(op, operands):
            return first
        if op.regions and name != "reduce":  # it may use anything from outside
            return frozenset({object()})
        if name == "reduce" and (not op.body.first or identity_of(op.body) is None):
            return frozenset({object()})
        shapes = [] if op.name in ELEMENTWISE else [x.shape for x in (*op.operands, result)]
        reducer = [inner.name for inner in op.body] if op.regions else []
        term = self._atom(name, frozenset(op.attributes.items()), result.element, *shapes, *reducer, *operands)
        self._sources[term] = op, operands
        return term

    def _writes_nothing(self, op: Operation, operands: list[Term]) -> bool:
        """An update of what is there already, or a scatter whose indices all lie past the end."""
        is_scatter, (target, *others) = op.name == "stablehlo.scatter", operands
        if len(op.results) > 1 or op.result.type is not op.operands[0].type:
            return False
        index = self._splats.get(others[0]) if is_scatter and 0 not in op.operands[1].shape else None
        if index is not None and (
            int(index) >= FAR_OUTSIDE or all(surely(int(index) >= size) for size in _indexed_sizes(op))
        ):
            return True
        read, given = self._sources.get(others.pop(is_scatter), (op, []))
        if given != [target, *others] or read.operands[0].type is not op.result.type:
            return False
        if is_scatter:
            return read.name == "stablehlo.gather" and _puts_back(op, read)
        return read.name == "stablehlo.dynamic_slice" and read.result.type is op.operands[1].type


def _indexed_sizes(scatter: Operation) -> list[int]:
    return [scatter.result.shape[dim] for dim in as_gather(scatter).start_index_map] or [FAR_OUTSIDE]


def _puts_back(scatter: Operation, gather: Operation) -> bool:
    """Whether, with the same indices, the scatter sets each element where the gather took it.

    A window that is wide along an indexed dimension would not do: near the end, only the gather shifts it.
    """
    reading, writing, body = as_gather(gather), as_gather(scatter), scatter.body
    read, written = ([dim for dim in part_dims(op) if dim.size != 1] for op in (gather, scatter))
    return (
        body.terminator.operands == (body.arguments[1],)
        and gather.operands[1].type is scatter.operands[1].type
        and (reading.start_index_map, reading.index_vector_dim) == (writing.start_index_map, writing.index_vector_dim)
        and read == written
        and not any(dim.source in reading.start_index_map for dim in read)
    )


def _changes_nothing(reduction: Operation, is_uniform: bool) -> bool:
    """A reduction from its identity, of a single element, or an `any` or `all` of elements that are all the same."""
    identity, initial = identity_of(reduction.body), splat_of(reduction.operands[-1])
    if identity is None or initial is None or identity.tobytes() != initial.tobytes():
        return False
    is_idempotent = bool(reduction.body.first and reduction.body.first.name in ("stablehlo.and", "stablehlo.or"))
    return reduction.operands[0].tensor.size == reduction.result.tensor.size or (is_uniform and is_idempotent)


def _on_scalars(op: Operation, numbers: Iterable[Array]) -> Array:
    arguments = Block(TensorType((), x.element) for x in op.operands).arguments
    scalar = Operation(op.name, arguments, [TensorType((), op.result.element)], dict(op.attributes))
    return reference.evaluate(scalar, list(numbers))[0]
