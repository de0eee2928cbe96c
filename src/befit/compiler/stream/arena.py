"""Giving offsets to buffers so that those in use at one time do not overlap."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

_GOOD_ENOUGH = 1.02
_REPAIR_BUDGET = 30_000
"""How many placements may go into improving on the first attempts."""
_MOST_REPAIRS = 200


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
    """The best packing is NP-hard, but first fit finds it in some order. Try orders until one is near the peak."""
    goal, attempts = peak(requests) * _GOOD_ENOUGH, []
    for priority in (_by_size, _by_duration, _by_area):
        order = sorted(range(len(requests)), key=lambda number: priority(requests[number]))
        attempts.append((_first_fit(requests, order), order))
        if attempts[-1][0].size <= goal:
            return attempts[-1][0]
    return _repair(requests, *min(attempts), goal)


def _repair(requests: Sequence[Request], packing: Packing, order: list[int], goal: float) -> Packing:
    """Pack again, with the buffers that end above the goal moved to random earlier places in the order."""
    best, chance = packing, random.Random(0)
    for _ in range(min(_MOST_REPAIRS, _REPAIR_BUDGET // len(requests))):
        is_high = [offset + request.size > goal for offset, request in zip(packing.offsets, requests)]
        ranks = {number: rank * chance.random() - 1 if is_high[number] else rank for rank, number in enumerate(order)}
        order = sorted(order, key=ranks.__getitem__)
        packing = _first_fit(requests, order)
        if (best := min(best, packing)).size <= goal:
            break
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
        overlapping = np.flatnonzero((firsts[:rank] <= last) & (lasts[:rank] >= first))
        if len(overlapping):
            overlapping = overlapping[starts[overlapping].argsort(kind="stable")]
            floors = np.concatenate(([0], np.maximum.accumulate(starts[overlapping] + sizes[overlapping])))
            fits = np.append(starts[overlapping] - floors[:-1] >= size, True)
            starts[rank] = offsets[number] = int(floors[fits.argmax()])
    return Packing(int((starts + sizes).max(initial=0)), offsets)
