import numpy as np
import pytest

from tests.compiler.stream.programs import Lowered, RandomProgram, arguments_for, by_value


def check(seed, optimize, run):
    module = RandomProgram(seed).module
    arguments, lowered = arguments_for(module), Lowered(module, optimize)
    for result, expected in zip(run(lowered, *arguments), by_value(module, arguments), strict=True):
        np.testing.assert_array_equal(result, expected, f"seed {seed}")
    assert lowered.plan.lower_bound <= lowered.plan.arena_size


@pytest.mark.parametrize("optimize", [False, True])
def test_planned_programs_keep_value_semantics(optimize):
    for seed in range(300 if optimize else 50):
        check(seed, optimize, Lowered.interpret)


@pytest.mark.parametrize("optimize", [False, True])
def test_native_code_keeps_value_semantics(optimize):
    for seed in range(30 if optimize else 10):
        check(seed, optimize, Lowered.execute)
