"""Files that real MLIR wrote: we read them as their text, and it reads what we write."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from befit import Error
from befit.formats import text
from befit.formats.bytecode import read_bytecode
from tests.support.mlir import parse_with_llvm23, parse_with_llvm24, printed, spelled, written

FIXTURES = Path(__file__).parents[2] / "fixtures" / "bytecode"


@pytest.fixture(params=["fixtures", "llvm24", "llvm23", "llvm17"])
def folder(request):
    if request.param == "fixtures":
        return FIXTURES
    return request.getfixturevalue("corpora") / "bytecode" / request.param.replace("llvm24", "")


def files(folder, pattern):
    found = sorted(folder.glob(pattern))
    assert found
    return found


def text_of(path):
    return path.with_name(re.sub(r"(\.v\d)?\.mlirbc", ".mlir", path.name)).read_text()


def judge_of(folder):
    return parse_with_llvm23 if folder.name == "llvm23" else parse_with_llvm24


def judged(module, version, path, tmp_path):
    """MLIR wants resources aligned in memory, so a long producer makes the file large enough for it to be mapped."""
    ours = tmp_path / f"{path.name}.ours"
    ours.write_bytes(written(module, version, producer="x" * 20_001 if "align64" in path.name else "befit"))
    return printed(judge_of(path.parent)(ours))


def is_outdated(path):
    """MLIR cannot read its own older file once an op in it has gained a property."""
    try:
        judge_of(path.parent)(path)
    except Exception as error:
        assert "at the end of the bytecode" in str(error)
        return True
    return False


def test_each_file_prints_as_its_text_unless_it_holds_binary_of_unknown_dialects(folder):
    for path in files(folder, "*.mlirbc"):
        module = read_bytecode(path.read_bytes(), path.name)
        if re.search(r"^(scf|linalg_tosa)\.v[56]", path.name):  # memref, linalg and tosa are not ours
            with pytest.raises(Error, match="binary"):
                spelled(module)
        else:
            assert spelled(module) == spelled(text.parse(text_of(path))), path


def test_each_file_is_rewritten_to_what_mlir_reads_as_the_same_module(folder, tmp_path):
    for path in files(folder, "*.mlirbc"):
        module = read_bytecode(path.read_bytes(), path.name)
        if "opaque" in module.metadata and is_outdated(path):
            assert folder.name == "llvm23"  # whose judge is the LLVM of whichever jaxlib is installed
            continue
        assert judged(module, None, path, tmp_path) == printed(judge_of(folder)(text_of(path))), path


@pytest.mark.parametrize("version", range(7))
def test_text_is_written_at_each_version_that_can_hold_it(folder, version, tmp_path):
    for path in files(folder, "*.mlir"):
        module = text.parse(path.read_text())
        if path.stem == "unregistered_props" and version < 5:
            with pytest.raises(Error, match="need format version 5"):
                written(module, version)
            continue
        data = written(module, version)
        assert data[4] == 2 * version + 1
        assert judged(module, version, path, tmp_path) == printed(judge_of(folder)(path.read_text())), path
        assert spelled(read_bytecode(data)) == spelled(module), path


def test_iree_opt_reads_a_rewritten_file(tmp_path):
    def opt(path):
        tool = Path(sys.executable).with_name("iree-opt")
        return subprocess.run([tool, "--mlir-print-debuginfo", path], capture_output=True, check=True).stdout

    original = FIXTURES / "linalg_tosa.v6.mlirbc"
    (tmp_path / "ours.mlirbc").write_bytes(written(read_bytecode(original.read_bytes())))
    assert opt(tmp_path / "ours.mlirbc") == opt(original)


def test_what_torch_mlir_writes_reads_as_its_text(corpora):
    for path in files(corpora / "torch", "*.mlirbc"):
        module = read_bytecode(path.read_bytes())
        assert spelled(module, locations=False) == spelled(text.parse(text_of(path)), locations=False)
