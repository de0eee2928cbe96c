"""The ops that compute each element of their result from the same element of their operands."""

_STABLEHLO = """
    abs add and atan2 cbrt ceil clamp compare convert cosine count_leading_zeros divide exponential
    exponential_minus_one floor is_finite log log_plus_one logistic maximum minimum multiply negate not or popcnt power
    reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select shift_left shift_right_arithmetic
    shift_right_logical sign sine sqrt subtract tan tanh xor
"""

_OTHERS = "chlo.erf", "chlo.erfc", "flow.lookup", "flow.multiply_add"

ELEMENTWISE = frozenset({*(f"stablehlo.{name}" for name in _STABLEHLO.split()), *_OTHERS})
"""Those that native code runs on vectors of real numbers. The ops that make or split complex numbers are left out."""
