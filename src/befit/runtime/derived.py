"""The derived constants that a file leaves out, since making them takes no longer than checking them would.

Those are the kernels of Winograd convolutions, which are up to four times as large as the weights they come from.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from befit.errors import Error
from befit.files import Chunk
from befit.formats.model.layout import Build, Recipe
from befit.formats.model.storage import allocate
from befit.runtime.trees import Array

PANEL = 16
_ROWS_AT_A_TIME = 64


def made_shape(recipe: Recipe) -> tuple[int, int, int, int]:
    return len(recipe.matrix), -(-recipe.outputs // PANEL), recipe.inputs, PANEL


def transform(matrix: Sequence[Sequence[float]], kernel: Array, panels: Array) -> None:
    """From [tap, input, output] to [point, panel, input, output in the panel]. Sums are rounded only once."""
    factors, (taps, inputs, outputs) = np.array(matrix, np.float64), kernel.shape
    if outputs % PANEL:
        kernel = np.pad(kernel, [(0, 0), (0, 0), (0, -outputs % PANEL)])
    with np.errstate(all="ignore"):
        for panel in range(panels.shape[1]):
            columns = kernel[:, :, panel * PANEL : (panel + 1) * PANEL].astype(np.float64).reshape(taps, -1)
            made = panels[:, panel].reshape(len(panels), -1)
            for first in range(0, inputs * PANEL, step := _ROWS_AT_A_TIME * PANEL):
                made[:, first : first + step] = factors @ columns[:, first : first + step]


def derived_constants(build: Build, weights: Chunk) -> Chunk:
    """All of them, as the code addresses them. What the file stores fills the gaps between those that are made."""
    stored = memoryview(build.constants[0])
    if not build.recipes:
        return stored
    whole, end = allocate(len(stored) + sum(4 * int(np.prod(made_shape(x))) for x in build.recipes)), 0
    try:
        for recipe in build.recipes:
            whole[end : recipe.offset], stored = stored[: recipe.offset - end], stored[recipe.offset - end :]
            shape: Any = len(recipe.matrix[0]), recipe.inputs, recipe.outputs
            panels = np.ndarray(made_shape(recipe), np.float32, whole, recipe.offset)
            transform(recipe.matrix, np.ndarray(shape, np.float32, weights, recipe.source), panels)
            end = recipe.offset + panels.nbytes
        whole[end:] = stored
    except (LookupError, TypeError, ValueError) as error:
        raise Error(f"the model's file is damaged: a recipe for its constants does not fit ({error})") from None
    return whole
