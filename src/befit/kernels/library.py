"""The ops that are not fused. Each is a kernel by itself, with a generator of its own.

Only a scatter may have company: the ops that compute its updates.
"""

import math
import re

from befit.dialects.stablehlo.host_calls import is_host_call
from befit.dialects.stablehlo.reducers import identity_of
from befit.dialects.stablehlo.windows import window_of
from befit.ir import DenseElementsAttr, DictionaryAttr, IntegerAttr, Operation
from befit.kernels.lookups import as_gather, indices_of, part_dims, window_sizes
from befit.runtime import lapack

_ALWAYS = {"chlo.top_k", "flow.quantize"} | {
    f"stablehlo.{name}" for name in ("cholesky", "fft", "scatter", "select_and_scatter", "sort", "triangular_solve")
}
_REAL_NAMES = {complex_name: name for name, complex_name in lapack.COMPLEX_NAMES.items()}


def is_library_op(op: Operation) -> bool:
    if op.name == "stablehlo.reduce_window":
        return is_cumulative(op)
    if op.name == "stablehlo.custom_call":
        return op.string("call_target_name").startswith("lapack_") or is_host_call(op)
    return op.name in _ALWAYS


def library_op_of(kernel: Operation) -> Operation:
    """Of a kernel without stages."""
    ops = list(kernel.body)
    return next((op for op in ops if op.name == "stablehlo.scatter"), ops[0])


def has_list_of_rows(scatter: Operation) -> bool:
    """Whether its indices are one list of single numbers, and updates with different numbers never meet."""
    numbers, sizes = as_gather(scatter), window_sizes(scatter)
    first = next((dim for dim in part_dims(scatter) if dim.size != 1), None)
    is_list = first is not None and first.indices is not None and first.size == indices_of(scatter).tensor.size
    return is_list and [sizes[dim] for dim in numbers.start_index_map] == [1] and not numbers.operand_batching_dims


def library_ties(op: Operation) -> list[int]:
    """For each result, the operand that it updates in place, or -1."""
    return list(range(len(op.results))) if op.name == "stablehlo.scatter" else [-1] * len(op.results)


def lapack_names(op: Operation) -> tuple[str, str]:
    """LAPACK's name for a call, such as `zheevd`, and that of the real routine without its letter, such as `syevd`."""
    target = op.string("call_target_name")
    match = re.fullmatch(r"lapack_(\w+)_ffi", target)
    if not match or match[1] not in lapack.SLOTS or not op.operands:
        raise op.error(f"calls '{target}', which is not among the LAPACK routines that befit knows")
    return match[1], _REAL_NAMES.get(match[1][1:], match[1][1:])


def lapack_options(op: Operation) -> dict[str, int]:
    settings = op.attributes.get("mhlo.backend_config", op.attributes.get("backend_config"))
    entries = settings.entries if isinstance(settings, DictionaryAttr) else ()
    return {name: x.value for name, x in entries if isinstance(x, IntegerAttr)}


def matrix_count(op: Operation) -> int:
    """In the batch of a factorisation or a solve."""
    return math.prod(max((value.shape for value in op.operands), key=len)[:-2])


def direction_of(op: Operation) -> tuple[int, bool] | None:
    """The axis, and whether it is run through from the end."""
    window, shape = window_of(op), op.operands[0].shape
    axes = [axis for axis, pair in enumerate(zip(window.dimensions, window.padding)) if pair != (1, (0, 0))]
    if len(axes) != 1 or {*window.strides, *window.base_dilations, *window.window_dilations} != {1}:
        return None
    (axis,) = axes
    if window.dimensions[axis] != shape[axis] or set(window.padding[axis]) != {0, shape[axis] - 1}:
        return None
    return axis, window.padding[axis][0] == 0


def is_cumulative(op: Operation) -> bool:
    """The padding holds the initial value. The specification wants an identity there, but a sum may have any."""
    if direction_of(op) is None:
        return False
    if (identity := identity_of(op.body)) is None:
        return True
    initial = op.operands[1].producer
    if initial is None or initial.name != "stablehlo.constant":
        return False
    return bool(initial.get("value", DenseElementsAttr).array == identity)
