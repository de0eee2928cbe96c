"""StableHLO's elementwise ops on registers of any number of lanes.

No input gives undefined behaviour, provided that no lane is poison. A lane's result depends neither on its
neighbours nor on how many they are, so a loop's body and its tail agree.
"""

from befit.codegen.arithmetic.conversion import clamped_index, convert
from befit.codegen.arithmetic.elements import constant, from_memory, memory_scalar, register_scalar, to_memory
from befit.codegen.arithmetic.operations import apply, commutative_op, compare, emit_block, emit_elementwise
from befit.dialects.stablehlo.elementwise import ELEMENTWISE

__all__ = [
    "ELEMENTWISE",
    "apply",
    "clamped_index",
    "commutative_op",
    "compare",
    "constant",
    "convert",
    "emit_block",
    "emit_elementwise",
    "from_memory",
    "memory_scalar",
    "register_scalar",
    "to_memory",
]
