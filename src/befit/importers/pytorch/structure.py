"""From PyTorch's `TreeSpec`s to the record of a function's structure, which `compiler/abi/reading.py` reads."""

from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from befit.errors import Error


class Call(NamedTuple):
    takes: Any
    """The tree of `(args, kwargs)`."""
    gives: Any
    keywords: Sequence[str]
    """The names of `args`, and then of `kwargs`."""
    guards: Sequence[str]


def constant(value: Any) -> Any:
    if not isinstance(value, int | float | str | None):
        raise Error(f"an argument or a result is a {type(value).__name__}, which is not supported")
    return None if value is None else ["const", value]


def of_arguments(call: Call, leaves: Sequence[Any]) -> dict[str, Any]:
    (_, *positional), (_, *named) = _tree(call.takes, iter(leaves))[1:]
    return {"a": [*positional, *(["named", *pair] for pair in named)], "n": list(call.keywords[: len(positional)])}


def of_results(call: Call, leaves: Sequence[Any]) -> Any:
    return _tree(call.gives, iter(leaves))


def _tree(spec: Any, leaves: Iterator[Any]) -> Any:
    if spec.is_leaf():
        return next(leaves)
    children = [_tree(child, leaves) for child in spec.children()]
    if spec.type is namedtuple:
        return ["snamedtuple", spec.context.__name__, *zip(spec.context._fields, children)]
    if (keys := keys_in(spec.context, len(children))) is not None:
        return ["sdict", *zip(map(_key, keys), children)]
    return ["slist" if spec.type is list else "stuple", *children]


def keys_in(context: Any, count: int) -> list[Any] | None:
    """The keys of a dictionary, or the fields of a class. Each class chooses where in its context it lists them."""
    parts = list(context.values()) if isinstance(context, dict) else context
    if not isinstance(parts, list | tuple):
        return None
    if isinstance(context, list) and len(context) == count and all(map(_is_key, context)):
        return context if len(set(context)) == count else None
    return next((keys for part in parts if (keys := keys_in(part, count)) is not None), None)


def _is_key(key: Any) -> bool:
    return all(map(_is_key, key)) if isinstance(key, tuple) else isinstance(key, str | int | float)


def _key(key: Any) -> Any:
    return ["tuple", *map(_key, key)] if isinstance(key, tuple) else key
