"""What is left after expansion, and what a user is told about anything else."""

import re

from befit.dialects import flow
from befit.dialects.packing import is_widening
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import (
    UNKNOWN,
    CallSiteLocation,
    ComplexType,
    FloatType,
    IntegerType,
    Location,
    Operation,
    TensorType,
    Type,
)
from befit.ir.locations import error_at
from befit.ir.symbols import is_public

_OTHERS = """
    bitcast_convert broadcast_in_dim case concatenate convolution dot_general dynamic_slice
    dynamic_update_slice gather iota pad reduce reduce_window reshape return reverse scatter select_and_scatter slice
    sort transpose while
"""
_MAY_BE_COMPLEX = frozenset(
    {"func.call", "func.return", "stablehlo.constant"}  # a constant is what the bitcast of known pairs folds to
    | {f"stablehlo.{name}" for name in ("bitcast_convert", "cholesky", "custom_call", "fft", "triangular_solve")}
)
CORE = ELEMENTWISE | _MAY_BE_COMPLEX | {"chlo.top_k", "flow.size"} | {f"stablehlo.{name}" for name in _OTHERS.split()}

_LAPACK = re.compile(r"lapack_\w+_ffi")
_HOST = "talks to the host, which a compiled model cannot: pass the data as an argument or a result"
_ADVICE = {
    r".*callback.*": "calls back into Python, which a compiled model cannot: remove the callback "
    "(jax.debug.print, pure_callback, io_callback, a progress bar) and export again, or use befit.jit",
    r"stablehlo\.(infeed|outfeed|send|recv)": _HOST,
    r"stablehlo\.(all_|collective_|reduce_scatter|async_).*": "needs several devices: export the model for one",
    r"(cu|hip|tpu_|mosaic|__gpu|triton).*|Eigh|Qr|LuDecomposition|ProductOfElementaryHouseholderReflectors": (
        "belongs to another platform: export with platforms=['cpu']"
    ),
    r"(lapack|blas|ducc|dynamic_ducc)_.*": "comes from an old release of JAX: export again with 0.5 or later",
    r"tf\.call_tf_function": "calls TensorFlow: write that part in JAX and export again",
    r"stablehlo\.(real_)?dynamic_.*|shape_assertion|stablehlo\.[gs]et_dimension_size": (
        "has a shape that depends on data: befit needs shapes that follow from the shapes of the arguments"
    ),
}


def is_interface(function: Operation) -> bool:
    """Whether something outside relies on the function's signature."""
    return is_public(function) or flow.ENTRY in function.attributes


def require_core(function: Operation, called_at: Location = UNKNOWN) -> None:
    ops = list(function.walk())[1:]
    for op in ops:
        if op.name not in ELEMENTWISE and called_at is not UNKNOWN and not op.location.source():
            op.location = CallSiteLocation(op.location, called_at)  # library code knows no line of the user's
        is_custom = op.name == "stablehlo.custom_call"
        name = op.string("call_target_name") if is_custom else op.name
        is_core = (_LAPACK.fullmatch(name) or is_host_call(op) or is_widening(op)) if is_custom else name in CORE
        if not is_core and (advice := _advice(name)):
            raise error_at(op.location, f"'{name}' {advice}")
        if not is_core and is_custom:
            raise error_at(op.location, f"the custom call '{name}' is unknown to befit: write it with ordinary ops")
    for op in reversed(ops):  # the op that could not be expanded comes after the glue that feeds it
        for value in (*op.operands, *op.results):
            type = value.type
            if op.name not in CORE or not isinstance(type, TensorType) or not _takes(op, type.element):
                raise op.error(f"is not supported on {type}")
            if not type.is_static:
                raise op.error(f"works on {type}, whose shape does not follow from the shapes of the arguments")
        if op.name not in CORE:
            raise op.error("is not supported")


def _takes(op: Operation, element: Type) -> bool:
    return (
        op.name in _MAY_BE_COMPLEX if isinstance(element, ComplexType) else isinstance(element, IntegerType | FloatType)
    )


def _advice(name: str) -> str | None:
    return next((advice for pattern, advice in _ADVICE.items() if re.fullmatch(pattern, name)), None)
