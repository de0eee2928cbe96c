"""Finding the arguments whose values a rule needs as numbers, such as an axis. Each value gets a build of its own."""

from collections.abc import Iterator, Mapping

from befit.dialects import graph
from befit.importers.graphs.table import Rule
from befit.ir import Operation, TensorType, Value
from befit.ir.dtypes import Array
from befit.ir.symbols import Symbols
from befit.passes.shapes.tracking import is_small

_OF_SHAPES = ("Shape", "Size")


def decisive_arguments(function: Operation, dialect: str, rules: Mapping[str, Rule]) -> list[int]:
    """One that gives a shape counts only if it does so directly. A computed shape is read at run time instead."""
    assert function.parent_op
    symbols = Symbols(function.parent_op)

    def needed(function: Operation) -> Iterator[Value]:
        for op in function.body:
            rule = rules.get(op.name.removeprefix(f"{dialect}."))
            for kind, operand in zip(rule.operand_kinds(len(op.operands)) if rule else (), op.operands):
                yield from (
                    _sources(operand) if kind is Array else [operand] * (kind == list[int] and not operand.producer)
                )
            for callee in filter(None, map(symbols.find, graph.callees(op.attributes))):
                outer = dict(zip(callee.body.arguments[::-1], op.operands[::-1][: op.integer("captures", 0)]))
                yield from (source for x in needed(callee) if x in outer for source in _sources(outer[x]))

    return sorted(
        {x.index for x in needed(function) if isinstance(x.type, TensorType) and x.type.is_static and is_small(x)}
    )


def _sources(value: Value) -> list[Value]:
    """The arguments whose elements it follows from."""
    found, seen = [value], {value}
    for each in found:
        if each.producer and each.producer.name.rpartition(".")[2] not in _OF_SHAPES:
            new = [x for x in dict.fromkeys(each.producer.operands) if x not in seen]
            found += new
            seen.update(new)
    return [each for each in found if not each.producer]
