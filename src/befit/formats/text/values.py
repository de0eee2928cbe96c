"""The names of values and blocks while a file is read, either of which may be used before it is defined."""

from dataclasses import dataclass, field

from befit.formats.text.scanner import Scanner
from befit.ir import Block, Operation, Type, Value
from befit.ir.core import substitute
from befit.ir.syntax import Use


@dataclass
class _Scope:
    start: int
    outside: dict[str, Value]
    names: list[str] = field(default_factory=list)
    blocks: dict[str, Block] = field(default_factory=dict)
    undefined_blocks: dict[str, int] = field(default_factory=dict)


class Names:
    """A name is visible in the region that defines it, and in the regions inside that one."""

    def __init__(self, scanner: Scanner) -> None:
        self.visible: dict[str, Value] = {}
        """The results of a group are `%x#0`, `%x#1` and so on, and `%x` is the first too."""
        self._scanner = scanner
        self._scopes: list[_Scope] = []
        self._awaited: dict[str, tuple[Value, int]] = {}
        self._arrived: dict[Value, Value] = {}

    @property
    def depth(self) -> int:
        return len(self._scopes)

    def open_region(self, isolated: bool = False) -> None:
        self._scopes.append(_Scope(self._scanner.position, self.visible))
        if isolated:
            self.visible = {}

    def close_region(self) -> None:
        scope = self._scopes.pop()
        for name, position in scope.undefined_blocks.items():
            raise self._scanner.error(f"the block {name} is not defined", position)
        for name in scope.names:
            del self.visible[name]
        self.visible = scope.outside

    def define(self, name: str, value: Value, position: int) -> None:
        if name in self.visible:
            raise self._scanner.error(f"{name} is defined twice", position)
        self.visible[name] = value
        self._scopes[-1].names.append(name)
        if name in self._awaited:
            stand_in, used_at = self._awaited.pop(name)
            if used_at < self._scopes[-1].start:
                raise self._scanner.error(f"{name} is not defined in this region or one around it", used_at)
            self._check_type(Use(name, used_at), stand_in.type, value)
            self._arrived[stand_in] = value

    def define_results(self, groups: list[tuple[str, int]], op: Operation, position: int) -> None:
        """Each group is a name and a number of results."""
        if len(groups) == groups[0][1] == len(op.results) == 1:
            self.define(groups[0][0], op.results[0], position)
            return
        if (count := sum([size for _, size in groups])) != len(op.results):
            raise self._scanner.error(f"'{op.name}' has {len(op.results)} results, but {count} are named", position)
        first = 0
        for name, size in groups:
            self.define(name, op.results[first], position)
            for index in range(size if size > 1 else 0):
                self.define(f"{name}#{index}", op.results[first + index], position)
            first += size

    def resolve(self, use: Use, type: Type) -> Value:
        name = use.name.removesuffix("#0")
        value = self.visible.get(name)
        if value is None:
            value, _ = self._awaited.setdefault(name, (Value(type, Block(), 0), use.position))
        if value.type is not type:
            self._check_type(use, type, value)
        return value

    def _check_type(self, use: Use, type: Type, value: Value) -> None:
        if value.type is not type:
            raise self._scanner.error(f"{use.name} is used as {type}, but its type is {value.type}", use.position)

    def block(self, name: str, position: int) -> Block:
        scope = self._scopes[-1]
        if name not in scope.blocks:
            scope.blocks[name] = Block()
            scope.undefined_blocks[name] = position
        return scope.blocks[name]

    def define_block(self, name: str, position: int) -> Block:
        block = self.block(name, position)
        if self._scopes[-1].undefined_blocks.pop(name, None) is None:
            raise self._scanner.error(f"the block {name} is defined twice", position)
        return block

    def finish(self) -> None:
        """Give each early use its value."""
        for name, (_, position) in self._awaited.items():
            raise self._scanner.error(f"{name} is not defined", position)
        substitute(self._arrived)
