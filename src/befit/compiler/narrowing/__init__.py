"""`weights=`: replacing a model's large weights by narrow ones, at the end of the simplify phase.

Only then is it plain which elements of a weight are summed together, and so may share a scale. The weight becomes a
narrow constant and the op that widens it. The tensor phase takes that op into the products.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from befit.compiler.narrowing.rounding import in_panels
from befit.compiler.narrowing.uses import Arrangement, is_lookup, readers_of, use_of
from befit.dialects.packing import BLOCK, INT4, INT8, PACKINGS, PANEL, widening
from befit.dialects.stablehlo.builder import Hlo
from befit.errors import Error
from befit.formats.model.storage import release_pages
from befit.ir import BF16, DenseElementsAttr, FloatType, Module, Operation, Value
from befit.ir.dtypes import dtype_of
from befit.passes.simplify.matching import constant_of, inverse
from befit.sizes import typical

WIDTHS = ("bfloat16", "int8", "int4")
WIDTH = "befit.weights"
"""On the imported module. A file keeps it, so every later build of the model narrows alike."""
_NARROWED = "narrowed weights"
_SMALLEST_WEIGHT = 4096
_FEWEST_TABLE_ROWS = 1024
"""A shorter table is more likely one of positions, or of each layer's biases, than a vocabulary."""
_SPARE = 0.03
"""With int4, the share of the bytes that is added to give the smallest weights 8 bits."""
_MOST_PADDING = 1.5
"""Columns and channels are filled up to whole panels and blocks. Past this factor, that would cost what it saves."""


@dataclass(frozen=True)
class Narrowing:
    """What is to become of a weight."""

    width: str
    arrangement: Arrangement | None = None


_made: weakref.WeakKeyDictionary[DenseElementsAttr, dict[Narrowing, DenseElementsAttr]] = weakref.WeakKeyDictionary()
"""Each build of a model asks for the same ones."""


def require_width(width: str | None, exact: bool) -> None:
    if width is not None and width not in WIDTHS:
        raise Error(f"weights must be {', '.join(map(repr, WIDTHS[:-1]))} or {WIDTHS[-1]!r}, got {width!r}")
    if width and exact:
        raise Error(f"weights={width!r} changes the results, and exact forbids that: give only one of them")


def narrow_weights(module: Module) -> None:
    if width := module.string(WIDTH, ""):
        module.metadata[_NARROWED] = chosen = narrowings(module, width)
        _replace(module, chosen)


def share_narrow_weights(model: Module, simplified: Sequence[Module]) -> None:
    """Narrow the imported program too, so that the file lacks the wide weights. One stays if the builds differ on
    it."""
    verdicts: dict[DenseElementsAttr, set[Narrowing | None]] = {}
    for module in simplified if model.string(WIDTH, "") else ():
        chosen = module.metadata.get(_NARROWED)
        for weight, narrowing in chosen.items() if isinstance(chosen, dict) else ():
            verdicts.setdefault(weight, set()).add(narrowing)
    _replace(model, {weight: found.pop() for weight, found in verdicts.items() if len(found) == 1})


def narrowings(module: Operation, width: str) -> dict[DenseElementsAttr, Narrowing | None]:
    """For each large weight. None if it stays as it is."""
    readers: dict[DenseElementsAttr, list[tuple[Operation, int]]] = {}
    for op, weight in weights_of(module):
        readers.setdefault(weight, []).extend(readers_of(op.result))
    chosen = {weight: _narrowing(weight, found, width) for weight, found in readers.items()}
    spare = _SPARE * sum(
        x.type.size * PACKINGS[each.width].words for x, each in chosen.items() if each and each.arrangement
    )
    # A small weight's rounding harms the result about as much as a large one's, and costs less to avoid.
    for weight, narrowing in sorted(chosen.items(), key=lambda item: item[0].type.size):
        if (
            narrowing
            and narrowing.width == INT4.name
            and (spare := spare - weight.type.size * (INT8.words - INT4.words)) >= 0
        ):
            chosen[weight] = Narrowing(INT8.name, narrowing.arrangement)
    return chosen


def weights_of(module: Operation) -> Iterator[tuple[Operation, DenseElementsAttr]]:
    for op in [op for op in module.walk() if op.name == "stablehlo.constant"]:
        weight = constant_of(op.result)
        is_float = weight and isinstance(weight.type.element, FloatType) and weight.type.element.width >= 16
        if weight and is_float and not weight.is_splat and weight.type.size >= _SMALLEST_WEIGHT:
            yield op, weight


def _narrowing(weight: DenseElementsAttr, readers: list[tuple[Operation, int]], width: str) -> Narrowing | None:
    """Only products and lookups take narrow weights. A mask is no weight, however large."""
    names = {"lookup" if is_lookup(op) else op.name.removeprefix("stablehlo.") for op, _ in readers}
    if not names or not names <= {"dot_general", "convolution", "lookup"}:
        return None
    if names == {"lookup"} and typical(readers[0][0].operands[0].shape[0]) < _FEWEST_TABLE_ROWS:
        return None
    if width == "bfloat16":
        narrowing = Narrowing(width) if weight.array.itemsize > 2 else None
    else:
        uses = [use_of(op, operand) for op, operand in readers]
        if not uses[0] or any(not use or use.arrangement != uses[0].arrangement for use in uses):
            return None
        _, columns, _, channels = uses[0].arrangement.shape
        padded = (columns + -columns % PANEL) * (channels + -channels % BLOCK)
        # A table that also gives a language model's scores loses the most by rounding.
        is_tied = "lookup" in names and len(names) > 1
        narrowing = Narrowing(INT8.name if is_tied else width, uses[0].arrangement)
        narrowing = narrowing if padded <= _MOST_PADDING * columns * channels else None
    if narrowing and weight not in _made and not _fits_bfloat16(weight):
        raise readers[0][0].error(
            f"has a weight, {weight.type}, with an infinity, a NaN or a number too large for weights={width!r}"
        )
    return narrowing


def _fits_bfloat16(weight: DenseElementsAttr) -> bool:
    with np.errstate(all="ignore"):
        ends = np.array([weight.array.min(), weight.array.max()]).astype(dtype_of(BF16))
    return bool(np.isfinite(ends).all())


def _replace(module: Operation, chosen: dict[DenseElementsAttr, Narrowing | None]) -> None:
    for op, weight in weights_of(module) if chosen else ():
        if narrowing := chosen.get(weight):
            op.replace([narrowed(Hlo.ahead_of(op), weight, narrowing)])


def narrowed(hlo: Hlo, weight: DenseElementsAttr, narrowing: Narrowing) -> Value:
    """A value of the weight's type."""
    made, arrangement = _made.setdefault(weight, {}), narrowing.arrangement
    shape, order = (arrangement and arrangement.permutation()) or ([], [])
    if narrowing not in made:
        if arrangement:
            arranged = weight.array.reshape(shape).transpose(order).reshape(arrangement.shape)
            made[narrowing] = DenseElementsAttr.of(in_panels(arranged, PACKINGS[narrowing.width]))
        else:
            made[narrowing] = DenseElementsAttr.of(weight.array.astype(dtype_of(BF16)))
        release_pages(weight.data)
    if arrangement:
        wide = widening(hlo, made[narrowing], arrangement.shape)
        value = hlo.transpose(hlo.reshape(wide, [shape[dim] for dim in order]), inverse(order))
    else:
        value = hlo.create("stablehlo.constant", (), [made[narrowing].type], {"value": made[narrowing]}).result
    return hlo.convert(hlo.reshape(value, weight.type.shape), weight.type.element)
