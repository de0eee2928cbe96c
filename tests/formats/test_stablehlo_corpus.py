"""StableHLO's own test programs, each parsed once and taken through both formats."""

import re

import pytest

from befit.formats import text
from befit.formats.bytecode import read_bytecode
from befit.ir.verifier import verify
from tests.support import check_dialect
from tests.support.mlir import written

SHARES = 4


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("suite", ["testdata", "interpret"])
def test_programs_verify_and_survive_their_custom_form_and_bytecode(corpora, suite, share):
    registry, paths = check_dialect.registry(), sorted((corpora / "stablehlo" / suite).glob("**/*.mlir"))
    assert len(paths) > 100

    def generic(module, locations):
        return text.print_module(module, True, locations, registry)

    for path in paths[share::SHARES]:
        for program in re.split(r"^// -----.*$", path.read_text(), flags=re.MULTILINE):
            module = text.parse(program, path.name, registry)
            verify(module, registry)
            from_text = text.parse(text.print_module(module, registry=registry), path.name, registry)
            assert generic(from_text, False) == generic(module, False), path
            from_bytecode = read_bytecode(written(module, registry=registry), path.name, registry)
            assert generic(from_bytecode, True) == generic(module, True), path
