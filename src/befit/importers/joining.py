"""Several models as the functions of one file. Equal weights are stored once anyway, and variables go by their
names."""

from collections.abc import Mapping

from befit.dialects import func
from befit.dialects.iree_input import EXPORTED_NAMES
from befit.errors import Error
from befit.ir import ArrayAttr, Module, Operation, StringAttr
from befit.ir.symbols import claim_name, rename_symbols, symbols_of

_SEED = ArrayAttr((StringAttr("seed"),))


def joined(models: Mapping[str, Module]) -> Module:
    """A model's only function takes the model's name. Of several, each is named `model.function`."""
    if not models or not all(isinstance(name, str) and name for name in models):
        raise Error("a dict of models needs at least one, and a name for each")
    whole = Module()
    for name, model in models.items():
        earlier, own = symbols_of(whole), symbols_of(model)
        taken = {*earlier, *own}
        shared = [each for each, op in own.items() if each in earlier and _is_shared(name, op, earlier[each])]
        rename_symbols(model, {each: claim_name(each, taken) for each in own if each in earlier and each not in shared})
        exported = [op for op in own.values() if op.attributes.get(EXPORTED_NAMES, _SEED) != _SEED or len(own) == 1]
        for function in exported:
            old = [
                each.value for each in function.get(EXPORTED_NAMES, ArrayAttr).values if isinstance(each, StringAttr)
            ]
            new = [name] if len(exported) == 1 else [f"{name}.{each}" for each in old]
            function.attributes[EXPORTED_NAMES] = ArrayAttr(tuple(map(StringAttr, new)))
        for op in [op for op in model.body if func.name_of(op) not in shared]:
            whole.body.append(op.detach())
    return whole


def _is_shared(name: str, op: Operation, earlier: Operation) -> bool:
    """A variable starts with the value that it has in the first model."""
    if op.name == earlier.name == "util.global":
        if (type := op.attributes["type"]) != earlier.attributes["type"]:
            raise Error(
                f"the variable '{func.name_of(op)}' is {type} in '{name}', but {earlier.attributes['type']} before"
            )
        return True
    return op.attributes.get(EXPORTED_NAMES) == _SEED == earlier.attributes.get(EXPORTED_NAMES)
