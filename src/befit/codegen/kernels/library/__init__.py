"""Kernels for the ops that are not fused. Each is a function whose body is the one op."""

from collections.abc import Callable

from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.library import cumulative, fft, linear_algebra, quantize, scatter, select_and_scatter, sort
from befit.codegen.kernels.library.job import Job
from befit.ir import Operation

_EMITTERS: dict[str, Callable[[Job], None]] = {
    "chlo.top_k": sort.emit_top_k,
    "flow.quantize": quantize.emit_quantize,
    "stablehlo.cholesky": linear_algebra.emit_cholesky,
    "stablehlo.custom_call": linear_algebra.emit_lapack_call,
    "stablehlo.fft": fft.emit_fft,
    "stablehlo.reduce_window": cumulative.emit_cumulative,
    "stablehlo.scatter": scatter.emit_scatter,
    "stablehlo.select_and_scatter": select_and_scatter.emit_select_and_scatter,
    "stablehlo.sort": sort.emit_sort,
    "stablehlo.triangular_solve": linear_algebra.emit_triangular_solve,
}


def emit_library_op(frame: Frame, op: Operation) -> None:
    with frame.unless_empty(op.operands[-1] if op.name == "stablehlo.scatter" else op.results[0], op.results[0]):
        _EMITTERS[op.name](Job(frame, op))
