"""JAX asks LAPACK for eigenvectors even in `eigvalsh`, and gives `svdvals` room for singular vectors."""

from collections.abc import Sequence

from befit.dialects.common import types_of
from befit.dialects.packing import is_widening
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import Attribute, DictionaryAttr, IntegerAttr, Operation, TensorType, Value
from befit.ir.rewriting import Rules
from befit.kernels.library import lapack_names
from befit.passes.simplify.matching import typical_size

EXACT_RULES: Rules[Hlo] = Rules()
RULES: Rules[Hlo] = Rules()

_VECTORS = {"syevd": slice(0, 1), "gesdd": slice(2, 4), "gesvd": slice(2, 4)}
"""Among the results."""
_OPTIONS = "mhlo.backend_config"


def _options_if_vectors_are_unused(op: Operation) -> dict[str, Attribute]:
    vectors = None if is_host_call(op) or is_widening(op) else _VECTORS.get(lapack_names(op)[1])
    given = op.attributes.get(_OPTIONS)
    if not vectors or any(x.users for x in op.results[vectors]) or not isinstance(given, DictionaryAttr):
        return {}
    return dict(given.entries)


@RULES.on("stablehlo.custom_call")
def skip_unused_vectors(hlo: Hlo, op: Operation) -> Sequence[Value] | None:
    """They are most of the work."""
    options = _options_if_vectors_are_unused(op)
    if not isinstance(mode := options.get("mode"), IntegerAttr) or mode.value == ord("N"):
        return None
    changed = DictionaryAttr.of(options | {"mode": mode.replace(value=ord("N"))})
    return hlo.create(op.name, op.operands, types_of(op.results), op.attributes | {_OPTIONS: changed}).results


@EXACT_RULES.on("stablehlo.custom_call")
def drop_room_for_vectors(hlo: Hlo, op: Operation) -> Sequence[Value] | None:
    """That of a long, thin matrix is a square of its longer side."""
    mode = _options_if_vectors_are_unused(op).get("mode")
    if not isinstance(mode, IntegerAttr) or mode.value != ord("N") or len(op.results) != 5:
        return None
    copy, values, *vectors, status = op.results
    if not any(typical_size(x) > typical_size(copy) for x in vectors):
        return None
    empty = [TensorType((*x.shape[:-2], 0, 0), x.element) for x in vectors]
    new = hlo.create(op.name, op.operands, [copy.type, values.type, *empty, status.type], op.attributes).results
    return [*new[:2], *(hlo.full_like(x, 0) for x in vectors), new[4]]
