"""The inner loop of a product, which all the kernels of a program share.

A tile of sums stays in registers. Each step along the depth broadcasts one element of each of the tile's rows of the
left operand, and multiplies it by a few vectors of the right one. Sizes and addresses come in tables:

    void microkernel(T *sums, int64_t adds, char **lefts, int64_t left_offset, char **rights, Ahead *ahead,
                     Segment *segments, int64_t segment_count, Prefetch *prefetches, int64_t prefetch_count);

A `Segment` is a stretch of the depth at even steps: {left offset, right offset, steps}, and then the two
steps if either is open. Before each, every `Prefetch`,
{address, pitch}, is asked for and moved on. `Ahead` is {progress, pace, strips...}: within the steps, the strips of
the next panel are asked for side by side. The progress, in fractions of a line, is handed from tile to tile.
If `adds` is not 0, the tile is added to what `sums` holds.
"""

import itertools
from typing import NamedTuple

from befit.codegen.arithmetic import convert, from_memory, memory_scalar
from befit.codegen.kernels.products.packed import Sums, add_block, add_bytes, prefetch
from befit.codegen.llvm import Function, Register, Unit, Variable
from befit.codegen.target import Target
from befit.dialects.packing import Packing
from befit.ir import Type
from befit.ir.dtypes import element_bytes

UNROLL = 4
FRACTION_BITS = 16
Offset = int | Register


class Microkernel(NamedTuple):
    element: Type
    """Of the sums."""
    left_element: Type
    right_element: Type
    """As they are stored."""
    packing: Packing | None
    rows: int
    vectors: tuple[int, ...]
    """The lanes of each."""
    left_step: int | None
    right_step: int | None
    """In bytes, along the depth. One that is open stands in each segment instead."""
    has_remainders: bool = False
    """Whether a segment's steps may be no multiple of `UNROLL`."""
    prefetches_left: bool = False
    strips_ahead: int = 0
    lines_ahead: int = 0
    """Of each strip, for every `UNROLL` steps."""
    ahead_step: int = 0
    """The bytes between two of them."""

    @property
    def pitch(self) -> int:
        """Elements from one row of the stored sums to the next."""
        return len(self.vectors) * self.vectors[0]

    def zeros(self, code: Function) -> Sums:
        zero = code.constant(memory_scalar(self.element), 0)
        return [[code.variable(zero.splat(lanes)) for lanes in self.vectors] for _ in range(self.rows)]

    def symbol(self, unit: Unit, target: Target) -> str:
        """Its name in `unit`, where it is defined on first use."""
        operands = self[1:3] if not self.packing else (self.left_element, self.packing.name)
        settings = ("open" if field is None else int(field) for field in self[6:])
        parts = (self.element, *operands, self.rows, *self.vectors, *settings)
        name = "microkernel_" + "_".join(map(str, parts)).replace("-", "minus")
        if name not in unit.functions:
            self._define(unit, name, target)
        return name

    def _define(self, unit: Unit, name: str, target: Target) -> None:
        parameters = ["ptr noalias", "i64", "ptr", "i64", "ptr", "ptr", "ptr", "i64", "ptr noalias", "i64"]
        code = unit.function(name, parameters, exported=True, attributes="noinline")
        stored, adds, lefts, left_offset, rights, ahead, segments, segment_count, *prefetches = code.arguments
        scalar, sums, progress = memory_scalar(self.element), self.zeros(code), code.variable(ahead.load("i64"))
        # A low tile deals its steps to several sets of sums, so that no step waits for the one before.
        spare = target.multiply_add_latency * target.vector_multiply_adds // (self.rows * len(self.vectors))
        chains = [sums, *(self.zeros(code) for _ in range(1, 1 if self.packing else min(spare, UNROLL)))]
        with code.loop(0, segment_count) as number:
            _prefetch_all(*prefetches)
            fields = 5 if None in (self.left_step, self.right_step) else 3
            left_start, right_start, steps, *given = (
                segments.word(number * fields + at, "i64") for at in range(fields)
            )
            left_step: Offset = given[0] if self.left_step is None else self.left_step
            right_step: Offset = given[1] if self.right_step is None else self.right_step
            rows = [lefts.word(at).offset(left_offset + left_start) for at in range(self.rows)]
            vectors = [rights.word(at).offset(right_start) for at in range(len(self.vectors))]
            whole = steps & -UNROLL
            loops = [(code.index(0), whole, UNROLL), (whole, steps, 1)][: 1 + self.has_remainders]
            for first, stop, unroll in (
                [(code.index(0), steps, 1)] if self.packing and self.packing.is_scaled else loops
            ):
                with code.loop(first, stop, unroll) as step:
                    left, right = step * left_step, step * right_step
                    here = [row.offset(left) for row in rows], [vector.offset(right) for vector in vectors]
                    if unroll == UNROLL and self.strips_ahead:
                        self._prefetch_ahead(ahead, progress)
                    for extra in range(unroll):
                        self.step(chains[extra % len(chains)], *here, extra * left_step, extra * right_step, target)
                        # LLVM would move the next step's loads up here, and spill sums to make room for them.
                        code.emit('call void asm sideeffect "", "~{memory}"()')
        ahead.store(progress.get())
        for total, *others in zip(*(itertools.chain(*chain) for chain in chains)):
            for other in others:
                total.set(total.get() + other.get())
        starts = list(itertools.accumulate(self.vectors, initial=0))
        places = [
            (total, stored.offset(row * self.pitch + start, scalar))
            for row, totals in enumerate(sums)
            for start, total in zip(starts, totals)
        ]
        with code.when(adds.compare("ne", 0)):
            for total, address in places:
                total.set(address.load(scalar, total.lanes) + total.get())
        for total, address in places:
            address.store(total.get())
        code.finish()

    def _prefetch_ahead(self, ahead: Register, progress: Variable) -> None:
        """A slow pace asks for a line several times, which costs less than a branch would."""
        offset = progress.get().lshr(FRACTION_BITS) * self.ahead_step
        for number in range(self.strips_ahead):
            strip = ahead.word(2 + number).offset(offset)
            for line in range(self.lines_ahead):
                prefetch(strip.offset(line * self.ahead_step))
        progress.set(progress.get() + ahead.word(1, "i64"))

    def step(
        self, sums: Sums, rows: list[Register], vectors: list[Register], down: Offset, along: Offset, target: Target
    ) -> None:
        """One step of the depth, `down` bytes from the rows' addresses and `along` bytes from the vectors'."""
        if self.packing:
            addresses = [row.offset(down) for row in rows], [vector.offset(along) for vector in vectors]
            if self.packing.is_scaled:
                add_block(target, self.packing, sums, *addresses)
            else:
                add_bytes(target, self.packing, self.left_element, sums, *addresses)
            return
        if self.prefetches_left:  # a transposed operand has a new line at each step: this is that of a tile to come
            prefetch(rows[0].offset(down + 2 * self.rows * element_bytes(self.element)))
        stored, rights = self.right_element, []
        for vector, lanes in zip(vectors, self.vectors):
            loaded = from_memory(vector.offset(along).load(memory_scalar(stored), lanes), stored)
            rights.append(convert(loaded, stored, self.element, target))
        for row, totals in zip(rows, sums):
            left = row.offset(down).load(totals[0].scalar).splat(self.vectors[0])
            for total, right in zip(totals, rights):
                factor = left.shuffle(range(total.lanes))
                total.set(
                    factor.intrinsic("fmuladd", right, total.get()) if left.is_float else factor * right + total.get()
                )


def _prefetch_all(table: Register, count: Register) -> None:
    with table.code.loop(0, count) as number:
        entry = table.offset(number * 2, "ptr")
        address = entry.load("ptr")
        prefetch(address)
        entry.store(address.offset(entry.word(1, "i64")))
