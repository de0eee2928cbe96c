"""Immutable values of which only one copy exists, so that equality and hashing are by identity."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform


class _Reference(weakref.ref[Any]):
    """As `weakref.KeyedRef`, without a constructor in Python, which would double the cost of a new value."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


_live: dict[tuple[Any, ...], _Reference] = {}
_create, _assign = object.__new__, object.__setattr__


def _forget(reference: _Reference, live: dict[Any, Any] = _live) -> None:
    if live.get(reference.key) is reference:
        live.pop(reference.key, None)


def _annotations(body: dict[str, Any]) -> dict[str, Any]:
    """Since Python 3.14 a class body may hold a function that makes them instead."""
    if sys.version_info >= (3, 14):
        import annotationlib

        if annotate := annotationlib.get_annotate_from_class_namespace(body):
            return annotationlib.call_annotate_function(annotate, annotationlib.Format.FORWARDREF)
    return dict(body.get("__annotations__", {}))


@dataclass_transform(frozen_default=True, eq_default=False)
class _Declaration(type):
    """Turns the annotations of a class body into slots, as a dataclass does."""

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> _Declaration:
        own = tuple(field for field, hint in _annotations(body).items() if "ClassVar" not in str(hint))
        parent: Any = bases[0] if bases else None
        defaults = {field: body.pop(field) for field in own if field in body}
        body["_defaults"] = getattr(parent, "_defaults", {}) | defaults
        body["__match_args__"] = getattr(parent, "__match_args__", ()) + own
        body["__slots__"] = body.get("__slots__", ()) + own
        return super().__new__(cls, name, bases, body)


class Interned(metaclass=_Declaration):
    """Subclasses declare hashable fields like a frozen dataclass. Equal fields give the same object."""

    __slots__ = ("__weakref__",)
    _defaults: ClassVar[dict[str, Any]]

    if not TYPE_CHECKING:  # type checkers derive the constructor from the fields

        def __new__(cls, *values, **named):
            fields = cls.__match_args__
            if named or len(values) != len(fields):
                values = cls._complete(values, named)
            key = (cls, *values)
            reference = _live.get(key)
            if reference is not None and (known := reference()) is not None:
                return known
            self = _create(cls)
            for field, value in zip(fields, values):
                _assign(self, field, value)
            reference = _Reference(self, _forget)
            reference.key = key
            # setdefault is atomic, so two threads that race here agree on one object.
            winner = _live.setdefault(key, reference)()
            if winner is None:
                _live[key] = reference
            return self if winner is None else winner

        def __setattr__(self, name, value):
            raise AttributeError(f"{type(self).__name__} is immutable")

    @classmethod
    def _complete(cls, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        fields: tuple[str, ...] = cls.__match_args__
        rest, given = fields[len(values) :], cls._defaults | named if named else cls._defaults
        found = [given[field] for field in rest if field in given]
        if len(values) + len(found) != len(fields) or (named and named.keys() - rest):
            raise TypeError(f"{cls.__name__} takes the fields {', '.join(fields)}")
        return (*values, *found)

    def fields(self) -> dict[str, Any]:
        names: tuple[str, ...] = self.__match_args__
        return {name: getattr(self, name) for name in names}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.fields() | changes)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(self.fields().values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.fields().values()))})"


class Type(Interned):
    """The base of all types."""


class Attribute(Interned):
    """The base of all attributes."""
