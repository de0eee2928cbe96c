"""Choosing and emitting the loops that cover a box of a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from befit.codegen.kernels.frame import share
from befit.codegen.kernels.indices import ZERO, Index, unravel
from befit.codegen.kernels.probe import Probe
from befit.codegen.llvm import Function


@dataclass(frozen=True)
class Box:
    origin: tuple[Index, ...]
    sizes: tuple[int, ...]

    @staticmethod
    def tile(shape: Sequence[int], tiles: int = 1, tile: Index = ZERO) -> Box:
        """One of `tiles` equal runs of a tensor's elements. `fits_tiles` says whether such runs are boxes."""
        length = math.prod(shape) // tiles
        sizes = [min(size, max(1, length // math.prod(shape[dim + 1 :]))) for dim, size in enumerate(shape)]
        return Box(tuple(unravel(tile * length, shape)), tuple(sizes))


def fits_tiles(shape: Sequence[int], tiles: int) -> bool:
    leading = list(itertools.accumulate(shape, lambda a, b: a * b, initial=1))
    return tiles == 1 or any(tiles % outer == 0 and inner % tiles == 0 for outer, inner in itertools.pairwise(leading))


@dataclass(frozen=True)
class Axis:
    """One loop. Each of its `size` iterations moves `stride` along dimension `dim`."""

    dim: int
    size: int
    stride: int = 1
    lanes: int = 1
    """How many iterations one vector covers."""
    cuts: tuple[int, ...] = ()
    """Where the loop is broken, so that a guard has one answer in each piece."""
    unrolled: bool = False

    @property
    def steps(self) -> int:
        return -(-self.size // self.lanes)


@dataclass
class Nest:
    """Loops, outermost first, with a probe's notes on them."""

    axes: list[Axis]
    symbols: list[Index]
    probe: Probe

    @staticmethod
    def plan(box: Box, survey: Callable[[list[Index]], Probe]) -> Nest:
        """Split loops where that saves a division, and merge those that every access runs through in order.

        A merged loop runs its inner dimension past the end, which gives the same offsets.
        """
        axes = [Axis(dim, size) for dim, size in enumerate(box.sizes) if size > 1]
        while True:
            symbols = [Index.symbol(axis.size) for axis in axes]
            nest = Nest(axes, symbols, survey(_placed(box.origin, axes, symbols)))
            if (axes := nest._split()) == nest.axes:
                nest._merge()
                return nest

    def _split(self) -> list[Axis]:
        for division in (division for use in self.probe.uses for division in use.divisions()):
            for at, (axis, symbol) in enumerate(zip(self.axes, self.symbols)):
                period = division.divisor // math.gcd(division.divisor, division.dividend.factor(symbol))
                if 1 < period < axis.size and axis.size % period == 0:
                    outer = Axis(axis.dim, axis.size // period, axis.stride * period)
                    return [*self.axes[:at], outer, replace(axis, size=period), *self.axes[at + 1 :]]
        return self.axes

    def _merge(self) -> None:
        dividends = [division.dividend for use in self.probe.uses for division in use.divisions()]
        for at in reversed(range(1, len(self.axes))):
            outer, inner, size = self.symbols[at - 1], self.symbols[at], self.axes[at].size
            is_divided = any(dividend.factor(outer) or dividend.factor(inner) for dividend in dividends)
            if not is_divided and all(use.factor(outer) == use.factor(inner) * size for use in self.probe.uses):
                self.axes[at - 1 : at + 1] = [replace(self.axes[at], size=size * self.axes[at - 1].size)]
                del self.symbols[at - 1]

    def vectorise(self, at: int, lanes: int) -> None:
        """A guard that differs between lanes must be decided at compile time, so the loops that it names are cut."""
        self.axes[at] = replace(self.axes[at], lanes=min(lanes, self.axes[at].size))
        guards = [guard for guard in self.probe.guards if guard[0].factor(self.symbols[at])]
        for place, (axis, symbol) in enumerate(zip(self.axes, self.symbols)):
            cuts = set(axis.cuts)
            for index, threshold in guards:
                if (factor := index.factor(symbol)) and axis.steps > 1:
                    for rest in (index - symbol * factor).bounds():
                        cuts.add(-((rest - threshold) // factor) if factor > 0 else (threshold - rest) // factor + 1)
            self.axes[place] = replace(axis, cuts=tuple(sorted(cut for cut in cuts if 0 < cut < axis.size)))

    def vectorise_inner(self, lanes: int, narrowest: int) -> None:
        """Fill a vector from the innermost loop, and from those around it while it has under `narrowest` lanes."""
        taken = 1
        for at in reversed(range(len(self.axes))):
            if taken >= narrowest:
                break
            self.vectorise(at, lanes if taken == 1 else narrowest // (taken & -taken))
            taken *= self.axes[at].lanes


def _placed(origin: Sequence[Index], axes: Sequence[Axis], counters: Sequence[Index]) -> list[Index]:
    indices = list(origin)
    for axis, counter in zip(axes, counters):
        indices[axis.dim] += counter * axis.stride
    return indices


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

    def over(self, axes: Sequence[Axis], origin: Sequence[Index], part: Part | None = None) -> Iterator[list[Index]]:
        """Yields the indices at each place where a body must be emitted: once, and again for each tail and piece."""
        part = part or Part()
        for rest in self._nested(axes[len(part.steps) :], part):
            counters = [*((step, 1) for step in part.steps), *rest]
            grid = list(itertools.product(*(range(lanes) for _, lanes in counters)))
            spread = [Index.of((), column) for column in zip(*grid)]
            yield _placed(origin, axes, [first + lanes for (first, _), lanes in zip(counters, spread)])

    def _nested(self, axes: Sequence[Axis], part: Part) -> Iterator[list[tuple[Index, int]]]:
        if not axes:
            yield []
            return
        for counter in self._along(axes[0], part):
            for inner in self._nested(axes[1:], Part()):
                yield [counter, *inner]

    def _along(self, axis: Axis, part: Part) -> Iterator[tuple[Index, int]]:
        """The first iteration and the number of lanes of each body."""
        for start, end in itertools.pairwise([0, *axis.cuts, axis.size]):
            steps, tail = divmod(end - start, axis.lanes)
            if part.runs == 1 and (steps == 1 or axis.unrolled):
                for step in range(steps):
                    yield ZERO + (start + step * axis.lanes), axis.lanes
            elif steps == 1:
                with (
                    self.scope(),
                    self.code.when(part.run.emit(self.code).compare("eq", start * part.runs // axis.size)),
                ):
                    yield ZERO + start, axis.lanes
            elif steps:
                first, stop = self.code.index(0), self.code.index(steps)
                if part.runs > 1:
                    run = part.run.emit(self.code)
                    first, stop = share(run, steps, part.runs), share(run + 1, steps, part.runs)
                with self.scope(), self.code.loop(first, stop) as counter:
                    yield Index.symbol(steps, counter) * axis.lanes + start, axis.lanes
            if tail and part.runs == 1:
                yield ZERO + (end - tail), tail
            elif tail:
                with self.scope(), self.code.when(part.run.emit(self.code).compare("eq", part.runs - 1)):
                    yield ZERO + (end - tail), tail
