"""Callbacks and failed checks (see `dialects/stablehlo/host_calls.py`). They need no kernel, and give a `Status`."""

import json
from collections.abc import Sequence

from befit.codegen import arithmetic
from befit.codegen.llvm import Function, Register
from befit.dialects.stablehlo import host_calls
from befit.ir import Operation, Value
from befit.ir.dtypes import dtype_of
from befit.runtime.convention import Context, Status


def emit_host_call(context: Register, op: Operation, operands: list[Register], results: list[Register]) -> Register:
    """`operands` and `results` are addresses."""
    if op.string("call_target_name") == host_calls.FAIL:
        return _fail(context, _chosen_message(context.code, op, operands))
    code, arrays = context.code, slice(-1 if host_calls.HAS_ORDER in op.attributes else None)
    if host_calls.HAS_ORDER in op.attributes:
        results[-1].store(code.constant("i32", 0))
    site = {
        "index": op.integer(host_calls.INDEX),
        "has_token": host_calls.HAS_TOKEN in op.attributes,
        "operands": _described(op.operands[arrays]),
        "results": _described(op.results[arrays]),
    }
    buffers = code.words(operands[arrays] + results[arrays])
    if "call_host" not in code.unit.functions:
        # Since it is cold, LLVM keeps a loop's state in registers, and saves it only on the way here.
        _call_host(code.unit.function("call_host", ["ptr", "ptr", "ptr"], "i32", attributes="cold noinline"))
    return code.call("call_host", [context, code.string(json.dumps(site)), buffers], "i32")


def _described(values: Sequence[Value]) -> list[tuple[str, tuple[int, ...]]]:
    return [(dtype_of(value.element).name, value.shape) for value in values]


def _call_host(code: Function) -> None:
    context = code.arguments[0]
    host = context.word(Context.CALL_HOST)
    with code.when(host.compare("eq", 0)):
        code.leave(_fail(context, code.string("the program has a callback, but its caller serves none")))
    code.finish(code.call(host, code.arguments, "i32"))


def _chosen_message(code: Function, op: Operation, operands: list[Register]) -> Register:
    messages, chosen = host_calls.messages_of(op), code.string(host_calls.UNKNOWN_FAILURE)
    number = operands[0].load(arithmetic.memory_scalar(op.operands[0].element)).resize("i64")
    for position, message in enumerate(messages):
        chosen = number.compare("eq", position).select(code.string(message), chosen)
    return chosen


def _fail(context: Register, message: Register) -> Register:
    context.offset(Context.MESSAGE, "ptr").store(message)
    return context.code.constant("i32", Status.FAILED)
