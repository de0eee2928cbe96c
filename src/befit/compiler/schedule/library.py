"""The tasks and the scratch memory of the ops that have generators of their own."""

import math
from typing import NamedTuple

from befit.compiler.costs import TASK_CYCLES, tasks_for
from befit.dialects.schedules import LibrarySchedule
from befit.dialects.stablehlo.attributes import EnumAttr
from befit.dialects.stablehlo.elements import real_part
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import ComplexType, Operation
from befit.ir.dtypes import element_bytes, tensor_bytes
from befit.kernels.library import direction_of, has_list_of_rows, lapack_names, matrix_count
from befit.kernels.lookups import window_sizes
from befit.machine import CACHE_LINE, Machine
from befit.passes.simplify.matching import typical_size
from befit.runtime.convention import ALIGNMENT, SCRATCH_ON_STACK_BYTES
from befit.sizes import NeedsNumber, ceil_div, is_open, largest, smallest, surely, typical

_MOST_TASKS = 64
"""Each has scratch memory of its own."""
_LARGEST_OWN = {"trsm": math.inf, "potrf": 1024, "getrf": 1024, "geqrf": 256, "orgqr": 256}
"""Up to so many rows, our code is about as fast as LAPACK's or faster, and the model does not need SciPy."""
_ALWAYS_OWN = 48 * 48
"""Elements, however long and thin the matrix."""
_ALSO_COMPLEX = ("potrf", "trsm")
_SPECTRA = ("syevd", "gesdd", "gesvd")
_LARGEST_INLINED = 4
_LONGEST_IN_LANES = 128
"""Of the columns of a sort, whose time then grows with the square of that."""
_TURNS = 4
"""Among so many runs of sorted indices, an update to one element is done before the next comes."""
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
    lanes: int = 1
    calls_lapack: bool = False
    shared: int = 0


def schedule_library_op(
    op: Operation, machine: Machine, exact: bool, is_serial: bool = False
) -> tuple[LibrarySchedule, float]:
    """The schedule, and the cycles."""
    if is_host_call(op):
        return LibrarySchedule(), 0
    items, cycles, scratch, lanes, calls_lapack, shared = _work(op, machine, exact)
    scratch += _ROUNDING_BYTES + -scratch % ALIGNMENT
    work = max((*op.operands, *op.results), key=typical_size).tensor.size
    tasks = largest(smallest(items, tasks_for(cycles, work), _MOST_TASKS), 1)
    scratch = scratch if is_open(scratch) or scratch > SCRATCH_ON_STACK_BYTES else 0
    if machine.is_gpu and calls_lapack:
        raise op.error(f"needs LAPACK's {lapack_names(op)[0]}, which a GPU lacks: use smaller matrices, or a CPU")
    if machine.is_gpu and (is_serial or (scratch == 0 and "scatter" not in op.name)):
        tasks = 1 if is_serial else largest(items, 1)
    return LibrarySchedule(tasks, scratch, shared + -shared % ALIGNMENT, calls_lapack, lanes), cycles


def is_worth_inlining(op: Operation) -> bool:
    """One tiny real matrix, which then stays in registers."""
    if op.name not in ("stablehlo.cholesky", "stablehlo.triangular_solve", "stablehlo.custom_call") or is_host_call(op):
        return False
    is_small = all(surely(size <= _LARGEST_INLINED) for value in op.operands for size in value.shape)
    return is_small and _routine(op) in _LARGEST_OWN and matrix_count(op) == 1 and not _is_complex(op)


def _is_complex(op: Operation) -> bool:
    return isinstance(op.operands[0].element, ComplexType)


def _routine(op: Operation) -> str:
    return {"stablehlo.cholesky": "potrf", "stablehlo.triangular_solve": "trsm"}.get(op.name) or lapack_names(op)[1]


def has_own_code(op: Operation) -> bool:
    return op.name != "stablehlo.custom_call" or _routine(op) in (
        _ALSO_COMPLEX if _is_complex(op) else (*_LARGEST_OWN, *_SPECTRA)
    )


def _work(op: Operation, machine: Machine, exact: bool) -> _Work:
    shape, size, usual = op.operands[0].shape, op.operands[0].tensor.size, typical_size(op.operands[0])
    match op.name.partition(".")[2]:
        case "sort":  # two lists of positions and two of keys
            length, *columns = shape[op.integer("dimension", -1) :]
            lanes = min(2 * machine.lanes(8), 16)
            if surely(length <= _LONGEST_IN_LANES) and surely(math.prod(columns) >= lanes) and not machine.is_gpu:
                return _Work(size // length // lanes, usual * (4 + typical(length) / 4), 28 * length * lanes, lanes)
            return _Work(size // length, 20 * usual, 24 * length)
        case "top_k":
            return _Work(size // shape[-1], usual + 20 * min(usual, 8 * typical_size(op.results[0])), 24 * shape[-1])
        case "quantize":
            return _Work(size // shape[-1], usual)
        case "fft":
            return _transforms(op, machine)
        case "reduce_window":
            axis, _ = direction_of(op) or (0, False)
            return _Work(size // shape[axis], usual / 2)
        case "select_and_scatter":
            return _Work(
                size, typical(op.operands[1].tensor.size * math.prod(op.integers("window_dimensions", ()))) / 2
            )
        case "scatter":
            window = typical(math.prod(window_sizes(op)))
            cycles = typical_size(op.operands[-1]) * (3 / window + 1 / 4)
            if has_list_of_rows(op) and cycles > TASK_CYCLES:  # the tasks share whether the list is sorted
                return _Work(size, cycles, lanes=_TURNS if window <= _TURNS else 1, shared=8)
            return _Work(size, cycles)
    return _matrices(op, machine, exact)


def _transforms(op: Operation, machine: Machine) -> _Work:
    """Two planes each for the input and the spare. An awkward length is padded to under three times itself."""
    lengths, widest = op.integers("fft_length"), max((*op.operands, op.result), key=typical_size)
    size, part = widest.tensor.size, element_bytes(real_part(op.result.element))
    lanes, last = machine.lanes(part), lengths[-1]
    # Alone, a row stays in the nearest cache. But it fills the vectors only if it is long and a multiple of them.

    is_regular = last % (4 * lanes) == 0 and last // (last & -last) < 16
    if not surely(size // last >= lanes) or last > (128 if is_regular else 512):
        lanes = 1
    scratch = 4 * max([(3 * last + 1) * part * lanes, *((3 * length + 1) * CACHE_LINE for length in lengths[:-1])])
    items = size // min(lengths)
    if not is_open(size):
        items = min(items, max(16 * tensor_bytes(widest.tensor) // scratch, size // max(lengths) // lanes))
    # An inverse real FFT transforms its complex axes first, and must leave its operand as it is.
    shared = tensor_bytes(op.operands[0].tensor) if op.get("fft_type", EnumAttr).value == "IRFFT" and lengths[1:] else 0
    return _Work(items, typical(size) * (2 + math.log2(math.prod(lengths))) / 4, scratch, lanes, shared=shared)


def _matrices(op: Operation, machine: Machine, exact: bool) -> _Work:
    routine, count, element = _routine(op), matrix_count(op), element_bytes(op.operands[0].element)
    shape = (1, 1, *op.operands[0].shape)[-2:]
    sides = [size for x in op.operands for size in x.shape[-2:] if len(x.shape) >= len(op.operands[0].shape)]
    if is_open(*sides):
        raise NeedsNumber(*sides, reason=f"it is a side of the matrices of '{routine}' at {op.location}")
    (short, long), size, usual = sorted(shape), math.prod(shape), typical(count)
    copies = sum(tensor_bytes(value.tensor) for value in (*op.operands, *op.results)) // count
    is_own_size = long <= _LARGEST_OWN.get(routine, 0) or size <= _ALWAYS_OWN
    cycles = 50 + 8 * long + size * (1 + short / machine.lanes(element) / 2)
    if routine == "trsm":  # a cache line of right-hand sides at a time
        panels = math.ceil(op.operands[-1].tensor.size // count / long * element / ALIGNMENT)
        return _Work(count * panels, usual * panels * (20 * long + size / 4), 2 * ALIGNMENT * (long + 8))
    if routine in _SPECTRA and has_own_code(op) and not exact:
        # Jacobi's method takes several times LAPACK's arithmetic, and makes up for it by filling the lanes.
        lanes = min(machine.lanes(element), machine.lanes(element) if is_open(count) else 1 << (count - 1).bit_length())
        reach = 16 if machine.is_gpu else lanes
        if short <= min(3 + 3 * reach // 2, 24) and long <= min(16 * reach, 64):
            groups = ceil_div(count, lanes)
            return _Work(groups, typical(groups) * 30 * short**2 * (8 + long), lanes * (2 * copies + ALIGNMENT), lanes)
    elif op.name != "stablehlo.custom_call" or (has_own_code(op) and routine in _LARGEST_OWN and is_own_size):
        return _Work(count, usual * cycles, shape[0] * (shape[1] * element + 4 * ALIGNMENT))
    # LAPACK's blocked algorithms want 64 more rows or columns, and a block of 65 x 64.
    side = max(size for value in op.operands for size in (1, *value.shape[-2:]) if not is_open(size))
    work = _WORK_MATRICES.get(routine, 0) * size + 160 * side + 65 * 64 + 64
    return _Work(count, usual * (1000 + side * size / 2), copies + work * element, calls_lapack=True)
