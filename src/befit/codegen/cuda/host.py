"""The host's side of a function that runs on a GPU: its loops and branches, which ask the runtime for all else."""

from __future__ import annotations

from befit.codegen.cuda.device import DeviceCode, Kernel
from befit.codegen.driver import Driver, Linkage
from befit.codegen.llvm import Function, Register
from befit.codegen.target import Target
from befit.dialects import stream
from befit.ir import Operation, TensorType, Value
from befit.ir.dtypes import tensor_bytes
from befit.runtime.convention import ALIGNMENT, Context, Status
from befit.runtime.cuda.convention import CONTROL, SLOTS, SLOTS_BYTES, Request
from befit.sizes import symbol


class HostDriver(Driver):
    """Addresses are the device's. Tensors in registers, such as a loop's counter, are the host's."""

    def __init__(self, device: DeviceCode, code: Function, target: Target, linkage: Linkage, timers: None) -> None:
        super().__init__(code, target, linkage, timers)
        self._device, self._control = device, self.context.word(CONTROL)
        self._slots_used = 0

    def _request(self, *words: Register | int) -> None:
        serve = self.context.word(Context.CALL_HOST)
        status = self.code.call(serve, [self.context, self.code.constant("ptr", 0), self._table(*words)], "i32")
        self.leave_if(status.compare("ne", Status.DONE), status)

    def _table(self, *words: Register | int) -> Register:
        return self.slot(8 * len(words)).store_words(words)

    def _launch(self, kernel: Kernel, *pointers: Register) -> None:
        parameter = self._table(self._control, *map(symbol, self.code.unit.sizes), *pointers)
        self._request(Request.LAUNCH, kernel.number, kernel.threads, parameter)

    def read(self, address: Register, type: TensorType) -> Register:
        self._request(Request.READ, own := self.slot(tensor_bytes(type)), address, tensor_bytes(type))
        return super().read(own, type)

    def write(self, value: Value, address: Register) -> None:
        self._request(Request.WRITE, address, self.spill(value), tensor_bytes(value.tensor))

    def copy(self, source: Register, target: Register, length: int) -> None:
        self._request(Request.COPY, target, source, length)

    def fill(self, op: Operation, target: Register, length: int, pattern: bytes) -> None:
        self._launch(self._device.fill(op, length, pattern), target)

    def kernel_slot(self, op: Operation, type: TensorType) -> Register:
        start = self._slots_used
        self._slots_used += tensor_bytes(type) + -tensor_bytes(type) % ALIGNMENT
        if self._slots_used > SLOTS_BYTES:
            raise op.error("has too many small arrays for a GPU")
        return self._control.offset(SLOTS + start)

    def call_kernel(self, op: Operation, kernel: Operation, pointers: list[Register]) -> None:
        self._launch(self._device.dispatch(kernel), *pointers)
        self._slots_used = 0

    def ensemble(self, op: Operation, addresses: list[Register]) -> None:
        pointers = [*(self.values[x] for x in stream.values_of(op)), *addresses]
        self._launch(self._device.ensemble(op, len(pointers)), *pointers)
        self.leave_if_cancelled()
