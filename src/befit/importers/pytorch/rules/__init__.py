"""What each ATen op computes, in StableHLO. `graphs/table.py` says how a rule is written, and `nodes.py` what it gets.

An op that has a rule is not decomposed. Rules run without PyTorch, when a saved graph is lowered for new sizes.
"""

from befit.importers.pytorch.rules import (
    control_flow,
    detection,
    elementwise,
    fourier,
    images,
    indexing,
    linear_algebra,
    networks,
    products,
    quantisation,
    random,
    recurrent,
    reductions,
    scalars,
    searches,
    shapes,
    special,
    windows,
)

RULES = (
    control_flow.RULES
    | detection.RULES
    | elementwise.RULES
    | fourier.RULES
    | images.RULES
    | indexing.RULES
    | linear_algebra.RULES
    | networks.RULES
    | products.RULES
    | quantisation.RULES
    | random.RULES
    | recurrent.RULES
    | reductions.RULES
    | scalars.RULES
    | searches.RULES
    | shapes.RULES
    | special.RULES
    | windows.RULES
)
