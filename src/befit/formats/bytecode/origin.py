"""What a module remembers of the bytecode that it was read from, so that writing it again loses nothing."""

from dataclasses import dataclass, field

from befit.formats.bytecode.entries import Entries
from befit.formats.bytecode.use_lists import UseListOrder
from befit.ir import Module, Value

_KEY = "bytecode"


@dataclass
class Origin:
    entries: Entries
    orders: dict[Value, UseListOrder] = field(default_factory=dict)

    def attach(self, module: Module) -> None:
        module.metadata[_KEY] = self


def origin_of(module: Module) -> Origin | None:
    origin = module.metadata.get(_KEY)
    return origin if isinstance(origin, Origin) else None
