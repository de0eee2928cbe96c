"""The native code between kernels: loops, branches, calls, copies and the arithmetic on tensors in registers.

A resource is a pointer. A function takes the context, its parameters, and a slot for each result, and returns a
`Status`, so that a cancelled loop unwinds all the way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from befit.codegen import arithmetic
from befit.codegen.ensembles import emit_ensemble
from befit.codegen.host_calls import emit_host_call
from befit.codegen.llvm import Function, Register, Unit, Variable, vector_type
from befit.codegen.registers import emit_register_op
from befit.codegen.target import Target
from befit.codegen.timers import Timers
from befit.dialects import flow, func, stream
from befit.dialects.stablehlo.host_calls import is_host_call
from befit.ir import I1, INDEX, Block, Operation, TensorType, Type, Value
from befit.ir.dtypes import tensor_bytes
from befit.ir.symbols import Symbols, is_public
from befit.runtime.convention import ALIGNMENT, Buffer, Context, Status
from befit.sizes import is_open

_MOST_PARAMETERS = 64
"""An entry loads further buffers from the table at each use. LLVM's time grows with the square of the parameters."""

_OPS_TO_A_BLOCK = 500
"""It also grows with the square of a basic block's length. A look at the flag that cancels a call ends a block."""


class Linkage:
    """Names functions and kernels as they are first mentioned."""

    def __init__(self, symbols: Symbols, timers: Timers | None = None) -> None:
        self.symbols, self.timers = symbols, timers
        self.functions: dict[Operation, str] = {}
        self.kernels: dict[Operation, str] = {}
        self.loop_depths: dict[Operation, list[int]] = {}
        """For each kernel, how deep in loops each of its dispatches lies."""

    def function(self, op: Operation) -> str:
        return self.functions.setdefault(op, f"function{len(self.functions)}")

    def mentioned(self) -> Iterator[Operation]:
        """The functions, with those that are first mentioned along the way."""
        done = 0
        while pending := list(self.functions)[done:]:
            done += len(pending)
            yield from pending

    def entry(self, op: Operation) -> str:
        return f"enter_{self.function(op)}"

    def kernel(self, op: Operation, loop_depth: int) -> str:
        self.loop_depths.setdefault(op, []).append(loop_depth)
        return self.kernels.setdefault(op, f"kernel{len(self.kernels)}")


def emit_entry(unit: Unit, function: Operation, linkage: Linkage, exported: bool = True) -> str:
    """Define the symbol that the runtime calls. It passes each buffer in the table as an argument."""
    body = linkage.function(function)
    code = unit.function(linkage.entry(function), ["ptr", "ptr"], "i32", exported)
    context, table = code.arguments
    buffers = [table.word(argument.index) for argument in function.body.arguments[:_MOST_PARAMETERS]]
    code.finish(code.call(body, [context, *buffers, table], "i32"))
    return code.name


def emit_function(
    unit: Unit, target: Target, function: Operation, linkage: Linkage, kind: Callable[..., Driver] | None = None
) -> None:
    arguments, results = function.body.arguments, func.type_of(function).results
    parameters = [vector_type(*_layout(argument.type)) for argument in arguments]
    if is_public(function):
        # Arguments may overlap one another, but `noalias` promises nothing about memory that is only read.
        arguments = arguments[:_MOST_PARAMETERS]
        parameters = [f"ptr noalias align {ALIGNMENT if each.index < len(Buffer) else 1}" for each in arguments]
        parameters.append("ptr noalias")  # the table
    slots, is_tile = ["ptr noalias"] * len(results), is_public(function) and flow.ENTRY not in function.attributes
    code = unit.function(linkage.function(function), ["ptr", *parameters, *slots], "i32", attributes="noinline")
    driver = (kind or Driver)(code, target, linkage, None if is_tile else linkage.timers)
    given = (x.shuffle(range(_layout(argument.type)[1])) for x, argument in zip(code.arguments[1:], arguments))
    returned = driver.run(function.body, given)
    for slot, value in zip(code.arguments[1 + len(arguments) :], returned):
        slot.store(value.whole)
    code.finish(code.constant("i32", Status.DONE))


def _layout(type: Type) -> tuple[str, int]:
    """The scalar type and the lanes of the register that holds a value."""
    if isinstance(type, TensorType):
        return arithmetic.register_scalar(type.element), type.size
    return "i64" if type is INDEX else "i1" if type is I1 else "ptr", 1


def _load(address: Register, type: TensorType) -> Register:
    return arithmetic.from_memory(address.load(arithmetic.memory_scalar(type.element), type.size), type.element)


class _Values(dict[Value, Register]):
    """The registers of a function's values. The only ones missing are buffers that an entry left in its table."""

    def __init__(self, code: Function) -> None:
        self._table = code.arguments[-1]

    def __missing__(self, argument: Value) -> Register:
        return self._table.word(argument.index)


class Driver:
    """Its public methods are what differs on a GPU."""

    def __init__(self, code: Function, target: Target, linkage: Linkage, timers: Timers | None) -> None:
        self.code, self.target, self.linkage, self.timers = code, target, linkage, timers
        self.context = code.arguments[0]
        self.cancelled = self.context.word(Context.CANCELLED)
        self.values = _Values(code)
        self.loop_depth = 0
        self.slots: list[Register] = []
        """Those of the op being emitted."""

    def run(self, block: Block, arguments: Iterable[Register]) -> list[Register]:
        """Emit a block. Gives the operands of its terminator."""
        self.values.update(zip(block.arguments, arguments))
        for number, op in enumerate(block, 1):
            if number % _OPS_TO_A_BLOCK == 0 and not self.loop_depth:
                self.leave_if_cancelled()
            if op.name in stream.COMMANDS:
                self.values.update(zip(op.results, self._command(op)))
            elif op is not block.last:
                self.values.update(zip(op.results, self._emit(op, [self.values[value] for value in op.operands])))
            while self.slots:  # so that a long function's slots share the stack
                self._mark_lifetime("end", self.slots.pop())
        return [self.values[value] for value in block.terminator.operands]

    def _emit(self, op: Operation, operands: list[Register]) -> Sequence[Register]:
        code = self.code
        match op.name:
            case "arith.constant" | "flow.size":
                return [code.index(op.integer("value"))]
            case "arith.addi":
                return [operands[0] + operands[1]]
            case "stream.scalar":
                return [operands[0].resize(_layout(op.result.type)[0])]
            case "stream.resource.size":  # it feeds only the sizes of subviews, which a pointer has no use for
                return [code.undefined("i64")]
            case "stream.resource.subview":
                return [operands[0].offset(operands[2])]
            case "scf.while":
                return self._loop(op, operands)
            case "scf.index_switch":
                return self._switch(op, operands[0])
            case "func.call":
                return self._call(op, operands)
            case "flow.tensor.empty":
                scalar, lanes = _layout(op.result.type)
                return [code.constant(scalar, 0, lanes)]
            case "flow.tensor.slice":
                return [_load(self.spill(op.operands[0]).offset(operands[1]), op.result.tensor)]
            case "flow.tensor.update":
                slot = self.spill(op.operands[0])
                self._store(op.operands[2], slot.offset(operands[1]))
                return [_load(slot, op.result.tensor)]
        return emit_register_op(code, op, operands, self.target)

    def _command(self, op: Operation) -> Sequence[Register]:
        ranges = stream.ranges_of(op)
        addresses = [self.values[range.resource].offset(self.values[range.offset]) for range in ranges]
        match op.name:
            case "stream.dispatch":
                return self._dispatch(op, addresses)
            case "stream.ensemble":
                self.ensemble(op, addresses)
            case "stream.read":
                return [self.read(addresses[0], op.result.tensor)]
            case "stream.write":
                self.write(stream.values_of(op)[0], addresses[0])
            case "stream.fill":
                self.fill(op, addresses[0], ranges[0].length, bytes(op.integers("pattern")))
            case "stream.copy" if "unless_same" in op.attributes:
                with self.code.when(addresses[0].compare("ne", addresses[1])):
                    self.copy(addresses[0], addresses[1], ranges[0].length)
            case "stream.copy":
                self.copy(addresses[0], addresses[1], ranges[0].length)
            case _:
                raise op.error("must be gone before code is generated")
        return []

    def _dispatch(self, op: Operation, addresses: list[Register]) -> list[Register]:
        kernel = self.linkage.symbols.callee(op, "kernel")
        signature, in_memory, in_registers = func.type_of(kernel), iter(addresses), iter(stream.values_of(op))

        is_for_host = kernel.body.first is not None and is_host_call(kernel.body.first)

        def pointer(type: Type, is_operand: bool) -> Register:
            assert isinstance(type, TensorType)
            if type.size == 0:
                return self.code.constant("ptr", 0)
            if not flow.in_registers(type):
                return next(in_memory)
            slot = self.slot(tensor_bytes(type)) if is_for_host else self.kernel_slot(op, type)
            if is_operand:
                (self._store if is_for_host else self.write)(next(in_registers), slot)
            return slot

        pointers = [pointer(type, is_operand=True) for type in signature.inputs]
        ties = zip(signature.results, flow.tied_operands(kernel), strict=True)
        results = [pointers[tied] if tied >= 0 else pointer(type, is_operand=False) for type, tied in ties]
        slots = [slot for slot, type in zip(results, signature.results) if stream.stays_in_registers(type)]
        if kernel.body.first and is_for_host:
            status = emit_host_call(self.context, kernel.body.first, pointers, results)
            self.leave_if(status.compare("ne", Status.DONE), status)
        else:
            self.call_kernel(op, kernel, [*pointers, *results])
        return [(_load if is_for_host else self.read)(slot, result.tensor) for slot, result in zip(slots, op.results)]

    def read(self, address: Register, type: TensorType) -> Register:
        return _load(address, type)

    def write(self, value: Value, address: Register) -> None:
        self._store(value, address)

    def kernel_slot(self, op: Operation, type: TensorType) -> Register:
        """Where a tensor in registers passes to a kernel, or back."""
        return self.slot(tensor_bytes(type))

    def call_kernel(self, op: Operation, kernel: Operation, pointers: list[Register]) -> None:
        self._timed((op, kernel), self.linkage.kernel(kernel, self.loop_depth), *pointers)

    def ensemble(self, op: Operation, addresses: list[Register]) -> None:
        tile, pools = self.linkage.symbols.callee(op), [self.values[x] for x in stream.values_of(op)]
        self._timed((op, tile), *emit_ensemble(self.code, op, self.linkage.entry(tile), pools + addresses))
        self.leave_if_cancelled()

    def _timed(self, site: tuple[Operation, Operation], symbol: str, *pointers: Register) -> None:
        if self.timers:
            self.timers.call(site, symbol, self.context, *pointers)
        else:
            self.code.call(symbol, [self.context, *pointers], "void")

    def leave_if_cancelled(self) -> None:
        flag = self.code.value(f"load volatile i32, {self.cancelled}, align 4", "i32")
        self.leave_if(flag.compare("ne", 0), self.code.constant("i32", Status.CANCELLED))

    def copy(self, source: Register, target: Register, length: int) -> None:
        code = self.code
        code.call("llvm.memcpy.p0.p0.i64", [target, source, code.index(length), code.constant("i1", 0)], "void")

    def fill(self, op: Operation, target: Register, length: int, pattern: bytes) -> None:
        code = self.code
        if len(set(pattern)) == 1:
            target.fill(pattern[0], length)
            return
        line = list(pattern * (ALIGNMENT // len(pattern)))
        rest = length % len(line)
        with code.loop(0, length - rest, len(line)) as offset:
            target.offset(offset).store(code.constants("i8", line))
        if is_open(rest):
            with code.loop(length - rest, length, len(pattern)) as offset:
                target.offset(offset).store(code.constants("i8", list(pattern)))
        elif rest:
            target.offset(length - rest).store(code.constants("i8", line[:rest]))

    def _loop(self, op: Operation, initial: list[Register]) -> list[Register]:
        code, state = self.code, [self.code.variable(register) for register in initial]
        self.loop_depth += 1
        with code.forever() as after:
            proceed, *current = self.run(op.body, [variable.get() for variable in state])
            code.exit_if(~proceed, after)
            following = self.run(op.regions[1].blocks[0], current)
            for variable, register in zip(state, following):
                variable.set(register)
            self.leave_if_cancelled()
        self.loop_depth -= 1
        return current

    def _switch(self, op: Operation, selector: Register) -> list[Register]:
        code = self.code
        results = [Variable(code, *_layout(result.type)) for result in op.results]
        labels, after = [code.label() for _ in op.regions], code.label()
        cases = " ".join(f"i64 {case}, label %{label}" for case, label in zip(op.integers("cases"), labels[1:]))
        code.emit(f"switch {selector}, label %{labels[0]} [{cases}]")
        for label, region in zip(labels, op.regions):
            code.place(label)
            for variable, register in zip(results, self.run(region.blocks[0], ())):
                variable.set(register)
            code.jump(after)
        code.place(after)
        return [variable.get() for variable in results]

    def _call(self, op: Operation, operands: list[Register]) -> list[Register]:
        results = [Variable(self.code, *_layout(result.type)) for result in op.results]
        symbol = self.linkage.function(self.linkage.symbols.callee(op))
        status = self.code.call(symbol, [self.context, *operands, *(result.slot for result in results)], "i32")
        self.leave_if(status.compare("ne", Status.DONE), status)
        return [result.get() for result in results]

    def leave_if(self, condition: Register, status: Register) -> None:
        with self.code.when(condition, rarely=True):
            self.code.leave(status)

    def slot(self, size: int) -> Register:
        self.slots.append(self.code.stack_bytes(size, align=16))
        self._mark_lifetime("start", self.slots[-1])
        return self.slots[-1]

    def _mark_lifetime(self, event: str, slot: Register) -> None:
        """The size, -1 for the whole slot, is for LLVM 20. LLVM 22 has no such operand, and drops it as it reads."""
        self.code.call(f"llvm.lifetime.{event}.p0", [self.code.index(-1), slot], "void")

    def spill(self, value: Value) -> Register:
        slot = self.slot(tensor_bytes(value.tensor))
        self._store(value, slot)
        return slot

    def _store(self, value: Value, address: Register) -> None:
        address.store(arithmetic.to_memory(self.values[value], value.element))
