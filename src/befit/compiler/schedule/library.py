"""The tasks and the scratch memory of the ops that have generators of their own."""

import math
from typing import NamedTuple

from befit.compiler.costs import task_count
from befit.dialects.schedules import LibrarySchedule
from befit.dialects.stablehlo.attributes import EnumAttr, ScatterDimensions
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import ComplexType, Operation
from befit.ir.dtypes import element_bytes, tensor_bytes
from befit.kernels.library import direction_of, lapack_names
from befit.runtime.convention import ALIGNMENT, SCRATCH_ON_STACK_BYTES

_MOST_TASKS = 64
"""Each has scratch memory of its own."""
_LARGEST_OWN = 48
"""Up to this many rows, our code is about as fast as LAPACK's or faster, and the model does not need SciPy."""
_LARGEST_INLINED = 4
_OWN, _OWN_IF_REAL = {"potrf", "trsm"}, {"getrf", "geqrf", "orgqr"}
_WORK_MATRICES = {"syevd": 3, "gesdd": 8, "gesvd": 4, "geev": 2}
"""How many times its matrix a routine needs to work in, beside the copies of its operands and results."""
_ROUNDING_BYTES = 4096
"""Covers small tables, and the alignment of each buffer."""


class _Work(NamedTuple):
    items: int
    """Rows or matrices that need nothing of one another."""
    cycles: float
    """For all of them."""
    scratch: int = 0
    """At most so many bytes, for one at a time."""


def schedule_library_op(op: Operation) -> tuple[LibrarySchedule, float]:
    """The schedule, and the cycles."""
    if is_host_call(op):
        return LibrarySchedule(), 0
    items, cycles, scratch = _work(op)
    scratch += _ROUNDING_BYTES + -scratch % ALIGNMENT
    return LibrarySchedule(
        max(min(items, task_count(cycles), _MOST_TASKS), 1),
        scratch if scratch > SCRATCH_ON_STACK_BYTES else 0,
        _shared_bytes(op),
        _calls_lapack(op),
    ), cycles


def is_worth_inlining(op: Operation) -> bool:
    """One tiny real matrix, which then stays in registers."""
    if op.name not in ("stablehlo.cholesky", "stablehlo.triangular_solve", "stablehlo.custom_call") or is_host_call(op):
        return False
    is_small = all(max(value.shape, default=1) <= _LARGEST_INLINED for value in op.operands)
    return is_small and not _calls_lapack(op) and _matrices(op).items == 1 and not _is_complex(op)


def _is_complex(op: Operation) -> bool:
    return isinstance(op.operands[0].element, ComplexType)


def _calls_lapack(op: Operation) -> bool:
    if op.name != "stablehlo.custom_call":
        return False
    return not has_own_code(op) or math.prod(op.operands[0].shape[-2:]) > _LARGEST_OWN**2


def has_own_code(op: Operation) -> bool:
    return op.name != "stablehlo.custom_call" or lapack_names(op)[1] in (
        _OWN if _is_complex(op) else _OWN | _OWN_IF_REAL
    )


def _shared_bytes(op: Operation) -> int:
    """An inverse real FFT transforms its complex axes first, and must leave its operand as it is."""
    needs_copy = op.name == "stablehlo.fft" and op.get("fft_type", EnumAttr).value == "IRFFT"
    size = tensor_bytes(op.operands[0].tensor) if needs_copy and len(op.integers("fft_length")) > 1 else 0
    return size + -size % ALIGNMENT


def _work(op: Operation) -> _Work:
    shape, size = op.operands[0].shape, op.operands[0].tensor.size
    match op.name.partition(".")[2]:
        case "sort":  # two lists of positions and two of keys
            length = shape[op.integer("dimension", -1)]
            return _Work(size // length, 20 * size, 24 * length)
        case "top_k":
            return _Work(size // shape[-1], size + 20 * min(size, 8 * op.results[0].tensor.size), 24 * shape[-1])
        case "fft":
            return _transforms(op)
        case "reduce_window":
            axis, _ = direction_of(op) or (0, False)
            return _Work(size // shape[axis], size / 2)
        case "select_and_scatter":
            return _Work(size, op.operands[1].tensor.size * math.prod(op.integers("window_dimensions", ())) / 2)
        case "scatter":
            updates, numbers = op.operands[-1], op.get("scatter_dimension_numbers", ScatterDimensions)
            window = math.prod(updates.shape[dim] for dim in numbers.update_window_dims)
            return _Work(size, updates.tensor.size * (3 / window + 1 / 4))
    return _matrices(op)


def _transforms(op: Operation) -> _Work:
    """Two planes each for the input and the spare. An awkward length is padded to under three times itself."""
    lengths, largest = op.integers("fft_length"), max((*op.operands, op.result), key=lambda x: x.tensor.size)
    size, part = (
        largest.tensor.size,
        element_bytes(op.result.element) // (1 + isinstance(op.result.element, ComplexType)),
    )
    scratch = 4 * max([(3 * lengths[-1] + 1) * part, *((3 * length + 1) * 32 for length in lengths[:-1])])
    items = min(size // min(lengths), max(16 * tensor_bytes(largest.tensor) // scratch, size // max(lengths)))
    return _Work(items, size * (2 + math.log2(math.prod(lengths))) / 2, scratch)


def _matrices(op: Operation) -> _Work:
    shape = max((value.shape for value in op.operands), key=len)
    count, side = math.prod(shape[:-2]), max(max(value.shape[-2:], default=1) for value in op.operands)
    element, cycles = element_bytes(op.operands[0].element), 50 + side * math.prod(shape[-2:]) / 2
    copies = sum(tensor_bytes(value.tensor) for value in (*op.operands, *op.results)) // count
    if not _calls_lapack(op):
        return _Work(count, count * cycles, copies + 2 * ALIGNMENT * side)
    # LAPACK's blocked algorithms want 64 more rows or columns, and a block of 65 x 64.
    work = _WORK_MATRICES.get(lapack_names(op)[1], 0) * math.prod(shape[-2:]) + 160 * side + 65 * 64 + 64
    return _Work(count, count * (1000 + cycles), copies + work * element)
