"""Working out a call's open sizes, by running the `Step`s that `runtime/sizes.py` has written for its function.

    bool befit_measure(Step *steps, int64_t count, int64_t *cells);

It gives false if a requirement fails, or if a result does not fit 64 bits.
"""

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import Record, leave_if
from befit.runtime.structures import Action, Step


def define(unit: Unit) -> None:
    _measure(unit.function("befit_measure", ["ptr", "i64", "ptr"], "i1", exported=True))


def sized(cells: Register, size: Register) -> Register:
    """A size that is not negative stands for itself, and `~n` for the cell `n`. There is always a first cell."""
    return (size < 0).select(cells.word((~size).intrinsic("smax", 0), "i64"), size)


def _measure(code: Function) -> None:
    steps, count, cells = code.arguments
    no = code.constant("i1", 0)
    with code.loop(0, count) as number:
        step = Record(steps, Step).neighbour(number)
        a, b, target = sized(cells, step["first"]), sized(cells, step["second"]), cells.offset(step["target"], "i64")
        labels, after = {action: code.label() for action in Action}, code.label()
        cases = " ".join(f"i64 {action.value}, label %{label}" for action, label in labels.items())
        code.emit(f"switch {step['action']}, label %{after} [{cases}]")
        for action, label in labels.items():
            code.place(label)
            match action:
                case Action.ADD | Action.MULTIPLY:
                    wide = a.resize("i128").binary("add" if action is Action.ADD else "mul", b.resize("i128"))
                    leave_if(wide.resize("i64").resize("i128").compare("ne", wide), no)
                    target.store(wide.resize("i64"))
                case Action.DIVIDE:
                    target.store((a ^ a >> 63).binary("udiv", b.intrinsic("smax", 1)) ^ a >> 63)
                case Action.AT_LEAST_ZERO:
                    target.store(a.intrinsic("smax", 0))
                case Action.NEGATE:
                    target.store(-a)
                case Action.REQUIRE:
                    leave_if(a < 0, no)
                case Action.REQUIRE_EQUAL:
                    leave_if(a.compare("ne", b), no)
            code.jump(after)
        code.place(after)
    code.finish(~no)
