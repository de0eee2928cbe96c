"""What each ONNX op computes, in StableHLO. `graphs/table.py` says how a rule is written."""

from befit.importers.onnx.rules import (
    control_flow,
    elementwise,
    images,
    indexing,
    networks,
    quantisation,
    quantised_layers,
    random,
    recurrent,
    reductions,
    shapes,
    signals,
    transformers,
)

RULES = (
    control_flow.RULES | elementwise.RULES | images.RULES | indexing.RULES | networks.RULES | quantisation.RULES
    | quantised_layers.RULES | random.RULES | recurrent.RULES | reductions.RULES | shapes.RULES | signals.RULES
    | transformers.RULES
)  # fmt: skip
DRAWING = {*random.RULES}
"""The ops that take the random state as a first operand."""
