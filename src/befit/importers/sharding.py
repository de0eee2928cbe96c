"""Removing the annotations that say how a program is spread over devices. On one device they mean nothing."""

from befit.dialects import func
from befit.dialects.common import types_of
from befit.dialects.stablehlo.custom_calls import ANNOTATIONS
from befit.errors import Error
from befit.ir import Attribute, Builder, Module, Operation

_IDENTITY_OPS = {"sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier", "sdy.all_reduce"}
_DEVICE_COUNTS = ("mhlo.num_partitions", "mhlo.num_replicas")


def refuse_several_devices(count: int, name: str) -> None:
    if count > 1:
        raise Error(f"{name} is a program for {count} devices, but befit runs on one; export it without sharding")


def remove_sharding(module: Module, name: str) -> None:
    for count in _DEVICE_COUNTS:
        refuse_several_devices(module.integer(count, 1), name)
    for op in reversed(list(module.walk())):  # inner ops first, so that a body is clean before it moves
        if op.name in ("sdy.mesh", "sdy.sharding_group") and not op.results:
            op.erase()
        elif op.name in _IDENTITY_OPS or _is_identity_call(op):
            _check_same_types(op, types_of(op.operands), types_of(op.results))
            op.replace(op.operands)
        elif op.name == "sdy.manual_computation" and op.regions and op.regions[0].blocks:
            _inline(op)
        else:
            op.attributes = _without_sharding(op.attributes)
    for function in func.functions(module):
        func.set_argument_attributes(function, map(_without_sharding, func.argument_attributes(function)))
        func.set_result_attributes(function, map(_without_sharding, func.result_attributes(function)))


def _is_identity_call(op: Operation) -> bool:
    return op.name == "stablehlo.custom_call" and op.string("call_target_name") in ANNOTATIONS


def _inline(op: Operation) -> None:
    inner, outer = (*op.body.arguments, *op.body.terminator.operands), (*op.operands, *op.results)
    _check_same_types(op, types_of(inner), types_of(outer))
    if len(op.body.arguments) != len(op.operands):
        raise op.error("needs an argument for each operand")
    op.replace(Builder.ahead_of(op).inline(op.body, op.operands))


def _check_same_types(op: Operation, first: object, second: object) -> None:
    if first != second:
        raise op.error("splits a value over several devices, but befit runs on one; export it without sharding")


def _without_sharding(attributes: dict[str, Attribute]) -> dict[str, Attribute]:
    return {
        name: value
        for name, value in attributes.items()
        if not name.startswith(("sdy.", "xla.sdy.")) and name != "mhlo.sharding"
    }
