"""The ops of the `stream` dialect that are IREE's."""

from __future__ import annotations

from befit.dialects.common import check_types, types_of
from befit.dialects.util import sized_format, subview_definition, takes
from befit.ir import (
    I32,
    INDEX,
    DenseArrayAttr,
    DialectType,
    FunctionType,
    OpDefinition,
    Operation,
    Trait,
    Type,
)
from befit.ir.assembly import Format
from befit.ir.syntax import Custom, OperationState, Parser, Printer, Use, require

_TIMEPOINT = DialectType("stream", "timepoint")


def _read_await(parser: Parser, state: OperationState) -> None:
    def sized() -> tuple[Type, Use]:
        type = parser.type()
        parser.expect("{")
        size = parser.operand()
        parser.expect("}")
        return type, size

    timepoint = parser.operand()
    parser.expect("=>")
    resources = parser.operands()
    parser.expect(":")
    types, sizes = zip(*parser.separated(sized))
    parser.attribute_dict(state.attributes, keyword=True)
    state.operands += [*resources, *sizes, timepoint]
    state.set_types(FunctionType((*types, *[INDEX] * len(sizes), _TIMEPOINT), types))
    state.attributes["operandSegmentSizes"] = DenseArrayAttr.of((len(resources), len(sizes), 1), I32)


def _write_await(printer: Printer, op: Operation) -> str:
    _verify_await(op)
    resources, sizes = op.operands[: len(op.results)], op.operands[len(op.results) : -1]
    require(resources)
    types = ", ".join(f"{printer.type(x.type)}{{{printer.value(size)}}}" for x, size in zip(resources, sizes))
    attributes = printer.attribute_dict(op, ["operandSegmentSizes"], keyword=True)
    return f" {printer.value(op.operands[-1])} => {printer.values(resources)} : {types}{attributes}"


def _verify_await(op: Operation) -> None:
    check_types(op, "the operands", op.operands, (*types_of(op.results), *[INDEX] * len(op.results), _TIMEPOINT))


OPERATIONS = [
    OpDefinition(
        "stream.resource.alloc",
        "size",
        "result",
        "uninitialized? affinity?",
        syntax=sized_format("{uninitialized $uninitialized} {on($affinity)} attr-dict : type(result)<<$size>>", "size"),
        verify=takes("i", "r"),
    ),
    OpDefinition(
        "stream.resource.size",
        "resource",
        "result",
        "affinity?",
        traits=Trait.PURE,
        syntax=Format("{on($affinity)} $resource attr-dict : type(resource)", result=INDEX),
        verify=takes("r", "i"),
    ),
    subview_definition("stream.resource.subview"),
    OpDefinition(
        "stream.resource.load",
        "source size offset",
        "result",
        syntax=sized_format(
            "$source[$offset] : type(source)<<$size>> -> type(result) attr-dict-with-keyword", "size", "offset"
        ),
        verify=takes("rii", "*"),
    ),
    OpDefinition(
        "stream.resource.store",
        "target size offset value",
        syntax=sized_format(
            "$value, $target[$offset] : type(value) -> type(target)<<$size>> attr-dict-with-keyword",
            "size",
            "offset",
        ),
        verify=takes("rii*", ""),
    ),
    OpDefinition(
        "stream.async.transfer",
        "source size length",
        "result",
        "source_affinity? target_affinity?",
        traits=Trait.PURE,
        syntax=sized_format(
            "$source : type(source)<<$size>> -> type(result)<<$length>> attr-dict-with-keyword", "size", "length"
        ),
        verify=takes("rii", "r"),
    ),
    OpDefinition(
        "stream.timepoint.await",
        "resources* sizes* timepoint",
        "results*",
        "operandSegmentSizes affinity? sync?",
        syntax=Custom(_read_await, _write_await),
        verify=_verify_await,
    ),
]
