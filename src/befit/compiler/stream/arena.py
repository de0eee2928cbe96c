"""Giving offsets to buffers so that those in use at one time do not overlap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

_GOOD_ENOUGH = 1.02
_REPAIR_BUDGET = 30_000
"""How many placements may go into improving on the first attempts."""


class Request(NamedTuple):
    size: int
    first: int
    last: int


class Packing(NamedTuple):
    size: int
    offsets: list[int]


def peak(requests: Iterable[Request]) -> int:
    """The most bytes that are live at once, which no arena can undercut."""
    changes = sorted(change for size, first, last in requests for change in ((first, size), (last + 1, -size)))
    return max(accumulate(size for _, size in changes), default=0)


def pack(requests: Sequence[Request]) -> Packing:
    """The best packing is NP-hard, but first fit comes close in some order. Try orders until one is near the peak."""
    goal, numbers = peak(requests) * _GOOD_ENOUGH, range(len(requests))
    attempts = []
    for priority in (_by_size, _by_duration, _by_area):
        order = sorted(numbers, key=lambda number: priority(requests[number]))
        attempts.append((_first_fit(requests, order), order))
        if attempts[-1][0].size <= goal:
            break
    best, order = min(attempts)
    packing = best
    for _ in range(min(len(requests) * 4, _REPAIR_BUDGET // max(len(requests), 1))):
        if best.size <= goal:
            break
        # What ended up too high came too late: move it halfway to the front.
        high = {number for number in numbers if packing.offsets[number] + requests[number].size > goal}
        ranks = {number: rank / 2 - 1 if number in high else rank for rank, number in enumerate(order)}
        order = sorted(order, key=ranks.__getitem__)
        packing = _first_fit(requests, order)
        best = min(best, packing)
    return best


def _by_size(request: Request) -> tuple[int, int]:
    return -request.size, request.first


def _by_duration(request: Request) -> tuple[int, int]:
    return request.first - request.last, -request.size


def _by_area(request: Request) -> tuple[int, int]:
    return request.size * (request.first - request.last), request.first


def _first_fit(requests: Sequence[Request], order: Sequence[int]) -> Packing:
    sizes, firsts, lasts = np.array([requests[number] for number in order], np.int64).reshape(-1, 3).T.copy()
    starts = np.zeros_like(sizes)
    offsets = [0] * len(requests)
    for rank, number in enumerate(order):
        size, first, last = requests[number]
        rivals = np.flatnonzero((firsts[:rank] <= last) & (lasts[:rank] >= first))
        if len(rivals):
            rivals = rivals[starts[rivals].argsort(kind="stable")]
            floors = np.concatenate(([0], np.maximum.accumulate(starts[rivals] + sizes[rivals])))
            fits = np.append(starts[rivals] - floors[:-1] >= size, True)
            starts[rank] = offsets[number] = int(floors[fits.argmax()])
    return Packing(int((starts + sizes).max(initial=0)), offsets)
