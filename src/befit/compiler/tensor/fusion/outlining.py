"""Moving groups of stages into kernel functions, and leaving dispatches in their place."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from befit.compiler.tensor.fusion.groups import Group
from befit.compiler.tensor.fusion.reads import Stage
from befit.compiler.tensor.fusion.scatters import is_worth_fusing
from befit.compiler.tensor.fusion.stages import Partition
from befit.dialects import func
from befit.dialects.flow import KERNELS, ROWS, in_registers
from befit.ir import (
    Block,
    Builder,
    DenseArrayAttr,
    IntegerAttr,
    Module,
    Operation,
    Region,
    StringAttr,
    SymbolRefAttr,
    Value,
)
from befit.ir.core import substitute
from befit.kernels.library import library_ties
from befit.passes.simplify.matching import made_by

_NAMING = ("flow.winograd_output", "flow.winograd_input", "flow.product", "stablehlo.reduce", "stablehlo.gather")


class Kernels:
    """The nested module of kernels. Two kernels with the same ops and types are one."""

    def __init__(self, module: Module) -> None:
        attributes = {"sym_name": StringAttr(KERNELS), "sym_visibility": StringAttr("private")}
        self._table = module.body.append(
            Operation("builtin.module", (), (), dict(attributes), [Region([Block()])])
        ).body
        self._known: dict[Hashable, SymbolRefAttr] = {}
        self._by_name: dict[SymbolRefAttr, Operation] = {}

    def dispatch(self, groups: Sequence[Group], partition: Partition) -> None:
        readers: dict[Value, set[Group | None]] = {root: set() for group in groups for root in group.roots}
        for group in groups:
            for value in (value for stage in group.stages for value in stage.reads):
                readers.get(value, set()).add(group)
        for root in readers:
            if any(user not in partition.fused and user not in partition.stages for user in root.users):
                readers[root].add(None)
        replacements: dict[Value, Value] = {}
        for group in groups:
            results = [root for root in group.roots if readers[root] - {group}]
            replacements.update(zip(results, self._outline(group, results).results))
        for op in (*partition.stages, *partition.fused):
            op.erase()
        substitute(replacements)

    def _outline(self, group: Group, results: list[Value]) -> Operation:
        ordered = {stage: _in_order_of_use(stage) for stage in group.stages}
        ops = [op for stage in group.stages for op in ordered[stage]]
        loaded = {value for stage in group.stages for value in stage.reads}.difference(group.roots)
        operands = list(dict.fromkeys(value for op in ops for value in op.operands if value in loaded))
        main = next((op for name in _NAMING for op in ops if op.name == name), group.place)
        kernel = func.create("", [operand.type for operand in operands], private=True, location=main.location)
        builder = Builder(kernel.body, location=main.location)
        stored: dict[Value, Value] = dict(zip(operands, kernel.body.arguments))
        for nest in group.nests:
            values = dict(stored)
            for op in dict.fromkeys(op for stage in nest for op in ordered[stage]):
                if op.name == "flow.stage":
                    values[op.result] = values[op.operands[0]]
                else:
                    builder.insert(op.clone(values))
            later = {x for stage in group.stages if stage not in nest for x in stage.reads}
            kept = [root for stage in nest for root in stage.roots if root in results or root in later]
            stage_op = builder.create("flow.stage", [values[root] for root in kept], [root.type for root in kept])
            stored.update(zip(kept, stage_op.results))
        func.return_(builder, [stored[root] for root in results])
        if len(group.nests) > 1:
            kernel.attributes[ROWS] = IntegerAttr(group.rows)
        is_update = group.place.name == "stablehlo.dynamic_update_slice"
        ties = [operands.index(group.place.operands[0])] if is_update else _state_ties(group, operands, results)
        return self._call(kernel, main, operands, ties, Builder(_block_of(group.place), group.place, main.location))

    def dispatch_alone(self, op: Operation) -> None:
        """A library op is a kernel by itself."""
        if op.captures():
            raise op.error("has a region that uses a value from outside, which is not supported")
        feeder = self._feeder(op)
        operands = [*op.operands[:-1], *feeder.operands] if feeder else list(op.operands)
        kernel = func.create("", [operand.type for operand in operands], private=True, location=op.location)
        arguments, builder = list[Value](kernel.body.arguments), Builder(kernel.body, location=op.location)
        if feeder:
            body, kept = self._kernel_of(feeder).body, len(op.operands) - 1
            values: dict[Value, Value] = dict(zip(body.arguments, arguments[kept:]))
            *ops, stage, _ = body
            for inner in ops:
                builder.insert(inner.clone(values))
            arguments[kept:] = [values[stage.operands[0]]]
        copy = builder.insert(op.clone())
        copy.set_operands(arguments)
        func.return_(builder, copy.results)
        op.replace(self._call(kernel, op, operands, library_ties(op), Builder.ahead_of(op)).results)
        if feeder:
            feeder.erase()

    def _feeder(self, op: Operation) -> Operation | None:
        """The dispatch whose work a scatter takes over."""
        feeder = made_by(op.operands[-1], "flow.dispatch") if op.name == "stablehlo.scatter" else None
        if not feeder or feeder.parent is not op.parent or len(feeder.results) > 1:
            return None
        *ops, last, _ = self._kernel_of(feeder).body
        return feeder if last.name == "flow.stage" and is_worth_fusing(op, ops, feeder.operands) else None

    def _kernel_of(self, dispatch: Operation) -> Operation:
        return self._by_name[dispatch.get("kernel", SymbolRefAttr)]

    def erase_unused(self, functions: Iterable[Operation]) -> None:
        used = {self._kernel_of(op) for function in functions for op in function.walk() if op.name == "flow.dispatch"}
        for kernel in set(self._table) - used:
            kernel.erase()

    def _call(
        self, kernel: Operation, main: Operation, operands: list[Value], ties: list[int], builder: Builder
    ) -> Operation:
        func.retype(kernel)
        kernel.attributes["tied_operands"] = tied = DenseArrayAttr.of(ties)
        key = _fingerprint(kernel, {})
        if key not in self._known:
            name = f"{_stem(main)}_{len(self._known)}"
            self._known[key] = SymbolRefAttr(KERNELS, (name,))
            kernel.attributes["sym_name"] = StringAttr(name)
            self._by_name[self._known[key]] = self._table.append(kernel)
        attributes = {"kernel": self._known[key], "tied_operands": tied}
        return builder.create("flow.dispatch", operands, func.type_of(kernel).results, attributes)


def _state_ties(group: Group, operands: list[Value], results: list[Value]) -> list[int]:
    """A loop's state is updated in place if nothing else reads it, and each element only where it is written."""
    block, ops = _block_of(group.place), {op for stage in group.stages for op in stage.ops}
    loop, ties = block.parent_op, [-1] * len(results)
    if not loop or loop.name != "stablehlo.while" or block is loop.body or len(group.nests) > 1:
        return ties
    for old, new in zip(block.arguments, block.terminator.operands):
        reads = [read for stage in group.stages for read in stage.reads.get(old, ())]
        is_alone = reads and old.users.keys() <= ops and not any(read.path for read in reads)
        if new in results and is_alone and not in_registers(old.type) and not any(x.anchor for x in group.stages):
            ties[results.index(new)] = operands.index(old)
    return ties


def _stem(main: Operation) -> str:
    """What a kernel is named for: its main op, or the routine that it calls, such as `sgesdd`."""
    return main.string("call_target_name", main.name.partition(".")[2]).removeprefix("lapack_").removesuffix("_ffi")


def _in_order_of_use(stage: Stage) -> list[Operation]:
    """An order that depends on the expression alone, so that equal stages give equal kernels."""
    waiting, ordered = set(stage.ops), list[Operation]()

    def visit(value: Value) -> None:
        if (op := value.producer) in waiting:
            waiting.remove(op)
            for operand in op.operands:
                visit(operand)
            ordered.append(op)

    visit(stage.roots[0])
    return ordered


def _block_of(op: Operation) -> Block:
    assert op.parent
    return op.parent


def _fingerprint(op: Operation, numbers: dict[Value, int]) -> Hashable:
    """All of an op but its location."""

    def defined(values: Sequence[Value]) -> Hashable:
        return tuple((numbers.setdefault(value, len(numbers)), value.type) for value in values)

    if any(operand not in numbers for operand in op.operands):
        raise op.error("is in a reduction's body and uses a value from outside it, which is not supported")
    blocks = (block for region in op.regions for block in region.blocks)
    inside = tuple((defined(block.arguments), *(_fingerprint(inner, numbers) for inner in block)) for block in blocks)
    return op.name, defined(op.operands), frozenset(op.attributes.items()), inside, defined(op.results)
