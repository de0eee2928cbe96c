"""What a kernel's implementation is told when a program is loaded, and what it may answer."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from befit.errors import Error
from befit.formats.bef.attributes import ARRAY, EMPTY_ARRAY, NUMBERS, Code, CompilationUnit, describe
from befit.formats.bef.reader import BefFile, Function, Kernel
from befit.runtime.execution import Execution
from befit.runtime.routines import Routine

CHAIN = "!tfrt.chain"
UNKNOWN_TYPE = "none"
"""The type of a register where the file does not say, which is also how a disassembler spells it."""


class Callee(Protocol):
    """A function or region of the loaded program."""

    @property
    def function(self) -> Function: ...
    @property
    def call(self) -> Callable[[Execution, list[Any]], Routine]:
        """Takes the arguments, and gives a list of results, which may be `Pending`. Not to be read during the load."""


class Control(NamedTuple):
    """The implementation of a kernel that calls functions or finishes later. Any other is a plain function."""

    start: Callable[[Execution, list[Any]], Routine]
    """Takes the operands. The routine gives a list of results."""
    is_late: bool = False
    """Whether a result can be `Pending` even if no callee's is."""


Implementation = Callable[..., Any] | Control


@dataclass(frozen=True, slots=True)
class Site:
    """One use of a kernel in a file, or the declaration of a native function."""

    file: BefFile
    kernel: Kernel
    operand_types: tuple[str, ...]
    result_types: tuple[str, ...]
    callees: tuple[Callee, ...]
    shared: dict[Any, Any]
    """One dictionary for the loaded program, for state that several sites have in common."""

    @property
    def origin(self) -> str:
        return f"{self.file.place(self.kernel.location)}: '{self.kernel.name}'"

    def error(self, message: str) -> Error:
        return Error(f"{self.origin} {message}")

    def expect_count(self, what: str, found: Sequence[object], expected: int) -> None:
        if len(found) != expected:
            raise self.error(f"needs {expected} {what}{'' if expected == 1 else 's'}, but has {len(found)}")

    def expect_types(self, what: str, found: Sequence[str], expected: Sequence[str]) -> None:
        self.expect_count(what, found, len(expected))
        for index, (actual, wanted) in enumerate(zip(found, expected)):
            if actual != wanted and UNKNOWN_TYPE not in (actual, wanted):
                raise self.error(f"needs {wanted} as {what} {index}, but has {actual}")

    def taking(self, types: Sequence[str], function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, for operands of these types. Any chains that follow them only delay the call."""
        count, surplus = len(types), self.operand_types[len(types) :]
        chains = surplus if set(surplus) <= {CHAIN, UNKNOWN_TYPE} else ()
        self.expect_types("operand", self.operand_types, (*types, *chains))
        return (lambda *operands: function(*operands[:count])) if surplus else function

    def attributes(self, *kinds: Any) -> list[Any]:
        """The values of all attributes, given a `Code` or a Python type for each in the order of their names."""
        self.expect_count("attribute", self.kernel.attributes, len(kinds))
        values: list[Any] = []
        for index, (offset, kind) in enumerate(zip(self.kernel.attributes, kinds)):
            wanted = attribute_code(kind)
            code = self.file.attribute_codes.get(offset, wanted)
            if code == EMPTY_ARRAY and _is_list(wanted) and not self.file.attribute(offset, code).data:
                values.append([])
            elif code == wanted or (kind is list and _is_list(code)):
                values.append(self._read(offset, code, kind))
            else:
                raise self.error(f"needs {describe(wanted)} as attribute {index}, but has {describe(code)}")
        return values

    def _read(self, offset: int, code: int, kind: Any) -> Any:
        if code == Code.AGGREGATE and self.file.attribute_bytes(offset)[:4] == bytes(4):
            return []  # `[]` is packed whatever it stands for, and a stripped file does not say so
        return _convert(self.file.attribute(offset, code).value, kind)


_PYTHON_CODES: dict[Any, int] = {
    bool: Code.I1,
    int: Code.I64,
    float: Code.F64,
    str: Code.STRING,
    list: Code.AGGREGATE,
    CompilationUnit: Code.UNIT,
}
_NUMPY_CODES = {name: code for code, (name, _) in NUMBERS.items() if "complex" not in name} | {"ndarray": Code.DENSE}


def attribute_code(kind: Any) -> int:
    """How an attribute of this Python type is stored. The type must decide it, because a stripped file does not."""
    if isinstance(kind, Code):
        return kind
    if typing.get_origin(kind) is list:
        element = attribute_code(typing.get_args(kind)[0])
        return ARRAY | element if element in NUMBERS else Code.AGGREGATE
    code = _PYTHON_CODES.get(kind) or _NUMPY_CODES.get(getattr(typing.get_origin(kind) or kind, "__name__", ""))
    if code is None and getattr(kind, "__name__", "") == "NDArray":
        return Code.DENSE
    if code is None:
        raise Error(f"no BEF attribute has the Python type {kind}")
    return code


def _is_list(code: int) -> bool:
    return bool(code & ARRAY) or code == Code.AGGREGATE


def _convert(value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) is list:
        return [_convert(element, typing.get_args(kind)[0]) for element in value]
    return kind(value) if isinstance(kind, type) and attribute_code(kind) in NUMBERS else value
