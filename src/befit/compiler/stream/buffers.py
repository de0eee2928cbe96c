"""From tensors to buffers, in the way that is plainly right.

Every tensor in memory gets a buffer of its own, and so does every piece of loop state and every result of a branch.
Whatever could share storage is a copy for now: a slice, the old value under an update, a yield, a return.
`copies.py` removes those that are needless.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from befit.compiler.stream.constants import Pool
from befit.compiler.stream.indices import Indices
from befit.dialects import flow, func, stream
from befit.dialects.stream import RESOURCE, Access, Range
from befit.ir import (
    I1,
    INDEX,
    UI8,
    UNIT,
    Attribute,
    Block,
    Builder,
    DenseArrayAttr,
    DenseElementsAttr,
    IntegerAttr,
    Operation,
    Region,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    Type,
    Value,
)
from befit.ir.dtypes import tensor_bytes
from befit.machine import Machine
from befit.passes.simplify.matching import integer_of
from befit.runtime.convention import Buffer
from befit.sizes import is_open, smallest, typical

_POOLED_SPLAT_BYTES = 4096
"""A larger splat is filled in at run time, so that it does not swell the file."""


@dataclass
class Function:
    """A function on buffers.

    It takes the weights, the derived constants and its arena, then a resource for each argument and each result in
    memory, then the arguments in registers. It returns the results in registers. For an entry, all are in memory.
    """

    op: Operation
    indices: Indices
    sizes: dict[Value, int] = field(default_factory=dict)
    """The bytes in each buffer: the parameters, the constants and the allocations."""
    inputs: dict[int, Value] = field(default_factory=dict)
    """The buffers of the original arguments, by position."""
    outputs: dict[int, Value] = field(default_factory=dict)
    tied: dict[int, int] = field(default_factory=dict)
    """For each output that the caller must fill with an input, that input. The function updates it in place."""
    in_place: dict[int, int] = field(default_factory=dict)
    """The same, where the function does the filling itself, unless the caller has passed one buffer for both."""
    arena_size: int = 0


def bufferize(
    source: Operation,
    name: str,
    is_entry: bool,
    callees: Mapping[str, Function],
    weights: Pool,
    derived: Pool,
    machine: Machine,
) -> Function:
    return _Bufferizer(source, name, callees, weights, derived, machine).convert(is_entry)


def _notes(op: Operation) -> dict[str, Attribute]:
    return {name: op.attributes[name] for name in (flow.SOURCE, flow.OBSTACLE) if name in op.attributes}


def _is_empty(type: Type) -> bool:
    return isinstance(type, TensorType) and type.size == 0


def _in_memory(type: Type) -> bool:
    return not _is_empty(type) and not flow.in_registers(type)


def _registers(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if stream.stays_in_registers(value.type)]


def _memory(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if _in_memory(value.type)]


def _bytes(value: Value) -> int:
    return tensor_bytes(value.tensor)


class _Bufferizer:
    def __init__(
        self,
        source: Operation,
        name: str,
        callees: Mapping[str, Function],
        weights: Pool,
        derived: Pool,
        machine: Machine,
    ) -> None:
        self.machine = machine
        self.source, self.callees, self.weights, self.derived = source, callees, weights, derived
        op = func.create(name, [RESOURCE] * len(Buffer), location=source.location)
        self.function = Function(op, Indices(op.body))
        self.index, self.sizes = self.function.indices.constant, self.function.sizes
        self.builder = Builder(op.body, location=source.location)
        self.registers: dict[Value, Value] = {}
        self.buffers: dict[Value, Value] = {}
        self.uniform: dict[Value, DenseElementsAttr | None] = {}
        """Buffers that hold one repeated element, or nothing at all, so that a copy need not read them."""

    def convert(self, is_entry: bool) -> Function:
        function, block = self.function, self.source.body
        returned = block.terminator.operands
        for index, argument in enumerate(block.arguments):
            if is_entry or _in_memory(argument.type):
                function.inputs[index] = self._parameter(_bytes(argument))
        for index, value in enumerate(returned):
            if is_entry or _in_memory(value.type):
                function.outputs[index] = self._parameter(_bytes(value))
        if not is_entry:
            function.op.attributes["sym_visibility"] = StringAttr("private")
            self.registers |= {
                value: function.op.body.add_argument(value.type) for value in _registers(block.arguments)
            }
        self._convert_body(block)
        for index, output in function.outputs.items():
            if _in_memory(returned[index].type):
                self._put(returned[index], output, self.index(0))
        func.return_(self.builder, [] if is_entry else self._in_registers(returned))
        func.retype(function.op)
        for buffer in self.uniform:
            if len(buffer.users) == 1:
                next(iter(buffer.users)).erase()
        return function

    def _convert_body(self, block: Block) -> None:
        """Load each small argument at its first use, and store each small result at once, so few registers are live."""
        unread = {block.arguments[index]: buffer for index, buffer in self.function.inputs.items()}
        unwritten: dict[Value, list[Value]] = {}
        for index, output in self.function.outputs.items():
            unwritten.setdefault(block.terminator.operands[index], []).append(output)
        for op in block:
            for value in op.inputs():
                if value in unread:
                    self._define(value, unread.pop(value))
            self._convert_op(op)
            for value in _registers(op.operands if op is block.last else op.results):
                for output in unwritten.pop(value, ()):
                    self._put(value, output, self.index(0))

    def _convert_op(self, op: Operation) -> None:
        self.builder.location = op.location
        match op.name:
            case _ if op.next is None:  # the terminator
                pass
            case "stablehlo.while":
                self._loop(op)
            case "stablehlo.case":
                self._branch(op)
            case "func.call":
                self._call(op)
            case "flow.ensemble":
                self._ensemble(op)
            case "flow.dispatch":
                self._dispatch(op)
            case _ if all(_is_empty(result.type) for result in op.results):
                pass
            case "stablehlo.constant":
                self._constant(op)
            case _ if len(_registers(op.operands + op.results)) == len(op.operands + op.results):
                self.builder.insert(op.clone(self.registers))
            case "flow.tensor.empty":
                self._uniform(op.result, None)
            case "flow.tensor.slice":
                self._slice(op)
            case "flow.tensor.update":
                self._update(op)
            case _:
                raise op.error("works on tensors in memory, but is in no kernel")

    def _constant(self, op: Operation) -> None:
        constant = op.get("value", DenseElementsAttr)
        size = tensor_bytes(constant.type)
        if flow.in_registers(op.result.type):
            self.builder.insert(op.clone(self.registers))
        elif constant.is_splat and (is_open(size) or size > _POOLED_SPLAT_BYTES):
            self._uniform(op.result, constant)
        else:
            slot, offset = Buffer.WEIGHTS, self.weights.find(constant)
            if offset is None:
                slot, offset = Buffer.DERIVED_CONSTANTS, self.derived.add(constant)
            view = self.function.indices.subview(self.builder, self.function.op.body.arguments[slot], offset, size)
            self.buffers[op.result], self.sizes[view] = view, size

    def _uniform(self, value: Value, splat: DenseElementsAttr | None) -> None:
        """Fill a buffer with a splat once, ahead of all loops. It is dropped again if nothing reads it."""
        inner, self.builder = self.builder, Builder(self.function.op.body, location=self.builder.location)
        buffer = self.buffers[value] = self._allocate(_bytes(value))
        self._fill(self._whole(buffer, Access.WRITE), splat)
        self.builder, self.uniform[buffer] = inner, splat

    def _slice(self, op: Operation) -> None:
        source, size = self._buffer(op.operands[0]), _bytes(op.result)
        if size == self.sizes[source]:
            self._define(op.result, source)
            return
        part = Range(source, self._offset(op.operands[1]), size, Access.READ)
        if flow.in_registers(op.result.type):
            self._read(part, op.result)
        else:
            self.buffers[op.result] = self._allocate(size)
            stream.command(self.builder, "stream.copy", [part, self._whole(self.buffers[op.result], Access.WRITE)])

    def _update(self, op: Operation) -> None:
        target, offset, update = op.operands
        if _bytes(update) == _bytes(target):
            self._define(op.result, self._buffer(update))
            return
        result = self._clone(target)
        self._put(update, result, self._offset(offset))
        self._define(op.result, result)

    def _dispatch(self, op: Operation) -> None:
        tied = dict(zip(op.results, flow.tied_operands(op)))
        updated = {tied[result]: result for result in _memory(op.results) if tied[result] >= 0}
        ranges = []
        for index, operand in enumerate(op.operands):
            if index in updated:
                self.buffers[updated[index]] = self._clone(operand)
                ranges.append(self._whole(self.buffers[updated[index]], Access.UPDATE))
            elif _in_memory(operand.type):
                ranges.append(self._whole(self.buffers[operand], Access.READ))
        ranges += [self._fresh(result) for result in _memory(op.results) if tied[result] < 0]
        self._run("stream.dispatch", op, ranges, kernel=op.attributes["kernel"])

    def _call(self, op: Operation) -> None:
        callee = self.callees[op.get("callee", SymbolRefAttr).root]
        inputs = {index: self.buffers[op.operands[index]] for index in callee.inputs}
        outputs = []
        for index in callee.outputs:
            if (tied := callee.tied.get(index)) is None:
                outputs.append(self._fresh(op.results[index]))
            else:
                inputs[tied] = self.buffers[op.results[index]] = self._clone(op.operands[tied])
                outputs.append(self._whole(inputs[tied], Access.UPDATE))
        arena = self._whole(self._allocate(callee.arena_size), Access.WRITE)
        ranges = [arena, *(self._whole(buffer, Access.READ) for buffer in inputs.values()), *outputs]
        self._run("stream.invoke", op, ranges, callee=SymbolRefAttr(func.name_of(callee.op)))

    def _ensemble(self, op: Operation) -> None:
        callee = self.callees[op.get("callee", SymbolRefAttr).root]
        members = op.integer("members")
        own = op.integer("own")
        size, (stacked, most_arenas, arenas_bytes) = callee.arena_size, self.machine.member_limits
        slots = 0
        if is_open(size) or size > stacked:
            slots = smallest(members // op.integer("tile"), min(max(arenas_bytes // typical(size), 1), most_arenas))
        inputs = [self._allocate(0) if _is_empty(x.type) else self._buffer(x) for x in op.operands]
        outputs = [self._allocate(_bytes(x)) for x in op.results]
        ranges = [
            self._whole(x, Access.READ if x in inputs else Access.WRITE)
            for x in (self._allocate(slots * size), *inputs, *outputs)
        ]
        pitches = [
            _bytes(x) // members * (not own <= at < len(inputs)) for at, x in enumerate(op.operands + op.results)
        ]
        attributes = {name: op.attributes[name] for name in ("callee", "members", "tile")} | _notes(op)
        attributes |= {"pitches": DenseArrayAttr.of(pitches), "arena": IntegerAttr(size), "slots": IntegerAttr(slots)}
        stream.command(self.builder, "stream.ensemble", ranges, (), (), **attributes)
        for result, buffer in zip(op.results, outputs):
            self._define(result, buffer)

    def _run(self, name: str, op: Operation, ranges: Sequence[Range], **attributes: Attribute) -> None:
        results = _registers(op.results)
        types = [result.type for result in results]
        run = stream.command(self.builder, name, ranges, self._in_registers(op.operands), types, **attributes)
        self.registers.update(zip(results, run.results))

    def _loop(self, op: Operation) -> None:
        condition, body = (region.blocks[0] for region in op.regions)
        outer, initial = self.builder, _memory(op.operands)
        state = [self._clone(value) for value in initial]
        types = [value.type for value in _registers(op.operands)]

        before = self._enter(condition, Block(types), state)
        proceed = self._scalar(condition.terminator.operands[0], I1)
        self.builder.create("scf.condition", [proceed, *before.arguments])

        after = self._enter(body, Block(types), state)
        following = self._assign(state, _memory(body.terminator.operands))
        self.builder.create("scf.yield", self._in_registers(body.terminator.operands))

        self.builder = outer
        loop = outer.create(
            "scf.while", self._in_registers(op.operands), types, _notes(op), [Region([before]), Region([after])]
        )
        self.registers.update(zip(_registers(op.results), loop.results))
        for result, value, buffer, new in zip(_memory(op.results), initial, state, following):
            self.buffers[result] = self._share(buffer, self.buffers[value]) if new is buffer else buffer

    def _assign(self, state: Sequence[Value], values: Sequence[Value]) -> list[Value]:
        """Copy to all of a loop's state at once. Gives the buffers that were copied from."""
        sources, overwritten = [self.buffers[value] for value in values], set(state)
        for index, (source, buffer) in enumerate(zip(sources, state)):
            if source is not buffer and source in overwritten:
                sources[index] = self._clone(values[index])
        for source, buffer in zip(sources, state):
            if source is not buffer:
                self._copy(source, self._whole(buffer, Access.WRITE))
        return sources

    def _share(self, state: Value, initial: Value) -> Value:
        """State that the loop never changes is its initial value."""
        next(iter(state.users)).erase()
        state.replace_uses(initial)
        return initial

    def _branch(self, op: Operation) -> None:
        outer, selector = self.builder, self._scalar(op.operands[0], INDEX)
        results = [self._fresh(result).resource for result in _memory(op.results)]
        regions = []
        for region in op.regions:
            regions.append(Region([self._enter(region.blocks[0], Block(), [])]))
            values = region.blocks[0].terminator.operands
            self._assign(results, _memory(values))
            self.builder.create("scf.yield", self._in_registers(values))
        self.builder, in_registers = outer, _registers(op.results)
        cases: dict[str, Attribute] = {"cases": DenseArrayAttr.of(range(len(regions) - 1))}
        types = [result.type for result in in_registers]
        switch = outer.create("scf.index_switch", [selector], types, cases, [regions[-1], *regions[:-1]])
        self.registers.update(zip(in_registers, switch.results))

    def _enter(self, source: Block, block: Block, buffers: Sequence[Value]) -> Block:
        self.registers.update(zip(_registers(source.arguments), block.arguments))
        self.buffers.update(zip(_memory(source.arguments), buffers))
        self.builder = Builder(block, location=self.builder.location)
        for op in source:
            self._convert_op(op)
        return block

    def _parameter(self, size: int) -> Value:
        parameter = self.function.op.body.add_argument(RESOURCE)
        self.sizes[parameter] = size
        return parameter

    def _allocate(self, size: int) -> Value:
        buffer = self.builder.create("stream.resource.alloc", [self.index(size)], [RESOURCE], {"uninitialized": UNIT})
        self.sizes[buffer.result] = size
        return buffer.result

    def _fresh(self, value: Value) -> Range:
        self.buffers[value] = self._allocate(_bytes(value))
        return self._whole(self.buffers[value], Access.WRITE)

    def _whole(self, buffer: Value, access: Access) -> Range:
        return Range(buffer, self.index(0), self.sizes[buffer], access)

    def _buffer(self, value: Value) -> Value:
        return self.buffers[value] if _in_memory(value.type) else self._clone(value)

    def _clone(self, value: Value) -> Value:
        buffer = self._allocate(_bytes(value))
        self._put(value, buffer, self.index(0))
        return buffer

    def _define(self, value: Value, buffer: Value) -> None:
        if _in_memory(value.type):
            self.buffers[value] = buffer
        elif not _is_empty(value.type):
            self._read(self._whole(buffer, Access.READ), value)

    def _read(self, source: Range, value: Value) -> None:
        self.registers[value] = stream.command(self.builder, "stream.read", [source], (), [value.type]).result

    def _put(self, value: Value, buffer: Value, offset: Value) -> None:
        target = Range(buffer, offset, _bytes(value), Access.WRITE)
        if _in_memory(value.type):
            self._copy(self.buffers[value], target)
        else:
            stream.command(self.builder, "stream.write", [target], [self.registers[value]])

    def _copy(self, source: Value, target: Range) -> None:
        if source in self.uniform:
            self._fill(target, self.uniform[source])
        else:
            stream.command(self.builder, "stream.copy", [self._whole(source, Access.READ), target])

    def _fill(self, target: Range, splat: DenseElementsAttr | None) -> None:
        if splat is None:
            stream.command(self.builder, "stream.discard", [target])
        else:
            stream.command(self.builder, "stream.fill", [target], pattern=DenseArrayAttr.of(splat.data, UI8))

    def _in_registers(self, values: Iterable[Value]) -> list[Value]:
        return [self.registers[value] for value in _registers(values)]

    def _scalar(self, value: Value, type: Type) -> Value:
        return self.builder.create("stream.scalar", [self.registers[value]], [type]).result

    def _offset(self, value: Value) -> Value:
        return self._scalar(value, INDEX) if (known := integer_of(value)) is None else self.index(known)
