"""What `befit.compile` and `befit.load` return."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Protocol

from befit.errors import Error
from befit.files import Chunk, PathLike, write_file
from befit.runtime.function import Function
from befit.runtime.signature import Signature

_DEFAULT_NAMES = ("main", "serve", "__call__", "serving_default")


class Contents(Protocol):
    """A compiled model, or a plain BEF program. It pickles."""

    @property
    def name(self) -> str: ...

    @property
    def refused(self) -> Mapping[str, str]: ...

    def functions(self) -> Mapping[str, Any]: ...

    def chunks(self) -> Iterable[Chunk]: ...


class Program:
    """The functions of one file, ready to call from any thread.

    Calling the program calls its only function, else "main", "serve", "__call__" or "serving_default".
    `program["name"]` gives any of them.
    The functions of a plain BEF program are the executor's, and their signatures are strings.
    """

    # As a slot, `__call__` leads from Python's call straight into the native entry, with no frame between.
    __slots__ = ("__call__", "__weakref__", "_contents", "_functions")
    __call__: Callable[..., Any]

    def __init__(self, contents: Contents) -> None:
        self._contents, self._functions = contents, contents.functions()
        try:
            self.__call__ = self.default.__call__
        except Error as error:
            self.__call__ = functools.partial(_refuse, str(error))

    @property
    def functions(self) -> dict[str, Signature | Any]:
        """The signature of each function, by name."""
        return {name: function.signature for name, function in self._functions.items()}

    @property
    def default(self) -> Function | Any:
        """The function that calling the program calls."""
        names = self._functions if len(self._functions) == 1 else _DEFAULT_NAMES
        for name in names:
            if name in self._functions:
                return self._functions[name]
        raise Error(f"{self._contents.name} has no default function, so name one. {self._choices()}")

    def __getitem__(self, name: str) -> Function | Any:
        if name in self._functions:
            return self._functions[name]
        if name in self._contents.refused:
            raise Error(self._contents.refused[name])
        raise Error(f"{self._contents.name} has no function {name!r}. {self._choices()}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def _choices(self) -> str:
        return f"Its functions: {', '.join(self._functions) or 'none'}"

    def save(self, path: PathLike) -> None:
        """Write the file, with the variables as they are now. An old file is replaced whole, or not at all."""
        write_file(path, self._contents.chunks())

    @property
    def __signature__(self) -> inspect.Signature | None:
        return None if getattr(self.__call__, "func", None) is _refuse else inspect.signature(self.default)

    def __repr__(self) -> str:
        lines = "".join(f"\n  {name}{signature}" for name, signature in self.functions.items())
        return f"<befit.Program {self._contents.name}{lines}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._contents,)


def _refuse(message: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise Error(message)
