"""JAX asks LAPACK for eigenvectors even in `eigvalsh`, and they are most of the work."""

from collections.abc import Sequence

from befit.dialects.common import types_of
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import DictionaryAttr, IntegerAttr, Operation, Value
from befit.ir.rewriting import Rules
from befit.kernels.library import lapack_names

RULES: Rules[Hlo] = Rules()

_VECTORS = {"syevd": slice(0, 1), "gesdd": slice(2, 4), "gesvd": slice(2, 4)}
"""Among the results."""
_OPTIONS = "mhlo.backend_config"


@RULES.on("stablehlo.custom_call")
def skip_unused_vectors(hlo: Hlo, op: Operation) -> Sequence[Value] | None:
    vectors = None if is_host_call(op) else _VECTORS.get(lapack_names(op)[1])
    if (
        not vectors
        or any(x.users for x in op.results[vectors])
        or not isinstance(given := op.attributes.get(_OPTIONS), DictionaryAttr)
    ):
        return None
    options = dict(given.entries)
    if not isinstance(mode := options.get("mode"), IntegerAttr) or mode.value == ord("N"):
        return None
    changed = DictionaryAttr.of(options | {"mode": mode.replace(value=ord("N"))})
    return hlo.create(op.name, op.operands, types_of(op.results), op.attributes | {_OPTIONS: changed}).results
