"""Ops that carry XLA's own programs: what jax2tf writes, and Keras for `slice_update`."""

from befit.dialects.common import types_of
from befit.formats.bytecode import read_bytecode
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.table import Rules
from befit.ir import Value
from befit.ir.symbols import symbols_of
from befit.passes.expand import expand
from befit.passes.inline import inline
from befit.passes.shapes import specialize

RULES = Rules()


@RULES.op("XlaCallModule")
def _call_module(b: Lowering, *operands: Value, module: str) -> list[Value]:
    program = read_bytecode(memoryview(module.encode(errors="surrogateescape")), f"the module of '{b.location}'")
    main = symbols_of(program)["main"]
    specialize(program, main, types_of(operands))
    expand(program)  # composites and custom calls may refer to functions too; this leaves only plain calls
    inline(program)
    return b.inline(main.body, operands)


@RULES.op("XlaDynamicSlice")
def _dynamic_slice(b: Lowering, x: Value, starts: Value, sizes: list[int]) -> Value:
    return b.dynamic_slice(x, b.entries(starts), sizes)


@RULES.op("XlaDynamicUpdateSlice")
def _dynamic_update_slice(b: Lowering, x: Value, update: Value, starts: Value) -> Value:
    return b.dynamic_update_slice(x, update, b.entries(starts))
