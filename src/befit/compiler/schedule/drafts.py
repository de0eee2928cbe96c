"""Finding the loops that cover a box of a tensor, from a dry run of the expression inside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from befit.dialects.schedules import Loop
from befit.ir import Operation
from befit.kernels.indices import ZERO, Box, Index, Position
from befit.kernels.probe import Probe
from befit.kernels.products import Layout
from befit.kernels.stages import Stage, Tile, placed
from befit.sizes import common_divisor, divides, is_open, possibly, typical


def at_most(count: int, size: int) -> int:
    """An open size is taken to be large enough."""
    return count if is_open(size) else min(count, size)


def is_inside(cut: int, loop: Loop) -> bool:
    return possibly(cut > 0) and possibly(cut < loop.size)


@dataclass
class Draft:
    """Loops, outermost first, with a probe's notes on them."""

    loops: list[Loop]
    symbols: list[Index]
    probe: Probe

    @staticmethod
    def plan(box: Box, survey: Callable[[list[Index]], Probe]) -> Draft:
        """Split loops where that saves a division, and merge those that every access runs through in order."""
        loops = [Loop(dim, size) for dim, size in enumerate(box.sizes) if size != 1]
        while True:
            symbols = [Index.symbol(loop.size) for loop in loops]
            draft = Draft(loops, symbols, survey(placed(box.origin, loops, symbols)))
            if (loops := draft._split()) == draft.loops:
                draft._merge()
                return draft

    def _split(self) -> list[Loop]:
        for division in (division for use in self.probe.uses for division in use.divisions()):
            for at, (loop, symbol) in enumerate(zip(self.loops, self.symbols)):
                period = division.divisor // common_divisor(division.divisor, division.dividend.factor(symbol))
                if possibly(period > 1) and loop.size not in (0, period) and divides(period, loop.size):
                    outer = Loop(loop.dim, loop.size // period, loop.stride * period)
                    return [*self.loops[:at], outer, loop.replace(size=period), *self.loops[at + 1 :]]
        return self.loops

    def _merge(self) -> None:
        dividends = [division.dividend for use in self.probe.uses for division in use.divisions()]
        for at in reversed(range(1, len(self.loops))):
            outer, inner, size = self.symbols[at - 1], self.symbols[at], self.loops[at].size
            is_divided = any(dividend.moves_with(outer) or dividend.moves_with(inner) for dividend in dividends)
            if not is_divided and all(use.factor(outer) == use.factor(inner) * size for use in self.probe.uses):
                self.loops[at - 1 : at + 1] = [self.loops[at].replace(size=size * self.loops[at - 1].size)]
                del self.symbols[at - 1]

    def vectorise(self, at: int, lanes: int) -> None:
        """A guard that differs between lanes must be decided at compile time, so the loops that it names are cut."""
        self.loops[at] = self.loops[at].replace(lanes=at_most(lanes, self.loops[at].size))
        guards = [guard for guard in self.probe.guards if guard[0].moves_with(self.symbols[at])]
        for place, (loop, symbol) in enumerate(zip(self.loops, self.symbols)):
            cuts = set(loop.cuts)
            for index, threshold in guards:
                if not is_open(factor := index.factor(symbol)) and factor and loop.steps != 1:
                    for rest in (index - symbol * factor).bounds():
                        cuts.add(-((rest - threshold) // factor) if factor > 0 else (threshold - rest) // factor + 1)
            inside = (cut for cut in cuts if is_inside(cut, loop))
            self.loops[place] = loop.replace(cuts=tuple(sorted(inside, key=lambda cut: (typical(cut), repr(cut)))))

    def vectorise_inner(self, lanes: int, narrowest: int) -> None:
        """Fill a vector from the innermost loop, and from those around it while it has under `narrowest` lanes."""
        taken = 1
        for at in reversed(range(len(self.loops))):
            if taken >= narrowest:
                break
            self.vectorise(at, lanes if taken == 1 else narrowest // (taken & -taken))
            taken *= self.loops[at].lanes


def draft_of_stage(stage: Stage, tile: Tile) -> Draft:
    domain = stage.domain

    def survey(at: list[Index]) -> Probe:
        probe, position = Probe(), Position(domain.shape, at)
        probe.uses += at if stage.anchor else [position.flat]  # an update's rows lie apart in its target
        for root in [domain] if stage.anchor else stage.op.operands:
            probe.value(root, position.reshaped(root.shape))
        return probe

    return Draft.plan(tile.box_of(domain), survey)


def draft_of_reduction(op: Operation, kept: Sequence[Index]) -> Draft:
    """The loops over the reduced dimensions, for the result at `kept`."""
    inputs, reduced, remaining = op.operands[: len(op.results)], op.integers("dimensions"), iter(kept)

    def survey(at: list[Index]) -> Probe:
        probe = Probe()
        for operand in inputs:
            probe.at(operand, at)
        return probe

    dims = list(enumerate(inputs[0].shape))
    origin = tuple(ZERO if dim in reduced else next(remaining) for dim, _ in dims)
    return Draft.plan(Box(origin, tuple(size if dim in reduced else 1 for dim, size in dims)), survey)


def draft_of_depth(layout: Layout) -> Draft:
    origin = layout.origin_of(Index.symbol(layout.batches))
    row, column = layout.row(origin, Index.symbol(layout.rows)), Index.symbol(layout.columns)

    def survey(depth: list[Index]) -> Probe:
        probe = Probe()
        probe.at(layout.left, [*row, *depth, *layout.step_start])
        probe.at(layout.right, [*layout.in_right(origin), *depth, *layout.step_start, column])
        return probe

    return Draft.plan(Box.whole(layout.depth_shape), survey)
