"""`befit bench`."""

from __future__ import annotations

import functools
import json as json_format
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from befit.cli.options import File, FunctionName, InputShapes, InputsOrRandom, NoCompile, Threads
from befit.cli.streams import protect, write_output
from befit.cli.tables import columns, print_json, print_lines
from befit.errors import Error

if TYPE_CHECKING:
    from befit.api.bench import Timing
    from befit.api.bench.peaks import Peaks
    from befit.api.bench.profile import Profile

_SMALLEST_SHARE, _FEWEST_LISTED = 0.002, 30


def command(
    file: File,
    function: FunctionName = None,
    inputs: InputsOrRandom = None,
    shapes: InputShapes = None,
    threads: Threads = None,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to measure.")] = 1.0,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time each dispatch, beside this machine's peaks.")
    ] = False,
    trace: Annotated[str | None, typer.Option(metavar="OUT", help="Write one call as a trace for Perfetto.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    no_compile: NoCompile = False,
) -> None:
    """Time a function.

    \b
    befit bench model.bef
    befit bench model.bef --shapes b=32 --threads 1 --profile
    befit bench model.jaxexport -i inputs.npz --trace trace.json
    """
    from befit.api.bench import time_calls
    from befit.api.programs import program_of
    from befit.cli import arrays
    from befit.cli.models import open_storage
    from befit.formats.model.reader import ModelFile, is_sealed
    from befit.runtime.model import thread_count

    if inputs and shapes:
        raise typer.BadParameter("the inputs have shapes of their own", param_hint="--shapes")
    if trace == "-":
        raise typer.BadParameter("standard output is taken by the figures", param_hint="--trace")
    if no_compile and (profile or trace):
        raise typer.BadParameter("a profile or a trace needs a build that reads the clock", param_hint="--no-compile")
    protect(file, trace)
    storage, threads = open_storage(file, not no_compile), thread_count(threads)
    program = program_of(storage, threads, compile=not no_compile)
    if not is_sealed(storage.view):
        raise Error(f"{file} is a plain BEF program, and `bench` times only models")
    chosen = program.default if function is None else program[function]
    signature = chosen.signature
    given = (
        arrays.in_order(signature, arrays.read_arrays(inputs)) if inputs else arrays.random_arrays(signature, shapes)
    )
    args, kwargs = arrays.nested(signature, given)

    timing = time_calls(functools.partial(chosen, *args, **kwargs), seconds)
    record: dict[str, Any] = {"function": chosen.name, "shapes": [array.shape for array in given], "threads": threads}
    record["seconds"] = timing
    lines = list(
        _timing_lines(f"{chosen.name}{signature}", None if signature.is_fixed else record["shapes"], timing, threads)
    )
    if profile or trace:
        from befit.api.bench.peaks import measure_peaks
        from befit.api.bench.profile import Profile

        measured = Profile(ModelFile(storage), chosen.name, args, kwargs, threads, seconds)
        if trace:
            write_output(trace, [json_format.dumps(measured.trace()).encode()])
        if profile:
            record |= {"peaks": measure_peaks(threads), "dispatches": measured.dispatches}
            record["speedup_bounds"] = measured.speedup_bounds
            lines += _profile_lines(measured, record["peaks"])
    if json:
        print_json(record)
    else:
        print_lines(lines)


def _timing_lines(title: str, shapes: list[tuple[int, ...]] | None, timing: Timing, threads: int) -> Iterator[str]:
    from befit.api.inspection.units import counted, in_seconds

    yield title if shapes is None else f"{title}, at {' '.join(str(list(shape)) for shape in shapes)}"
    yield (
        f"{in_seconds(timing.median)} a call: the median of {counted(timing.calls, 'call')} on "
        f"{counted(threads, 'thread')}; best {in_seconds(timing.best)}, first {in_seconds(timing.first)}"
    )


def _of_peak(ratio: float, beyond: str) -> str:
    """A rate beyond a peak is no share of it: the data came from a cache, or the peak was measured in a busy moment."""
    return f"{ratio:.0%}" if ratio <= 1 else beyond


def _profile_lines(profile: Profile, peaks: Peaks) -> Iterator[str]:
    from befit.api.inspection.units import counted, in_seconds

    def share(seconds: float) -> tuple[str, str]:
        return in_seconds(seconds), f"{seconds / profile.seconds:.1%}"

    yield f"Peaks here: {peaks.gflops:.0f} GFLOP/s in float32, {peaks.gigabytes_per_second:.1f} GB/s from main memory"
    yield ""
    rows: list[tuple[object, ...]] = [
        ("time", "share", "runs", "tasks", "GFLOP/s", "of peak", "GB/s", "of peak", "kernel", "result", "source")
    ]
    slowest = sorted(profile.dispatches, key=lambda each: -each.seconds)
    listed = max(_FEWEST_LISTED, sum(each.seconds >= _SMALLEST_SHARE * profile.seconds for each in slowest))
    for each in slowest[:listed]:
        computing = (f"{each.gflops:.1f}", _of_peak(each.gflops / peaks.gflops, "above")) if each.gflops else ("", "")
        speed = each.gigabytes_per_second
        moving = f"{speed:.1f}", _of_peak(speed / peaks.gigabytes_per_second, "cached")
        result = each.results[0] + ", ..." * (len(each.results) > 1)
        counts = each.runs, each.tasks
        rows.append((*share(each.seconds), *counts, *computing, *moving, each.kernel, result, each.source))
    table = columns(rows, ">>>>>>>><<<", indent=0)
    yield from table if slowest else ["It computes in registers, with no dispatch."]
    if rest := slowest[listed:]:
        yield "{} ({}) in the other {}".format(
            *share(sum(each.seconds for each in rest)), counted(len(rest), "dispatch")
        )
    outside = profile.seconds_outside
    yield "{} ({}) outside dispatches: code in registers, copies, the call, and the clocks".format(*share(outside))
    bounds = " and ".join(f"{bound:.1f}x on {cores} cores" for cores, bound in profile.speedup_bounds.items())
    yield f"Speed-up over one thread: at most {bounds}. This is a bound from the tasks on offer, not a measurement."
    if not profile.is_complete:
        yield "The call has more dispatches than can be recorded, so the later ones count as outside."
