"""The executor prints what TFRT's printed, line for line."""

import pytest

from tests.runtime.executor.upstream_kernels import run_all

PROGRAMS = [
    *(f"basic_kernels/{name}" for name in ("control_flow", "float_kernels", "parallel")),
    *(f"bef_executor/{name}" for name in ("async", "basics", "concurrent", "cost", "debug_info", "error_code", "init")),
    *(f"bef_executor/{name}" for name in ("lifetimes", "native_function", "single_threaded_work_queue", "tutorial")),
    *(f"bef_executor/{name}" for name in ("unique_loc", "uniqueness")),
    "code_size_test_app/fib",
]
FLAGS = {
    "bef_executor/init": {"names": ["__init__", "print_hello", "print_bye"]},
    "bef_executor/error_code": {"error_suffix": ", code: INTERNAL"},
}


def outputs(corpora, capsys, program, suffix=".bef", threads=1):
    base = corpora / "bef/upstream" / program
    run_all(base.with_suffix(suffix).read_bytes(), threads, **FLAGS.get(program, {}))
    expected = base.with_suffix(".stdout").read_text().splitlines()
    return capsys.readouterr().out.splitlines(), [line for line in expected if not line.startswith("Choosing ")]


def test_every_recorded_output_is_checked(corpora):
    root = corpora / "bef/upstream"
    recorded = [
        path for folder in {name.split("/")[0] for name in PROGRAMS} for path in (root / folder).glob("*.stdout")
    ]
    assert sorted(recorded) == sorted(root / f"{name}.stdout" for name in PROGRAMS)
    assert len(PROGRAMS) == 17


@pytest.mark.parametrize("suffix", [".bef", ".stripped.bef"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_one_thread_prints_in_upstream_order(corpora, capsys, program, suffix):
    printed, expected = outputs(corpora, capsys, program, suffix)
    assert printed == expected


@pytest.mark.parametrize("program", PROGRAMS)
def test_several_threads_print_the_same_lines(corpora, capsys, program):
    def by_function(lines):
        return [sorted(part.splitlines()) for part in "\n".join(lines).split("--- ")]

    printed, expected = outputs(corpora, capsys, program, threads=4)
    assert by_function(printed) == by_function(expected)
