"""The stream phase's output is valid IR that reads back."""

import pytest

from befit.compiler.stream.report import plan_of
from befit.dialects import registry
from befit.formats.text import parse, print_module
from befit.ir.symbols import symbols_of
from befit.ir.verifier import verify
from tests.compiler.stream.programs import Lowered, RandomProgram


@pytest.mark.parametrize("optimize", [False, True])
def test_lowered_programs_verify_and_read_back(optimize):
    for seed in range(15):
        lowered = Lowered(RandomProgram(seed).module, optimize)
        for kernel in symbols_of(symbols_of(lowered.module)["kernels"]).values():
            kernel.regions[0].blocks.clear()  # the made-up kernels have no ops
        verify(lowered.module, registry())
        text = print_module(lowered.module)
        assert '"stream.' not in text
        assert print_module(parse(text), generic=True) == print_module(lowered.module, generic=True)
        assert plan_of(symbols_of(parse(text))["main"]) == lowered.plan
