"""Reading a `jax.export.Exported` in memory.

Its `serialize` would copy the weights, and refuses containers that nobody registered, such as an optimizer's state.
"""

import collections
from typing import Any

from befit.errors import Error
from befit.importers.jax_export.record import Aval, Export, Tree, check_depth
from befit.ir import I1
from befit.ir.dtypes import element_of

_PLAIN_NODES: dict[type, str] = {type(None): "none", tuple: "stuple", list: "slist"}


def is_exported(source: object) -> bool:
    return hasattr(source, "mlir_module_serialized") and hasattr(source, "in_tree")


def describe(exported: Any) -> Export:
    return Export(
        module=memoryview(exported.mlir_module_serialized),
        convention=exported.calling_convention_version,
        platforms=list(exported.platforms),
        device_count=exported.nr_devices,
        token_count=len(exported.ordered_effects),
        kept_arguments=list(exported.module_kept_var_idx),
        in_tree=_tree(exported.in_tree),
        in_avals=list(map(_aval, exported.in_avals)),
        out_tree=_tree(exported.out_tree),
        out_avals=list(map(_aval, exported.out_avals)),
        vjp=None,
    )


def _aval(aval: Any) -> Aval:
    dims, dtype = tuple(dim if isinstance(dim, int) else str(dim) for dim in aval.shape), str(aval.dtype)
    if dtype.startswith("key<"):
        return Aval.of_keys(dims, dtype.removeprefix("key<").removesuffix(">"))
    return Aval(dims, I1 if "float0" in dtype else element_of(aval.dtype))


def _tree(definition: Any, depth: int = 0) -> Tree:
    check_depth(depth)
    if definition.node_data() is None:
        return Tree("leaf")
    (kind, data), children = definition.node_data(), tuple(_tree(child, depth + 1) for child in definition.children())
    if kind in _PLAIN_NODES:
        return Tree(_PLAIN_NODES[kind], children)
    if kind in (dict, collections.OrderedDict, collections.defaultdict):
        keys = tuple(data[1] if kind is collections.defaultdict else data)
        if not all(isinstance(key, str) for key in keys):
            raise Error(f"a dictionary among the arguments or results needs strings as its keys, not {list(keys)}")
        return Tree("sdict", children, keys)
    if issubclass(kind, tuple) and len(fields := getattr(kind, "_fields", ())) == len(children):
        return Tree("snamedtuple", children, tuple(fields), kind.__name__)
    return Tree("scustom", children, name=kind.__name__)
