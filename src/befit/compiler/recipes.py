"""Finding the derived constants that can be made at load (`runtime/derived.py`), and leaving them out of the file."""

from collections.abc import Iterable

import numpy as np

from befit.compiler.portable import pool_chunks
from befit.compiler.stream import Pool
from befit.dialects.winograd import POINTS, TAPS, both_ways
from befit.files import Chunk
from befit.formats.model.layout import Recipe
from befit.ir import F32, DenseElementsAttr
from befit.ir.dtypes import tensor_bytes
from befit.runtime.derived import PANEL, made_shape, transform

_SMALLEST_BYTES = 64 << 10


def recipe_for(sources: Iterable[tuple[int, DenseElementsAttr]], constant: DenseElementsAttr) -> Recipe | None:
    """If it is the very transform of one of the sources. That is tried, so no phase has to keep track."""
    shape = constant.type.shape
    if constant.type.element is not F32 or len(shape) != 7 or len(constant.data) < _SMALLEST_BYTES:
        return None
    if (side := shape[2] - TAPS + 1) not in POINTS:
        return None
    for offset, kernel in sources:
        if kernel.type.element is F32 and kernel.type.shape[:-1] == (TAPS, TAPS, shape[5]):
            recipe = Recipe(0, offset, shape[5], kernel.type.shape[3], both_ways(side).tolist())
            if np.prod(made_shape(recipe)) == constant.type.size and all(
                _gives(recipe, kernel, constant, panels) for panels in (1, shape[4])
            ):
                return recipe
    return None


def _gives(recipe: Recipe, kernel: DenseElementsAttr, constant: DenseElementsAttr, panels: int) -> bool:
    wanted = constant.array.reshape(made_shape(recipe))[:, :panels]
    taps, made = kernel.array.reshape(TAPS * TAPS, recipe.inputs, -1), np.empty_like(wanted)
    transform(recipe.matrix, taps[:, :, : panels * PANEL], made)
    return np.array_equal(made.view(np.int32), wanted.view(np.int32))


def stored_and_made(derived: Pool, weights: Pool) -> tuple[list[Chunk], list[Recipe]]:
    chunks, recipes = pool_chunks(derived), []
    for number, (offset, constant) in enumerate(derived.entries):
        if len(constant.data) == tensor_bytes(constant.type) and (recipe := recipe_for(weights.entries, constant)):
            chunks[2 * number + 1] = b""  # each constant follows its padding
            recipes.append(recipe._replace(offset=offset))
    return chunks, recipes
