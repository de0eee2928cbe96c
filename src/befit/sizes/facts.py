"""What one compile knows of its open sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from befit.errors import Error

T = TypeVar("T")
USUAL_SIZE = 192
_MOST_RESTARTS = 200


class Restart(Exception):
    """A fact has been learnt that changes types which exist already, so the work begins again."""


@dataclass
class Facts:
    """Each `int` here may be an expression."""

    typical: dict[str, int] = field(default_factory=dict)
    """The value that choices are tuned for, by name."""
    least: dict[str, int] = field(default_factory=dict)
    """Where it is more than 0."""
    same: dict[int, int] = field(default_factory=dict)
    """For a dimension that must equal another, that other one."""
    assumed: dict[int, None] = field(default_factory=dict)
    expected: dict[int, None] = field(default_factory=dict)
    """None of either may be negative. The expected ones can be found again from the ops that need them."""
    found: dict[str, str] = field(default_factory=dict)
    """The sizes that depend on data, each with the place where it is found."""
    varying: set[tuple[int, int, int]] = field(default_factory=set)
    """The dimensions that change from one iteration to the next: by the loop's number, the state and the axis."""
    loops: int = 0
    """How many have been given a number."""
    is_learning: bool = False
    """Whether what the ops need of their operands becomes a condition. Later ops only restate those needs."""
    is_stale: bool = False
    """Whether `same` has grown since the work began. The work goes on to learn more, and is then done again."""
    proved: dict[int, bool] = field(default_factory=dict, compare=False)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        except Error:
            self.require_settled()
            raise
        finally:
            _CURRENT.reset(token)

    def require_settled(self) -> None:
        if self.is_stale:
            raise Restart

    def shape(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self.same.get(size, size) for size in sizes) if self.same else sizes


def until_settled(attempt: Callable[[Facts], T]) -> T:
    """Try again after each `Restart`, with what has been learnt."""
    facts = Facts()
    for _ in range(_MOST_RESTARTS):
        try:
            return attempt(facts)
        except Restart:
            facts = Facts(same=dict(facts.same), varying=set(facts.varying))
    raise Error("too many of the sizes depend on one another")


_CURRENT: ContextVar[Facts | None] = ContextVar("facts", default=None)


def current_facts() -> Facts:
    return _CURRENT.get() or Facts()


def has_facts() -> bool:
    return _CURRENT.get() is not None
