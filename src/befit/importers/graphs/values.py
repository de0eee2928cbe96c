"""What a value of a graph stands for while the graph is being lowered, when it is not a plain tensor."""

from dataclasses import dataclass
from typing import Any

from befit.ir import Type, Value


@dataclass(eq=False)
class Variable:
    """What a resource handle points to. Assignments change `value` as the graph is run, so none is left in the IR."""

    value: Value
    mutable: bool


@dataclass(frozen=True, eq=False)
class TensorList:
    """A list of tensors of one shape. A new list has no `items` until the first one that is stored tells the shape."""

    length: int
    element: Type
    items: Value | None = None
    """The tensors, stacked."""
    item_shape: tuple[int, ...] | None = None
    """The shape that the list was declared with, if that was complete."""


class Opaque:
    """Text, a table or a file: it can be passed around, but not computed with."""


Symbolic = Any
"""A `Value`, one of the classes above, a size, or a Python value such as None or a list of these."""
