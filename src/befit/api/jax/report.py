"""Which program went where, and why."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from befit.runtime.xla.structures import Ticket

_PLACE = re.compile(r"^\S+:\d+(:\d+)?: ")


@dataclass
class Outcome:
    """Of one compile."""

    name: str
    identity: str
    """The same for programs that are the same."""
    refusal: str | None
    """Why XLA has it."""
    was_cached: bool = False
    compile_seconds: float = 0
    ticket: Ticket = field(default_factory=Ticket)


class Report:
    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []

    def __str__(self) -> str:
        programs: dict[str, list[Outcome]] = defaultdict(list)
        for outcome in self.outcomes:
            programs[outcome.identity].append(outcome)
        ours = [same for same in programs.values() if not same[0].refusal]
        theirs = [same for same in programs.values() if same[0].refusal]
        width = min(max((len(outcome.name) for outcome in self.outcomes), default=0), 40)
        lines = [f"{'program':{width}}  {'ran on':6}  {'compile':>9}  {'calls':>9}  {'in calls':>9}  note"]
        lines += [_row(same, width) for same in ours + theirs]
        lines += ["", f"{len(programs):,} distinct programs: {len(ours):,} ran on befit, {len(theirs):,} on XLA"]
        reasons = Counter(_PLACE.sub("", _first_line(same[0].refusal)) for same in theirs)
        return "\n".join(lines + [f"{count:9,}  {reason}" for reason, count in reasons.most_common()])


def _row(same: list[Outcome], width: int) -> str:
    first, compiling = same[0], f"{sum(outcome.compile_seconds for outcome in same):7.3f} s"
    if first.refusal:
        return f"{first.name:{width}}  XLA     {compiling}  {'':9}  {'':9}  {_first_line(first.refusal)}"
    calls, running = sum(each.ticket.calls for each in same), sum(each.ticket.nanoseconds for each in same) / 1e9
    note = "  from the cache" if first.was_cached else ""
    return f"{first.name:{width}}  befit   {compiling}  {calls:9,}  {running:7.3f} s{note}"


def _first_line(text: str | None) -> str:
    return (text or "").partition("\n")[0]
