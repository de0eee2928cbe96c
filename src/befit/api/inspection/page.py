"""A report as one HTML page, with no script and nothing to fetch."""

import html
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files

from befit.api.inspection import Entry, Kernel, Report, Routine, Target
from befit.api.inspection.graph import Step
from befit.api.inspection.pictures import ROW, dispatch_graph, memory_plan
from befit.api.inspection.units import counted, in_bytes, in_flops

_MOST_STEPS = 3000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _Markup(str):
    """Every other string is text, and is escaped on its way into the page."""


def _tag(name: str, *children: object, **attributes: str) -> _Markup:
    listed = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, _Markup) else html.escape(str(child)) for child in children)
    return _Markup(f"<{name}{listed}>{inside}</{name}>")


def page(report: Report) -> str:
    style = files(__package__).joinpath("page.css").read_text()
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{_tag('title', report.name, ' · befit')}<style>:root {{ --row: {ROW}px }}\n{style}</style></head>"
        f"{_tag('body', *_body(report))}</html>\n"
    )


def _body(report: Report) -> Iterator[_Markup]:
    yield _tag("h1", report.name)
    facts = {"file": in_bytes(report.size), "functions": str(len(report.functions))}
    if report.kind == "model":
        facts["weights"] = in_bytes(sum(weight.size for weight in report.weights))
        facts["variables"] = str(len(report.variables))
        facts["compiled for"] = ", ".join(dict.fromkeys(build.cpu for build in report.builds)) or "no shape yet"
    yield _facts(facts)
    yield _tag("h2", "Functions")
    yield from (_tag("pre", _tag("b", name), signature) for name, signature in report.functions.items())
    yield from (_tag("p", _tag("b", name), " was refused: ", reason) for name, reason in report.refused.items())
    for name, reasons in report.specialised.items():
        yield from (_tag("p", _tag("b", name), f" is built for each {size}, since ", x) for size, x in reasons.items())
    if report.kind == "model" and not report.builds:
        yield _note("The functions have open sizes. Give --shapes to see their dispatches and memory.")
    drawn: list[Entry] = []
    for entry in (entry for build in report.builds for entry in build.functions):
        if entry not in drawn:  # the builds for several CPUs differ only in their machine code
            drawn.append(entry)
            yield from _entry(entry)
    yield from _contents(report)


def _contents(report: Report) -> Iterator[_Markup]:
    if report.builds:
        yield _tag("h2", "Builds")
        headings = ("CPU", "runs here", "functions", "extensions", "code", "derived constants")
        yield _table(headings, map(_build, report.builds), figures=2)
    if report.weights:
        counts = Counter(report.weights)
        largest_first = sorted(counts, key=lambda weight: -weight.size * counts[weight])
        yield _tag("h2", "Weights")
        yield _note("In the layouts in which they are stored.")
        rows = ((_tag("code", each.type), counts[each], in_bytes(each.size * counts[each])) for each in largest_first)
        yield _table(("type", "count", "together"), rows, figures=2)
    if report.variables:
        yield _tag("h2", "Variables")
        variables = ((name, _tag("code", each.type), in_bytes(each.size)) for name, each in report.variables.items())
        yield _table(("name", "type", "size"), variables, figures=1)
    yield _tag("h2", "Sections")
    sections = ((each.id, each.name, f"{each.offset:,}", in_bytes(each.size)) for each in report.sections)
    yield _table(("id", "name", "offset", "size"), sections, figures=2)
    if report.host_kernels:
        yield _tag("h2", "Host kernels")
        yield _tag("p", _tag("code", ", ".join(report.host_kernels)))


def _build(build: Target) -> Sequence[object]:
    return (
        f"{build.cpu} ({build.architecture})",
        "yes" if build.runs_here else "no",
        ", ".join(entry.name for entry in build.functions),
        _tag("small", " ".join(build.features) or "none"),
        in_bytes(build.code_bytes),
        in_bytes(build.derived_bytes),
    )


def _entry(entry: Entry) -> Iterator[_Markup]:
    yield _tag("h2", "Inside ", _tag("code", entry.name))
    yield _tag("pre", entry.signature)
    yield from map(_note, entry.remarks())
    if not entry.routines:
        return
    yield _facts(
        {
            "dispatches": f"{sum(kernel.dispatches for kernel in entry.kernels):,}",
            "distinct kernels": f"{len(entry.kernels):,}",
            "arena": in_bytes(entry.arena_size),
            "its lower bound": in_bytes(entry.lower_bound),
            "copied": in_bytes(entry.bytes_copied),
            "copied in loops": in_bytes(entry.bytes_copied_in_loops),
        }
    )
    kernels = {kernel.name: kernel for kernel in entry.kernels}
    yield from _routine(entry.routines[0], kernels)
    for routine in entry.routines[1:]:
        yield _tag("details", _tag("summary", "Called: ", _tag("code", routine.name)), *_routine(routine, kernels))


def _routine(routine: Routine, kernels: Mapping[str, Kernel]) -> Iterator[_Markup]:
    yield _tag("h3", "Memory plan")
    if routine.plan.buffers:
        yield _note(f"{counted(len(routine.plan.buffers), 'buffer')} in the arena: where each lies, and for how long.")
        yield _Markup(memory_plan(routine.plan))
    else:
        yield _note("It needs no temporary memory.")
    yield _tag("h3", "Dispatch graph")
    if not routine.steps:
        yield _note("It computes in registers, with no dispatch.")
        return
    steps = routine.steps[:_MOST_STEPS]
    shown = (
        "" if len(steps) == len(routine.steps) else f" These are the first {len(steps):,} of {len(routine.steps):,}."
    )
    yield _note(f"Steps in the order in which they run. A line leads from a step to those that read its result.{shown}")
    if any(step.kind == "loop" for step in steps):
        yield _note("The lines follow a loop's first iteration, and take an index that is computed at run time as 0.")
    most = max((kernel.work.flops for kernel in kernels.values()), default=0) or 1
    rows = (_step(step, kernels, most) for step in steps)
    table = _table(("step", "result", "ops", "weights", "work"), rows, figures=2)
    yield _tag("div", _Markup(dispatch_graph(steps)), table, class_="steps")


def _step(step: Step, kernels: Mapping[str, Kernel], most_flops: int) -> Sequence[object]:
    name = _tag("code", step.name) if step.kind == "dispatch" else _tag("i", step.kind, " ", step.name)
    label = _tag("span", *[_tag("span", class_="nest")] * step.depth, name)
    weights = in_bytes(step.weight_bytes) if step.weight_bytes else ""
    if step.kind != "dispatch":
        return label, in_bytes(step.bytes_written) if step.bytes_written else "", "", weights, ""
    work = kernels[step.name].work
    results, ops = ", ".join(work.results), ", ".join(work.ops) or "moves data"
    bar = _tag("span", in_flops(work.flops), class_="bar", style=f"--share: {work.flops / most_flops:.1%}")
    types = _tag("code", results, title=f"({', '.join(work.operands)}) -> {results}")
    return label, types, _tag("span", ops, title=ops), weights, bar if work.flops else ""


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], figures: int) -> _Markup:
    """The last `figures` columns are aligned to the right."""
    kinds: list[dict[str, str]] = [{}] * (len(headings) - figures) + [{"class_": "figure"}] * figures

    def row(cell: str, values: Sequence[object]) -> _Markup:
        return _tag("tr", *(_tag(cell, value, **kind) for value, kind in zip(values, kinds)))

    return _tag("table", row("th", headings), *(row("td", values) for values in rows))


def _facts(facts: Mapping[str, str]) -> _Markup:
    return _tag("dl", *(_tag("div", _tag("dt", name), _tag("dd", value)) for name, value in facts.items()))


def _note(text: str) -> _Markup:
    return _tag("p", text, class_="note")
