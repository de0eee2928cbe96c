"""MLIR's text: the whole generic form, and the custom forms of the dialects in a registry."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from befit import dialects
from befit.errors import Error
from befit.float_mode import standard_float_mode
from befit.formats.collection import collection_paused
from befit.formats.text.attribute_printer import AttributePrinter
from befit.formats.text.printer import OperationPrinter
from befit.ir import Attribute, Module, Operation, Registry, Type

if TYPE_CHECKING:  # the parsers are imported on first use, since most compiles read no text
    from befit.formats.text.attribute_parser import AttributeParser

__all__ = ["parse", "parse_attribute", "parse_type", "print_attribute", "print_excerpts", "print_module", "print_type"]

T = TypeVar("T")


def parse(
    text: str | bytes | memoryview, name: str = "<text>", registry: Registry | None = None, first_line: int = 1
) -> Module:
    """The module that a text holds, not yet verified. `name` and `first_line` go into locations and errors."""
    from befit.formats.text.parser import OperationParser

    text = text if isinstance(text, str) else str(text, "utf-8", "surrogateescape")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    with _bulk_work(name):
        return OperationParser(text, name, registry or dialects.registry(), first_line).file()


def print_module(
    op: Operation, generic: bool = False, locations: bool = False, registry: Registry | None = None
) -> str:
    """The text of a whole module, or of an op inside one as `print_excerpts` gives it."""
    if op.parent_op:
        return print_excerpts([op], generic, locations, registry)[0]
    with _bulk_work("the module"):
        return OperationPrinter(op, registry or dialects.registry(), generic, locations).file(op)


def print_excerpts(
    ops: Sequence[Operation], generic: bool = False, locations: bool = False, registry: Registry | None = None
) -> list[str]:
    """The text of some ops of one module, as MLIR prints an op by itself.

    An excerpt starts in column 0, has no aliases and no final newline, and names its values as the whole would.
    """
    if not ops:
        return []
    root = ops[0]
    while root.parent_op:
        root = root.parent_op
    with _bulk_work("the module"):
        printer = OperationPrinter(root, registry or dialects.registry(), generic, locations)
        return [printer.excerpt(op) for op in ops]


def parse_attribute(text: str, registry: Registry | None = None) -> Attribute:
    return _parse_alone(text, registry, lambda parser: parser.attribute())


def parse_type(text: str, registry: Registry | None = None) -> Type:
    return _parse_alone(text, registry, lambda parser: parser.type())


def print_attribute(attribute: Attribute, registry: Registry | None = None) -> str:
    return AttributePrinter(registry or dialects.registry()).spell(attribute)


def print_type(type: Type, registry: Registry | None = None) -> str:
    return AttributePrinter(registry or dialects.registry()).spell(type)


def _parse_alone(text: str, registry: Registry | None, read: Callable[[AttributeParser], T]) -> T:
    from befit.formats.text.attribute_parser import AttributeParser

    parser = AttributeParser(text, "<text>", registry or dialects.registry())
    item = read(parser)
    if not parser.at_end():
        raise parser.expected("the end of the text")
    return item


@contextlib.contextmanager
def _bulk_work(subject: str) -> Iterator[None]:
    try:
        with collection_paused(), standard_float_mode():
            yield
    except RecursionError:  # IR built in memory, or a caller that had used most of the stack, passes no other check
        raise Error(f"{subject} nests too deeply") from None
