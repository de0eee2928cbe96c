"""The dispatch graph and the memory plan as SVG. They hold numbers only, never a name from the file."""

import heapq
from collections.abc import Sequence

from befit.api.inspection.graph import Step
from befit.api.inspection.units import in_bytes
from befit.compiler.stream.report import Plan

ROW = 26
"""The height of a step, which the table beside the graph shares."""
_LANE, _MOST_LANES, _COLOURS = 14, 24, 6
_WIDTH, _HEIGHT, _LEFT, _MARGIN = 1000, 280, 76, 22


def dispatch_graph(steps: Sequence[Step]) -> str:
    """Like a history of commits: a step's result runs down a lane of its own as far as its last reader."""
    lanes, edges, nodes = _lanes(steps), [], []
    for row, step in enumerate(steps):
        x, y = _centre(lanes[row], row)
        for source in (source for source in step.after if source < len(steps)):
            from_x, from_y = _centre(lanes[source], source)
            path = f"M{from_x} {from_y}V{y - ROW}C{from_x} {y - ROW // 3} {x} {y - 2 * ROW // 3} {x} {y}"
            edges.append(f'<path class="c{lanes[source] % _COLOURS}" d="{path}"/>')
        if step.kind not in ("loop", "branch"):
            nodes.append(f'<circle class="c{lanes[row] % _COLOURS} {step.kind}" cx="{x}" cy="{y}" r="4"/>')
    size = f'width="{(max(lanes, default=0) + 1) * _LANE + 4}" height="{len(steps) * ROW}"'
    return f'<svg class="graph" {size} role="img" aria-label="Dispatch graph">{"".join(edges + nodes)}</svg>'


def _lanes(steps: Sequence[Step]) -> list[int]:
    """A step takes the leftmost lane that is free, so a chain is a straight line. Past a limit, lanes are shared."""
    last_reader = {source: row for row, step in enumerate(steps) for source in step.after}
    lanes: list[int] = []
    free: list[int] = list(range(len(steps)))
    busy: list[tuple[int, int]] = []
    for row in range(len(steps)):
        while busy and busy[0][0] <= row:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes.append(heapq.heappop(free))
        heapq.heappush(busy, (last_reader.get(row, row), lanes[-1]))
    return [lane % _MOST_LANES for lane in lanes]


def _centre(lane: int, row: int) -> tuple[int, int]:
    return lane * _LANE + _LANE // 2, row * ROW + ROW // 2


def memory_plan(plan: Plan) -> str:
    """Time runs to the right and addresses upwards, so each buffer is a box."""
    start = min(first for _, _, first, _ in plan.buffers)
    duration = max(last for _, _, _, last in plan.buffers) + 1 - start
    across, up = (_WIDTH - _LEFT - 2) / max(duration, 1), (_HEIGHT - 2 * _MARGIN) / max(plan.arena_size, 1)

    def y(address: float) -> float:
        return round(_HEIGHT - _MARGIN - address * up, 2)

    parts = []
    for address in (plan.arena_size * quarter // 4 for quarter in range(5)):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(address)}H{_WIDTH}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(address) + 4}" text-anchor="end">{in_bytes(address)}</text>')
    for number, (offset, size, first, last) in enumerate(plan.buffers):
        box = (
            f'x="{_LEFT + (first - start) * across:.2f}" y="{y(offset + size)}" '
            f'width="{(last + 1 - first) * across:.2f}" height="{max(size * up, 1):.2f}"'
        )
        tip = f"{size:,} bytes at {offset:,}, from step {first} to step {last}"
        parts.append(f'<rect class="c{number % _COLOURS}" {box}><title>{tip}</title></rect>')
    bound = y(plan.lower_bound)
    parts += [
        f'<path class="bound" d="M{_LEFT} {bound}H{_WIDTH}"/>',
        f'<text x="{_WIDTH}" y="{bound - 6}" text-anchor="end">lower bound, {in_bytes(plan.lower_bound)}</text>',
        f'<text x="{_LEFT}" y="{_HEIGHT - 4}">time →</text>',
    ]
    return (
        f'<svg class="plan" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Memory plan">{"".join(parts)}</svg>'
    )
