"""A small interpreter of resources, for checking that a rewrite keeps the bytes that a program reads and writes."""

import itertools
from typing import NamedTuple

import numpy as np

from befit.dialects import flow, func, stream
from befit.ir import DenseElementsAttr
from befit.ir.dtypes import dtype_of
from befit.ir.symbols import Symbols, symbols_of


class View(NamedTuple):
    memory: int | str
    offset: int
    length: int


_ARITHMETIC = {
    "arith.addi": lambda a, b: a + b,
    "arith.subi": lambda a, b: a - b,
    "arith.select": lambda condition, a, b: a if condition else b,
    "stablehlo.add": lambda a, b: a + b,
    "stablehlo.multiply": lambda a, b: a * b,
    "stablehlo.remainder": lambda a, b: np.fmod(a, b),
    "stablehlo.and": lambda a, b: a & b,
    "stablehlo.compare": lambda a, b: a < b,
    "arith.index_cast": int,
    "stream.scalar": int,
    "stream.resource.size": lambda view: view.length,
    "util.buffer.size": lambda view: view.length,
}


def as_bytes(array):
    return np.frombuffer(np.ascontiguousarray(array).tobytes(), np.uint8)


def as_tensor(data, type):
    dtype = dtype_of(type.element)
    return np.frombuffer(bytes(data[: type.size * dtype.itemsize]), dtype).reshape(type.shape)


class Machine:
    """Runs tensor programs and stream programs alike. `trace` lists what an observer of memory would see."""

    def __init__(self, module, run_kernel=None):
        self.module, self.symbols, self.run_kernel = module, Symbols(module), run_kernel
        self.memories, self.trace, self.copied, self.allocations = {}, [], 0, itertools.count()
        self.globals = {}
        for name, op in symbols_of(module).items():
            if op.name == "util.global":
                initial = op.attributes.get("initial_value")
                is_buffer = str(op.attributes["type"].value).startswith("!")
                self.globals[name] = (
                    self.allocate(bytes(64), name) if is_buffer and initial else getattr(initial, "value", 0)
                )
        for op in module.body:
            if op.name == "util.initializer":
                self.run(op.regions[0], [], {})

    def allocate(self, data, name=None):
        name = name or next(self.allocations)
        self.memories[name] = np.frombuffer(bytearray(data), np.uint8)
        return View(name, 0, len(data))

    def bytes_of(self, view):
        return self.memories[view.memory][view.offset : view.offset + view.length]

    def call(self, name, *arguments):
        return self.run(symbols_of(self.module)[name].regions[0], arguments, {})

    def run(self, region, arguments, values):
        block = region.blocks[0]
        while True:
            values.update(zip(block.arguments, arguments, strict=True))
            for op in block:
                operands = [values[operand] for operand in op.operands]
                if op is not block.last:
                    values.update(zip(op.results, self.execute(op, operands, values), strict=True))
            if not op.successors:
                return operands
            block, arguments = self.branch(op, operands)

    def branch(self, op, operands):
        if op.name == "cf.br":
            return op.successors[0], operands
        if op.name == "cf.cond_br":
            taken = 0 if operands[0] else 1
        else:
            cases = op.integers("case_values", ())
            taken = cases.index(operands[0]) + 1 if operands[0] in cases else 0
        sizes = op.integers("operandSegmentSizes")[1:]
        if op.name == "cf.switch":
            sizes = (sizes[0], *op.integers("case_operand_segments"))
        start = 1 + sum(sizes[:taken])
        return op.successors[taken], operands[start : start + sizes[taken]]

    def execute(self, op, operands, values):
        if op.name in _ARITHMETIC:
            return [_ARITHMETIC[op.name](*operands)]
        if op.name in stream.COMMANDS:
            return self.command(op, values)
        match op.name:
            case "arith.constant":
                return [op.integer("value")]
            case "arith.cmpi":
                return [{0: operands[0] == operands[1], 2: operands[0] < operands[1]}[op.integer("predicate")]]
            case "stablehlo.constant":
                return [op.get("value", DenseElementsAttr).array]
            case "stablehlo.convert":
                return [np.asarray(operands[0]).astype(dtype_of(op.result.element))]
            case "flow.tensor.empty":
                return [np.zeros(op.result.shape, dtype_of(op.result.element))]
            case "flow.tensor.slice":
                return [as_tensor(as_bytes(operands[0])[int(operands[1]) :], op.result.type)]
            case "flow.tensor.update":
                data, offset, update = as_bytes(operands[0]).copy(), int(operands[1]), as_bytes(operands[2])
                data[offset : offset + len(update)] = update
                return [as_tensor(data, op.result.type)]
            case "flow.dispatch":
                return self.run_kernel(self.symbols.callee(op, "kernel"), operands)
            case "func.call" | "util.call":
                callee = self.symbols.callee(op)
                if callee.regions[0].blocks:
                    return self.run(callee.regions[0], operands, {})
                self.trace.append(("external", *operands))
                return operands[: len(op.results)]
            case "util.optimization_barrier":
                self.trace.append(("barrier", *operands))
                return operands
            case "util.global.load":
                return [self.globals[op.attributes["global"].root]]
            case "util.global.store":
                self.globals[op.attributes["global"].root] = operands[0]
                return []
            case "util.global.address":
                return [op.attributes["global"].root]
            case "util.global.load.indirect":
                return [self.globals[operands[0]]]
            case "util.global.store.indirect":
                self.globals[operands[1]] = operands[0]
                return []
            case "stream.resource.alloc":
                return [self.allocate(bytes(operands[0]))]
            case "stream.resource.subview" | "util.buffer.subspan":
                return [self.part(*operands)]
            case "stream.resource.load":
                view = self.part(*operands, 1)
                self.trace.append(("read", view, value := int(self.bytes_of(view)[0])))
                return [value]
            case "stream.resource.store":
                view = self.part(*operands[:3], 1)
                self.bytes_of(view)[0] = operands[3] % 256
                self.trace.append(("write", view, operands[3] % 256))
                return []
        return self.control(op, operands, values)

    def control(self, op, operands, values):
        match op.name:
            case "stablehlo.while":
                while self.run(op.regions[0], operands, values)[0]:
                    operands = self.run(op.regions[1], operands, values)
                return operands
            case "stablehlo.case":
                return self.run(op.regions[operands[0] if 0 <= operands[0] < len(op.regions) else -1], [], values)
            case "scf.while":
                while (forwarded := self.run(op.regions[0], operands, values))[0]:
                    operands = self.run(op.regions[1], forwarded[1:], values)
                return forwarded[1:]
            case "scf.for":
                state = operands[3:]
                for index in range(*operands[:3]):
                    state = self.run(op.regions[0], [index, *state], values)
                return state
            case "scf.if":
                region = op.regions[0 if operands[0] else 1]
                return self.run(region, [], values) if region.blocks else []
            case "scf.index_switch":
                cases = op.integers("cases")
                return self.run(op.regions[cases.index(operands[0]) + 1 if operands[0] in cases else 0], [], values)
        raise NotImplementedError(op.name)

    def part(self, view, size, offset, length):
        assert size == view.length, "the stated size is not the resource's"
        assert 0 <= offset <= offset + length <= size, "out of bounds"
        return View(view.memory, view.offset + offset, length)

    def command(self, op, values):
        ranges, registers = stream.ranges_of(op), [values[value] for value in stream.values_of(op)]
        views = [self.part(values[r.resource], values[r.resource].length, values[r.offset], r.length) for r in ranges]
        if "unless_same" in op.attributes and views[0] == views[1]:
            return []
        for index, (view, range) in enumerate(zip(views, ranges)):
            for other in views[:index] + views[index + 1 :] if range.access is not stream.Access.READ else ():
                apart = view.offset >= other.offset + other.length or other.offset >= view.offset + view.length
                assert apart or view.memory != other.memory or (op.name, view) == ("stream.copy", other), "overlap"
        data = [self.bytes_of(view) for view in views]
        match op.name:
            case "stream.copy":
                data[1][:] = data[0]
                self.copied += len(data[0])
            case "stream.fill":
                data[0][:] = np.resize(np.array(op.integers("pattern"), np.uint8), len(data[0]))
            case "stream.write":
                data[0][:] = as_bytes(registers[0])
            case "stream.read":
                return [as_tensor(data[0], op.result.type)]
            case "stream.dispatch":
                return self.dispatch(self.symbols.callee(op, "kernel"), iter(data), iter(registers))
        return []

    def dispatch(self, kernel, in_memory, in_registers):
        signature = func.type_of(kernel)
        places = [None if flow.in_registers(type) else next(in_memory) for type in signature.inputs]
        operands = [next(in_registers) if x is None else as_tensor(x, t) for x, t in zip(places, signature.inputs)]
        results = []
        for result, type, tied in zip(self.run_kernel(kernel, operands), signature.results, flow.tied_operands(kernel)):
            if flow.in_registers(type):
                results.append(result)
            else:
                (places[tied] if tied >= 0 else next(in_memory))[:] = as_bytes(result)
        return results
