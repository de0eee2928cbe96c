"""The shapes of the functions that say what ops do."""

from collections.abc import Callable, Sequence
from typing import Protocol

from befit.ir import Operation
from befit.ir.dtypes import Array
from befit.reference.numbers import DType, storage_dtype

Rule = Callable[..., Array | Sequence[Array]]
"""`rule(op, *operands)`, or `rule(op, regions, *operands)` for an op with regions."""


class Lanewise(Protocol):
    """A region on scalars, run at once on every element of arrays that broadcast."""

    def __call__(self, *arguments: Array) -> list[Array]: ...


def result_dtype(op: Operation, index: int = 0) -> DType:
    return storage_dtype(op.results[index].element)


def in_dialect(dialect: str, rules: dict[str, Rule]) -> dict[str, Rule]:
    return {f"{dialect}.{name}": rule for name, rule in rules.items()}
