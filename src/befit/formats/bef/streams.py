"""Stream analysis: which ops of a block run one after another, and which are worth another thread.

Each op hangs below the producer of its costliest operand, which makes a tree. From the leaves up, an op joins the
stream of one of its children, and streams that are too light to pay for a thread are merged. The ids are TFRT's.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from befit.dialects import tfrt
from befit.ir import Block, DictionaryAttr, IntegerAttr, Operation


@dataclass(slots=True, eq=False)
class _Stream:
    id: int
    weight: int = 0
    has_return: bool = False
    links: set[_Stream] = field(default_factory=set)
    """The streams that it exchanges values with."""
    merged_into: _Stream | None = None

    def current(self) -> _Stream:
        last = self
        while last.merged_into:
            last = last.merged_into
        while self.merged_into:
            self.merged_into, self = last, self.merged_into
        return last

    def absorb(self, other: _Stream) -> None:
        if other is not self:
            self.weight += other.weight
            self.has_return |= other.has_return
            self.links.update(link.current() for link in other.links)
            self.links.discard(other)
            other.merged_into = self


@dataclass(slots=True, eq=False)
class _Node:
    cost: int
    path: int
    """The cost of the longest chain of ops that ends here."""
    children: list[_Node] = field(default_factory=list)
    side_users: list[_Node] = field(default_factory=list)
    joined: _Stream | None = None

    @property
    def stream(self) -> _Stream:
        assert self.joined
        return self.joined.current()


def assign_streams(block: Block) -> list[int]:
    """The stream of the function's entry, then that of each op."""
    threshold = max(_option(block, tfrt.COST_THRESHOLD), 0)
    nodes = _build_tree(block, default_cost=threshold or 1)
    planner = _Planner(
        threshold or max(node.path for node in nodes),
        is_automatic=not threshold,
        merges_linked=bool(_option(block, tfrt.MERGE_LINKED_STREAMS)),
    )
    for node in reversed(nodes):
        planner.place(node)
    return [node.stream.id for node in nodes]


def _option(block: Block, name: str) -> int:
    owner = block.parent_op
    while owner:
        is_holder = owner.name == "builtin.module" or (owner.name == "func.func" and owner is block.parent_op)
        if is_holder and name in owner.attributes:
            return owner.integer(name)
        owner = owner.parent_op
    return 0


def _cost(op: Operation, default: int) -> int:
    if op.name in (tfrt.RETURN, "tfrt.merge.chains"):
        return 1
    if op.name not in tfrt.COSTED_OPS:
        return default
    properties = dict(op.properties.entries) if isinstance(op.properties, DictionaryAttr) else {}
    cost = (properties | op.attributes).get(tfrt.COST, IntegerAttr(default))
    if not isinstance(cost, IntegerAttr) or cost.value <= 0:
        raise op.error(f"needs a positive integer as '{tfrt.COST}'")
    return cost.value


def _build_tree(block: Block, default_cost: int) -> list[_Node]:
    root = _Node(1, 1)
    nodes: dict[Operation | Block, _Node] = {block: root}
    for op in block:
        producers = [nodes[operand.owner] for operand in op.operands]
        parent = max(producers, key=lambda producer: producer.path, default=root)
        cost = _cost(op, default_cost)
        node = nodes[op] = _Node(cost, cost + parent.path if producers else cost)
        parent.children.append(node)
        for operand, producer in zip(op.operands, producers):
            if producer is not parent and operand.type is not tfrt.CHAIN:
                producer.side_users.append(node)
    return list(nodes.values())


@dataclass
class _Planner:
    threshold: int
    is_automatic: bool
    merges_linked: bool
    stream_count: int = 0

    def place(self, node: _Node) -> None:
        """Give a stream to a node whose children have theirs."""
        if not node.children:
            # The return comes first.
            self._join(node, _Stream(self.stream_count, has_return=self.stream_count == 0))
            self.stream_count += 1
            return
        base = node.path if self.is_automatic else 0
        candidates = [child.stream for child in node.children]
        if self.merges_linked and len(candidates) > 1:
            candidates = self._merge_linked(candidates, base)
        chosen, light = self._merge_light(candidates, base)
        self._join(node, chosen)
        if not self.is_automatic and light and light.weight < self.threshold:
            chosen.absorb(light)

    def _join(self, node: _Node, stream: _Stream) -> None:
        node.joined = stream
        stream.weight += node.cost
        for user in node.side_users if self.merges_linked else ():
            stream.links.add(user.stream)
            user.stream.links.add(stream)

    def _merge_linked(self, candidates: list[_Stream], base: int) -> list[_Stream]:
        siblings = set(candidates)
        for stream in candidates:
            if stream.merged_into:
                continue
            linked = {link.current() for link in stream.links & siblings} - {stream}
            # TFRT walks a hash table here, and this is the table's order.
            for other in sorted(linked, key=lambda link: (37 * link.id % 64, link.id)):
                if other.weight < self.threshold:
                    stream.absorb(other)
                    if base + stream.weight >= self.threshold:
                        break
        return [stream for stream in candidates if not stream.merged_into]

    def _merge_light(self, candidates: list[_Stream], base: int) -> tuple[_Stream, _Stream | None]:
        """Pack the light streams together. Gives the stream to continue, and the last pack, which may have room."""
        pack: _Stream | None = None
        heaviest, heaviest_weight, with_return = candidates[0], -1, None
        for stream in candidates:
            if base + stream.weight < self.threshold:
                added = base + stream.weight if self.is_automatic else 0
                if pack is None or pack.weight + added >= self.threshold:
                    pack = stream
                else:
                    pack.absorb(stream)
                    stream = pack
            if stream.weight > heaviest_weight:
                heaviest, heaviest_weight = stream, stream.weight
            if stream.has_return:
                with_return = stream
        return with_return or heaviest, pack
