"""The two custom calls by which a program reaches its host. Either may end the call, so neither may run ahead of time.

`befit.callback` calls the host's function number `befit.index`, with its operands, for its results. One that has an
effect has one more operand and result, its `ORDER`: a number that means nothing, and passes from each effect to the
next. So to every pass the order of effects is a flow of data like any other, and none has to know of effects.

`befit.fail` always ends the call. Its operand picks one of its messages, and its result never comes to be.
"""

import contextlib
import json

from befit.ir import I32, Attribute, DictionaryAttr, IntegerType, Operation, StringAttr, TensorType

CALLBACK, FAIL = "befit.callback", "befit.fail"
INDEX = "befit.index"
HAS_TOKEN = "befit.has_token"
"""Marks a callback whose function takes and gives a token ahead of the arrays."""
HAS_ORDER = "befit.has_order"

ORDER = TensorType((), I32)
UNKNOWN_FAILURE = "a check of the program has failed"


def is_host_call(op: Operation) -> bool:
    return op.name == "stablehlo.custom_call" and op.string("call_target_name") in (CALLBACK, FAIL)


def settings_of(op: Operation) -> dict[str, Attribute]:
    """The attributes of a call through XLA's foreign function interface, wherever JAX has put them."""
    configs = (op.attributes.get(name) for name in ("backend_config", "mhlo.backend_config"))
    return next((dict(config.entries) for config in configs if isinstance(config, DictionaryAttr)), {})


def messages_of(fail: Operation) -> list[str]:
    """They are stored as a list in JSON."""
    stored = settings_of(fail).get("messages")
    if [(value.shape, isinstance(value.element, IntegerType)) for value in fail.operands] != [((), True)]:
        raise fail.error("needs one integer, which picks the message")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(stored, StringAttr) and isinstance(messages := json.loads(stored.value), list):
            return list(map(str, messages))
    raise fail.error("needs a list of messages")
