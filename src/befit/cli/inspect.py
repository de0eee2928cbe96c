"""`befit inspect`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from befit.cli.streams import protect, write_output
from befit.cli.tables import columns, print_json, print_lines
from befit.errors import Error
from befit.files import Chunk

if TYPE_CHECKING:
    from befit.api.inspection import Entry, Report

_LISTED_KERNELS = 10


def command(
    file: Annotated[str, typer.Argument(help="A .bef file, any model, or -.")],
    shapes: Annotated[
        list[str] | None,
        typer.Option(metavar="SIZES", help="Also show the code for these open sizes, as b=8,n=16. May be repeated."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="OUT", help="Write a page with the dispatch graph and the memory plan.")
    ] = None,
    ptx: Annotated[str | None, typer.Option(metavar="OUT", help="Write the code for a GPU.")] = None,
) -> None:
    """Show a file's functions, weights, kernels, memory and targets. Nothing in it is executed.

    \b
    befit inspect model.bef
    befit inspect model.bef --html model.html
    befit inspect model.jaxexport --shapes b=32 --json
    """
    from befit.api.inspection.page import page

    if json and html == "-":
        raise typer.BadParameter("standard output is taken by --json", param_hint="--html")
    protect(file, html)
    protect(file, ptx)
    report, code = _report(file, shapes or [])
    if ptx is not None:
        if not code:
            raise Error(f"{report.name} has no code for a GPU: compile it with --device cuda")
        write_output(ptx, [code])
    if html is not None:
        write_output(html, [page(report).encode(errors="backslashreplace")])
    if json:
        print_json(report)
    elif html is None and ptx is None:
        print_lines(_lines(report))


def _report(name: str, shapes: list[str]) -> tuple[Report, Chunk]:
    """Also the PTX of the last build that has any."""
    from befit.api.inspection import model_report, program_report
    from befit.api.programs import plain_file
    from befit.cli.models import open_storage
    from befit.compiler.builds import rebuild
    from befit.compiler.sizes import requested_scopes
    from befit.formats.model.reader import ModelFile, is_sealed
    from befit.runtime.signature import Signature

    storage = open_storage(name)
    if not is_sealed(storage.view):
        requested_scopes([], shapes)
        return program_report(plain_file(storage), len(storage.view)), b""
    file = ModelFile(storage)
    scopes = requested_scopes([Signature(*each) for each in file.description.signatures.items()], shapes)
    built = {build.scope for build in file.builds}
    builds = [*file.builds, *(rebuild(file, scope) for scope in scopes if scope not in built)]
    return model_report(file, builds), next((build.ptx for build in reversed(builds) if build.ptx), b"")


def _lines(report: Report) -> Iterator[str]:
    from befit.api.inspection.units import counted, in_bytes

    kind = "a compiled model" if report.kind == "model" else "a plain BEF program"
    yield from (f"{report.name}: {kind} of {in_bytes(report.size)}", "", "Functions")
    yield from (f"  {name}{signature}" for name, signature in report.functions.items())
    yield from (f"  {name} was refused: {reason}" for name, reason in report.refused.items())
    for name, reasons in report.specialised.items():
        yield from (f"  {name} is built for each {size}, since {reason}" for size, reason in reasons.items())
    yield from ("", "Sections")
    yield from columns(((each.id, each.name, in_bytes(each.size)) for each in report.sections), "><>")
    if report.kind != "model":
        yield from ("", "Kernels", *(f"  {name}" for name in report.host_kernels))
        return
    total = in_bytes(sum(weight.size for weight in report.weights))
    yield from ("", "Weights", f"  {counted(len(report.weights), 'tensor')}, {total}")
    if report.variables:
        yield from ("", "Variables")
        yield from columns(((name, each.type, in_bytes(each.size)) for name, each in report.variables.items()), "<<>")
    if not report.builds:
        yield from ("", "No shape is built ahead of time. Give --shapes to see the kernels and memory of one.")
    for build in report.builds:
        yield from (
            "",
            f"Build for {build.cpu} ({build.architecture}), which {'runs' if build.runs_here else 'cannot run'} here",
        )
        yield f"  code {in_bytes(build.code_bytes)}, derived constants {in_bytes(build.derived_bytes)}"
        for name, size in build.local_bytes.items():
            yield f"  the kernel {name} keeps {in_bytes(size)} in memory for each member or thread"
        for entry in build.functions:
            yield from _entry_lines(entry)


def _entry_lines(entry: Entry) -> Iterator[str]:
    from befit.api.inspection.units import counted, in_bytes, in_flops

    yield f"  {entry.name}{entry.signature}"
    yield from (f"    {remark}" for remark in entry.remarks())
    if not entry.routines:
        return
    yield f"    arena {in_bytes(entry.arena_size)}, lower bound {in_bytes(entry.lower_bound)}"
    yield f"    copies {in_bytes(entry.bytes_copied)}, and {in_bytes(entry.bytes_copied_in_loops)} in loops"
    for each in entry.ensembles:
        yield f"    the loop at {each.source} runs its {each.members:,} members in tiles of {each.tile}"
    yield from (f"    the loop at {each.source} runs whole: {each.reason}" for each in entry.obstacles)
    dispatches = counted(sum(kernel.dispatches for kernel in entry.kernels), "dispatch")
    heaviest = sorted(entry.kernels, key=lambda kernel: -kernel.dispatches * kernel.work.flops)[:_LISTED_KERNELS]
    yield f"    {dispatches} of {counted(len(entry.kernels), 'kernel')}" + (
        "; those with the most work:" if len(heaviest) < len(entry.kernels) else ""
    )
    rows = (
        (each.name, f"{each.dispatches} x", in_flops(each.work.flops), ", ".join(each.work.results))
        for each in heaviest
    )
    yield from columns(rows, "<>><", indent=6)
