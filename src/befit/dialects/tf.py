"""TensorFlow graphs, as the SavedModel importer hands them to the compiler.

The dialect is open: a node of any op `X` is a `tf.X` in generic form, with the node's name as its location. Values have
no types yet, and an op has results only up to the last one that is used. Attributes are builtin ones, and are absent
where they have their default. A shape is a dense array with -1 for an unknown size, or unit for an unknown rank.
Tensor constants are `stablehlo.constant`s, so that the rest of the compiler knows them for weights.
"""

from collections.abc import Iterator, Mapping

from befit.ir import ArrayAttr, Attribute, DialectType, SymbolRefAttr

GRAPH = "tf.graph"
"""Marks a function whose body is a TensorFlow graph."""

UNSUPPORTED = "tf.unsupported"
"""On an exported function: the kinds of value in its signature that are not plain numeric tensors."""

REFUSED = "befit.refused"
"""On a module: for each exported name that could not be compiled, the reason."""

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


def callees(attributes: Mapping[str, Attribute]) -> Iterator[SymbolRefAttr]:
    """The functions that a node calls, branches to or loops over."""
    for attribute in attributes.values():
        for item in attribute.values if isinstance(attribute, ArrayAttr) else (attribute,):
            if isinstance(item, SymbolRefAttr):
                yield item
