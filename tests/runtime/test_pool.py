import ctypes
import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from befit.codegen.llvm import Unit
from befit.codegen.objects import compile_object
from befit.codegen.support import support_objects, support_texts
from befit.codegen.support.tools import atomic_update, call
from befit.codegen.target import Target
from befit.runtime import convention, cpu
from befit.runtime.convention import Context
from befit.runtime.linker import Library
from befit.runtime.support import process_support

ROW = 50


def tasks_object():
    """Tasks whose closure is an array with the context in front, and then a cell for each unit."""
    unit = Unit()
    count, sign, measure, nest = (
        unit.function(name, ["ptr", "i64", "i64"], exported=True) for name in ("count", "sign", "measure", "nest")
    )
    for code in count, sign, measure, nest:
        cells, begin, end = code.arguments
        with code.loop(begin, end) as index:
            cell = cells.offset(index + len(Context), "i64")
            if code is count:
                atomic_update(cell, "add", code.index(1))
            elif code is sign:
                call(code, "i32", "usleep", 20_000)
                cell.store(call(code, "i64", "pthread_self"))
            elif code is measure:
                cell.store(end - begin)
            else:
                row = cells.offset(index * ROW, "i64")
                call(code, "void", "parallel_for", cells, code.address_of("count"), row, ROW, 3)
        code.finish()
    return compile_object(unit.text(), Target.host())


@pytest.fixture(scope="module")
def parallel_for():
    address = process_support(support_objects(cpu.architecture())).library.address("befit_parallel_for")
    tasks = Library([tasks_object()], {"parallel_for": address})
    native = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)

    def run(task, count, threads, grain=1):
        cells = np.zeros(len(Context) + count * (ROW if task == "nest" else 1) + 1, np.int64)
        cells[Context.THREADS] = threads
        native(cells.ctypes.data, tasks.address(task), cells.ctypes.data, count, grain)
        assert cells[-1] == 0
        return cells[len(Context) : -1]

    return run


@pytest.mark.parametrize(("task", "callers"), [("count", 3), ("nest", 12)])
def test_every_unit_runs_once_while_calls_overlap_and_nest(parallel_for, task, callers):
    def caller(seed):
        generator = random.Random(seed)
        for _ in range(3000 // callers):
            count, grain = generator.choice([0, 1, 2, 3, 7, 64, 1000]), generator.choice([1, 1, 2, 5, 2000])
            assert (parallel_for(task, count, generator.randint(1, 6), grain) == 1).all()

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(caller, range(callers)))


@pytest.mark.parametrize("threads", [1, 2, 7, 64])
@pytest.mark.parametrize(("count", "grain"), [(5, 9), (17, 9), (18, 9), (1000, 7), (3_000_001, 1)])
def test_a_thread_gets_a_few_ranges_of_at_least_the_grain(parallel_for, threads, count, grain):
    sizes = parallel_for("measure", count, threads, grain)
    ranges, shares = round((1 / sizes).sum()), max(1, min(threads, count // grain))
    assert sizes.min() >= min(grain, count)
    assert ranges == 1 if shares == 1 else shares <= ranges <= 6 * shares


def test_each_thread_starts_on_a_share_of_its_own(parallel_for):
    assert len(set(parallel_for("sign", 3, threads=1))) == 1
    rounds = [tuple(parallel_for("sign", 9, threads=3)[::3]) for _ in range(5)]
    usual = max(rounds, key=rounds.count)
    assert len(set(usual)) == 3 and rounds.count(usual) >= 3  # a descheduled worker may lose its share


def test_a_call_gets_help_while_another_is_under_way(parallel_for):
    with ThreadPoolExecutor(1) as other:
        first = other.submit(parallel_for, "sign", 40, threads=2)
        time.sleep(0.05)
        assert len(set(parallel_for("sign", 12, threads=4))) > 1
        assert len(set(first.result())) > 1


def test_a_change_to_the_support_code_comes_with_a_new_abi():
    """A process runs all files of one ABI on the support code of the first. So raise `ABI`, then note the digest."""
    digest = hashlib.sha256("".join(support_texts("x86_64") + support_texts("aarch64")).encode()).hexdigest()[:16]
    assert (convention.ABI, digest) == (7, "bf209221587fe80c")


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpuacct,cpu:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_usable_cpus_follow_affinity_and_quota(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu.usable_cpus(tmp_path) == expected
