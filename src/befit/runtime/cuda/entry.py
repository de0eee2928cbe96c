"""A function of a build for the GPU, ready to call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from befit.errors import Error
from befit.files import Chunk
from befit.runtime.cuda import driver
from befit.runtime.cuda.arrays import DeviceArray
from befit.runtime.cuda.convention import kernel_name
from befit.runtime.cuda.runner import Runner
from befit.runtime.entry import Code, Entry, Environment, bytes_of
from befit.runtime.plan import Plan
from befit.runtime.sizes import size_of
from befit.runtime.trees import assembled
from befit.sizes import evaluate


class Resident:
    """What a build keeps on the device, from its first call on."""

    def __init__(self, code: Code, weights: Chunk) -> None:
        self._code, self._pools = code, (weights, code.constants)
        self.arena: driver.Memory | None = None

    @functools.cached_property
    def runner(self) -> Runner:
        ptx = bytes(self._code.build.ptx)
        return Runner(self._code, driver.device().load(self, ptx, list(map(kernel_name, range(ptx.count(b".entry "))))))

    @functools.cached_property
    def pools(self) -> list[driver.Memory]:
        return [_uploaded(np.frombuffer(pool, np.uint8)) for pool in self._pools]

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
        try:
            resident.runner.run(
                self._code.address(launch.entry), table, [sizes.get(x, 0) for x in self._code.build.sizes]
            )
        except Error as error:
            raise Error(f"{plan.signature.name}: {error}") from None
        return outputs
