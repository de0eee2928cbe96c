"""Ops that carry XLA's own programs: what jax2tf writes, and Keras for `slice_update`."""

from befit.compiler.tensorflow.interpreter import Lowering
from befit.compiler.tensorflow.table import Rules
from befit.ir import Value

rules = Rules()


@rules.op("XlaDynamicSlice")
def _dynamic_slice(b: Lowering, x: Value, starts: Value, sizes: list[int]) -> Value:
    return b.dynamic_slice(x, b.entries(starts), sizes)


@rules.op("XlaDynamicUpdateSlice")
def _dynamic_update_slice(b: Lowering, x: Value, update: Value, starts: Value) -> Value:
    return b.dynamic_update_slice(x, update, b.entries(starts))
