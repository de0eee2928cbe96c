"""The state that a program keeps from one call to the next."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from befit.formats.model.layout import Variable
from befit.runtime.locks import ProcessLock
from befit.runtime.plan import Plan
from befit.runtime.signature import dtype_named
from befit.runtime.trees import Array, Leaf


class Variables:
    """No array is ever changed, and a call that writes replaces the whole mapping. So every reader sees one moment."""

    def __init__(self, stored: Mapping[str, Variable]) -> None:
        self._elements = {name: variable.element for name, variable in stored.items()}
        self._values = {
            name: np.frombuffer(data, dtype_named(element)).reshape(shape)
            for name, (element, shape, data) in stored.items()
        }
        self.leaves = {name: Leaf(array.dtype, array.shape) for name, array in self._values.items()}
        self._writer = ProcessLock()

    def call(self, plan: Plan, native: Callable[..., Any], inputs: Sequence[Array], out: Sequence[Array] = ()) -> Any:
        """Calls that write take turns. One that fails changes nothing."""
        if not plan.writes:
            return native(*inputs, *map(self._values.__getitem__, plan.reads), *out)[0]
        with self._writer.current():
            result, *written = native(*inputs, *map(self._values.__getitem__, plan.reads), *out)
            self._values = self._values | dict(zip(plan.writes, written))
        return result

    def stored(self) -> dict[str, Variable]:
        return {
            name: Variable(self._elements[name], array.shape, array.reshape(-1).view(np.uint8).data)
            for name, array in self._values.items()
        }
