"""A phase printed as text, from which a compile can resume.

The lowered module is not enough to make a file, which keeps the imported program for other CPUs, shapes and releases.
So the text carries that program too, with the state of the job, in an MLIR resource section at its end.
"""

import base64
import json
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from befit.cache import own_version
from befit.codegen.target import Target
from befit.compiler.abi.wrappers import wrappers_of
from befit.compiler.phases import Phase
from befit.compiler.pipeline import Job
from befit.compiler.portable import adopt_weights
from befit.errors import Error
from befit.formats.bytecode import read_bytecode, write_artifact
from befit.formats.model.layout import Recipe, Scope
from befit.formats.text import print_excerpts, print_module
from befit.formats.text.metadata import spell_metadata
from befit.importers.stablehlo import CHECKPOINT
from befit.ir import Module
from befit.runtime.sizes import size_of, spelled
from befit.sizes import Facts


def checkpoint_text(job: Job, program: Module) -> str:
    """The section that follows the job's module."""
    state = {
        "phase": job.finished,
        "release": own_version().hex(),
        "exact": job.exact,
        "scope": job.scope,
        "target": [job.target.triple, job.target.cpu, sorted(job.target.features)],
        "checksums": _checksums(job.module),
        "recipes": job.recipes,
        "sizes": _spelled_facts(job),
    }
    parts = {
        "state": json.dumps(state).encode(),
        "program": b"".join(write_artifact(program, mixed=True)),
        "constants": b"".join(job.constants),
    }
    entries = {name: f'"{base64.b64encode(data).decode()}"' for name, data in parts.items()}
    return spell_metadata({}, {CHECKPOINT: entries | {"checksum": _checksum_of(entries)}})


def resume(printed: Job, entries: Mapping[str, str]) -> tuple[Job, Job | None]:
    """The imported model that a printed phase carries, and the job that goes on from the text, if one can."""
    if entries.get("checksum") != _checksum_of(entries):
        raise Error("the resources at the end of the text are damaged: print the phase again")
    parts = {name: base64.b64decode(entries[name].strip('"')) for name in ("state", "program", "constants")}
    state, program = json.loads(parts["state"]), read_bytecode(memoryview(parts["program"]), "the carried program")
    if printed.exact and not state["exact"]:
        raise Error("the text was printed without --exact, which cannot be added now")
    model = replace(printed, module=program, exact=state["exact"], finished=Phase.IMPORT)
    if state["release"] != own_version().hex():
        warnings.warn("another release printed the text, so its model is compiled anew, without edits", stacklevel=2)
        return model, None

    phase, (function, shapes), (triple, cpu, features) = Phase(state["phase"]), state["scope"], state["target"]
    job = replace(model, module=printed.module, scope=Scope(function, tuple(map(tuple, shapes))))
    job.constants, (job.facts, job.needs) = [parts["constants"]], _read_facts(state["sizes"])
    job.recipes = [Recipe(*fields) for fields in state["recipes"]]
    if phase.follows(Phase.TENSOR):
        job.target = Target(triple, cpu, frozenset(features))
    job.module.metadata.clear()
    _judge_edits(phase, _checksums(job.module), state["checksums"])
    job.finish(phase)
    adopt_weights(job.module, program)
    return model, job


def _spelled_facts(job: Job) -> dict[str, Any]:
    facts = job.facts
    return {
        "plain": {"typical": facts.typical, "least": facts.least, "found": facts.found},
        "same": [list(map(spelled, pair)) for pair in facts.same.items()],
        "assumed": list(map(spelled, facts.assumed)),
        "needs": {name: list(map(spelled, margins)) for name, margins in job.needs.items()},
    }


def _read_facts(state: Mapping[str, Any]) -> tuple[Facts, dict[str, list[int]]]:
    same = {size_of(old): size_of(new) for old, new in state["same"]}
    facts = Facts(**state["plain"], same=same, assumed=dict.fromkeys(map(size_of, state["assumed"])))
    return facts, {name: list(map(size_of, margins)) for name, margins in state["needs"].items()}


def _judge_edits(phase: Phase, found: Mapping[str, int], printed: Mapping[str, int]) -> None:
    if found == printed:
        return
    if not Phase.STREAM.follows(phase):
        raise Error(f"the text has been edited, but addresses cannot be checked after {phase}: edit an earlier phase")
    if found["wrappers"] != printed["wrappers"]:
        raise Error("a wrapper has been edited, but it must keep to the model's signature: edit the import phase")
    warnings.warn("the edits reach only this build, not one for another CPU, shape or release", stacklevel=2)


def _checksums(module: Module) -> dict[str, int]:
    """Of the text as it is printed, so that comments, spacing and the names of values are no edits."""
    wrappers = print_excerpts(wrappers_of(module))
    return {"all": zlib.crc32(ascii(print_module(module)).encode()), "wrappers": zlib.crc32(ascii(wrappers).encode())}


def _checksum_of(entries: Mapping[str, str]) -> str:
    text = "".join(entries.get(name, "?") for name in ("state", "program", "constants"))
    return f'"{zlib.crc32(text.encode(errors="replace")):08x}"'


@contextmanager
def failures_reported() -> Iterator[None]:
    """An edit may pass the verifiers and still be nothing that a phase would leave, or that the next one expects."""
    try:
        yield
    except (AssertionError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError) as error:
        raise Error(f"the compile cannot go on from this text; was it edited? ({error!r})") from error
