"""Programs as the tensor phase leaves them, with one family of made-up kernels, and three ways to run them."""

import ctypes
import random
from unittest import mock

import numpy as np

from befit.codegen import kernels
from befit.codegen.program import generate
from befit.codegen.target import Target
from befit.compiler.stream import Pool, derived_pool, lower_to_stream
from befit.compiler.stream.report import plan_of
from befit.compiler.stream.verifier import verify_stream
from befit.dialects import flow, func
from befit.dialects.schedules import INLINE
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import I32, I64, UNIT, DenseArrayAttr, Module, StringAttr, SymbolRefAttr, TensorType
from befit.ir.dtypes import dtype_of, tensor_bytes
from befit.ir.symbols import symbols_of
from befit.runtime.convention import ALIGNMENT, Context
from befit.runtime.linker import Library
from tests.stream_machine import Machine, as_bytes, as_tensor


def vector(size):
    return TensorType((size,), I32)


class Program:
    def __init__(self):
        self.module = Module()
        self.kernels = self.module.body.append(Module({"sym_name": StringAttr(flow.KERNELS)}))
        self._names = {}

    def function(self, name, sizes, body, entry=True):
        function = self.module.body.append(func.create(name, map(vector, sizes), private=True))
        writer = Writer(function.body)
        func.return_(writer, body(writer, *function.body.arguments))
        func.retype(function)
        if entry:
            function.attributes[flow.ENTRY] = UNIT
        return function

    def kernel(self, inputs, results, tied):
        if (key := (inputs, results, tied)) not in self._names:
            name = self._names[key] = f"mix{len(self._names)}"
            kernel = self.kernels.body.append(func.create(name, inputs, results, private=True))
            kernel.attributes["tied_operands"] = DenseArrayAttr.of(tied)
            if len(inputs) < 2:
                kernel.attributes[INLINE] = UNIT
        return SymbolRefAttr(flow.KERNELS, (self._names[key],))

    def mix(self, writer, operands, sizes=(), tied=()):
        """Results of the given sizes, after one for each operand in `tied`."""
        types = (*(operands[index].type for index in tied), *map(vector, sizes))
        tied = (*tied, *[-1] * len(sizes))
        kernel = self.kernel(tuple(operand.type for operand in operands), types, tied)
        attributes = {"kernel": kernel, "tied_operands": DenseArrayAttr.of(tied)}
        return writer.create("flow.dispatch", operands, types, attributes).results


class Writer(Hlo):
    def _offset(self, position):
        if isinstance(position, int):
            return self.constant(4 * position, I64)
        return self.multiply(self.convert(position, I64), 4)

    def part(self, source, position, size):
        return self.create("flow.tensor.slice", [source, self._offset(position)], [vector(size)]).result

    def update(self, target, position, update):
        return self.create("flow.tensor.update", [target, self._offset(position), update], [target.type]).result

    def join(self, parts):
        whole, position = self.create("flow.tensor.empty", [], [vector(sum(x.shape[0] for x in parts))]).result, 0
        for part in parts:
            whole, position = self.update(whole, position, part), position + part.shape[0]
        return whole

    def number(self, source, bound):
        """A number below `bound` that depends on the data."""
        first = self.create("flow.tensor.slice", [source, self._offset(0)], [TensorType((), I32)]).result
        return self.apply("remainder", self.and_(first, 0xFFFF), bound)

    def repeat(self, count, state, body):
        initial = [self.constant(0, I32), *state]
        types = [value.type for value in initial]
        regions = [
            self.region(types, lambda writer, index, *_: [writer.compare("LT", index, count)]),
            self.region(types, lambda writer, index, *rest: [writer.add(index, 1), *body(writer, index, *rest)]),
        ]
        return self.create("stablehlo.while", initial, types, regions=regions).results[1:]

    def choose(self, selector, *bodies):
        regions = [self.region([], body) for body in bodies]
        types = [value.type for value in regions[0].blocks[0].terminator.operands]
        return self.create("stablehlo.case", [selector], types, regions=regions).results


def run_kernel(kernel, operands):
    """Each element depends on distant elements of every operand, so that an overlap shows. A tie changes a third."""
    results, ties = [], flow.tied_operands(kernel)
    for number, (type, tied) in enumerate(zip(func.type_of(kernel).results, ties)):
        index = np.arange(type.size, dtype=np.int32)
        result = index + number
        for position, operand in enumerate(operands):
            if position not in ties:
                result = result * 3 + operand[(index * 7 + position) % len(operand)]
        results.append(result if tied < 0 else np.where(index % 3 == 0, operands[tied] * 5 + result, operands[tied]))
    return results


def emit_kernel(unit, shared, target, kernel, symbol, exported):
    signature, ties = func.type_of(kernel), flow.tied_operands(kernel)
    code = unit.function(symbol, ["ptr"] * (1 + len(signature.inputs) + len(ties)), exported=exported)
    pointers = code.arguments[1:]
    for number, (type, tied) in enumerate(zip(signature.results, ties)):
        with code.loop(0, type.size, 1 if tied < 0 else 3) as index:
            result = index.resize("i32") + number
            for position, operand in enumerate(signature.inputs):
                if position not in ties:
                    source = (index * 7 + position).binary("urem", operand.size)
                    result = result * 3 + pointers[position].offset(source, "i32").load("i32")
            address = pointers[len(signature.inputs) + number].offset(index, "i32")
            address.store(result if tied < 0 else address.load("i32") * 5 + result)
    code.finish()


def _contents(pool):
    data = np.zeros(pool.size, np.uint8)
    for offset, constant in pool.entries:
        data[offset : offset + constant.array.nbytes] = as_bytes(constant.array)
    return data


class Lowered:
    """A copy of a module after the stream phase."""

    def __init__(self, module, optimize=True, weights=None):
        self.signature = func.type_of(symbols_of(module)["main"])
        self.module, self.weights = module.clone(), weights or Pool()
        lower_to_stream(self.module, self.weights, optimize)
        verify_stream(self.module)
        self.plan = plan_of(symbols_of(self.module)["main"])

    def _buffers(self, arguments):
        """The arena and the results start out as noise."""
        sizes = [self.plan.arena_size, *map(tensor_bytes, self.signature.results)]
        arena, *results = (np.random.default_rng(0).integers(0, 256, size, np.uint8) for size in sizes)
        return [
            _contents(self.weights),
            _contents(derived_pool(self.module)),
            arena,
            *map(as_bytes, arguments),
            *results,
        ]

    def _results(self, before, after):
        first = len(before) - len(self.signature.results)
        assert all(np.array_equal(before[i], after[i]) for i in range(first) if i != 2), "an input was written to"
        return list(map(as_tensor, after[first:], self.signature.results))

    def interpret(self, *arguments):
        machine, buffers = Machine(self.module, run_kernel), self._buffers(arguments)
        machine.call("main", *map(machine.allocate, buffers))
        self.copied = machine.copied
        return self._results(buffers, list(machine.memories.values()))

    def execute(self, *arguments, cancelled=False):
        with mock.patch.object(kernels, "emit_kernel", emit_kernel):
            native = generate(self.module, Target.host())
        library, before = Library(native.objects), self._buffers(arguments)
        after = list(map(_aligned_copy, before))
        flag, context = ctypes.c_int32(cancelled), (ctypes.c_void_p * len(Context))()
        context[Context.CANCELLED] = ctypes.addressof(flag)
        entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
        table = (ctypes.c_void_p * len(after))(*(buffer.ctypes.data for buffer in after))
        self.status = entry(library.address(native.symbols["main"]))(context, table)
        return self._results(before, after)


def _aligned_copy(data):
    room = np.empty(len(data) + ALIGNMENT, np.uint8)
    copy = room[-room.ctypes.data % ALIGNMENT :][: len(data)]
    copy[:] = data
    return copy


def arguments_for(module):
    types, numbers = func.type_of(symbols_of(module)["main"]).inputs, np.random.default_rng(1)
    return [numbers.integers(0, 1000, type.shape).astype(dtype_of(type.element)) for type in types]


def by_value(module, arguments):
    return Machine(module, run_kernel).call("main", *arguments)


class RandomProgram(Program):
    """Few sizes, and a taste for recent values, make buffers meet often."""

    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)
        self.sizes = self.random.choice([(40,), (40, 80), (40, 80, 160), (4, 8, 40, 80), (40, 1200)])
        self.callees = []
        for number in range(self.random.randrange(3)):
            self.callees.append(self._function(f"helper{number}", entry=self.random.random() < 0.1))
        self._function("main", entry=True)

    def _some_sizes(self):
        return self.random.choices(self.sizes, k=self.random.randint(1, 3))

    def _function(self, name, entry):
        def body(writer, *arguments):
            return self._block(writer, [*arguments], self._some_sizes(), 0)

        return self.function(name, self._some_sizes(), body, entry)

    def _block(self, writer, values, sizes, depth):
        for _ in range(self.random.randrange(9 - 2 * depth)):
            values += self._step(writer, values, depth)
        return [self._pick(writer, values, size) for size in sizes]

    def _pick(self, writer, values, size=None):
        fitting = [value for value in values if size in (None, value.shape[0])]
        if not fitting:
            return self.mix(writer, values[-1:], [size])[0]
        return fitting[-1 - int(self.random.expovariate(0.6)) % len(fitting)]

    def _position(self, writer, values, whole, size):
        room = whole.shape[0] - size + 1
        if self.random.random() < 0.5:
            return writer.number(self._pick(writer, values), room)
        return self.random.randrange(0, room, size)

    def _step(self, writer, values, depth):
        choose, value = self.random, self._pick(writer, values)
        smaller = choose.choice([size for size in (*self.sizes, value.shape[0]) if size <= value.shape[0]])
        kinds = ["mix"] * 3 + ["tie", "slice", "slice", "update", "update", "join", "constant", "call"]
        match choose.choice(kinds + ["loop", "loop", "branch", "branch"] * (depth < 3)):
            case "tie":
                return self.mix(writer, [value, self._pick(writer, values)], self._some_sizes()[1:2], tied=[0])
            case "slice":
                return [writer.part(value, self._position(writer, values, value, smaller), smaller)]
            case "update":
                update = self._pick(writer, values, smaller)
                return [writer.update(value, self._position(writer, values, value, smaller), update)]
            case "join" if 2 * smaller in self.sizes:
                return [writer.join([self._pick(writer, values, smaller) for _ in range(2)])]
            case "constant":
                return [writer.constant(np.arange(smaller) * choose.randrange(2) + choose.choice([0, 7]), I32)]
            case "call" if self.callees:
                callee = choose.choice(self.callees)
                arguments = [self._pick(writer, values, type.size) for type in func.type_of(callee).inputs]
                return func.call(writer, callee, arguments).results
            case "loop":
                sizes = self._some_sizes()
                state = [self._pick(writer, values, size) for size in sizes]
                count = choose.choice([2, 3, writer.number(value, 4)])
                return writer.repeat(count, state, lambda w, _, *x: self._block(w, [*values, *x], sizes, depth + 1))
            case "branch":
                sizes = self._some_sizes()[:2]
                bodies = [lambda inner: self._block(inner, [*values], sizes, depth + 1)] * choose.randint(1, 3)
                return writer.choose(writer.add(writer.number(value, 4), -1), *bodies)
        return self.mix(writer, [value, self._pick(writer, values)][: choose.randint(1, 2)], self._some_sizes()[:2])
