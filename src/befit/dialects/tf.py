"""What is particular to TensorFlow's graphs (`graph.py`).

An op has results only up to the last one that is used. Attributes are builtin ones, and are absent where they have
their default. A shape is a dense array with -1 for an unknown size, or unit for an unknown rank.
"""

from befit.dialects.graph import MARKS
from befit.ir import DialectType

GRAPH = MARKS["tf"]

UNSUPPORTED = "tf.unsupported"
"""On an exported function: the kinds of value in its signature that are not plain numeric tensors."""


LOCAL_VARIABLE = "tf.LocalVariable"
"""Ours, not TensorFlow's: a handle to a new variable that starts as the operand. It may be assigned if `mutable`."""

STRING, RESOURCE, VARIANT = (DialectType("tf_type", name) for name in ("string", "resource", "variant"))

VALUE = DialectType("tf_type", "value")
"""A tensor, a list of tensors or a handle: lowering finds out which."""

_BATCH_NORM = "y batch_mean batch_variance reserve_space_1 reserve_space_2"
OUTPUTS = {
    "BroadcastGradientArgs": "r0 r1",
    "FusedBatchNorm": _BATCH_NORM,
    "FusedBatchNormV2": _BATCH_NORM,
    "FusedBatchNormV3": f"{_BATCH_NORM} reserve_space_3",
    "ListDiff": "out idx",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "SoftmaxCrossEntropyWithLogits": "loss backprop",
    "SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
    "TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
    "TopKV2": "values indices",
    "Unique": "y idx",
    "UniqueWithCounts": "y idx count",
}
"""The order of the outputs of each supported op that has several. Graphs refer to outputs by name, and the list of op
definitions in a SavedModel leaves out the ops that only loops and branches use."""
