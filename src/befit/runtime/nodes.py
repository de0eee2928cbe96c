"""Whether a custom pytree node has the class and the static fields that the function was traced with.

The code has those fields built in, so it would answer for them whatever the node says. How much is known of them
depends on where the function came from.
"""

import sys
from dataclasses import dataclass
from typing import Any, Protocol

from befit.runtime.spelling import spelling


class Origin(Protocol):
    def mismatch(self, kind: type, static: Any, children: list[Any]) -> str | None:
        """What is wrong with a node of this class, which JAX flattens to these static fields and children."""


def _another_class(name: str, kind: type) -> str:
    return f"must be the {name} that the function was exported with, or a tuple of its children, got {kind.__name__}"


def _other_fields(wanted: str, static: Any) -> str:
    given = spelling(static)
    note = ", which looks the same but is not equal" if given == wanted else ""
    return f"must have the static fields {wanted}, as when the function was exported, got {given}{note}"


def _equal(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except ValueError:  # arrays
        return spelling(first) == spelling(second)


@dataclass(frozen=True)
class Live:
    """The process that exported the function has the class and the fields themselves, and compares as JAX does."""

    kind: type
    static: Any

    def mismatch(self, kind: type, static: Any, children: list[Any]) -> str | None:
        if kind is not self.kind:
            return _another_class(self.kind.__name__, kind)
        return None if _equal(static, self.static) else _other_fields(spelling(self.static), static)


@dataclass(frozen=True)
class Spelled:
    """Any other process has their names and spelling."""

    name: str
    static: str

    def mismatch(self, kind: type, static: Any, children: list[Any]) -> str | None:
        if kind.__name__ != self.name:
            return _another_class(self.name, kind)
        return None if spelling(static) == self.static else _other_fields(self.static, static)


@dataclass(frozen=True)
class Serialized:
    """A serialised export has a name and bytes, which mean something only once the class is registered with JAX."""

    name: str
    static: bytes | None = None
    """None in a file that recorded only a name, which may also be that of the class itself."""
    must_be_registered: bool = False

    def mismatch(self, kind: type, static: Any, children: list[Any]) -> str | None:
        registries = sys.modules.get("jax._src.export._export")  # JAX has no public way to read them
        name, serialize = getattr(registries, "serialization_registry", {}).get(kind, (None, None))
        wanted, deserialize, build = getattr(registries, "deserialization_registry", {}).get(self.name, (None,) * 3)
        if kind is not wanted:
            is_namesake = self.static is None and kind.__name__ == self.name
            is_unknown = name is None and wanted is None and kind.__module__ not in ("builtins", "collections")
            may_be_it = is_namesake or (is_unknown and not self.must_be_registered)
            return None if may_be_it else _another_class(self.name, kind)
        if self.static is None or serialize(static) == self.static:
            return None
        _, original = flattened(build(deserialize(self.static), children))  # equal values may differ in their bytes
        return None if _equal(static, original) else _other_fields(spelling(original), static)


def flattened(value: Any) -> Any:
    """The children and the static fields of a pytree node, or None for anything else."""
    jax = sys.modules.get("jax")
    return jax and jax.tree_util.default_registry.flatten_one_level(value)
