"""Operations, the values they pass, and the blocks and regions that hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from befit.errors import Error
from befit.ir.attributes import DenseArrayAttr, DenseElementsAttr, IntegerAttr, StringAttr
from befit.ir.interning import Attribute, Type
from befit.ir.locations import UNKNOWN, Location, error_at
from befit.ir.types import TensorType

A = TypeVar("A", bound=Attribute)


class Value:
    """The result of an operation, or an argument of a block."""

    __slots__ = ("index", "owner", "type", "users")

    def __init__(self, type: Type, owner: Operation | Block, index: int) -> None:
        self.type = type
        self.owner = owner
        self.index = index
        self.users: dict[Operation, None] = {}
        """An ordered set, which `Operation` keeps up to date."""

    @property
    def producer(self) -> Operation | None:
        return self.owner if isinstance(self.owner, Operation) else None

    @property
    def block(self) -> Block | None:
        return self.owner.parent if isinstance(self.owner, Operation) else self.owner

    @property
    def tensor(self) -> TensorType:
        """The type, which must be a ranked tensor."""
        if not isinstance(self.type, TensorType):
            location = self.owner.location if isinstance(self.owner, Operation) else UNKNOWN
            raise error_at(location, f"expected a ranked tensor, got {self.type}")
        return self.type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def element(self) -> Type:
        return self.tensor.element

    def replace_uses(self, new: Value, but: Operation | None = None) -> None:
        for user in list(self.users):
            if user is not but:
                operands, at = list(user.operands), -1
                for _ in range(operands.count(self)):  # these searches run in C, which matters for a long return
                    operands[at := operands.index(self, at + 1)] = new
                user.operands = tuple(operands)
                del self.users[user]
                new.users[user] = None

    def __repr__(self) -> str:
        source = self.owner.name if isinstance(self.owner, Operation) else "argument"
        return f"<{source} #{self.index}: {self.type}>"


class BlockArgument(Value):
    __slots__ = ("location",)
    location: Location


class Operation:
    """A defined op keeps inherent and discardable attributes alike in `attributes`; its definition tells them apart.

    `properties` holds the `<{...}>` of an op that has no definition. Change `operands` through `set_operands` only.
    """

    __slots__ = (
        "attributes", "location", "name", "next", "operands", "parent", "previous", "properties", "regions",
        "results", "successors",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attributes: dict[str, Attribute] | None = None,
        regions: Iterable[Region] = (),
        location: Location = UNKNOWN,
        successors: Iterable[Block] = (),
        properties: Attribute | None = None,
    ) -> None:
        self.name = name
        self.operands = tuple(operands)
        self.results = tuple([Value(type, self, index) for index, type in enumerate(result_types)])
        self.attributes = {} if attributes is None else attributes
        self.regions = tuple(regions)
        self.location = location
        self.successors = tuple(successors)
        self.properties = properties
        self.parent: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        for operand in self.operands:
            operand.users[self] = None
        for region in self.regions:
            region.parent = self

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Block:
        """The entry block of the first region."""
        return self.regions[0].blocks[0]

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent_op if self.parent else None

    @property
    def is_unused(self) -> bool:
        """Whether the op has results, and nothing uses any of them."""
        for result in self.results:
            if result.users:
                return False
        return bool(self.results)

    def error(self, message: str) -> Error:
        return error_at(self.location, f"'{self.name}' {message}")

    def get(self, name: str, kind: type[A], default: A | None = None) -> A:
        """The attribute of this name and class. Without a default, its absence is an error at the op."""
        attribute = self.attributes.get(name, default)
        if not isinstance(attribute, kind):
            raise self.error(f"needs an attribute '{name}' of kind {kind.__name__}")
        return attribute

    def integer(self, name: str, default: int | None = None) -> int:
        return default if default is not None and name not in self.attributes else self.get(name, IntegerAttr).value

    def integers(self, name: str, default: Iterable[int] | None = None) -> tuple[int, ...]:
        """A list of integers, from a dense array or from the flattened elements of a tensor."""
        attribute = self.attributes.get(name)
        if attribute is None and default is not None:
            return tuple(default)
        if isinstance(attribute, DenseElementsAttr):
            return tuple(map(int, attribute.array.flat))
        return self.get(name, DenseArrayAttr).values

    def string(self, name: str, default: str | None = None) -> str:
        return default if default is not None and name not in self.attributes else self.get(name, StringAttr).value

    def set_operands(self, operands: Iterable[Value]) -> None:
        old, self.operands = self.operands, tuple(operands)
        for operand in old:
            operand.users.pop(self, None)
        for operand in self.operands:
            operand.users[self] = None

    def set_results(self, results: Iterable[Value]) -> None:
        """Reorder the results, drop unused ones, or take on new values that name this op as their owner."""
        self.results = tuple(results)
        for index, result in enumerate(self.results):
            result.index = index

    def walk(self) -> Iterator[Operation]:
        """This op and all inside it, each before its contents. The op just yielded may be erased."""
        pending: list[Iterator[Operation]] = [iter((self,))]
        while pending:
            for op in pending[-1]:
                yield op
                if op.regions and (op.parent or op is self):
                    pending.append(chain.from_iterable(block for region in op.regions for block in region.blocks))
                    break
            else:
                pending.pop()

    def captures(self) -> list[Value]:
        """The values from outside that the regions use."""
        inside = list(self.walk())[1:]
        blocks = {op.parent for op in inside}
        return list(dict.fromkeys(value for op in inside for value in op.operands if value.block not in blocks))

    def inputs(self) -> tuple[Value, ...]:
        """The operands, and then the `captures`."""
        return (*self.operands, *self.captures()) if self.regions else self.operands

    def detach(self) -> Operation:
        """Take the op out of its block, keeping its operands, so that it can be inserted elsewhere."""
        if block := self.parent:
            if self.previous:
                self.previous.next = self.next
            else:
                block.first = self.next
            if self.next:
                self.next.previous = self.previous
            else:
                block.last = self.previous
            self.parent = self.previous = self.next = None
        return self

    def erase(self) -> None:
        for op in self.walk() if self.regions else (self,):
            op.set_operands(())
        self.detach()

    def replace(self, values: Sequence[Value]) -> None:
        """Redirect the uses of the results to `values`, and erase the op."""
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def clone(self, mapping: dict[Value, Value] | None = None) -> Operation:
        """A detached deep copy. Operands go through `mapping`, which gains every value that was copied."""
        mapping = {} if mapping is None else mapping
        copy = self._copy(mapping, {})
        if self.regions:
            for op in copy.walk():  # a use may come before its definition
                if any(operand in mapping for operand in op.operands) and op is not copy:
                    op.set_operands([mapping.get(operand, operand) for operand in op.operands])
        return copy

    def _copy(self, mapping: dict[Value, Value], blocks: dict[Block, Block]) -> Operation:
        for region in self.regions:
            for block in region.blocks:
                blocks[block] = Block()
                for argument in block.arguments:
                    mapping[argument] = blocks[block].add_argument(argument.type, argument.location)
            for block in region.blocks:
                for op in block:
                    blocks[block].append(op._copy(mapping, blocks))
        copy = Operation(
            self.name,
            [mapping.get(operand, operand) for operand in self.operands],
            [result.type for result in self.results],
            dict(self.attributes),
            [Region(blocks[block] for block in region.blocks) for region in self.regions],
            self.location,
            [blocks.get(block, block) for block in self.successors],
            self.properties,
        )
        mapping.update(zip(self.results, copy.results))
        return copy

    def __repr__(self) -> str:
        return f"<{self.name}: {', '.join(str(result.type) for result in self.results)}>"


class Block:
    """Arguments and a linked list of operations. While iterating, the current op may be erased or moved."""

    __slots__ = ("arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments: list[BlockArgument] = []
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Region | None = None
        for type in argument_types:
            self.add_argument(type)

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent if self.parent else None

    @property
    def terminator(self) -> Operation:
        if self.last is None:
            raise error_at(self.parent_op.location if self.parent_op else UNKNOWN, "a block has no terminator")
        return self.last

    def add_argument(self, type: Type, location: Location = UNKNOWN, at: int | None = None) -> BlockArgument:
        argument = BlockArgument(type, self, len(self.arguments))
        argument.location = location
        if at is None:
            self.arguments.append(argument)
        else:
            self.set_arguments([*self.arguments[:at], argument, *self.arguments[at:]])
        return argument

    def set_arguments(self, arguments: Iterable[BlockArgument]) -> None:
        """Reorder the arguments or drop unused ones."""
        self.arguments = list(arguments)
        for index, argument in enumerate(self.arguments):
            argument.index = index

    def append(self, op: Operation) -> Operation:
        return self.insert(op, None)

    def insert(self, op: Operation, before: Operation | None) -> Operation:
        """Put a detached op before another, or at the end."""
        previous = before.previous if before else self.last
        op.parent, op.previous, op.next = self, previous, before
        if previous:
            previous.next = op
        else:
            self.first = op
        if before:
            before.previous = op
        else:
            self.last = op
        return op

    def __iter__(self) -> Iterator[Operation]:
        op = self.first
        while op:
            following = op.next
            yield op
            op = following

    def __reversed__(self) -> Iterator[Operation]:
        op = self.last
        while op:
            preceding = op.previous
            yield op
            op = preceding


class Region:
    __slots__ = ("blocks", "parent")

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.blocks: list[Block] = []
        self.parent: Operation | None = None
        for block in blocks:
            self.append(block)

    def append(self, block: Block) -> Block:
        block.parent = self
        self.blocks.append(block)
        return block


class Module(Operation):
    """The `builtin.module` at the root of a file."""

    __slots__ = ("metadata",)

    def __init__(
        self, attributes: dict[str, Attribute] | None = None, body: Region | None = None, location: Location = UNKNOWN
    ) -> None:
        super().__init__("builtin.module", (), (), attributes, [body or Region([Block()])], location)
        self.metadata: dict[str, object] = {}
        """What a format must remember of the source file to write it again without loss, under the format's name."""

    def clone(self, mapping: dict[Value, Value] | None = None) -> Module:
        copy = super().clone(mapping)
        module = Module(copy.attributes, copy.regions[0], copy.location)
        module.metadata = dict(self.metadata)
        return module


def substitute(replacements: Mapping[Value, Value]) -> None:
    """Redirect the uses of many values, visiting an op once however many of them it takes."""
    for user in dict.fromkeys(user for value in replacements for user in value.users):
        user.set_operands([replacements.get(operand, operand) for operand in user.operands])
