"""What each TensorFlow op computes, in StableHLO. `table.py` says how a rule is written."""

from befit.importers.tensorflow.rules import (
    control_flow,
    convolutions,
    elementwise,
    fourier,
    images,
    indexing,
    linear_algebra,
    lists,
    networks,
    products,
    reductions,
    searches,
    shapes,
    slices,
    variables,
    xla,
)

RULES = (
    control_flow.RULES
    | convolutions.RULES
    | elementwise.RULES
    | fourier.RULES
    | images.RULES
    | indexing.RULES
    | linear_algebra.RULES
    | lists.RULES
    | networks.RULES
    | products.RULES
    | reductions.RULES
    | searches.RULES
    | shapes.RULES
    | slices.RULES
    | variables.RULES
    | xla.RULES
)
