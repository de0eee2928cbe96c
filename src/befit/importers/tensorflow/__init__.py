"""Lowering TensorFlow graphs to StableHLO, one function at a time, once its argument shapes are known.

`interpreter` runs a graph on symbolic values, and `rules` says what each op computes.
"""

from befit.importers.tensorflow.functions import lower_tensorflow

__all__ = ["lower_tensorflow"]
