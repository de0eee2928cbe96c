"""The state that a program keeps from one call to the next."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from befit.formats.model.layout import Variable
from befit.runtime.entry import Entry
from befit.runtime.locks import ProcessLock
from befit.runtime.signature import dtype_named
from befit.runtime.trees import Array, Leaf


class Variables:
    """Every reader sees one moment. A call that writes replaces the whole mapping, and updates an array in place only
    while nobody else can see it: no call is reading, and it has never been handed out, which makes it read-only."""

    def __init__(self, stored: Mapping[str, Variable]) -> None:
        self._elements = {name: variable.element for name, variable in stored.items()}
        self._values = {
            name: np.frombuffer(memoryview(data).toreadonly(), dtype_named(element)).reshape(shape)
            for name, (element, shape, data) in stored.items()
        }
        self.leaves = {name: Leaf(array.dtype, array.shape) for name, array in self._values.items()}
        self._writer, self._updating, self._readers = ProcessLock(), ProcessLock(), set[object]()

    def call(self, entry: Entry, inputs: Sequence[Array], out: Sequence[Array] = (), in_place: bool = False) -> Any:
        """Calls that write take turns. One that fails changes nothing. `in_place` says that `out` holds an input."""
        plan, given = entry.plan, tuple(range(len(out)))
        if not plan.reads and not plan.writes:
            return entry.flat(given, in_place)(*inputs, *out)[0]
        if not plan.writes:
            with self._reading() as values:
                return entry.flat(given, in_place)(*inputs, *map(values.__getitem__, plan.reads), *out)[0]
        with self._writer.current(), ExitStack() as stack:
            arrays, updated = [*inputs, *map(self._values.__getitem__, plan.reads)], dict[int, Array]()
            if pairs := _own_updates(entry):
                stack.enter_context(self._updating.current())
                updated = {
                    at: arrays[source] for at, source in pairs if arrays[source].flags.writeable and not self._readers
                }
                if not updated:
                    stack.close()
            native = entry.flat((*given, *updated), in_place or bool(updated))
            result, *written = native(*arrays, *out, *updated.values())
            self._values = self._values | dict(zip(plan.writes, written))
        return result

    @contextmanager
    def _reading(self) -> Iterator[Mapping[str, Array]]:
        reader = object()
        try:
            with self._updating.current():
                self._readers.add(reader)
                values = self._values
            yield values
        finally:
            self._readers.discard(reader)

    def stored(self) -> dict[str, Variable]:
        with self._updating.current():
            values = self._values
            for array in values.values():
                array.flags.writeable = False
        return {
            name: Variable(self._elements[name], array.shape, array.reshape(-1).view(np.uint8).data)
            for name, array in values.items()
        }


def _own_updates(entry: Entry) -> list[tuple[int, int]]:
    """The outputs and inputs among `entry.updates` that are one variable."""
    plan, updates = entry.plan, entry.updates
    if not updates:
        return []
    reads = {name: at for at, name in enumerate(plan.reads, len(plan.signature.arguments))}
    writes = enumerate(plan.writes, len(plan.signature.results))
    return [(at, reads[name]) for at, name in writes if name in reads and updates.get(at) == reads[name]]
