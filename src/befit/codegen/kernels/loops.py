"""Writing the loops of a schedule."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from befit.codegen.kernels.frame import share
from befit.codegen.llvm import Function
from befit.dialects.schedules import Loop
from befit.kernels.indices import ZERO, Index
from befit.kernels.stages import placed
from befit.sizes import divides, is_open, possibly, surely


@dataclass(frozen=True)
class Part:
    """The share of a nest that one task runs: single steps of the outer loops, and a run of the next one."""

    steps: Sequence[Index] = ()
    run: Index = ZERO
    runs: int = 1


@dataclass
class Loops:
    """Emits a nest. `scope` wraps each loop's body."""

    code: Function
    scope: Callable[[], AbstractContextManager[None]]
    may_repeat: bool = False
    """Whether an iteration does no harm by running twice."""

    def over(self, loops: Sequence[Loop], origin: Sequence[Index], part: Part | None = None) -> Iterator[list[Index]]:
        """Yields the indices at each place where a body must be emitted: once, and again for each tail and piece."""
        part = part or Part()
        for rest in self._nested(loops[len(part.steps) :], part):
            counters = [*((step, 1) for step in part.steps), *rest]
            grid = list(itertools.product(*(range(lanes) for _, lanes in counters)))
            offsets = [Index.of((), column) for column in zip(*grid)]
            yield placed(origin, loops, [first + lanes for (first, _), lanes in zip(counters, offsets)])

    def _nested(self, loops: Sequence[Loop], part: Part) -> Iterator[list[tuple[Index, int]]]:
        if not loops:
            yield []
            return
        for counter in self._along(loops[0], part):
            for inner in self._nested(loops[1:], Part()):
                yield [counter, *inner]

    def _along(self, loop: Loop, part: Part) -> Iterator[tuple[Index, int]]:
        """The first iteration and the number of lanes of each body."""
        if is_open(loop.size, part.runs, *loop.cuts):
            yield from self._along_open(loop, part)
            return
        for start, end in itertools.pairwise([0, *loop.cuts, loop.size]):
            steps, tail = divmod(end - start, loop.lanes)
            if part.runs == 1 and (steps == 1 or loop.unrolled):
                for step in range(steps):
                    yield ZERO + (start + step * loop.lanes), loop.lanes
            elif steps == 1:
                with (
                    self.scope(),
                    self.code.when(self.code.index(part.run).compare("eq", start * part.runs // loop.size)),
                ):
                    yield ZERO + start, loop.lanes
            elif steps:
                first, stop = self.code.index(0), self.code.index(steps)
                if part.runs > 1:
                    run = self.code.index(part.run)
                    first, stop = share(run, steps, part.runs), share(run + 1, steps, part.runs)
                with self.scope(), self.code.loop(first, stop) as counter:
                    yield Index.symbol(steps, counter) * loop.lanes + start, loop.lanes
            if tail and part.runs == 1:
                yield ZERO + (end - tail), tail
            elif tail:
                with self.scope(), self.code.when(self.code.index(part.run).compare("eq", part.runs - 1)):
                    yield ZERO + (end - tail), tail

    def _along_open(self, loop: Loop, part: Part) -> Iterator[tuple[Index, int]]:
        """Each piece takes whole vectors while they fit, then narrower ones, then single elements. If it may, its last
        vector overlaps the one before, which leaves single elements only to a piece that is shorter than a vector.

        At run time, cuts may lie outside the loop or out of order. A piece then shrinks, to stay inside its cuts.
        """
        code, size = self.code, self.code.index(loop.size)
        first, is_exact = code.index(0), True
        for start, end in itertools.pairwise([0, *loop.cuts, loop.size]):
            is_exact &= not loop.cuts or (surely(start <= end) and surely(end <= loop.size))
            stop = code.index(end) if is_exact else size.intrinsic("smin", end).intrinsic("smax", first)
            at, limit, widths = first, stop, _widths(loop.lanes, end - start, is_exact)
            if part.runs != 1 and widths:
                run, steps = code.index(part.run), (stop - first).binary("udiv", widths[0])
                at, limit = (first + share(edge, steps, part.runs) * widths[0] for edge in (run, run + 1))
                limit = run.compare("eq", part.runs - 1).select(stop, limit)
            for width, following in itertools.zip_longest(widths, widths[1:]):
                whole = limit - (limit - at).binary("urem", width)
                overlaps = self.may_repeat and following == 1
                reached = (limit - first >= width).select(limit, whole) if overlaps else whole
                with self.scope(), code.loop(at, reached, width) as counter:
                    place = counter.intrinsic("smin", limit - width) if overlaps else counter
                    yield Index.symbol(end - start - width + 1, place - start) + start, width
                at = reached
            first = stop


def _widths(lanes: int, length: int, is_exact: bool) -> list[int]:
    """The lanes of the loops that cover a piece of this length, or of at most this length if it is not exact."""
    if is_exact and not is_open(length):
        return [width for width in (lanes * (length >= lanes), length % lanes) if width]
    widths = []
    for width in dict.fromkeys([lanes, lanes // 4 if lanes >= 16 else 1, 1]):
        widths += [width] * possibly(width <= length)
        if is_exact and widths and all(divides(width, each) for each in (length, *widths)):
            break
    return widths
