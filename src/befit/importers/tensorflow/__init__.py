"""Lowering TensorFlow graphs to StableHLO, one function at a time, once its argument shapes are known.

`interpreter` runs a graph on symbolic values, and `rules` says what each op computes.
"""

from collections.abc import Mapping, Sequence

from befit.dialects import func, tf
from befit.ir import Module, Type


def lower_tensorflow(module: Module, argument_types: Mapping[str, Sequence[Type]] | None = None) -> None:
    """See `lower_graphs`. Only a model that has graphs pays for importing the rules."""
    if any(tf.GRAPH in function.attributes for function in func.functions(module)):
        from befit.importers.tensorflow.functions import lower_graphs

        lower_graphs(module, argument_types)
