"""Replacing a module's exported graphs by StableHLO, and refusing those that cannot be."""

import functools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

from befit.dialects import func, graph, tf
from befit.dialects.iree_input import EXPORTED_NAMES, STRUCTURE
from befit.errors import Error
from befit.importers.graphs.interpreter import DataDependent, Interpreter, Lowering, unused_ops
from befit.importers.graphs.table import Rule
from befit.importers.graphs.writing import SEED_FUNCTION
from befit.ir import DYNAMIC, ArrayAttr, Block, DictionaryAttr, Module, Operation, Region, StringAttr, TensorType, Type
from befit.ir.symbols import Symbols, is_public
from befit.sizes import Facts, NeedsNumber, Restart

_NODES_NAMED = 3


def lower_functions(
    module: Module, rules: Mapping[str, Rule], argument_types: Mapping[str, Sequence[Type]] | None
) -> None:
    """Lower each public graph whose argument types are static, as declared or as given here under its symbol.

    The others stay graphs, with what they call. So does one that finds sizes in its data, until it is given types.

    A function that cannot be lowered is dropped with a warning, and its reason is kept in `befit.refused`. It is an
    error if its types were given, or if no function is left.
    """
    graphs = [function for function in func.functions(module) if graph.dialect_of(function)]
    entries, symbols = list(filter(is_public, graphs)), Symbols(module)
    refused: dict[str, str] = {}
    kept: set[Operation] = set()
    for entry in entries:
        given = (argument_types or {}).get(func.name_of(entry))

        try:
            reached = _reachable(entry, symbols)
            _check_support(entry, reached, rules)
            lower = functools.partial(_lowered_body, entry, rules, symbols)
            body = _tried_early(entry, lower) if given is None else lower(given)
            if body is not None:
                _set_body(entry, body)
            else:
                kept.update(reached)
        except Error as error:
            if given is not None:
                raise
            refused |= dict.fromkeys(_strings(entry, EXPORTED_NAMES) or [func.name_of(entry)], str(error))
            entry.erase()
    for function in graphs:
        if graph.dialect_of(function) and function not in kept:
            function.erase()
    if refused:
        _report(module, refused)


def _strings(function: Operation, name: str) -> list[str]:
    return [item.value for item in function.get(name, ArrayAttr, ArrayAttr(())).values if isinstance(item, StringAttr)]


def _reachable(entry: Operation, symbols: Symbols) -> list[Operation]:
    reached, seen = [entry], {entry}
    for function in reached:
        for callee in _callees(function, symbols):
            if callee not in seen:
                seen.add(callee)
                reached.append(callee)
    return reached


def _callees(function: Operation, symbols: Symbols) -> Iterator[Operation]:
    for op in function.body:
        for reference in graph.callees(op.attributes):
            if (callee := symbols.find(reference)) is None:
                raise op.error(f"calls @{reference.root}, which is not defined")
            yield callee


def _check_support(entry: Operation, reached: list[Operation], rules: Mapping[str, Rule]) -> None:
    nodes: dict[str, list[str]] = {}
    for op in (op for function in reached for op in function.body):
        dialect, _, name = op.name.partition(".")
        if dialect in graph.MARKS and op.name not in rules:
            nodes.setdefault(name, []).append(str(op.location))
    lines = [f"{kind} in its signature" for kind in _strings(entry, tf.UNSUPPORTED)]
    for name, places in sorted(nodes.items()):
        more = f" and {len(places) - _NODES_NAMED} more" if len(places) > _NODES_NAMED else ""
        lines.append(f"{name} x{len(places)}, at {', '.join(places[:_NODES_NAMED])}{more}")
    if lines:
        raise Error("uses what befit does not support:" + "".join(f"\n  {line}" for line in lines))


def _tried_early(entry: Operation, lower: Callable[[Sequence[Type]], Block]) -> Block | None:
    """Its body, if that has no open size. A graph with open arguments is tried at some size, to refuse it early."""
    declared = func.type_of(entry).inputs
    ranked = [type for type in declared if isinstance(type, TensorType)]
    if len(ranked) < len(declared) or json.loads(entry.string(STRUCTURE, "{}")).get("k"):
        return None
    types = [TensorType(tuple(1 if size == DYNAMIC else size for size in t.shape), t.element) for t in ranked]
    try:
        with (facts := Facts(is_learning=True)).in_force():
            body = lower(types)
        return body if types == ranked and not facts.found else None
    except Restart:
        return None
    except NeedsNumber as error:
        raise Error(f"{error.reason}, and not a size that depends on the data") from None
    except Error as error:
        if types == ranked or isinstance(error, DataDependent):
            raise
        return None  # it may be the fault of that size


def _lowered_body(function: Operation, rules: Mapping[str, Rule], symbols: Symbols, types: Sequence[Type]) -> Block:
    block = Block(types)
    builder = Lowering(block, Interpreter(rules, symbols), location=function.location)
    func.return_(builder, map(builder.tensor, builder.call(function, block.arguments)))
    return block


def _set_body(function: Operation, block: Block) -> None:
    function.regions = (Region([block]),)
    function.regions[0].parent = function
    for op in unused_ops(block):
        op.erase()
    del function.attributes[graph.MARKS[str(graph.dialect_of(function))]]
    func.retype(function)


def _report(module: Module, refused: dict[str, str]) -> None:
    names: dict[str, list[str]] = {}
    for name, reason in refused.items():
        names.setdefault(reason, []).append(repr(name))
    report = "\n".join(f"cannot compile {', '.join(group)}: {reason}" for reason, group in names.items())
    if not any(is_public(each) and func.name_of(each) != SEED_FUNCTION for each in func.functions(module)):
        raise Error(report)
    warnings.warn(report, stacklevel=2)
    messages = {name: StringAttr(f"cannot compile {name!r}: {reason}") for name, reason in refused.items()}
    earlier = module.get(graph.REFUSED, DictionaryAttr, DictionaryAttr(())).entries
    module.attributes[graph.REFUSED] = DictionaryAttr.of(dict(earlier) | messages)
