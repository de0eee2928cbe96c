"""The functions of a compiled model."""

import bisect
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from befit.errors import Error
from befit.files import Chunk
from befit.runtime.binding import bind, bind_outputs, bind_with
from befit.runtime.conversion import dense_array
from befit.runtime.entry import Declined
from befit.runtime.model import Model
from befit.runtime.sizes import resolved
from befit.runtime.trees import Array, values_in


class Function:
    """Call it with the arguments of the function that was exported."""

    # As a slot, `__call__` leads from Python's call straight into the native entry, with no frame between.
    __slots__ = ("__call__", "_model", "name", "signature")
    __call__: Callable[..., Any]

    def __init__(self, model: Model, name: str) -> None:
        self._model, self.name, self.signature = model, name, model.signatures[name]
        self.__call__ = _Dispatcher(model, name).call
        # Each entry hands on what it cannot take, without leaving native code.
        for entry in reversed(model.ready_entries(name)):
            self.__call__ = entry.nested(self.__call__) if entry.is_direct else self.__call__

    def into(self, out: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call, but write the results to the arrays of `out`, which is nested as they are. Returns `out`.

        An array of `out` may be an argument too. If the result is an update of it, only what changes is written.
        """
        arguments = bind(self.signature, *args, **kwargs)
        shapes = self.signature.key(arguments)
        entry = self._model.entry(self.name, shapes)
        result = entry.plan.signature.result
        if not self.signature.is_fixed:
            result = resolved(result, entry.sizes.values(shapes))
        outputs = bind_outputs(self.name, result, out)
        updated = {source: at for at, source in entry.updates.items() if _is_same(arguments, source, outputs, at)}
        for source, at in updated.items():
            arguments[source] = outputs[at]
        self._model.variables.call(entry, self._apart(arguments, outputs, updated), outputs, in_place=bool(updated))
        return out

    def with_classes(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call, but give what the JAX function gave: its own classes, with JAX's arrays and keys in them."""
        definition = self._model.result_tree
        if definition is None:
            raise Error(
                f"{self.name}: only a program that this process has compiled from a jax.export.Exported or from "
                "befit.jit knows the classes of its results"
            )
        jax = sys.modules["jax"]
        arrays = zip(self.signature.results.values(), values_in(self.signature.result, self(*args, **kwargs)))
        return definition.unflatten([_for_jax(jax, x, leaf.key) for leaf, x in arrays])

    def _apart(self, arguments: list[Array], outputs: list[Array], updated: Mapping[int, int]) -> list[Array]:
        """Native code counts on a result to overlap nothing but what it updates. Any other such argument is copied."""
        spans = sorted(byte_bounds(output) for output in outputs if output.size)
        if any(start < end for (_, end), (start, _) in itertools.pairwise(spans)):
            raise Error(f"{self.name}: two arrays of out share memory")

        def is_overwritten(argument: Array) -> bool:
            start, end = byte_bounds(argument)
            earlier = bisect.bisect_left(spans, (end,))
            return earlier > 0 and spans[earlier - 1][1] > start

        try:
            return [x.copy() if at not in updated and is_overwritten(x) else x for at, x in enumerate(arguments)]
        except MemoryError:
            raise Error(f"{self.name}: not enough memory to copy an argument that out overlaps") from None

    @property
    def __signature__(self) -> inspect.Signature:
        return self.signature.for_inspect()

    def __repr__(self) -> str:
        return f"<befit.Function {self.name}{self.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._model, self.name)


def _for_jax(jax: Any, array: Any, key: str | None) -> Any:
    if isinstance(array, np.ndarray):
        array = jax.device_put(array)
    elif _has_gpu(jax):
        array = jax.dlpack.from_dlpack(array)
    elif key:  # any other stays on the GPU, for the library that has put the arguments there
        array = jax.device_put(np.asarray(array))
    return jax.random.wrap_key_data(array, impl=key) if key else array


def _has_gpu(jax: Any) -> bool:
    try:
        return bool(jax.devices("cuda"))
    except RuntimeError:
        return False


def _is_same(arguments: list[Array], source: int, outputs: list[Array], at: int) -> bool:
    """A pair with a variable in it has a number past the end."""
    return source < len(arguments) and at < len(outputs) and byte_bounds(arguments[source]) == byte_bounds(outputs[at])


class _Dispatcher:
    """The way in for what no native entry takes as it is: other kinds of array, variables, stages and new shapes."""

    def __init__(self, model: Model, name: str) -> None:
        self._model, self._name = model, name
        self._likely: Callable[..., Any] | None = None

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._likely:  # most calls have the shapes of the one before
            try:
                return self._likely(*args, **kwargs)
            except Declined:
                pass
        signature = self._model.signatures[self._name]
        arguments = bind_with(dense_array if signature.decisive else self._model.convert, signature, args, kwargs)
        entry = self._model.entry(self._name, signature.key(arguments))
        if not entry.plan.is_plain and self._model.is_on_gpu:  # variables and found sizes are kept on the host
            arguments = list(map(np.asarray, arguments))
        if entry.is_direct and not signature.is_fixed and not signature.decisive:
            self._likely = entry.exact if self._model.is_first_choice(entry) else None
        return self._model.variables.call(entry, arguments)


class CompiledProgram:
    """A model as the contents of a `Program`."""

    def __init__(self, model: Model) -> None:
        self.model, self.name, self.refused = model, model.file.name, model.file.description.refused

    def functions(self) -> dict[str, Function]:
        return {name: Function(self.model, name) for name in self.model.signatures}

    def chunks(self) -> Iterable[Chunk]:
        self.model.check()
        return self.model.file.saved(self.model.variables.stored())
