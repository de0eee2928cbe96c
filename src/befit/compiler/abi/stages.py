"""Cutting a function wherever a size comes to depend on data.

What lies between two such places becomes a *stage*: an exported function of its own, for which that size is as open as
any other. Host functions call the stages in turn, and hold the loops and branches that change a size.
`runtime/stages.py` runs them.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Sequence

from befit.compiler.abi.wrappers import wrappers_of
from befit.compiler.outlining import Outline
from befit.dialects import func
from befit.dialects.iree_input import ABI, BUFFER_VIEW, EXPORTED_NAMES, INDEX_PATH
from befit.ir import (
    I1,
    I8,
    I32,
    ArrayAttr,
    Attribute,
    Block,
    Builder,
    DenseArrayAttr,
    IntegerAttr,
    Module,
    Operation,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    Type,
    Value,
)
from befit.ir.symbols import Symbols, claim_name, symbols_of
from befit.passes.inline import inline
from befit.passes.shapes.varying import FOUND, READ_SIZE, sizes_found_by
from befit.sizes import current_facts, symbol, symbols_in

STAGED = "befit.staged"
"""On a function that has been cut: the host function that takes its place."""
_COPIED = ("stablehlo.constant", "flow.size")
_Scope = ChainMap[Value | str, Value]
"""The host's value for each tensor, and for each size by its name."""


def cut_into_stages(module: Module, functions: Sequence[Operation]) -> None:
    """Those of the functions that find sizes in their data get the attribute `STAGED`."""
    symbols, finders = Symbols(module), set[Operation]()

    def finds(op: Operation) -> bool:
        return FOUND in op.attributes or (op.name == "func.call" and symbols.callee(op) in finders)

    while more := {each for each in func.functions(module) if each not in finders and any(map(finds, each.walk()))}:
        finders |= more
    inline(module, should_inline=lambda _, callee: callee in finders)
    for function in finders.intersection(functions):
        cutter = _Cutter(module, func.name_of(function))
        function.attributes[STAGED] = StringAttr(func.name_of(cutter.entry(function)))


def call_stages(module: Module) -> None:
    """In each wrapper of a function that has been cut, call the host function instead."""
    symbols = Symbols(module)
    calls = [op for wrapper in wrappers_of(module) for op in wrapper.body if op.name == "func.call"]
    staged = {op: symbols.callee(op) for op in calls if STAGED in symbols.callee(op).attributes}
    for call, function in staged.items():
        call.name, call.attributes = "befit.call", {"name": function.attributes[STAGED]}
    for function in set(staged.values()):
        function.erase()


def sizes_in(op: Operation) -> set[str]:
    """The names in its types and attributes, and in those of the ops inside it."""
    numbers: list[object] = []
    for inner in op.walk():
        types = (x.type for x in (*inner.operands, *inner.results))
        numbers += [size for type in types if isinstance(type, TensorType) for size in type.shape]
        for name, attribute in inner.attributes.items():
            if isinstance(attribute, DenseArrayAttr | IntegerAttr) and name != FOUND:
                numbers += attribute.values if isinstance(attribute, DenseArrayAttr) else [attribute.value]
    return symbols_in(*numbers)


def _is_cut(op: Operation) -> bool:
    return any(FOUND in inner.attributes for inner in op.walk())


def _is_copied(value: Value) -> bool:
    """Each stage that needs one of these makes its own."""
    return value.producer is not None and value.producer.name in _COPIED


class _Cutter:
    def __init__(self, module: Module, name: str) -> None:
        self._module, self._name, self._taken = module, name, set(symbols_of(module))

    def entry(self, function: Operation) -> Operation:
        def body(host: Builder, arguments: list[Value]) -> list[Value]:
            scope = _Scope(dict(zip(function.body.arguments, arguments)))
            for name in sorted(sizes_in(function) - current_facts().found.keys()):
                scope[name] = _size(host, name)
            return self._block(function.body, host, scope)

        return self._host_function(function, len(function.body.arguments), body)

    def _host_function(
        self, place: Operation, count: int, body: Callable[[Builder, list[Value]], list[Value]]
    ) -> Operation:
        function = func.create(
            claim_name(f"{self._name}.host", self._taken), [BUFFER_VIEW] * count, location=place.location
        )
        function.attributes[ABI] = StringAttr("")  # like a wrapper, it is left to the host; but users cannot call it
        host = Builder(function.body, location=place.location)
        func.return_(host, body(host, list(function.body.arguments)))
        func.retype(function)
        return self._module.body.append(function)

    def _block(self, block: Block, host: Builder, scope: _Scope) -> list[Value]:
        """Each op runs in the last stage that is early enough, so that as little as possible passes between stages."""
        cuts = [*(op for op in block if op is not block.last and _is_cut(op)), block.terminator]
        numbers, deadlines = {op: at for at, op in enumerate(cuts)}, defaultdict[object, int](lambda: len(cuts) - 1)
        members, last_use = defaultdict[int, list[Operation]](list), dict[Value, float]()
        for op in reversed(block):
            number = numbers.get(op, deadlines[op])
            for value in op.inputs():
                deadlines[value.owner] = min(deadlines[value.owner], number)
                last_use[value] = max(last_use.get(value, 0), number + 0.5 * (op in numbers))
            if op not in numbers and op.name not in _COPIED:
                members[number].insert(0, op)
        for number, cut in enumerate(cuts):
            results = [x for op in members[number] for x in op.results if last_use.get(x, 0) > number]
            results += [x for x in dict.fromkeys(cut.operands) if _is_copied(x) and x not in scope]
            host.location = cut.location
            if members[number] or results or cut is block.last:
                self._stage(members[number], results, cut, host, scope)
            if cut is not block.last:
                self._cut(cut, host, scope)
        return [scope[value] for value in block.terminator.operands]

    def _stage(self, ops: list[Operation], results: list[Value], cut: Operation, host: Builder, scope: _Scope) -> None:
        name = claim_name(f"{self._name}.stage", self._taken)
        outline = Outline(name, cut.location, _is_copied, private=False)
        for op in ops:
            outline.copy(op)
        returned, sizes = list(map(outline.take, results)), [key for key in scope if isinstance(key, str)]
        for size in sizes:
            outline.function.body.add_argument(TensorType((symbol(size), 0), I8))
        stage, given = outline.finish(returned), [scope[x] for x in outline.arguments] + [scope[x] for x in sizes]
        stage.attributes[EXPORTED_NAMES] = ArrayAttr((StringAttr(name),))
        func.set_argument_attributes(stage, _paths(len(given)))
        func.set_result_attributes(stage, _paths(len(results)))
        self._module.body.append(stage)
        call = host.create("befit.call", given, [BUFFER_VIEW] * len(results), {"name": StringAttr(name)})
        scope.update(zip(results, call.results))

    def _cut(self, op: Operation, host: Builder, scope: _Scope) -> None:
        if op.name == READ_SIZE:
            name = repr(op.integers(FOUND)[0])
            scope[name] = _size(host, name, scope[op.operands[0]])
            return
        if op.name not in ("stablehlo.while", "stablehlo.case", "stablehlo.if"):
            raise op.error("holds an op whose shape depends on data, which only a loop or a branch can")
        outer: list[Value | str] = [
            *(x for x in op.captures() if not _is_copied(x)),
            *(x for x in scope if isinstance(x, str)),
        ]
        state = op.operands if op.name == "stablehlo.while" else ()

        def inside(block: Block, inner: Builder, arguments: Sequence[Value]) -> list[Value]:
            own = _Scope(dict(zip([*block.arguments, *outer], arguments)))
            _note_sizes(op, inner, own, arguments if state else ())
            return self._block(block, inner, own)

        def function_of(block: Block, scalar: Type | None = None) -> SymbolRefAttr:
            def body(inner: Builder, arguments: list[Value]) -> list[Value]:
                return [_scalar(inner, x, scalar) if scalar else x for x in inside(block, inner, arguments)]

            return SymbolRefAttr(func.name_of(self._host_function(op, len(state) + len(outer), body)))

        arguments, blocks = [scope[x] for x in (*state, *outer)], [region.blocks[0] for region in op.regions]
        if state:
            condition: dict[str, Attribute] = {"callee": function_of(blocks[0], I1)}

            def iteration(inner: Builder, given: list[Value]) -> list[Value]:
                following = [*inside(blocks[1], inner, given), *given[len(state) :]]
                return [*following, inner.create("tfrt.call", following, [I1], dict(condition)).result]

            body = SymbolRefAttr(func.name_of(self._host_function(op, len(arguments), iteration)))
            goes_on = host.create("tfrt.call", arguments, [I1], dict(condition)).result
            call = host.create("tfrt.while", [goes_on, *arguments], [BUFFER_VIEW] * len(arguments), {"body_fn": body})
        else:
            branches = ArrayAttr(tuple(map(function_of, blocks[::-1] if op.name == "stablehlo.if" else blocks)))
            operands = [_scalar(host, scope[op.operands[0]], I32), *arguments]
            call = host.create("tfrt.case", operands, [BUFFER_VIEW] * len(op.results), {"branches": branches})
        scope.update(zip(op.results, call.results))
        _note_sizes(op, host, scope, call.results)


def _paths(count: int) -> list[dict[str, Attribute]]:
    return [{INDEX_PATH: ArrayAttr((IntegerAttr(at),))} for at in range(count)]


def _size(host: Builder, name: str, *source: Value, **axis: Attribute) -> Value:
    return host.create("befit.size", source, [BUFFER_VIEW], {"name": StringAttr(name), **axis}).result


def _scalar(host: Builder, array: Value, type: Type) -> Value:
    return host.create("befit.scalar", [array], [type]).result


def _note_sizes(op: Operation, host: Builder, scope: _Scope, arrays: Sequence[Value]) -> None:
    """Those that a loop or a branch changes, from the arrays that have them."""
    for size, at, axis in sizes_found_by(op) if arrays else ():
        scope[repr(size)] = _size(host, repr(size), arrays[at], axis=IntegerAttr(axis))
