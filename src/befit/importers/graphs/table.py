"""The table of lowering rules. A rule's Python signature says what it wants of the node.

    @RULES.op("Sum")
    def _sum(b: Lowering, x: Value, axes: list[int], *, keep_dims: bool = False) -> Value: ...

Positional parameters are the node's operands. One annotated `int` or `list[int]` arrives as sizes, which may be open
(see `befit.sizes`). One annotated `Array` arrives as numbers, so it must follow from constants and fixed shapes. An
operand that is no tensor, such as None for one that is left out, arrives as it is. A list that a rule returns holds its
results.

Keyword-only parameters are attributes, named in snake case. A model may leave out those that have their default, so
the rule states the framework's. One annotated with a dataclass gathers the attributes that its fields name. ONNX's
reader holds each attribute to its annotation, such as `Sequence[int]` or `Literal["linear", "cubic"]`.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def _keywords(self) -> list[tuple[inspect.Parameter, list[inspect.Parameter]]]:
        """Each keyword-only parameter, with its fields if it is a dataclass."""
        return [(each, _fields(each)) for each in self.signature.parameters.values() if each.kind is each.KEYWORD_ONLY]

    @functools.cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        """The parameter or field that takes each attribute."""
        return {member.name: member for keyword, fields in self._keywords for member in fields or [keyword]}

    def keywords(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments that hold these values of attributes."""
        arguments = {}
        for keyword, fields in self._keywords:
            if fields:
                given = {field.name: attributes[field.name] for field in fields if field.name in attributes}
                arguments[keyword.name] = keyword.annotation(**given)
            elif keyword.name in attributes:
                arguments[keyword.name] = attributes[keyword.name]
        return arguments

    def operand_kinds(self, count: int) -> list[Any]:
        """The annotation that each of `count` operands goes by."""
        operands = [p for p in self.signature.parameters.values() if p.kind is not p.KEYWORD_ONLY][1:]
        kinds = [without_none(operand.annotation) for operand in operands]
        is_variadic = bool(operands) and operands[-1].kind is operands[-1].VAR_POSITIONAL
        return (kinds + (kinds[-1:] if is_variadic else [None]) * count)[:count]


@functools.cache
def snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def without_none(kind: Any) -> Any:
    choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else ()
    return choices[0] if choices[1:] == (type(None),) else kind


def _fields(keyword: inspect.Parameter) -> list[inspect.Parameter]:
    group = keyword.annotation
    return list(inspect.signature(group).parameters.values()) if isinstance(group, type) and is_dataclass(group) else []


class Rules(Mapping[str, Rule]):
    """Rules by the name of their op. Tables combine with `|`."""

    def __init__(self) -> None:
        self._rules: dict[str, Rule] = {}

    def op(self, *names: str) -> Callable[[F], F]:
        def add(function: F) -> F:
            self._rules |= dict.fromkeys(names, Rule(function))
            return function

        return add

    def family(self, variants: Mapping[str, Any]) -> Callable[[F], F]:
        """One function for several ops, which gets the op's entry of `variants` as its first argument."""

        def add(function: F) -> F:
            self._rules |= {name: Rule(functools.partial(function, variant)) for name, variant in variants.items()}
            return function

        return add

    def __or__(self, other: Rules) -> Rules:
        both = Rules()
        both._rules = self._rules | other._rules
        return both

    def __getitem__(self, name: str) -> Rule:
        return self._rules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)
