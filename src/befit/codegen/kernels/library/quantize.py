"""`flow.quantize`: the left operand of a product with narrow weights (see `dialects/packing.py`)."""

import math

from befit.codegen.arithmetic.floats import is_nan
from befit.codegen.kernels.library.job import Job
from befit.codegen.llvm import Register
from befit.dialects.packing import BLOCK, GROUP, INT8, LEFT_CORRECTIONS, LEFT_SCALES, LEFT_WORDS, Packing, packing_of

_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B40_0000
"""Added to this, a small number is rounded by the CPU and lands in the lowest bits."""
_LEAST_NORMAL_BITS = 1 << 23


def emit_quantize(job: Job) -> None:
    packing = packing_of(job.op)
    assert packing
    with job.each(math.prod(job.op.result.shape[:-1])) as (worker, block):
        (source,), words = worker.operands, worker.results[0].at(block * LEFT_WORDS)
        for group in range(BLOCK // GROUP):
            x = source.load(block * BLOCK + group * GROUP, GROUP)
            scale = _scale(x, packing)
            ratio = x * (1 / scale)
            # Beside an infinity all else is 0, and it keeps its sign.
            ratio = is_nan(ratio).select(x.like(1).intrinsic("copysign", x), ratio)
            levels = (ratio + _ROUNDER).bitcast("i32") - _ROUNDER_BITS
            words.pointer.offset(group * GROUP).store(levels.resize("i8"))
            words.store(LEFT_SCALES + group, scale.bitcast("i32"))
            words.store(LEFT_CORRECTIONS + group, _reduced("add", levels) * -packing.offset)


def _scale(x: Register, packing: Packing) -> Register:
    """Beside 8-bit weights, two neighbours share the range, so that their products sum to less than 2**15.

    Magnitudes are compared by their bits, where NaN is the greatest.
    """
    sizes, share = x.intrinsic("fabs"), 1 / 127
    if packing is INT8:
        halves = sizes * 0.5
        sizes, share = halves + halves.shuffle([lane ^ 1 for lane in range(GROUP)]), 2 / 127
    scale = _reduced("umax", sizes.bitcast("i32")).bitcast("float") * share
    return scale.bitcast("i32").intrinsic("umax", _LEAST_NORMAL_BITS).bitcast("float")


def _reduced(operation: str, x: Register) -> Register:
    return x.code.call(f"llvm.vector.reduce.{operation}.{x.suffix}", [x], x.scalar)
