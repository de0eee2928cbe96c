"""The library's functions: the typed ones, the generic ones, and the checks and variables behind both.

All go through one routine for each of the model's functions, which picks the first build that fits:

    int32_t run(Handle *, int64_t *sizes, void **arguments, void **results, int64_t *shapes);

Given `shapes`, it only writes those of the results there.
"""

from collections.abc import Mapping, Sequence

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import Record, atomic_store, call, is_set, is_zero, leave_if, null
from befit.linking import interface, stages
from befit.linking.handles import NO_MEMORY, Variable
from befit.linking.header import requirements
from befit.linking.launches import Cells, Launch
from befit.linking.processor import mask_of
from befit.linking.records import (
    PUBLIC,
    Array,
    Handle,
    Outcome,
    Workspace,
    fail_if,
    outcome,
    words,
)
from befit.runtime.convention import Context
from befit.runtime.sizes import Steps, size_of
from befit.runtime.trees import Leaf
from befit.sizes import symbol

_MOST_PAIRS = 1 << 14
"""With more pairs of arrays than this, looking for an overlap would show in a call's time."""


def define(unit: Unit, name: str, functions: Sequence[interface.Function], variables: Mapping[str, Variable]) -> None:
    _overlaps(unit.function("overlaps", ["ptr", "ptr", "i64", "i64"], "i1"))
    rows: list[int | str] = []
    for number, function in enumerate(functions):
        _run(run := unit.function(f"run{number}", ["ptr"] * 5, "i32"), function, variables)
        sizes, arguments = len(function.sizes), len(function.arguments)
        parameters = ["ptr", *["i64"] * sizes, *["ptr"] * (arguments + len(function.results))]
        code = unit.function(f"{PUBLIC}_{function.c_name}", parameters, "i32", exported=True)
        table = code.words(code.arguments[1:])
        tables = table, table.offset(sizes, "ptr"), table.offset(sizes + arguments, "ptr")
        code.finish(call(code, "i32", run.name, code.arguments[0], *tables, null(code)))
        rows += [*(code.string(text).name[1:] for text in (function.name, function.description)), run.name]
    _generic(unit, name, words(unit, [*rows, 0]), len(functions))


def _generic(unit: Unit, name: str, table: str, count: int) -> None:
    """A row of the table has a function's name, its signature and its routine."""
    code = unit.function(f"{PUBLIC}_function", ["i32"], "ptr", exported=True)
    code.finish(code.address_of(table).word(code.arguments[0].resize("i64").intrinsic("umin", count) * 3))

    code = unit.function("find_function", ["ptr"], "ptr")
    with code.when(is_set(code.arguments[0])), code.loop(0, count) as number:
        row = code.address_of(table).offset(number * 3, "ptr")
        leave_if(is_zero(call(code, "i32", "strcmp", row.load("ptr"), code.arguments[0])), row)
    call(
        code, "void", "note_failure", code.string(f"the model has no function of that name: {name}_function lists them")
    )
    code.finish(null(code))

    code = unit.function(f"{PUBLIC}_signature", ["ptr"], "ptr", exported=True)
    leave_if(is_zero(row := call(code, "ptr", "find_function", code.arguments[0])), null(code))
    code.finish(row.word(1))

    for action, tables in ("call", 3), ("shapes", 2):
        code = unit.function(f"{PUBLIC}_{action}", ["ptr"] * (2 + tables), "i32", exported=True)
        handle, function, sizes, *rest = code.arguments
        leave_if(is_zero(row := call(code, "ptr", "find_function", function)), outcome(code, Outcome.INVALID))
        if action == "shapes":
            fail_if(is_zero(rest[0]), Outcome.INVALID, "shapes is a null pointer")
        rest = [*rest, null(code)] if action == "call" else [null(code), null(code), *rest]
        code.finish(call(code, "i32", row.word(2), handle, sizes, *rest))


def _overlaps(code: Function) -> None:
    """Whether one of some arrays, by their starts and sizes, overlaps one before it. It may be one of them itself."""
    starts, sizes, result, source = code.arguments

    def span(at: Register) -> tuple[Register, Register]:
        start = starts.word(at, "i64")
        return start, start + sizes.word(at, "i64")

    start, end = span(result)
    with code.loop(0, result) as at:
        other_start, other_end = span(at)
        is_shared = start.intrinsic("umax", other_start).compare("ult", end.intrinsic("umin", other_end))
        leave_if(is_shared & ~(at.compare("eq", source) & start.compare("eq", other_start)), code.constant("i1", 1))
    code.finish(code.constant("i1", 0))


def _run(code: Function, function: interface.Function, variables: Mapping[str, Variable]) -> None:
    pointer, sizes, arguments, results, shapes = code.arguments
    name, is_call = function.name, is_zero(shapes)
    fail_if(is_zero(pointer), Outcome.INVALID, f"{name}: the handle is a null pointer")
    for table, label in [(sizes, "sizes")] * bool(function.sizes):
        fail_if(is_zero(table), Outcome.INVALID, f"{name}: {label} is a null pointer")
    for table, label in [(arguments, "arguments")] * bool(function.arguments) + [(results, "results")] * bool(
        function.results
    ):
        fail_if(is_zero(table) & is_call, Outcome.INVALID, f"{name}: {label} is a null pointer")
    steps, dims = Steps(function.sizes), [size_of(size) for x in function.arguments for size in x.leaf.dims or ()]
    for size in dims:
        steps.of(size)
    cells, given = Cells(code, steps), [sizes.word(at, "i64") for at in range(len(function.sizes))]
    is_sound = cells.measure([steps.of(symbol(size)) for size in function.sizes], given)
    fail_if(~is_sound, Outcome.INVALID, f"{name}: a size is negative, or too large for any address")
    features = Record(pointer, Handle)["features"]
    for variant in function.variants:
        mask = mask_of(variant.build.key.architecture, variant.build.key.features)
        with code.when((features & mask).compare("eq", mask)):
            launch = Launch(code, variant, variant.plan(name), [cells[size] for size in dims])
            with code.when(launch.fits):
                with code.when(~is_call, rarely=True):
                    _write_shapes(launch, function, shapes)
                    code.leave(outcome(code, Outcome.OK))
                code.leave(_call(launch, function, variables))
    needs = requirements(function) or "sizes that fit an address"
    call(code, "void", "note_failure", code.string(f"{name} cannot take these sizes: it needs {needs}"))
    code.finish(outcome(code, Outcome.INVALID))


def _write_shapes(launch: Launch, function: interface.Function, shapes: Register) -> None:
    code, leaves = launch.code, launch.outputs[: len(function.results)]
    dims = (
        x
        for leaf in leaves
        for x in (launch.dims(leaf) if leaf in launch.known else [code.index(-1)] * len(leaf.dims or ()))
    )
    for at, size in enumerate(dims):
        shapes.offset(at, "i64").store(size)


def _checked_pointers(launch: Launch, function: interface.Function) -> dict[Leaf, Register]:
    """Of the arguments and the results."""
    code, (_, _, arguments, results, _) = launch.code, launch.code.arguments
    count, pointers, sizes = len(function.arguments), dict[Leaf, Register](), list[Register]()
    for table, parameters, leaves in (
        (arguments, function.arguments, launch.inputs),
        (results, function.results, launch.outputs),
    ):
        for at, (parameter, leaf) in enumerate(zip(parameters, leaves)):
            pointers[leaf] = table.word(at)
            sizes.append(code.index(8) if parameter.is_allocated else launch.bytes(leaf))
            message = f"{function.name}: {parameter.name} is a null pointer"
            fail_if(is_zero(pointers[leaf]) & is_set(sizes[-1]), Outcome.INVALID, message)
    if len(function.results) * len(pointers) <= _MOST_PAIRS:
        tables = (code.words(list(pointers.values())), code.words(sizes))
        updates = function.updates(launch.variant)
        for at, parameter in enumerate(function.results):
            source = updates[at] if updates.get(at, count) < count else -1
            message = f"{function.name}: {parameter.name} overlaps another array"
            fail_if(call(code, "i1", "overlaps", *tables, count + at, source), Outcome.INVALID, message)
    return pointers


def _call(launch: Launch, function: interface.Function, variables: Mapping[str, Variable]) -> Register:
    """A variable's next value is written beside its present one, and replaces that only if all has gone well."""
    code, plan, pointers = launch.code, launch.plan, _checked_pointers(launch, function)
    handle = Record(code.arguments[0], Handle)
    workspace = Record(call(code, "ptr", "take_workspace", handle.pointer), Workspace)
    fail_if(is_zero(workspace.pointer), Outcome.OUT_OF_MEMORY, NO_MEMORY)
    takes_turns = any(variables[name].number is not None for name in (*plan.reads, *plan.writes))
    if takes_turns:
        call(code, "i32", "pthread_rwlock_wrlock" if plan.writes else "pthread_rwlock_rdlock", handle.address("lock"))
    for name, leaf in plan.reads.items():
        variable = variables[name]
        place = code.address_of(str(variable.initial)) if variable.number is None else variable.slot(handle.pointer)
        pointers[leaf] = place.load("ptr")
    updates, replaced = function.updates(launch.variant), list[Variable]()
    for at, (name, leaf) in enumerate(plan.writes.items(), len(function.results)):
        is_in_place = at in updates and launch.inputs[updates[at]] is plan.reads.get(name)
        pointers[leaf] = variables[name].slot(handle.pointer, not is_in_place).load("ptr")
        replaced += [variables[name]] * (not is_in_place)
    if len(replaced) < len(plan.writes):  # it has no long loop, and must not stop with a variable half written
        workspace.pointer.offset(Context.CANCELLED, "ptr").store(code.address_of(words(code.unit, [0])))
    status = (
        _in_stages(launch, function, workspace.pointer, pointers)
        if plan.stages
        else launch.run(workspace.pointer, pointers)
    )
    if len(replaced) < len(plan.writes):
        workspace.pointer.offset(Context.CANCELLED, "ptr").store(workspace.address("cancelled"))
    with code.when(is_zero(status)):
        for variable in replaced:
            slots = [variable.slot(handle.pointer, is_next) for is_next in (False, True)]
            for slot, value in zip(slots, [slot.load("ptr") for slot in reversed(slots)]):
                slot.store(value)
    if takes_turns:
        call(code, "i32", "pthread_rwlock_unlock", handle.address("lock"))
    atomic_store(workspace.address("busy"), 0)
    return status


def _in_stages(
    launch: Launch, function: interface.Function, workspace: Register, pointers: Mapping[Leaf, Register]
) -> Register:
    """The stages borrow the caller's arrays. What they give is copied, so that no result shares memory."""
    code, status = launch.code, launch.code.variable(outcome(launch.code, Outcome.OK))
    taken, given = launch.plan.staged_leaves(launch.inputs, launch.outputs)
    leaves, outputs = [launch.inputs[at] for at in taken], [launch.outputs[at] for at in given]
    allocated = [leaf for leaf, parameter in zip(launch.outputs, function.results) if parameter.is_allocated]

    def is_had(array: Register) -> Register:
        with code.when(is_zero(array), rarely=True):
            call(code, "void", "note_failure", code.string(NO_MEMORY))
            status.set(Outcome.OUT_OF_MEMORY)
        return is_set(array)

    arrays = [Record(stages.new_array(leaf, launch.dims(leaf), code.index(0)), Array) for leaf in leaves]
    for leaf, array in zip(leaves, arrays):
        with code.when(is_had(array.pointer)):
            array["data"], array["bytes"] = pointers[leaf], launch.bytes(leaf)
    table = code.words([*(array.pointer for array in arrays), *[null(code)] * (len(outputs) + len(allocated))])
    results, copies = table.offset(len(arrays), "ptr"), table.offset(len(arrays) + len(outputs), "ptr")
    with code.when(is_zero(status.get())):
        body = stages.Stages(code.unit, launch.variant).symbol(launch.plan.stages)
        status.set(call(code, "i32", body, workspace, launch.cells.table, table, results))
    for at, leaf in enumerate(outputs):
        with code.when(is_zero(status.get())):
            array = Record(results.word(at), Array)
            if leaf not in allocated:
                call(code, "ptr", "memmove", pointers[leaf], array["data"], array["bytes"])
                continue
            copy = Record(call(code, "ptr", "new_array", array["rank"], array["shape"], array["bytes"], 1), Array)
            copies.offset(allocated.index(leaf), "ptr").store(copy.pointer)
            with code.when(is_had(copy.pointer)):
                call(code, "ptr", "memcpy", copy["data"], array["data"], array["bytes"])
    with code.when(is_set(status.get())):
        call(code, "void", "release_all", copies, len(allocated))
    for at, leaf in enumerate(allocated):
        pointers[leaf].store(copies.word(at))
    call(code, "void", "release_all", table, len(arrays) + len(outputs))
    return status.get()
