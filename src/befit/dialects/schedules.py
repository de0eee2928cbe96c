"""How a kernel runs, as attributes: the schedule phase decides them, and `codegen` writes what they say.

A schedule cuts work into *units* that threads can share. `grain` is the fewest units that are worth a task, and the
pool cuts by the threads that it has. A grain of 0 keeps the work on one thread.

Where sizes are open, so are the numbers that follow from them, such as a loop's size, its cuts, and the grain.
"""

import functools
from typing import get_type_hints

from befit.dialects.fields import BOOLEAN, INTEGER, INTEGERS, Field, read_fields, write_fields
from befit.ir import Attribute, Type
from befit.ir.codecs import bracketed
from befit.ir.syntax import DialectSyntax, Parser, Printer
from befit.sizes import ceil_div

SCHEDULE = "schedule"
INLINE = "inline"
"""Marks a kernel whose call would cost as much as its work."""
CYCLES = "cycles"
"""The cost model's estimate for a kernel, on one core."""


class Loop(Attribute):
    """Each of `size` iterations moves `stride` along the dimension `dim`.

    Where every access runs through several dimensions in order, one loop covers them: it names the innermost, and runs
    past its end.
    """

    dim: int
    size: int
    stride: int = 1
    lanes: int = 1
    """How many iterations one vector covers."""
    cuts: tuple[int, ...] = ()
    """Where the loop is broken, so that a test for padding has one answer in each piece."""
    unrolled: bool = False

    @property
    def steps(self) -> int:
        return ceil_div(self.size, self.lanes)


class Nest(Attribute):
    """For a `flow.stage` or a `reduce`. A unit is one step of each of the first `parallel` loops, and one of `runs`
    nearly equal runs of the next."""

    loops: tuple[Loop, ...] = ()
    """The outermost first."""
    parallel: int = 0
    runs: int = 1
    grain: int = 0
    joint: bool = False
    """For a `reduce`: whether neighbouring results share loads, and so go through its loops together even if those
    have lanes."""


class Tiling(Attribute):
    """For a kernel of several stages. It sees each stored value as `outer` slabs of `size` rows.

    A unit is a tile: `rows` of them, through all the stages. A slab's last tile overlaps the one before it, so `rows`
    need not divide `size`. If `size` is open, the last is shorter instead, and the stages call their height `_tile`.
    """

    outer: int
    size: int
    rows: int
    grain: int = 0

    @property
    def count(self) -> int:
        return self.outer * ceil_div(self.size, self.rows)


class ProductSchedule(Attribute):
    """For the stage of a `flow.product`. A *tile* of sums stays in registers, and a *panel* is a column of tiles."""

    rows: int
    columns: int
    lanes: int
    block_tiles: int
    block_panels: int
    """A block of so many tiles down and panels across is finished before the next begins."""
    depth: tuple[Loop, ...] = ()
    part_loop: int = 0
    part_steps: int = 0
    """If not 0, a block goes through the depth in parts: so many steps of that loop, with all of those inside it."""
    staging: tuple[int, ...] = ()
    """If given, each panel of the right operand is first copied into a dense strip, with vectors of so many lanes along
    each loop of the depth and along the columns."""
    panels_first: int = 0
    """1 if a unit is a panel, and 0 if it is a row of tiles."""
    pieces: int = 1
    """Into how many units that is cut further."""
    batch_inside: bool = False
    """Whether a unit runs through the batch, rather than lying in one of its products."""
    grain: int = 0
    prefetch_left: bool = False
    prefetch_right: bool = False
    prefetch_results: bool = False
    inline: bool = False
    """Whether a tile's loop is written in place, and its sums stay in registers. If not, a microkernel is called."""
    chains: int = 1
    """An inline tile deals its steps to so many sets of sums in turn, so that no step waits for the one before."""


class LibrarySchedule(Attribute):
    """For an op with a generator of its own, such as a sort. Its rows or matrices are dealt into `tasks` units."""

    tasks: int = 1
    scratch: int = 0
    """The bytes of the kernel's workspace that each unit has, beyond what fits on its stack."""
    shared: int = 0
    """The bytes at the start of the workspace that all use."""
    calls_lapack: bool = False
    lanes: int = 1
    """How many rows of an FFT, columns of a sort, or matrices of an eigenvalue problem share each vector. Of a scatter,
    how many parts of sorted indices a thread takes turns among."""


def _read_loop(parser: Parser) -> Attribute:
    parser.expect("<")
    return read_fields(parser, Loop, _spellings(Loop))


@functools.cache
def _spellings(kind: type[Attribute]) -> list[Field]:
    """From the declaration of its fields, so that a new one prints and reads back."""
    names: tuple[str, ...] = kind.__match_args__
    types = get_type_hints(kind)
    fields = {name: _BY_TYPE[types[name]] for name in names}
    return [how._replace(default=kind._defaults.get(name, how.default)) for name, how in fields.items()]


_LOOPS = Field(
    lambda parser: tuple(parser.enclosed("[]", lambda: _read_loop(parser))),
    lambda printer, loops: bracketed([f"<{write_fields(printer, loop, _spellings(Loop))}>" for loop in loops]),
)
_BY_TYPE: dict[object, Field] = {int: INTEGER, bool: BOOLEAN, tuple[int, ...]: INTEGERS, tuple[Loop, ...]: _LOOPS}
_KINDS: dict[str, type[Attribute]] = {
    "nest": Nest,
    "tiling": Tiling,
    "product": ProductSchedule,
    "library": LibrarySchedule,
}


class ScheduleSyntax(DialectSyntax):
    def parse_attribute(self, parser: Parser, mnemonic: str) -> Attribute | None:
        if mnemonic not in _KINDS:
            return None
        parser.expect("<")
        return read_fields(parser, _KINDS[mnemonic], _spellings(_KINDS[mnemonic]))

    def print_body(self, printer: Printer, item: Type | Attribute) -> str | None:
        for mnemonic, kind in _KINDS.items():
            if isinstance(item, kind):
                return f"{mnemonic}<{write_fields(printer, item, _spellings(kind))}>"
        return None
