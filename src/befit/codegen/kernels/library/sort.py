"""Stable sorts, and `top_k`. Each finds the order of a row as a list of positions, and then moves the elements once.

Where the comparator compares keys, a short row counts each element's predecessors in vectors, and a long one is
sorted by radix. Short columns that lie side by side take a lane each. Any other comparator gets a merge sort.
"""

import functools
from collections.abc import Callable, Sequence

from befit.codegen.arithmetic import convert, emit_block, register_scalar
from befit.codegen.arithmetic.elements import is_signed, is_small_float
from befit.codegen.arithmetic.operations import total_order_key
from befit.codegen.kernels.library.job import (
    Buffer,
    Job,
    Offset,
    Worker,
    around,
    bit_length,
    counting,
    nested,
    overlapping,
    runs,
)
from befit.codegen.llvm import Register, Variable
from befit.codegen.target import Target
from befit.ir import F32, I32, I64, Type
from befit.ir.dtypes import element_bytes
from befit.kernels.comparators import Key, keys_of
from befit.sizes import assume, ceil_div, is_open, possibly, surely

_SHORT_ROW = 192
_RANKED_LANES = 16
_GROUPED_LANES = 8
_DIGIT_BITS = 8
_MOST_COLUMN_KEYS = 2

_Ordinals = Callable[[Offset, int], Register]
"""Gives the ordinals of so many elements from a position on."""


def emit_sort(job: Job) -> None:
    op = job.op
    outer, length, stride = around(op.operands[0].shape, op.integer("dimension", -1))
    keys, lanes = keys_of(op.body), job.schedule.lanes
    if keys and len(keys) <= _MOST_COLUMN_KEYS and lanes > 1 and surely(lanes <= stride):
        _sort_columns(job, keys, outer, length, stride)
        return
    with job.each(outer * stride) as (worker, item):
        origin = item.binary("udiv", stride) * (length * stride) + item.binary("urem", stride)
        inputs = [operand.at(origin) for operand in worker.operands]

        def precedes(first: Register, second: Register) -> Register:
            pairs = [buffer.load(position * stride) for buffer in inputs for position in (first, second)]
            return emit_block(op.body, pairs, worker.target)[0]

        order = _Order(worker, length)
        if keys is None:
            order.merge_sort(precedes)
        for key in reversed(keys or []):
            with worker.temporarily():
                order.sort_by(
                    functools.partial(_ordinals, worker, inputs, stride, key),
                    _ordinal_type(key.value.element),
                    stride == 1,
                )
        for place in counting(worker.code, 0, length):
            position = order.position(place)
            for buffer, result in zip(inputs, worker.results):
                result.store(origin + place * stride, buffer.load(position * stride))


def _ordinals(worker: Worker, inputs: Sequence[Buffer], stride: int, key: Key, place: Offset, lanes: int) -> Register:
    twice = [register for buffer in inputs for register in [buffer.load(place * stride, lanes)] * 2]
    (value,) = emit_block(worker.op.body, twice, worker.target, [key.value])
    return _ordinal(value, key.value.element, key.descending, key.total_order, worker.target).splat(lanes)


def _sort_columns(job: Job, keys: Sequence[Key], outer: int, length: int, stride: int) -> None:
    """An element's place is the number of those that are smaller, or equal and earlier."""
    lanes, strips = job.schedule.lanes, ceil_div(stride, job.schedule.lanes)
    with job.each(outer * strips) as (worker, item):
        code, size = worker.code, length * lanes
        origin = item.binary("udiv", strips) * (length * stride) + overlapping(
            item.binary("urem", strips), lanes, stride
        )
        inputs = [operand.at(origin) for operand in worker.operands]
        tables = [worker.scratch(_ordinal_type(key.value.element), size) for key in keys]
        places, room = worker.scratch(I32, size), worker.scratch(I64, size).pointer

        def precedes(first: Offset, second: Offset) -> Register:
            *pairs, (a, b) = ((table.load(first * lanes, lanes), table.load(second * lanes, lanes)) for table in tables)
            return functools.reduce(lambda rest, x: (x[0] < x[1]) | x[0].compare("eq", x[1]) & rest, pairs[::-1], a < b)

        for row in counting(code, 0, length):
            for key, table in zip(keys, tables):
                table.store(row * lanes, _ordinals(worker, inputs, stride, key, row, lanes))
        for row in counting(code, 0, length):
            rank = code.variable(code.constant("i32", 0, lanes))
            for other in counting(code, 0, row):
                _count(rank, ~precedes(row, other))
            for other in counting(code, row + 1, length):
                _count(rank, precedes(other, row))
            places.store(row * lanes, rank.get() * lanes + code.constants("i32", range(lanes)))
        for source, result in zip(inputs, worker.results):
            moved = Buffer(room, source.element)
            for row, lane in nested(code, [(0, length), (0, lanes)]):
                moved.store(_wide(places.load(row * lanes + lane)), source.load(row * stride + lane))
            for row in counting(code, 0, length):
                result.store(origin + row * stride, moved.load(row * lanes, lanes))


def emit_top_k(job: Job) -> None:
    (rows, length, _), count = around(job.op.operands[0].shape, -1), job.op.results[0].shape[-1]
    groups = count + -count % _GROUPED_LANES
    with job.each(rows) as (worker, row):
        source, (values, positions) = worker.operands[0].at(row * length), worker.results

        def ordinals(position: Offset, lanes: int) -> Register:
            return _ordinal(source.load(position, lanes), source.element, True, True, worker.target)

        order, element = _Order(worker, length), _ordinal_type(source.element)
        if possibly(length > 6 * groups):
            bound = worker.code.variable(
                worker.code.constant(register_scalar(element), (1 << 8 * element_bytes(element) - 1) - 1)
            )
            with worker.code.when(worker.code.index(length) > 6 * groups):
                bound.set(_bound(worker, ordinals, element, length, groups))
            order.keep_up_to(bound.get(), ordinals)
        order.sort_by(ordinals, element, contiguous=True)
        for place in counting(worker.code, 0, count):
            position = order.position(place)
            values.store(row * count + place, source.load(position))
            positions.store(row * count + place, position.resize("i32"))


def _bound(worker: Worker, ordinals: _Ordinals, element: Type, length: int, groups: int) -> Register:
    """An ordinal that at least `groups` elements do not exceed, and that most others do.

    The row is dealt into that many groups, and the bound is the greatest of their least ordinals.
    """
    code, lanes = worker.code, _GROUPED_LANES
    bound = code.variable(ordinals(0, lanes).like(-1 << 8 * element_bytes(element) - 1))
    for first in counting(code, 0, groups // lanes):
        least = code.variable(ordinals(first * lanes, lanes))
        for deal in counting(code, 1, length // groups):
            least.set(least.get().intrinsic("smin", ordinals(deal * groups + first * lanes, lanes)))
        bound.set(bound.get().intrinsic("smax", least.get()))
    return code.call(f"llvm.vector.reduce.smax.{bound.get().suffix}", [bound.get()], bound.scalar)


def _ordinal_type(element: Type) -> Type:
    return I64 if element_bytes(element) > 4 else I32


class _Pair:
    """Two buffers: each pass reads one and writes the other."""

    def __init__(self, worker: Worker, element: Type, count: int) -> None:
        self._element = element
        self._pointers = [worker.code.variable(worker.scratch(element, count).pointer) for _ in range(2)]

    @property
    def old(self) -> Buffer:
        return Buffer(self._pointers[0].get(), self._element)

    @property
    def new(self) -> Buffer:
        return Buffer(self._pointers[1].get(), self._element)

    def swap(self) -> None:
        for variable, buffer in zip(self._pointers, (self.new, self.old)):
            variable.set(buffer.pointer)


class _Order:
    """A list of a row's positions, each at most once whatever the comparator does. It begins with all, in order."""

    def __init__(self, worker: Worker, length: int) -> None:
        if not assume(length < 2**31):
            raise worker.op.error(f"cannot sort {length} elements in one row: the limit is 2**31 - 1")
        self.worker, self.code, self.length = worker, worker.code, length
        self.count: Offset = length
        self.positions = _Pair(worker, I32, length)
        self.is_untouched = True

    def position(self, place: Offset) -> Register:
        return _wide(self.positions.old.load(place))

    def _narrow(self, offset: Offset) -> Register:
        return self.code.index(offset).resize("i32")

    def _list_all(self) -> None:
        for start, lanes in runs(self.code, 0, self.length, self.worker.lanes(I32)):
            self.positions.old.store(start, self.code.constants("i32", range(lanes)) + self._narrow(start))

    def keep_up_to(self, bound: Register, ordinals: _Ordinals) -> None:
        code = self.code
        count = code.variable(code.index(0))
        for start, lanes in runs(code, 0, self.length, 32):
            pending = code.variable((ordinals(start, lanes) <= bound).bitcast(f"i{lanes}").resize("i32", signed=False))
            with code.forever() as done:
                bits = pending.get()
                code.exit_if(bits.compare("eq", 0), done)
                lane = code.call("llvm.cttz.i32", [bits, code.constant("i1", 1)], "i32")
                self.positions.old.store(count.get(), lane + self._narrow(start))
                count.set(count.get() + 1)
                pending.set(bits & bits - 1)
        self.count, self.is_untouched = count.get(), False

    def sort_by(self, ordinals: _Ordinals, element: Type, contiguous: bool) -> None:
        code, keys = self.code, _Pair(self.worker, element, self.length + _RANKED_LANES)
        if self.is_untouched:
            self._list_all()
            for start, lanes in runs(code, 0, self.length, self.worker.lanes(element) if contiguous else 1):
                keys.old.store(start, ordinals(start, lanes))
        else:
            for place in counting(code, 0, self.count):
                keys.old.store(place, ordinals(self.position(place), 1))
        self.is_untouched = False
        with code.when(code.index(self.count) <= _SHORT_ROW):
            self._rank(keys.old)
        with code.when(code.index(self.count) > _SHORT_ROW):
            self._radix_sort(keys, 8 * element_bytes(element))

    def _rank(self, keys: Buffer) -> None:
        """An element's place is the number of those that are smaller, or equal and earlier."""
        code, ranks = self.code, self.worker.scratch(I32, _SHORT_ROW + _RANKED_LANES)
        lanes = _RANKED_LANES if is_open(self.length) else min(1 << (self.length - 1).bit_length(), _RANKED_LANES)
        with code.loop(0, self.count, lanes) as start:
            own, end = keys.load(start, lanes), (start + lanes).intrinsic("smin", self.count)
            rank, numbers = code.variable(own.like(0)), code.constants(own.scalar, range(lanes))
            with code.loop(0, start) as other:
                _count(rank, keys.load(other) <= own)
            with code.loop(start, end) as other:
                key, is_earlier = keys.load(other), (other - start).resize(own.scalar) < numbers
                _count(rank, (key < own) | key.compare("eq", own) & is_earlier)
            with code.loop(end, self.count) as other:
                _count(rank, keys.load(other) < own)
            ranks.store(start, rank.get().resize("i32"))
        for place in counting(code, 0, self.count):
            self.positions.new.store(_wide(ranks.load(place)), self.positions.old.load(place))
        self.positions.swap()

    def _radix_sort(self, keys: _Pair, bits: int) -> None:
        code, buckets = self.code, 1 << _DIGIT_BITS
        counts = self.worker.scratch(I32, buckets)
        with code.loop(0, bits, _DIGIT_BITS) as shift:

            def digit(key: Register) -> Register:
                return _wide(key ^ 1 << bits - 1).lshr(shift) & buckets - 1

            counts.clear(buckets)
            for place in counting(code, 0, self.count):
                _post_increment(counts, digit(keys.old.load(place)))
            with code.when(
                counts.load(digit(keys.old.load(0))) < self._narrow(self.count)
            ):  # else all share this digit
                total = code.variable(code.constant("i32", 0))
                for bucket in counting(code, 0, buckets):
                    start = total.get()
                    total.set(start + counts.load(bucket))
                    counts.store(bucket, start)
                for place in counting(code, 0, self.count):
                    key, position = keys.old.load(place), self.positions.old.load(place)
                    destination = _wide(_post_increment(counts, digit(key)))
                    keys.new.store(destination, key)
                    self.positions.new.store(destination, position)
                keys.swap()
                self.positions.swap()

    def merge_sort(self, precedes: Callable[[Register, Register], Register]) -> None:
        code, length = self.code, self.length
        self._list_all()
        for level in counting(code, 0, bit_length(code, length - 1)):
            size = code.index(1) << level
            for pair in counting(code, 0, (length - 1 + size * 2).lshr(level + 1)):
                start = pair * 2 * size
                middle, end = ((start + size * halves).intrinsic("smin", length) for halves in (1, 2))
                left, right = code.variable(start), code.variable(middle)
                for place in counting(code, start, end):
                    i, j = left.get(), right.get()
                    first, second = (self.position(head.intrinsic("smin", length - 1)) for head in (i, j))
                    takes_second = (j < end) & ((i >= middle) | precedes(second, first))
                    self.positions.new.store(place, takes_second.select(second, first).resize("i32"))
                    _count(right, takes_second)
                    _count(left, ~takes_second)
            self.positions.swap()


def _wide(x: Register) -> Register:
    return x.resize("i64", signed=False)


def _count(counter: Variable, condition: Register) -> None:
    counter.set(counter.get() + condition.resize(counter.scalar, signed=False))


def _post_increment(counts: Buffer, bucket: Register) -> Register:
    count = counts.load(bucket)
    counts.store(bucket, count + 1)
    return count


def _ordinal(x: Register, element: Type, descending: bool, total_order: bool, target: Target) -> Register:
    """An `i32` or `i64` that rises, as a signed number, in the order wanted."""
    if is_small_float(element):
        x = convert(x, element, F32, target)
    if x.is_float:
        x = total_order_key(x if total_order else x + 0.0)  # the sum makes the two zeros one
    x = (x if is_signed(element) else x ^ 1 << x.bits - 1).resize("i32" if x.bits <= 32 else "i64")
    return ~x if descending else x
