"""The functions of a compiled model."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from befit.errors import Error
from befit.formats.bef.layout import Chunk
from befit.runtime.binding import bind, bind_outputs
from befit.runtime.model import Model
from befit.runtime.trees import Array


class Function:
    """Call it with the arguments of the function that was exported."""

    # As a slot, `__call__` leads from Python's call straight into the native entry, with no frame between.
    __slots__ = ("__call__", "_model", "name", "signature")
    __call__: Callable[..., Any]

    def __init__(self, model: Model, name: str) -> None:
        self._model, self.name, self.signature = model, name, model.signatures[name]
        entry = model.entry(name) if model.is_ready(name) else None
        is_direct = entry is not None and not entry.plan.reads and not entry.plan.writes
        self.__call__ = entry.nested if entry and is_direct else functools.partial(_call, model, name)

    def into(self, out: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call, but write the results to the arrays of `out`, which is nested as they are. Returns `out`."""
        arguments = bind(self.signature, *args, **kwargs)
        entry = self._model.entry(self.name, tuple([array.shape for array in arguments]))
        outputs = bind_outputs(entry.plan.signature, out)
        self._model.variables.call(entry.plan, entry.into, self._apart(arguments, outputs), outputs)
        return out

    def _apart(self, arguments: list[Array], outputs: list[Array]) -> list[Array]:
        """Native code takes for granted that a result overlaps nothing. So an argument that one does is copied."""
        for index, output in enumerate(outputs):
            if any(np.may_share_memory(output, other) for other in outputs[:index]):
                raise Error(f"{self.name}: two arrays of out share memory")
        return [x.copy() if any(np.may_share_memory(x, output) for output in outputs) else x for x in arguments]

    @property
    def __signature__(self) -> inspect.Signature:
        return self.signature.for_inspect()

    def __repr__(self) -> str:
        return f"<befit.Function {self.name}{self.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._model, self.name)


def _call(model: Model, name: str, /, *args: Any, **kwargs: Any) -> Any:
    arguments = bind(model.signatures[name], *args, **kwargs)
    entry = model.entry(name, tuple([array.shape for array in arguments]))
    return model.variables.call(entry.plan, entry.flat, arguments)


class CompiledProgram:
    """A model as the contents of a `Program`."""

    def __init__(self, model: Model) -> None:
        self.model, self.name, self.refused = model, model.file.name, model.file.description.refused

    def functions(self) -> dict[str, Function]:
        return {name: Function(self.model, name) for name in self.model.signatures}

    def chunks(self) -> Iterable[Chunk]:
        self.model.check()
        return self.model.file.saved(self.model.variables.stored())
