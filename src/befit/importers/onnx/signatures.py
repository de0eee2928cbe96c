"""Holding a node's inputs and attributes to what its rule's signature says of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from onnx import AttributeProto, helper

from befit.importers.graphs.table import Rule, snake_case, without_none
from befit.importers.graphs.values import Variable
from befit.ir import Operation, Value
from befit.ir.dtypes import Array

_KINDS: dict[Any, tuple[int, ...]] = {
    int: (AttributeProto.INT,),
    float: (AttributeProto.FLOAT, AttributeProto.INT),
    str: (AttributeProto.STRING,),
    Sequence[int]: (AttributeProto.INTS,),
    Sequence[float]: (AttributeProto.FLOATS, AttributeProto.INTS),
    Sequence[str]: (AttributeProto.STRINGS,),
    Array: (AttributeProto.TENSOR,),
    Operation: (AttributeProto.GRAPH,),
}
_WORDS: dict[int, str] = {
    AttributeProto.INT: "an integer",
    AttributeProto.FLOAT: "a float",
    AttributeProto.STRING: "a string",
    AttributeProto.INTS: "a list of integers",
    AttributeProto.FLOATS: "a list of floats",
    AttributeProto.STRINGS: "a list of strings",
    AttributeProto.TENSOR: "a tensor",
    AttributeProto.GRAPH: "a graph",
    AttributeProto.UNDEFINED: "no kind",
}
_FROM_THE_READER = {"opset", "captures", "outputs"}


def wrong_kind(attribute: AttributeProto, annotation: Any) -> Iterator[str]:
    """A `Literal` names the strings that it may be."""
    choices = get_args(annotation) if get_origin(annotation) is Literal else ()
    kinds = _KINDS.get(str if choices else annotation)
    if get_origin(annotation) is Sequence and helper.get_attribute_value(attribute) == []:
        return  # some writers give every empty list the kind of integers
    if kinds and attribute.type not in kinds:
        found = _WORDS.get(attribute.type) or f"a value of the kind {AttributeProto.AttributeType.Name(attribute.type)}"
        yield f"has {found} for the attribute '{attribute.name}', which must be {_WORDS[kinds[0]]}"
    elif choices and (text := attribute.s.decode(errors="replace")) not in choices:
        yield f"has the {attribute.name} '{text}', and befit supports only {', '.join(map(repr, choices))}"


def faults(rule: Rule, inputs: Sequence[bool], attributes: Mapping[str, AttributeProto]) -> Iterator[str]:
    """`inputs` says of each whether it is there, or left out."""
    _, *operands = (x for x in rule.signature.parameters.values() if x.kind is not x.KEYWORD_ONLY)
    operands = [x for x in operands if x.annotation is not Variable]
    named = [x for x in operands if x.kind is not x.VAR_POSITIONAL]
    if named == operands and len(inputs) > len(named):
        yield f"has {len(inputs)} inputs, and takes at most {len(named)}"
    for at in range(max(len(inputs), len(named))):
        wanted = operands[min(at, len(operands) - 1)]
        if wanted.annotation in (Value, Array, list[int]) and not any(inputs[at : at + 1]):
            yield f"lacks its input {at}"
    given = {snake_case(name): attribute for name, attribute in attributes.items()}
    for name, parameter in rule.attributes.items():
        if name in given:
            yield from wrong_kind(given[name], without_none(parameter.annotation))
        elif parameter.default is parameter.empty and name not in _FROM_THE_READER:
            yield f"lacks the attribute '{name}'"
