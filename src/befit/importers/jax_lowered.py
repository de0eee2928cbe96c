"""Importing the module that `jax.jit` would give to XLA. Unlike an export, it may call back into Python."""

from typing import NamedTuple

from befit.dialects import flow, func
from befit.dialects.stablehlo import host_calls
from befit.dialects.stablehlo.attributes import TOKEN
from befit.dialects.stablehlo.builder import Hlo
from befit.formats.bytecode import read_bytecode
from befit.importers import stablehlo
from befit.importers.effects import order_effects
from befit.ir import TRUE, Attribute, DenseArrayAttr, IntegerAttr, Module, Operation, StringAttr

_CALLBACKS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")
_DONATIONS = {"tf.aliasing_output", "jax.buffer_donor"}


class Lowered(NamedTuple):
    name: str
    artifact: bytes
    """The module as VHLO."""


def import_lowered(lowered: Lowered) -> Module:
    """Exports "main" with flat arguments and results, and without its tokens.

    If it has effects, or else no result, it gives one more result: an int32 that means nothing.
    """
    module = read_bytecode(lowered.artifact, lowered.name)
    stablehlo.normalize(module, lowered.name)
    (main,) = (function for function in func.functions(module) if func.name_of(function) == "main")
    calls = [op for op in module.walk() if op.name == "stablehlo.custom_call"]
    callbacks = [_adopted(op) for op in calls if op.string("call_target_name") in _CALLBACKS]
    _note_donations(main)
    _remove_tokens(main)
    order_effects(module, main, [op for op in callbacks if host_calls.HAS_ORDER in op.attributes])
    type = func.type_of(main)
    arguments, results = ([stablehlo.path(at) for at in range(len(types))] for types in (type.inputs, type.results))
    stablehlo.export(main, "main", arguments, results)
    return module


def _adopted(op: Operation) -> Operation:
    index = host_calls.settings_of(op)["index"]
    assert isinstance(index, IntegerAttr)
    attributes: dict[str, Attribute] = {
        "call_target_name": StringAttr(host_calls.CALLBACK),
        host_calls.INDEX: IntegerAttr(index.value),
    }
    tokens = [value for value in op.operands[:1] if value.type is TOKEN]
    if tokens:
        attributes[host_calls.HAS_TOKEN] = TRUE
    if tokens or op.attributes.get("has_side_effect") == TRUE:
        attributes[host_calls.HAS_ORDER] = TRUE
    types = [result.type for result in op.results[len(tokens) :]]
    callback = Hlo.ahead_of(op).create(op.name, op.operands[len(tokens) :], types, attributes)
    op.replace([*tokens, *callback.results])
    return callback


def _note_donations(main: Operation) -> None:
    marks = [
        each for each, value in zip(func.argument_attributes(main), main.body.arguments) if value.type is not TOKEN
    ]
    main.attributes[flow.DONATED] = DenseArrayAttr.of(at for at, each in enumerate(marks) if _DONATIONS & each.keys())


def _remove_tokens(main: Operation) -> None:
    """They order one call's effects behind another's, which is XLA's work."""
    body, hlo = main.body, Hlo(main.body, main.body.first, main.location)
    for argument in body.arguments:
        if argument.type is TOKEN:
            argument.replace_uses(hlo.create("stablehlo.after_all", (), [TOKEN]).result)
    body.set_arguments([argument for argument in body.arguments if argument.type is not TOKEN])
    body.terminator.set_operands([value for value in body.terminator.operands if value.type is not TOKEN])
    func.retype(main)
