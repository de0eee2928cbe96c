"""A function of a build for the GPU, ready to call."""

from __future__ import annotations

import ctypes
import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from befit.errors import Error
from befit.files import Chunk
from befit.formats.model.storage import address_of
from befit.runtime.convention import Context, Status
from befit.runtime.cuda import driver
from befit.runtime.cuda.arrays import DeviceArray
from befit.runtime.cuda.convention import CONTROL, SLOTS, SLOTS_BYTES, Request, kernel_name
from befit.runtime.entry import Code, Entry, Environment, bytes_of
from befit.runtime.plan import Plan
from befit.runtime.sizes import size_of
from befit.runtime.support import process_support
from befit.runtime.trees import assembled
from befit.sizes import evaluate

_POINTER, _WORDS = ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64)
_Serve = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _POINTER, _WORDS)
_Gate = ctypes.CFUNCTYPE(ctypes.c_int32, *[_POINTER] * 4)


class Resident:
    """What a build keeps on the device, from its first call on."""

    def __init__(self, code: Code, weights: Chunk) -> None:
        self._ptx, self._pools = bytes(code.build.ptx), (weights, code.constants)
        self.arena: driver.Memory | None = None

    @functools.cached_property
    def kernels(self) -> list[Any]:
        count = len(re.findall(rb"\.entry ", self._ptx))
        return driver.device().load(self, self._ptx, list(map(kernel_name, range(count))))

    @functools.cached_property
    def pools(self) -> list[driver.Memory]:
        return [_uploaded(np.frombuffer(pool, np.uint8)) for pool in self._pools]

    @functools.cached_property
    def control(self) -> driver.Memory:
        return driver.device().allocate(SLOTS + SLOTS_BYTES)

    def arena_of(self, size: int) -> driver.Memory:
        if self.arena is None or self.arena.size < size:
            self.arena = None  # first, so that both need not fit
            self.arena = driver.device().allocate(size)
        return self.arena


def _uploaded(array: Any) -> driver.Memory:
    memory = driver.device().allocate(array.nbytes)
    driver.device().write(memory.address, array.ctypes.data, array.nbytes)
    return memory


class CudaEntry(Entry):
    is_native = False

    def __init__(self, plan: Plan, code: Code, environment: Environment, resident: Resident) -> None:
        super().__init__(plan, code, environment)
        self._resident = resident

    @functools.cached_property
    def updates(self) -> dict[int, int]:
        """None, since results are written on the device first."""
        return {}

    def _new_flat(self, given: tuple[int, ...], in_place: bool) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            inputs, targets = arrays[: len(self.inputs)], dict(zip(given, arrays[len(self.inputs) :]))
            self._environment.guard()
            with driver.device().turn, driver.device().current():
                outputs: list[Any] = self._outputs(inputs)
            if not any(isinstance(x, DeviceArray) for x in inputs):
                outputs = [np.asarray(x) for x in outputs]
            for at, target in targets.items():
                target[...], outputs[at] = outputs[at], target
            by_leaf = dict(zip(self.outputs, outputs))
            return [assembled(tree, by_leaf) for tree in (self.plan.signature.result, *self.plan.writes.values())]

        return call

    def _outputs(self, inputs: Sequence[Any]) -> list[DeviceArray]:
        plan = self.plan
        resident = self._resident
        shapes = tuple(x.shape for x in inputs[: len(self.plan.signature.arguments)])
        if self.sizes.objection(shapes):
            self._refuse(*inputs)
        self.require_room(shapes)
        sizes, outputs = self.sizes.values(shapes), []
        for leaf in self.outputs:
            memory = driver.device().allocate(evaluate(bytes_of(leaf), sizes))
            shape = tuple(evaluate(size_of(size), sizes) for size in leaf.dims or ())
            outputs.append(DeviceArray(memory, memory.address, shape, leaf.dtype))
        placed = {
            leaf: x if isinstance(x, DeviceArray) else _uploaded(x)
            for leaf, x in zip(self.inputs, inputs)
            if leaf in plan.slots
        }
        placed |= zip(self.outputs, outputs)
        buffers = [x.address for x in (*resident.pools, resident.arena_of(evaluate(plan.arena_size, sizes)))]
        buffers += [placed[leaf].address for leaf in sorted(plan.slots, key=plan.slots.__getitem__)]
        launch = plan.waves[0][0]
        table = [buffers[slot] for slot, _ in launch.places]
        run = _Run(
            self._code,
            resident,
            self._code.address(launch.entry),
            table,
            [sizes.get(x, 0) for x in self._code.build.sizes],
        )
        run.interruptibly() if plan.has_loops else run.to_the_end()
        if run.failure:
            raise Error(f"{plan.signature.name}: {run.failure}") if isinstance(run.failure, Error) else run.failure
        return outputs


class _Run:
    """One call's native code, with the requests that it makes of the device."""

    def __init__(
        self, code: Code, resident: Resident, entry: int, buffers: Sequence[int], sizes: Sequence[int]
    ) -> None:
        self._gpu, self._kernels, self._control = driver.device(), resident.kernels, resident.control.address
        self._gate = _Gate(process_support(code.build.support).library.address("befit_run"))
        self._entry, self._buffers = entry, np.array(buffers, np.uint64)
        self._sizes, self._flag = np.array([*sizes, 0], np.int64), np.zeros(1, np.int32)
        self._context = np.zeros(CONTROL + 1, np.uint64)
        self._context[[Context.CANCELLED, Context.SIZES, CONTROL]] = (
            address_of(self._flag.data),
            address_of(self._sizes.data),
            self._control,
        )
        self.failure: BaseException | None = None
        self._tell_flag()

    def _tell_flag(self) -> None:
        self._gpu.write(self._control, self._flag.ctypes.data, self._flag.nbytes, is_urgent=True)

    def to_the_end(self) -> None:
        serve = _Serve(self._serve)
        self._context[Context.CALL_HOST] = ctypes.cast(serve, _POINTER).value or 0
        try:
            with self._gpu.current():
                status = self._gate(self._context.ctypes.data, self._buffers.ctypes.data, self._entry, None)
                self._gpu.wait()
            if status == Status.OUT_OF_MEMORY:
                raise Error("cannot allocate the memory that a call needs")
            if status == Status.FAILED and not self.failure:
                raise Error(ctypes.string_at(int(self._context[Context.MESSAGE])).decode())
        except Error as error:
            self.failure = self.failure or error

    def interruptibly(self) -> None:
        """Python sees Ctrl-C only on a thread that is not inside native code, so another one does the work."""
        done = threading.Event()

        def work() -> None:
            try:
                self.to_the_end()
            finally:
                done.set()

        threading.Thread(target=work, name="befit-gpu", daemon=True).start()
        try:
            done.wait()
        except BaseException:
            self._flag[0] = 1
            self._tell_flag()
            done.wait()
            raise

    def _serve(self, context: int, site: int, words: Any) -> int:
        try:
            request, first, second, third = words[:4]
            if request == Request.LAUNCH:
                self._gpu.launch(self._kernels[first], second, third)
            else:
                getattr(self._gpu, Request(request).name.lower())(first, second, third)
        except BaseException as error:  # nothing may be raised through native code
            self.failure = error
            return Status.FAILED
        return Status.DONE
