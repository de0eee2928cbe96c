"""What `befit inspect` tells of a file. Nothing in the file is executed, and its weights are not read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from befit.api.inspection.graph import Step, steps_of
from befit.api.inspection.work import Work, spelled, work_of
from befit.compiler.portable import weight_types
from befit.compiler.stream.report import Plan, plan_of
from befit.dialects import flow, func, registry, stream, tfrt
from befit.formats.bef.disassembler import disassemble
from befit.formats.bef.layout import SectionId
from befit.formats.bef.reader import BefFile
from befit.formats.model.layout import Build, Part
from befit.formats.model.reader import ModelFile
from befit.ir import Operation, SymbolRefAttr
from befit.ir.dtypes import tensor_bytes
from befit.ir.symbols import symbols_of
from befit.ir.verifier import verify
from befit.runtime.model import incompatibility
from befit.runtime.signature import Signature, dtype_named


@dataclass(frozen=True)
class Section:
    id: int
    name: str
    offset: int
    size: int


@dataclass(frozen=True)
class Tensor:
    type: str
    size: int
    """In bytes."""


@dataclass(frozen=True)
class Kernel:
    name: str
    dispatches: int
    work: Work


@dataclass(frozen=True)
class Ensemble:
    """A loop whose members run in tiles, each by itself."""

    source: str
    members: int
    tile: int
    """The members in one."""


@dataclass(frozen=True)
class Obstacle:
    """Why a loop's members could not be taken apart."""

    source: str
    reason: str


@dataclass(frozen=True)
class Routine:
    """A function of the native code: an entry point, or one that it calls."""

    name: str
    plan: Plan
    steps: list[Step]


@dataclass(frozen=True)
class Entry:
    """One function of the model, in one build."""

    name: str
    signature: str
    arena_size: int
    lower_bound: int
    bytes_copied: int
    bytes_copied_in_loops: int
    kernels: list[Kernel]
    routines: list[Routine]
    ensembles: list[Ensemble]
    obstacles: list[Obstacle]


@dataclass(frozen=True)
class Target:
    """One build."""

    cpu: str
    architecture: str
    features: Sequence[str]
    runs_here: bool
    code_bytes: int
    derived_bytes: int
    functions: list[Entry]


@dataclass(frozen=True)
class Report:
    """Its fields, and theirs, are the keys of `inspect --json`."""

    name: str
    kind: str
    """Either "model" or "program", which is plain BEF."""
    size: int
    functions: dict[str, str]
    refused: dict[str, str]
    sections: list[Section]
    host_kernels: list[str]
    weights: list[Tensor]
    variables: dict[str, Tensor]
    builds: list[Target]


def program_report(file: BefFile, size: int) -> Report:
    functions = {
        function.name: f"({', '.join(function.argument_types)}) -> ({', '.join(function.result_types)})"
        for function in file.functions
        if function.name
    }
    return Report(file.name, "program", size, functions, {}, _sections(file, SectionId), file.kernel_names, [], {}, [])


def model_report(file: ModelFile, builds: Sequence[Build]) -> Report:
    return Report(
        file.name,
        "model",
        len(file.storage.view),
        {name: str(Signature(name, record)) for name, record in file.description.signatures.items()},
        dict(file.description.refused),
        _sections(file.bef, [*SectionId, *Part]),
        file.bef.kernel_names,
        [Tensor(spelled(type), tensor_bytes(type)) for _, type in sorted(weight_types(file).items())],
        {
            name: Tensor(f"{dtype_named(element)}{list(shape)}", len(data))
            for name, (element, shape, data) in file.variables.items()
        },
        [_target(build, file.name) for build in builds],
    )


def _sections(file: BefFile, known: Iterable[SectionId | Part]) -> list[Section]:
    names = {id.value: id.name.lower().replace("_", " ") for id in known}
    return [
        Section(id, names.get(id, "unknown"), file.section_offsets[id], len(body)) for id, body in file.sections.items()
    ]


def _target(build: Build, name: str) -> Target:
    host = disassemble(b"".join(build.host), name)
    verify(host, registry())
    return Target(
        build.key.cpu,
        build.key.architecture,
        build.key.features,
        incompatibility(build.key) is None,
        sum(map(len, build.objects)),
        sum(memoryview(chunk).nbytes for chunk in build.constants),
        [_entry(Signature(name, build.signatures[name]), modules) for name, modules in _launched(host)],
    )


def _launched(host: Operation) -> Iterator[tuple[str, list[Operation]]]:
    """The name of each host function, and the compiled modules that it launches."""
    modules = {name: op for name, op in symbols_of(host).items() if tfrt.is_compiled_module(op)}
    for function in func.functions(host):
        *earlier, last = (op for op in function.walk() if op.name == "befit.launch")
        # The last comes first, since its plan reports on the whole call.
        yield func.name_of(function), [modules[op.get("entry", SymbolRefAttr).root] for op in (last, *earlier)]


def _entry(signature: Signature, modules: list[Operation]) -> Entry:
    planned = {func.name_of(op): op for each in modules for op in func.functions(each) if stream.PLAN in op.attributes}
    functions = sorted(planned.values(), key=lambda function: flow.ENTRY not in function.attributes)
    routines = [Routine(func.name_of(function), plan_of(function), steps_of(function)) for function in functions]
    definitions = {func.name_of(op): op for each in modules for op in func.functions(symbols_of(each)[flow.KERNELS])}
    ops = [op for function in functions for op in function.walk()]
    dispatches = Counter(op.get("kernel", SymbolRefAttr).nested[-1] for op in ops if op.name == "stream.dispatch")
    kernels = [Kernel(name, count, work_of(definitions[name])) for name, count in dispatches.items()]
    plan = routines[0].plan
    memory = plan.arena_size, plan.lower_bound, plan.bytes_copied, plan.bytes_copied_in_loops
    # Scouting for a flag runs an ensemble twice.
    cut = {op.get("callee", SymbolRefAttr): op for op in ops if op.name == "stream.ensemble"}.values()
    ensembles = [Ensemble(op.string(flow.SOURCE, ""), op.integer("members"), op.integer("tile")) for op in cut]
    obstacles = [
        Obstacle(op.string(flow.SOURCE, ""), op.string(flow.OBSTACLE)) for op in ops if flow.OBSTACLE in op.attributes
    ]
    return Entry(signature.name, str(signature), *memory, kernels, routines, ensembles, obstacles)
