"""The matrices of Winograd's minimal filtering, F(m, 3), which `flow.winograd_input` and `_output` apply.

For a tile d of m + 2 inputs and a filter g of 3 taps, the m outputs are `output @ ((kernel @ g) * (input @ d))`.
They come from evaluating polynomials at m + 1 points and at infinity (Cook and Toom).
"""

import functools
from typing import NamedTuple

import numpy as np

from befit.ir.dtypes import Array

TAPS = 3

# Points near 1 keep the entries small: these have about a third of the error of the usual 0, +-1, +-2.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}


class Matrices(NamedTuple):
    input: Array
    kernel: Array
    output: Array


@functools.cache
def matrices(outputs: int) -> Matrices:
    points = np.array(POINTS[outputs], float)
    others = [np.delete(points, at) for at in range(len(points))]
    polynomials = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = np.array([np.prod(point - roots) for point, roots in zip(points, others)] + [1])

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return Matrices(np.array(polynomials), powers(TAPS) / scales[:, None], powers(outputs).T)


def both_ways(side: int) -> Array:
    """The transform of a kernel's nine taps, along y and x at once."""
    return np.kron(matrices(side).kernel, matrices(side).kernel)
