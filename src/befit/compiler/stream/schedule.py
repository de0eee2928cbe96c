"""Ordering the ops of a block so that values die early. Above all, a tensor is read before it is updated.

In `y = x.at[i].set(a); b = x[j]`, the order of the source would keep `x` alive past the update, which would then have
to copy all of it.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

from befit.dialects import flow
from befit.ir import Block, Operation, Value
from befit.ir.dtypes import tensor_bytes


def read_before_updating(function: Operation) -> None:
    for block in [region.blocks[0] for op in function.walk() for region in op.regions]:
        ops = list(block)[:-1]
        for op in _ordered(block, ops):
            block.insert(op.detach(), block.last)


def reshape_late(block: Block) -> None:
    """Move each reshape in registers down to its only user.

    The operand is then loaded late too. LLVM's time grows with the square of the values that are live at once, as
    when thousands of scalars are reshaped and then stacked.
    """
    for op in reversed(list(block)[:-1]):
        if op.name == "stablehlo.reshape" and flow.in_registers(op.result.type):
            users = list(op.result.users)
            if len(users) == 1 and users[0].parent is block:
                block.insert(op.detach(), users[0])


def _ordered(block: Block, ops: list[Operation]) -> Iterator[Operation]:
    """List scheduling. An update waits for the other readers of its target for as long as anything else can run."""
    inputs = [op.inputs() for op in ops]
    reads = [set(map(_original, values)) for values in inputs]
    unread = Counter(value for values in reads for value in values)
    waiting = [len({value.producer for value in values if value.block is block} - {None}) for values in inputs]
    users: dict[Operation | None, dict[int, None]] = defaultdict(dict)
    for number, values in enumerate(inputs):
        for value in values:
            users[value.producer][number] = None

    ready = [(False, number) for number, count in enumerate(waiting) if not count]
    delayed: dict[Value, list[int]] = defaultdict(list)
    done: set[int] = set()
    while ready:
        is_last_resort, number = heapq.heappop(ready)
        if number in done:
            continue
        contested = (value for value in _overwritten(ops[number]) if value in reads[number] and unread[value] > 1)
        if not is_last_resort and (target := next(contested, None)):
            delayed[target].append(number)
            heapq.heappush(ready, (True, number))
            continue
        done.add(number)
        yield ops[number]
        for value in reads[number]:
            unread[value] -= 1
            for released in delayed.pop(value, ()) if unread[value] == 1 else ():
                heapq.heappush(ready, (False, released))
        for user in users[ops[number]]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (False, user))


def _original(value: Value) -> Value:
    """A reshaped tensor shares the buffer of its source."""
    while (op := value.producer) and op.name == "flow.tensor.slice":
        if tensor_bytes(op.operands[0].tensor) != tensor_bytes(value.tensor):
            break
        value = op.operands[0]
    return value


def _overwritten(root: Operation) -> Iterator[Value]:
    """The tensors in memory that an op, or one inside it, would rather update in place."""
    for op in root.walk() if root.regions else (root,):
        targets: tuple[Value, ...] = ()
        if op.name == "flow.dispatch":
            targets = tuple(op.operands[tied] for tied in flow.tied_operands(op) if tied >= 0)
        elif op.name in ("flow.tensor.update", "stablehlo.while"):
            targets = op.operands if op.regions else op.operands[:1]
        for value in map(_original, targets):
            is_fixed = value.producer and value.producer.name in ("stablehlo.constant", "flow.tensor.empty")
            if not is_fixed and not flow.in_registers(value.type):
                yield value
