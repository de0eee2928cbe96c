"""One of JAX's `lapack_*_ffi` calls on one matrix of its batch.

Every tensor is reached through a method that checks its type, so a malformed call cannot make LAPACK overrun a buffer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from befit.codegen.arithmetic.floats import is_finite
from befit.codegen.kernels.frame import Frame
from befit.codegen.kernels.library.job import Buffer, Worker, counting
from befit.codegen.kernels.library.matrices import Matrix, part_count
from befit.codegen.llvm import Register
from befit.codegen.support.tools import acquire, atomic_store
from befit.dialects.stablehlo.elements import real_part
from befit.ir import F32, F64, I32, ComplexType, Type, Value
from befit.ir.dtypes import element_bytes
from befit.kernels.library import lapack_names, lapack_options
from befit.runtime import lapack
from befit.runtime.convention import Context

_ELEMENTS = {"s": F32, "d": F64, "c": ComplexType(F32), "z": ComplexType(F64)}

Argument = Matrix | Buffer | int | str


def _slot(frame: Frame, number: int) -> Register:
    return frame.context_field(Context.LAPACK).word(number)


@contextmanager
def single_threaded(frame: Frame) -> Iterator[None]:
    """The library's own threads would fight ours, and make results depend on their number.

    Despite its name, `openblas_set_num_threads_local` sets one number for the process. So the first kernel to come
    sets it, and the last to leave restores it.
    """
    code = frame.code
    marker = f"@{lapack.MARKER} = weak constant i8 0"
    if marker not in code.unit.globals:
        code.unit.globals.append(marker)
    table, set_threads = frame.context_field(Context.LAPACK), _slot(frame, lapack.SET_THREADS_SLOT)
    lock, users, before = (
        table.offset(slot, "ptr") for slot in (lapack.LOCK_SLOT, lapack.USERS_SLOT, lapack.THREADS_BEFORE_SLOT)
    )
    with code.when(set_threads.compare("ne", 0)), _holding(lock):
        with code.when(users.load("i64") < 1):
            before.store(code.call(set_threads, [code.constant("i32", 1)], "i32"))
        users.store(users.load("i64") + 1)
    yield
    with code.when(set_threads.compare("ne", 0)), _holding(lock):
        users.store(users.load("i64") - 1)
        with code.when((users.load("i64") < 1) & (before.load("i32") > 1)):
            code.call(set_threads, [before.load("i32")], "i32")


@contextmanager
def _holding(lock: Register) -> Iterator[None]:
    acquire(lock)
    yield
    atomic_store(lock, 0)


class Call:
    def __init__(self, worker: Worker, item: Register, batch: int) -> None:
        self.worker, self.op, self.code, self._item, self._batch = worker, worker.op, worker.code, item, batch
        self._name, _ = lapack_names(self.op)
        self.element = _ELEMENTS[self._name[0]]
        self.real = real_part(self.element)
        self.is_complex = self.real is not self.element
        self._pending: list[tuple[Matrix, Matrix]] = []
        self._status = worker.scratch(I32, 1)
        self._status.store(0, self.code.constant("i32", 0))

    def malformed(self, reason: str) -> Exception:
        return self.op.error(f"is a malformed call of {self._name}: {reason}")

    # Options and shapes

    def number(self, name: str) -> int:
        if (value := lapack_options(self.op).get(name)) is None:
            raise self.malformed(f"it lacks the option '{name}'")
        return value

    def option(self, name: str, letters: str) -> str:
        if self.number(name) not in map(ord, letters):
            raise self.malformed(f"the option '{name}' must be the code of one of {', '.join(letters)}")
        return chr(self.number(name))

    def triangle_options(self) -> list[str]:
        if len(self.op.operands) != 2:
            raise self.malformed(f"it needs 2 operands, not {len(self.op.operands)}")
        choices = {"side": "LR", "uplo": "LU", "trans_x": "NTC", "diag": "NU"}
        return [self.option(name, letters) for name, letters in choices.items()]

    def _last_sizes(self, values: tuple[Value, ...], index: int, count: int) -> tuple[int, ...]:
        if index >= len(values) or len(values[index].shape) < count:
            raise self.malformed("an operand or a result is missing, or has too few dimensions")
        return values[index].shape[len(values[index].shape) - count :]

    def shape(self, operand: int) -> tuple[int, ...]:
        return self._last_sizes(self.op.operands, operand, 2)

    def order(self, operand: int) -> int:
        return self.shape(operand)[0]

    def reflection_count(self, operand: int, most: int) -> int:
        (count,) = self._last_sizes(self.op.operands, operand, 1)
        if count > most:
            raise self.malformed("it has more reflections than its matrix has room for")
        return count

    # The tensors themselves

    def _matrix(self, is_result: bool, index: int, shape: tuple[int, ...], element: Type | None) -> Matrix:
        values, element = self.op.results if is_result else self.op.operands, element or self.element
        sizes, value, size = self._last_sizes(values, index, len(shape)), values[index], math.prod(shape)
        if sizes != shape or value.element is not element or value.tensor.size != self._batch * size:
            wanted = "x".join(map(str, (*shape, element)))
            raise self.malformed(f"expected {self._batch} of {wanted}, got {value.type}")
        pointer = self.worker.result_pointer(index) if is_result else self.worker.operand_pointer(index)
        rows, columns = (*shape, 1, 1)[:2]
        return Matrix(pointer.offset(self._item * (size * element_bytes(element))), element, rows, columns, columns)

    def operand(self, index: int, *shape: int, element: Type | None = None) -> Matrix:
        """A vector is a matrix of one column."""
        return self._matrix(False, index, shape, element)

    def result(self, index: int, *shape: int, element: Type | None = None) -> Matrix:
        return self._matrix(True, index, shape, element)

    def operand_vector(self, index: int, size: int) -> Buffer:
        return Buffer(self.operand(index, size).pointer, self.element)

    def result_vector(self, index: int, size: int, element: Type | None = None) -> Buffer:
        return Buffer(self.result(index, size, element=element).pointer, element or self.element)

    def report(self, status: Register, index: int) -> None:
        """Only some releases of JAX want the status of a routine that cannot fail."""
        if index < len(self.op.results):
            self.result(index, element=I32).pointer.store(status)

    # LAPACK's view of them

    def blank(self, rows: int, columns: int = 1, element: Type | None = None) -> Matrix:
        """Zeros, in column-major order."""
        buffer = self.work(rows * columns, element)
        buffer.clear(rows * columns)
        return Matrix(buffer.pointer, buffer.element, rows, columns, 1, rows)

    def work(self, count: int, element: Type | None = None) -> Buffer:
        if count >= 2**31:
            raise self.op.error("has a matrix that is too large for LAPACK's 32-bit sizes")
        return self.worker.scratch(element or self.element, max(count, 1))

    def given(self, index: int, *shape: int, result: int | None = None, element: Type | None = None) -> Matrix:
        """A column-major copy of an operand, which becomes `result` after the call."""
        source = self.operand(index, *shape, element=element)
        room = self.work(math.prod(shape), element)
        copy = replace(source, pointer=room.pointer, row_stride=1, column_stride=source.rows)
        copy.transposed().copy_from(source.transposed())
        if result is not None:
            self._pending.append((self.result(result, *shape, element=element), copy))
        return copy

    def wanted(self, index: int, *shape: int, element: Type | None = None) -> Matrix:
        """Room for what becomes a result after the call."""
        result = self.result(index, *shape, element=element)
        copy = self.blank(result.rows, result.columns, element)
        self._pending.append((result, copy))
        return copy

    def unwanted(self, index: int) -> None:
        """Clears a result that the options leave undefined."""
        self._last_sizes(self.op.results, index, 0)
        value = self.op.results[index]
        size = value.tensor.size // self._batch
        start = self.worker.result_pointer(index).offset(self._item * (size * element_bytes(value.element)))
        Buffer(start, value.element).clear(size)

    def status(self, index: int) -> Buffer:
        if index < len(self.op.results):
            self._pending.append((self.result(index, element=I32), Matrix(self._status.pointer, I32, 1, 1, 1)))
        return self._status

    def run(self, *arguments: Argument) -> None:
        """Fortran takes everything by reference. A letter is a `str`."""
        pointers = []
        for argument in arguments:
            if isinstance(argument, int | str):
                pointers.append(self.code.stack_slot("i32"))
                pointers[-1].store(self.code.constant("i32", argument if isinstance(argument, int) else ord(argument)))
            else:
                pointers.append(argument.pointer)
        self.code.call(_slot(self.worker.frame, lapack.SLOTS[self._name]), pointers, "void")

    def run_if_finite(self, matrix: Matrix, *arguments: Argument) -> None:
        """Some iterations never end on NaN or infinity, so such a matrix is reported as a bad argument."""
        finite, numbers = self.code.variable(self.code.constant("i1", 1)), Buffer(matrix.pointer, self.real)
        for index in counting(self.code, 0, matrix.rows * matrix.columns * part_count(self.element)):
            finite.set(finite.get() & is_finite(numbers.load(index)))
        self._status.store(0, self.code.constant("i32", -4))
        with self.code.when(finite.get()):
            self.run(*arguments)

    def copy_out(self) -> None:
        for result, copy in self._pending:
            result.copy_from(copy)
