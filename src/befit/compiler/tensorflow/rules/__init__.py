"""What each TensorFlow op computes, in StableHLO. `table.py` says how a rule is written."""

from befit.compiler.tensorflow.rules import (
    control_flow,
    convolutions,
    elementwise,
    images,
    indexing,
    linear_algebra,
    lists,
    networks,
    reductions,
    shapes,
    slices,
    variables,
    xla,
)

RULES = (
    control_flow.rules
    | convolutions.rules
    | elementwise.rules
    | images.rules
    | indexing.rules
    | linear_algebra.rules
    | lists.rules
    | networks.rules
    | reductions.rules
    | shapes.rules
    | slices.rules
    | variables.rules
    | xla.rules
)
