"""What `befit inspect` tells of a file. Nothing in the file is executed, and its weights are not read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from befit.api.inspection.graph import Step, steps_of
from befit.api.inspection.work import Work, spelled, work_of
from befit.compiler.portable import weight_types
from befit.compiler.scopes import typical_sizes
from befit.compiler.stream.report import Plan, plan_of
from befit.dialects import flow, func, registry, stream, tfrt
from befit.formats.bef.disassembler import disassemble
from befit.formats.bef.layout import SectionId
from befit.formats.bef.reader import BefFile
from befit.formats.model.layout import Build, Part
from befit.formats.model.ptx import local_bytes
from befit.formats.model.reader import ModelFile
from befit.ir import Operation, SymbolRefAttr
from befit.ir.dtypes import tensor_bytes
from befit.ir.symbols import symbols_of
from befit.ir.verifier import verify
from befit.runtime.model import incompatibility
from befit.runtime.plan import plan_of as call_plan
from befit.runtime.signature import Signature, dtype_named
from befit.runtime.sizes import as_comparison
from befit.runtime.trees import Leaf, spelled_path
from befit.sizes import Facts, current_facts, parse_size, possibly, typical
from befit.sizes.facts import USUAL_SIZE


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
    sizes: dict[str, int]
    """The values of the open sizes for which these figures are."""
    conditions: list[str]
    """A call that breaks one gets another build."""
    in_place: dict[str, str]
    """For each result that can be written over an argument or a variable, that one."""

    def remarks(self) -> Iterator[str]:
        if not self.routines:
            yield f"its sizes depend on data, so the host runs it in stages, named {self.name}.stage and so on"
        elif self.sizes:
            yield f"the figures are for {', '.join(f'{name} = {value}' for name, value in self.sizes.items())}"
        yield from (f"holds where {condition}" for condition in self.conditions)
        yield from (f"{result} can be written over {source}" for result, source in self.in_place.items())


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
    local_bytes: dict[str, int]
    """For each kernel on a GPU."""


@dataclass(frozen=True)
class Report:
    """Its fields, and theirs, are the keys of `inspect --json`."""

    name: str
    kind: str
    """Either "model" or "program", which is plain BEF."""
    size: int
    functions: dict[str, str]
    refused: dict[str, str]
    specialised: dict[str, dict[str, str]]
    """For each function with open sizes: those that need a build for each value, and why."""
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
    sections = _sections(file, SectionId)
    return Report(file.name, "program", size, functions, {}, {}, sections, file.kernel_names, [], {}, [])


def model_report(file: ModelFile, builds: Sequence[Build]) -> Report:
    return Report(
        file.name,
        "model",
        len(file.storage.view),
        {name: str(Signature(name, record)) for name, record in file.description.signatures.items()},
        dict(file.description.refused),
        {name: dict(reasons) for name, reasons in file.description.specialised.items()},
        _sections(file.bef, [*SectionId, *Part]),
        file.bef.kernel_names,
        [Tensor(spelled(type), tensor_bytes(type)) for _, type in sorted(weight_types(file).items())],
        {
            name: Tensor(f"{dtype_named(element)}{list(shape)}", len(data))
            for name, (element, shape, data) in file.variables.items()
        },
        [_target(build, file) for build in builds],
    )


def _sections(file: BefFile, known: Iterable[SectionId | Part]) -> list[Section]:
    names = {id.value: id.name.lower().replace("_", " ") for id in known}
    return [
        Section(id, names.get(id, "unknown"), file.section_offsets[id], len(body)) for id, body in file.sections.items()
    ]


def _target(build: Build, file: ModelFile) -> Target:
    host = disassemble(b"".join(build.host), file.name)
    verify(host, registry())
    launched, sizes = _launched(host), dict.fromkeys(build.sizes, USUAL_SIZE) | typical_sizes(build.scope)
    with Facts(sizes).in_force():
        entries = [_entry(build, file, name, launched.get(name, [])) for name in build.signatures]
    return Target(
        build.key.cpu,
        build.key.architecture,
        build.key.features,
        incompatibility(build.key) is None,
        sum(map(len, build.objects)) + len(build.ptx),
        sum(memoryview(chunk).nbytes for chunk in build.constants),
        entries,
        local_bytes(build.ptx),
    )


def _launched(host: Operation) -> dict[str, list[Operation]]:
    """The compiled modules that each host function launches. The last comes first: its plan is of the whole call."""
    modules = {name: op for name, op in symbols_of(host).items() if tfrt.is_compiled_module(op)}
    launches = {
        func.name_of(each): [op.get("entry", SymbolRefAttr).root for op in each.walk() if op.name == "befit.launch"]
        for each in func.functions(host)
    }
    return {name: [modules[each] for each in roots[-1:] + roots[:-1]] for name, roots in launches.items()}


def _in_place(build: Build, file: ModelFile, signature: Signature) -> dict[str, str]:
    variables = {name: Leaf(dtype_named(element), tuple(shape)) for name, (element, shape, _) in file.variables.items()}
    plan = call_plan(BefFile(build.host[0], file.name), signature, variables)
    if plan.stages:
        return {}
    inputs, outputs = (
        {spelled_path((*root, *path)): leaf for path, leaf in leaves.items()}
        | {f"variable {name}": leaf for name, leaf in state.items()}
        for root, leaves, state in [
            ((), signature.arguments, plan.reads),
            (("results",), signature.results, plan.writes),
        ]
    )
    pairs = plan.updates(build, list(inputs.values()), list(outputs.values()))
    return {list(outputs)[result]: list(inputs)[argument] for result, argument in pairs.items()}


def _entry(build: Build, file: ModelFile, name: str, modules: list[Operation]) -> Entry:
    """A function whose sizes depend on data launches nothing itself. Its stages follow, as functions of their own."""
    signature = Signature(name, build.signatures[name])
    planned = {func.name_of(op): op for each in modules for op in func.functions(each) if stream.PLAN in op.attributes}
    functions = sorted(planned.values(), key=lambda function: flow.ENTRY not in function.attributes)
    routines = [Routine(func.name_of(function), _plan(function), steps_of(function)) for function in functions]
    definitions = {func.name_of(op): op for each in modules for op in func.functions(symbols_of(each)[flow.KERNELS])}
    ops = [op for function in functions for op in function.walk()]
    dispatches = Counter(op.get("kernel", SymbolRefAttr).nested[-1] for op in ops if op.name == "stream.dispatch")
    kernels = [Kernel(name, count, work_of(definitions[name])) for name, count in dispatches.items()]
    plan = routines[0].plan if routines else Plan(0, 0, 0, 0, [])
    memory = plan.arena_size, plan.lower_bound, plan.bytes_copied, plan.bytes_copied_in_loops
    # Scouting for a flag runs an ensemble twice.
    cut = {op.get("callee", SymbolRefAttr): op for op in ops if op.name == "stream.ensemble"}.values()
    ensembles = [Ensemble(op.string(flow.SOURCE, ""), typical(op.integer("members")), op.integer("tile")) for op in cut]
    obstacles = [
        Obstacle(op.string(flow.SOURCE, ""), op.string(flow.OBSTACLE)) for op in ops if flow.OBSTACLE in op.attributes
    ]
    conditions = [
        as_comparison(margin) for margin in map(parse_size, build.conditions.get(name, ())) if possibly(margin < 0)
    ]
    opened = dict(current_facts().typical), conditions, _in_place(build, file, signature)
    return Entry(name, str(signature), *memory, kernels, routines, ensembles, obstacles, *opened)


def _plan(function: Operation) -> Plan:
    plan = plan_of(function)
    figures = plan.arena_size, plan.lower_bound, plan.bytes_copied, plan.bytes_copied_in_loops
    arena, bound, copied, in_loops = map(typical, figures)
    return Plan(arena, bound, copied, in_loops, plan.buffers)
