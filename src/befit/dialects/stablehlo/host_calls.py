"""The two custom calls by which a program reaches its host. Either may end the call, so neither may run ahead of time.

`befit.callback` calls the host's function number `befit.index`, with its operands, for its results. One that has an
effect has one more operand and result, its `ORDER`: a number that means nothing, and passes from each effect to the
next. So to every pass the order of effects is a flow of data like any other, and none has to know of effects.

`befit.fail` always ends the call. Its operand picks one of its `befit.messages`, and its results never come to be.
"""

from befit.ir import I32, Operation, TensorType

CALLBACK, FAIL = "befit.callback", "befit.fail"
INDEX, MESSAGES = "befit.index", "befit.messages"
HAS_TOKEN = "befit.has_token"
"""Marks a callback whose function takes and gives a token ahead of the arrays."""
HAS_ORDER = "befit.has_order"

ORDER = TensorType((), I32)


def is_host_call(op: Operation) -> bool:
    return op.name == "stablehlo.custom_call" and op.string("call_target_name") in (CALLBACK, FAIL)
