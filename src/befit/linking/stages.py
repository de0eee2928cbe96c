"""The host functions between stages as native code. `runtime/stages.py` does the same in Python.

Each, and each stage, becomes `int32_t f(Workspace *, int64_t *sizes, Array **arguments, Array **results)`. It borrows
its arguments, and its caller owns whatever it leaves in `results`, even after a failure. `sizes` are those of the call.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import Record, atomic_load, call, is_set, is_zero, leave_if, null
from befit.errors import Error
from befit.formats.bef.reader import Kernel
from befit.linking.handles import CANCELLED, NO_MEMORY
from befit.linking.interface import Variant
from befit.linking.launches import Launch, prefix_of
from befit.linking.records import PUBLIC, Array, Outcome, Workspace, fail_if, outcome, pass_on
from befit.runtime.sizes import LARGEST_SIZE
from befit.runtime.trees import Leaf

_PARAMETERS = ["ptr"] * 4


def define(unit: Unit) -> None:
    _new_array(unit.function("new_array", ["i64", "ptr", "i64", "i64"], "ptr"))
    _release(unit.function(f"{PUBLIC}_release", ["ptr"], exported=True))
    code = unit.function("release_all", ["ptr", "i64"])
    with code.loop(0, code.arguments[1]) as at:
        call(code, "void", f"{PUBLIC}_release", code.arguments[0].word(at))
        code.arguments[0].offset(at, "ptr").store(null(code))
    code.finish()
    _integer_of(unit.function("integer_of", ["ptr"], "i64"))


def _new_array(code: Function) -> None:
    """Takes the rank, the shape, the bytes and `integer_bytes`. Gives null without memory."""
    rank, shape, size, integer_bytes = code.arguments
    start = (rank * 8 + (ctypes.sizeof(Array) + 63)) & -64
    array = Record(call(code, "ptr", "aligned", start + size), Array)
    leave_if(is_zero(array.pointer), null(code))
    array["data"], array["shape"] = array.pointer.offset(start), array.pointer.offset(ctypes.sizeof(Array))
    array["rank"], array["owners"], array["bytes"], array["integer_bytes"] = rank, 1, size, integer_bytes
    call(code, "ptr", "memcpy", array["shape"], shape, rank * 8)
    code.finish(array.pointer)


def _release(code: Function) -> None:
    array = Record(code.arguments[0], Array)
    leave_if(is_zero(array.pointer))
    array["owners"] = array["owners"] - 1
    with code.when(is_zero(array["owners"])):
        call(code, "void", "free", array.pointer)
    code.finish()


def _integer_of(code: Function) -> None:
    array = Record(code.arguments[0], Array)
    for size in -1, -2, -4, 1, 2, 4:
        with code.when(array["integer_bytes"].compare("eq", size)):
            code.leave(array["data"].load(f"i{8 * abs(size)}").resize("i64", signed=size < 0))
    code.finish(array["data"].load("i64"))


def new_array(leaf: Leaf, dims: Sequence[Register], size: Register) -> Register:
    code, sign = size.code, -1 if leaf.dtype.kind == "i" else 1
    return call(code, "ptr", "new_array", len(dims), code.words(dims), size, sign * leaf.dtype.itemsize)


def _shared(pointer: Register) -> Register:
    array = Record(pointer, Array)
    array["owners"] = array["owners"] + 1
    return pointer


class Stages:
    def __init__(self, unit: Unit, variant: Variant) -> None:
        self._unit, self._variant, self._host = unit, variant, variant.host
        self._numbers = {function.name: number for number, function in enumerate(variant.host.functions)}

    def symbol(self, name: str) -> str:
        """Defines it on first use."""
        symbol = f"{prefix_of(self._variant.number)}host{self._numbers[name]}"
        if symbol not in self._unit.functions:
            code = self._unit.function(symbol, _PARAMETERS, "i32")
            (self._stage if name in self._variant.build.signatures else self._function)(code, name)
        return symbol

    def _stage(self, code: Function, name: str) -> None:
        (workspace, _, arguments, results), plan = code.arguments, self._variant.plan(name)
        arrays = {leaf: Record(arguments.word(at), Array) for at, leaf in enumerate(plan.signature.arguments.values())}
        dims = [x["shape"].word(axis, "i64") for leaf, x in arrays.items() for axis in range(len(leaf.dims or ()))]
        launch = Launch(code, self._variant, plan, dims)
        fail_if(~launch.fits, Outcome.FAILED, f"{name}: the sizes that the data gives do not fit the model")
        for at, leaf in enumerate(launch.outputs):
            arrays[leaf] = Record(new_array(leaf, launch.dims(leaf), launch.bytes(leaf)), Array)
            results.offset(at, "ptr").store(arrays[leaf].pointer)
            fail_if(is_zero(arrays[leaf].pointer), Outcome.OUT_OF_MEMORY, NO_MEMORY)
        code.finish(launch.run(workspace, {leaf: array["data"] for leaf, array in arrays.items()}))

    def _function(self, code: Function, name: str) -> None:
        """Its body is a function of its own, so that however that ends, the registers are released here."""
        function = self._host.functions[self._numbers[name]]
        body, count = self._host.body(function), len(function.argument_types)
        total = count + sum(len(kernel.results) for kernel in body.kernels)
        inner = self._unit.function(f"{code.name}_body", ["ptr"] * 3, "i32")
        first = count
        for kernel in body.kernels:
            self._kernel(inner, kernel, inner.arguments[2].offset(first, "ptr"))
            first += len(kernel.results)
        inner.finish(outcome(inner, Outcome.OK))
        workspace, sizes, arguments, results = code.arguments
        registers = code.words([*(_shared(arguments.word(at)) for at in range(count)), *[null(code)] * (total - count)])
        status = call(code, "i32", inner.name, workspace, sizes, registers)
        with code.when(is_zero(status)):
            for at, number in enumerate(body.results):
                results.offset(at, "ptr").store(_shared(registers.word(number)))
        call(code, "void", "release_all", registers, total)
        code.finish(status)

    def _kernel(self, code: Function, kernel: Kernel, results: Register) -> None:
        (workspace, sizes, registers), host = code.arguments, self._host
        operands = [registers.word(number) for number in kernel.operands]
        attributes: list[Any] = [host.attribute(offset).value for offset in kernel.attributes]
        callees = [self.symbol(host.functions[number].name) for number in kernel.functions]

        def run(callee: str | Register, arguments: Sequence[Register]) -> None:
            pass_on(call(code, "i32", callee, workspace, sizes, code.words(arguments), results))

        match kernel.name, attributes:
            case "befit.call", [name]:
                run(self.symbol(name), operands)
            case "tfrt.call", []:
                run(callees[0], operands)
            case "befit.size", [name] if not operands:
                self._carry(sizes.word(self._variant.build.sizes.index(name), "i64"), kernel, results)
            case "befit.size", [_]:
                self._carry(call(code, "i64", "integer_of", operands[0]), kernel, results)
            case "befit.size", [axis, _]:
                self._carry(Record(operands[0], Array)["shape"].word(axis, "i64"), kernel, results)
            case "befit.scalar", []:
                results.store(_shared(operands[0]))
            case "tfrt.case", _:
                index, chosen = call(code, "i64", "integer_of", operands[0]), code.address_of(callees[-1])
                for number, callee in enumerate(callees[:-1]):
                    chosen = index.compare("eq", number).select(code.address_of(callee), chosen)
                run(chosen, operands[1:])
            case "tfrt.while", _:
                self._loop(code, callees[0], operands, results)
            case _:
                raise Error(
                    f"{host.place(kernel.location)}: a compiled model cannot use the kernel '{kernel.name}' here"
                )

    def _loop(self, code: Function, body: str, operands: list[Register], state: Register) -> None:
        """The body gives the next state, and then whether to go on."""
        (workspace, sizes, _), count = code.arguments, len(operands) - 1
        goes_on = code.variable(call(code, "i64", "integer_of", operands[0]))
        following = code.words([null(code)] * len(operands))
        for at, operand in enumerate(operands[1:]):
            state.offset(at, "ptr").store(_shared(operand))
        with code.forever() as after:
            code.exit_if(is_zero(goes_on.get()), after)
            fail_if(
                is_set(atomic_load(Record(workspace, Workspace).address("cancelled"))), Outcome.CANCELLED, CANCELLED
            )
            pass_on(call(code, "i32", body, workspace, sizes, state, following))
            call(code, "void", "release_all", state, count)
            call(code, "ptr", "memcpy", state, following, 8 * count)
            goes_on.set(call(code, "i64", "integer_of", following.word(count)))
            call(code, "void", "release_all", following.offset(count, "ptr"), 1)

    def _carry(self, size: Register, kernel: Kernel, result: Register) -> None:
        """A stage reads every size from a shape. So a size travels as an array of so many rows, with no elements."""
        code, place = size.code, self._host.place(kernel.location)
        fail_if(
            size.compare("ugt", LARGEST_SIZE),
            Outcome.FAILED,
            f"the size that the data gives at {place} is negative or too large",
        )
        result.store(array := call(code, "ptr", "new_array", 2, code.words([size, code.index(0)]), 0, 1))
        fail_if(is_zero(array), Outcome.OUT_OF_MEMORY, NO_MEMORY)
