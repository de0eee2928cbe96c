import ctypes
import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from befit.codegen.objects import compile_object
from befit.codegen.support import support_object, support_text
from befit.codegen.target import Target
from befit.runtime import convention, cpu
from befit.runtime.convention import Context
from befit.runtime.linker import Library
from befit.runtime.support import process_support

TASKS = """
declare i64 @pthread_self()
declare i32 @usleep(i32)
define void @count(ptr %cells, i64 %index) nounwind {
  %cell = getelementptr i64, ptr %cells, i64 %index
  %old = atomicrmw add ptr %cell, i64 1 monotonic
  ret void
}
define void @sign(ptr %cells, i64 %index) nounwind {
  %cell = getelementptr i64, ptr %cells, i64 %index
  call i32 @usleep(i32 20000)
  %self = call i64 @pthread_self()
  store i64 %self, ptr %cell
  ret void
}
"""


@pytest.fixture(scope="module")
def parallel_for():
    support = process_support(support_object(cpu.architecture())).library
    tasks = Library([compile_object(TASKS, Target.host())])
    native = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(support.address("befit_parallel_for"))

    def run(task, count, threads):
        context, cells = np.zeros(len(Context), np.int64), np.zeros(count + 1, np.int64)
        context[[Context.POOL, Context.THREADS]] = support.address("befit_pool"), threads
        native(context.ctypes.data, tasks.address(task), cells.ctypes.data, count)
        assert cells[-1] == 0
        return cells[:-1].tolist()

    return run


def test_every_task_runs_once_while_callers_compete_for_the_pool(parallel_for):
    def caller(seed):
        generator = random.Random(seed)
        for _ in range(2000):
            count = generator.choice([0, 1, 2, 3, 7, 64, 1000])
            assert parallel_for("count", count, generator.randint(1, 6)) == [1] * count

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(caller, range(3)))


def test_each_thread_starts_on_a_share_of_its_own(parallel_for):
    assert len(set(parallel_for("sign", 3, threads=1))) == 1
    rounds = [tuple(parallel_for("sign", 9, threads=3)[::3]) for _ in range(5)]
    usual = max(rounds, key=rounds.count)
    assert len(set(usual)) == 3 and rounds.count(usual) >= 3  # a descheduled worker may lose its share


def test_a_change_to_the_support_code_comes_with_a_new_abi():
    """A process runs all files of one ABI on the support code of the first. So raise `ABI`, then note the digest."""
    digest = hashlib.sha256((support_text("x86_64") + support_text("aarch64")).encode()).hexdigest()[:16]
    assert (convention.ABI, digest) == (4, "f96b08bb45554943")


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
