"""Code that asks what the machine has, as `runtime/features.py` and `runtime/cpu.py` do in Python."""

import os
from collections.abc import Iterable

from befit import limits
from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.tools import call, is_zero, leave_if
from befit.linking.image import Area, Image
from befit.runtime import features

_MASK_WORDS, _TEXT_BYTES = 64, 64


def mask_of(architecture: str, names: Iterable[str]) -> int:
    return sum(1 << features.FEATURES[architecture].index(name) for name in names)


def define(unit: Unit, image: Image) -> None:
    code = unit.function("cpu_features", [], "i64")
    if image.architecture == "x86_64":
        for name, data in ("befit_cpuid", features.CPUID), ("befit_xgetbv", features.XGETBV):
            image.symbols[name] = image.append(Area.CODE, data, 16)
        found = _x86_features(code)
    else:
        word = call(code, "i64", "getauxval", features.AT_HWCAP)
        found = [(word & 1 << bit).compare("ne", 0) for bit in features.AARCH64_BITS.values()]
    code.finish(sum((has.cast("zext", "i64") << at for at, has in enumerate(found)), code.index(0)))
    _read_numbers(unit.function("read_numbers", ["ptr", "ptr"]))
    _usable_cpus(unit.function("usable_cpus", [], "i64"))


def _x86_features(code: Function) -> list[Register]:
    flags, answers = [features.OSXSAVE, *features.X86_FLAGS.values()], {}
    for leaf, subleaf in {key: None for x in flags for key in ((x.leaf & features.EXTENDED, 0), (x.leaf, x.subleaf))}:
        answers[leaf, subleaf] = code.stack_bytes(12, 4)
        call(code, "void", "befit_cpuid", leaf, answers[leaf, subleaf], subleaf)

    def is_set(flag: features.Flag) -> Register:
        exists = answers[flag.leaf & features.EXTENDED, 0].load("i32").compare("uge", flag.leaf)
        word = answers[flag.leaf, flag.subleaf].offset(flag.register, "i32").load("i32")
        return exists & (word & 1 << flag.bit).compare("ne", 0)

    saved = code.variable(code.constant("i32", 0))
    with code.when(is_set(features.OSXSAVE)):
        saved.set(call(code, "i32", "befit_xgetbv"))
    return [is_set(flag) & (saved.get() & flag.state).compare("eq", flag.state) for flag in flags[1:]]


def _read_numbers(code: Function) -> None:
    """The first two of a file. Each is 0 if it is missing."""
    (path, numbers), text, rest = code.arguments, code.stack_bytes(_TEXT_BYTES), code.stack_slot("ptr")
    numbers.fill(0, 16)
    text.fill(0, _TEXT_BYTES)
    descriptor = call(code, "i32", "open", path, os.O_RDONLY | os.O_CLOEXEC)
    leave_if(descriptor < 0)
    call(code, "i64", "read", descriptor, text, _TEXT_BYTES - 1)
    call(code, "i32", "close", descriptor)
    numbers.store(call(code, "i64", "strtol", text, rest, 10))
    numbers.offset(8).store(call(code, "i64", "strtol", rest.load("ptr"), rest, 10))
    code.finish()


def _usable_cpus(code: Function) -> None:
    """Those of the affinity mask, or fewer if a container's control group, of version 2 or 1, gives less time."""
    mask, count = code.stack_bytes(8 * _MASK_WORDS), code.variable(code.index(0))
    leave_if(~is_zero(call(code, "i32", "sched_getaffinity", 0, 8 * _MASK_WORDS, mask)), code.index(1))
    with code.loop(0, _MASK_WORDS) as word:
        count.set(count.get() + mask.word(word, "i64").intrinsic("ctpop"))

    def read(name: str) -> Register:
        call(code, "void", "read_numbers", code.string(f"/sys/fs/cgroup/{name}"), numbers := code.stack_bytes(16, 8))
        return numbers

    both = read("cpu.max")
    for places in (both, both.offset(8)), (read("cpu/cpu.cfs_quota_us"), read("cpu/cpu.cfs_period_us")):
        quota, period = (place.load("i64") for place in places)
        with code.when((quota > 0) & (period > 0)):
            count.set(count.get().intrinsic("smin", (quota + period - 1).binary("udiv", period)))
    code.finish(count.get().intrinsic("smin", limits.THREADS))
