"""Reading a `jax.export.Exported` in memory.

Its `serialize` would copy the weights, and refuses containers that nobody registered, such as an optimizer's state.
"""

import collections
import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from befit.importers.jax_export.record import Aval, Export, Tree, check_depth
from befit.ir import I1, UI32
from befit.ir.dtypes import element_of
from befit.runtime.spelling import spelling

_PLAIN_NODES: dict[type, str] = {type(None): "none", tuple: "stuple", list: "slist"}


def is_exported(source: object) -> bool:
    return hasattr(source, "mlir_module_serialized") and hasattr(source, "in_tree")


def describe(exported: Any) -> Export:
    in_tree, out_tree = _Trees().of(exported)
    return Export(
        module=memoryview(exported.mlir_module_serialized),
        convention=exported.calling_convention_version,
        platforms=list(exported.platforms),
        device_count=exported.nr_devices,
        token_count=len(exported.ordered_effects),
        kept_arguments=list(exported.module_kept_var_idx),
        in_tree=in_tree,
        in_avals=list(map(_aval, exported.in_avals)),
        out_tree=out_tree,
        out_avals=list(map(_aval, exported.out_avals)),
        vjp=None,
    )


def originals(source: Any) -> list[Any]:
    """The objects that the record of this model can only spell, by their numbers there."""
    trees = _Trees()
    if is_exported(source):
        trees.of(source)
    return trees.originals


def _aval(aval: Any) -> Aval:
    dims = tuple(dim if isinstance(dim, int) else str(dim) for dim in aval.shape)
    if algorithm := getattr(aval.dtype, "_impl", None):  # only the dtype of a random key has one
        return Aval((*dims, *algorithm.key_shape), UI32, algorithm.name)
    return Aval(dims, I1 if "float0" in str(aval.dtype) else element_of(aval.dtype))


def _literal(key: Any, depth: int) -> Any:
    """The record of a key that a file can hold whole."""
    check_depth(depth)
    match key.item() if isinstance(key, np.number | np.bool_) else key:
        case None | int() | float() | str() as plain:
            return plain
        case bytes(data):
            return ["bytes", data.hex()]
        case tuple(items):
            return ["tuple", *(_literal(item, depth + 1) for item in items)]
    raise TypeError(key)


class _Trees:
    def __init__(self) -> None:
        self.originals: list[Any] = []

    def of(self, exported: Any) -> tuple[Tree, Tree]:
        return self._tree(exported.in_tree, 0), self._tree(exported.out_tree, 0)

    def _tree(self, definition: Any, depth: int) -> Tree:
        check_depth(depth)
        if definition.node_data() is None:
            return Tree("leaf")
        kind, data = definition.node_data()
        children = tuple(self._tree(child, depth + 1) for child in definition.children())
        if kind in _PLAIN_NODES:
            return Tree(_PLAIN_NODES[kind], children)
        if kind in (dict, collections.OrderedDict, collections.defaultdict):
            return Tree("sdict", children, self._keys(data[1] if kind is collections.defaultdict else data, depth))
        if issubclass(kind, tuple) and data is None and len(fields := getattr(kind, "_fields", ())) == len(children):
            return Tree("snamedtuple", children, tuple(fields), kind.__name__)
        return Tree("snode", children, name=kind.__name__, static=self._object(spelling(data), (kind, data)))

    def _keys(self, keys: Iterable[Any], depth: int) -> tuple[Any, ...]:
        seen: collections.Counter[str] = collections.Counter()

        def record(key: Any) -> Any:
            with contextlib.suppress(TypeError):
                return _literal(key, depth)
            text = spelling(key)
            seen[text] += 1  # keys that look alike must stay apart
            return self._object(text if seen[text] == 1 else f"{text} #{seen[text]}", key)

        return tuple(map(record, keys))

    def _object(self, text: str, original: Any) -> list[Any]:
        self.originals.append(original)
        return ["object", text, len(self.originals) - 1]
