"""A call plan as native code: checking its sizes, filling in its buffers, and launching it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from befit.codegen.llvm import Function, Register
from befit.codegen.support.tools import call, null
from befit.linking.interface import Variant
from befit.linking.records import outside, words
from befit.runtime.convention import Buffer
from befit.runtime.entry import bytes_of
from befit.runtime.plan import Plan
from befit.runtime.sizes import OpenSizes, Steps, size_of
from befit.runtime.trees import Leaf

WEIGHTS = "befit_weights"


def prefix_of(build: int) -> str:
    return f"build{build}_"


def address_of_data(code: Function, symbol: str) -> Register:
    """Through a pointer, since weights may lie too far from the code for a relative address."""
    return code.address_of(words(code.unit, [outside(code.unit, symbol)])).load("ptr")


class Cells:
    """The table in which `befit_measure` works out sizes. All that is wanted must be asked of `steps` beforehand."""

    def __init__(self, code: Function, steps: Steps) -> None:
        self.code, self.steps, self.table = code, steps, code.stack_bytes(8 * steps.count + 8, 8)

    def __getitem__(self, size: int) -> Register:
        cell = self.steps.of(size)
        return self.code.index(cell) if cell >= 0 else self.table.word(~cell, "i64")

    def measure(self, cells: Sequence[int], values: Sequence[Register]) -> Register:
        """Gives whether the values fit: each is what its cell is to hold, or must equal the number that stands
        there."""
        code, fits = self.code, self.code.constant("i1", 1)
        for cell, value in zip(cells, values, strict=True):
            if cell < 0:
                self.table.offset(~cell, "i64").store(value)
            fits &= value.compare("eq", cell) if cell >= 0 else value >= 0
        if not (steps := self.steps.steps):
            return fits
        table = words(code.unit, [getattr(step, field[0]) for step in steps for field in step._fields_])
        return fits & call(code, "i1", "befit_measure", code.address_of(table), len(steps), self.table)


class Launch:
    """A function or a stage of one build, at the sizes of one call."""

    def __init__(self, code: Function, variant: Variant, plan: Plan, dims: Sequence[Register]) -> None:
        """`dims` are those of all the arguments."""
        self.code, self.variant, self.plan, signature = code, variant, plan, plan.signature
        self.inputs = [*signature.arguments.values(), *plan.reads.values()]
        self.outputs = [*signature.results.values(), *plan.writes.values()]
        shapes, steps = [leaf.dims or () for leaf in signature.arguments.values()], Steps(variant.build.sizes)
        sizes = OpenSizes(signature, shapes, variant.build.conditions.get(signature.name, ()))
        given = sizes.emit(steps)
        self.known = [leaf for leaf in (*self.inputs, *self.outputs) if sizes.determines(leaf)]
        offsets = (place.offset for wave in plan.waves for launch in wave for place in launch.places)
        wanted = [size for leaf in self.known for size in (bytes_of(leaf), *map(size_of, leaf.dims or ()))]
        for size in (plan.arena_size, *offsets, *wanted):
            steps.of(size)
        self.cells = Cells(code, steps)
        self.fits = self.cells.measure(given, dims)

    def dims(self, leaf: Leaf) -> list[Register]:
        return [self.cells[size_of(size)] for size in leaf.dims or ()]

    def bytes(self, leaf: Leaf) -> Register:
        return self.cells[bytes_of(leaf)]

    def run(self, workspace: Register, pointers: Mapping[Leaf, Register]) -> Register:
        """Gives the `Outcome`."""
        code, plan, prefix = self.code, self.plan, prefix_of(self.variant.number)
        buffers = [null(code)] * (len(Buffer) + len(plan.slots))
        buffers[Buffer.WEIGHTS] = address_of_data(code, WEIGHTS)
        buffers[Buffer.DERIVED_CONSTANTS] = address_of_data(code, f"{prefix}constants")
        for leaf, slot in plan.slots.items():
            buffers[slot] = pointers[leaf]
        entry = code.address_of(self._symbol(plan.waves[0][0].entry)) if plan.is_one_launch else null(code)
        waves = null(code) if plan.is_one_launch else code.address_of(self._waves())
        return call(
            code,
            "i32",
            "launch",
            workspace,
            code.words(buffers),
            entry,
            waves,
            self.cells.table,
            self.cells[plan.arena_size],
        )

    def _symbol(self, entry: str) -> str:
        return outside(self.code.unit, prefix_of(self.variant.number) + self.variant.build.symbols[entry])

    def _waves(self) -> str:
        """As `runtime/structures.py` lays them out."""
        unit, waves = self.code.unit, list[int | str]()
        for wave in self.plan.waves:
            launches: list[int | str] = []
            for each in wave:
                places = [number for slot, offset in each.places for number in (slot, self.cells.steps.of(offset))]
                launches += [self._symbol(each.entry), len(each.places), words(unit, places)]
            waves += [len(wave), words(unit, launches)]
        return words(unit, [*waves, 0, 0])
