"""Python values as text that is the same in every process.

A file cannot hold the static fields of a pytree node, or a dictionary's key that is an object, since they may be any
value. It holds their spelling, which tells most unequal values apart. `repr` would not do: it shows addresses, and
the order of a set changes from run to run.
"""

import dataclasses
import enum
import functools
import zlib
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from befit import limits

_PLAIN = bool | int | float | complex | str | bytes | None
_LONGEST = 300


def spelling(value: Any) -> str:
    """Files hold this text, so the spelling of a value must never change."""
    text = _spelled(value, ())
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}... #{zlib.crc32(text.encode(errors='replace')):08x}"


def _spelled(value: Any, around: tuple[int, ...]) -> str:
    """`around` identifies the values that hold this one, which may be among them."""
    if id(value) in around or len(around) > limits.STRUCTURE_DEPTH:
        return "..."
    around, name = (*around, id(value)), type(value).__name__

    def each(items: Iterable[Any]) -> list[str]:
        return [_spelled(item, around) for item in items]

    def with_fields(fields: Mapping[str, Any]) -> str:
        return f"{name}({', '.join(f'{key}={_spelled(fields[key], around)}' for key in sorted(fields))})"

    match value:
        case enum.Enum():
            return f"{name}.{value.name}"
        case np.generic():
            return ascii(_whole(value.item()))
        case None | bool() | int() | float() | complex() | str() | bytes():
            return ascii(_whole(value))
        case tuple() | list():
            return f"({', '.join(each(value))})"
        case Mapping():
            return f"{{{', '.join(sorted(map('{}: {}'.format, each(value), each(value.values()))))}}}"
        case Set():
            return f"{{{', '.join(sorted(each(value)))}}}"
        case np.dtype():
            return value.name  # as the classes `np.float32` and `jnp.float32`, which it equals
        case functools.partial():
            return name + _spelled((value.func, value.args, value.keywords), around)
        case _ if callable(value) and hasattr(value, "__name__"):
            return str(value.__name__)  # without its module, which is `__main__` in one process and not in the next
        case _ if dataclasses.is_dataclass(value):
            return with_fields({f.name: getattr(value, f.name, None) for f in dataclasses.fields(value) if f.compare})
        case _ if hasattr(value, "__array__") and hasattr(value, "tolist"):
            return _spelled(value.tolist(), around)
        case _ if hasattr(value, "__dict__"):  # its other attributes may be caches, or lead to half the process
            return with_fields({k: x for k, x in vars(value).items() if k[:1] != "_" and _is_plain(x)})
    return name if " at 0x" in repr(value) else repr(value)


def _whole(value: Any) -> Any:
    """2.0 equals 2, so it is spelled alike."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN | enum.Enum)
