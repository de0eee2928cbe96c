"""Kernels for the ops that are not fused. Each is a function whose body is the one op."""

from collections.abc import Callable

from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.library import cumulative, fft, linear_algebra, scatter, select_and_scatter, sort
from befit.codegen.kernels.library.job import Job
from befit.codegen.llvm import Unit
from befit.codegen.target import Target
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import Operation

_EMITTERS: dict[str, Callable[[Job], None]] = {
    "chlo.top_k": sort.emit_top_k,
    "stablehlo.cholesky": linear_algebra.emit_cholesky,
    "stablehlo.custom_call": linear_algebra.emit_lapack_call,
    "stablehlo.fft": fft.emit_fft,
    "stablehlo.reduce_window": cumulative.emit_cumulative,
    "stablehlo.scatter": scatter.emit_scatter,
    "stablehlo.select_and_scatter": select_and_scatter.emit_select_and_scatter,
    "stablehlo.sort": sort.emit_sort,
    "stablehlo.triangular_solve": linear_algebra.emit_triangular_solve,
}


def is_library_op(op: Operation) -> bool:
    if op.name == "stablehlo.reduce_window":
        return cumulative.is_cumulative(op)
    if op.name == "stablehlo.custom_call":
        return op.string("call_target_name").startswith("lapack_") or is_host_call(op)
    return op.name in _EMITTERS


def is_tiny_library_op(op: Operation) -> bool:
    """Whether the kernel is so short that it should be inlined, which keeps its operands in registers."""
    return linear_algebra.is_tiny(op)


def library_ties(op: Operation) -> list[int]:
    """For each result, the operand that it updates in place, or -1."""
    return list(range(len(op.results))) if op.name == "stablehlo.scatter" else [-1] * len(op.results)


def library_workspace(op: Operation) -> int:
    """The size in bytes of an extra last result that the kernel needs to work in, or 0. It is the same for every CPU.

    The kernel is written once for nothing, so that no second formula has to agree with what it really takes.
    """
    if is_host_call(op):
        return 0
    tensors = [*op.operands, *op.results]
    parameters = ["ptr"] * (len(tensors) + 2)
    job = Job(Frame(Unit().function("trial", parameters), Target.baseline("x86_64"), tensors, parameters), op)
    _EMITTERS[op.name](job)
    return job.workspace_bytes


def emit_library_op(frame: Frame, op: Operation) -> None:
    job = Job(frame, op)
    _EMITTERS[op.name](job)
    assert job.workspace_bytes <= sum(extra.tensor.size for extra in frame.tensors[job.tensor_count :])
