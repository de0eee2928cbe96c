"""Giving offsets to buffers so that those in use at one time do not overlap."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from befit.sizes import is_open, largest, surely, typical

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
    changes = sorted(
        change for size, first, last in requests for change in ((first, typical(size)), (last + 1, -typical(size)))
    )
    return max(accumulate(size for _, size in changes), default=0)


def pack(requests: Sequence[Request]) -> Packing:
    """Buffers of fixed size come first. Those of open size lie above them, in slots."""
    fixed = _pack_fixed([request for request in requests if not is_open(request.size)])
    slotted = _pack_open([request for request in requests if is_open(request.size)])
    below, above = iter(fixed.offsets), iter(slotted.offsets)
    offsets = [fixed.size + next(above) if is_open(request.size) else next(below) for request in requests]
    return Packing(fixed.size + slotted.size, offsets)


def _pack_open(requests: Sequence[Request]) -> Packing:
    """Which buffer fits into which gap would change with the sizes. So, as registers are allocated, buffers that are
    never live together share a slot, which is as large as the largest of them turns out to be."""
    slots: list[list[Request]] = []
    chosen: dict[int, int] = {}
    for number, request in sorted(enumerate(requests), key=lambda item: (-typical(item[1].size), item[1].first)):
        free = [
            at for at, slot in enumerate(slots) if all(x.last < request.first or request.last < x.first for x in slot)
        ]
        chosen[number] = next(
            (at for at in free if surely(request.size <= slots[at][0].size)), free[0] if free else len(slots)
        )
        if not free:
            slots.append([])
        slots[chosen[number]].append(request)
    starts = list(accumulate((_largest_of(slot) for slot in slots), initial=0))
    return Packing(starts[-1], [starts[chosen[number]] for number in range(len(requests))])


def _largest_of(slot: Sequence[Request]) -> int:
    sizes: list[int] = []
    for size in dict.fromkeys(request.size for request in slot):
        sizes += [] if any(surely(size <= other) for other in sizes) else [size]
    return largest(*sizes)


def _pack_fixed(requests: Sequence[Request]) -> Packing:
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
