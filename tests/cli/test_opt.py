import pytest

import befit
from befit.cli import main

FOLDABLE = "func.func @f() -> i32 {\n%a = arith.constant 2 : i32\n%b = arith.muli %a, %a : i32\nreturn %b : i32\n}\n"


def opt(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(["opt", *map(str, arguments)])
    return caught.value.code


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.mlir").write_text(FOLDABLE)
    return tmp_path / "in.mlir"


def test_the_result_goes_to_standard_output(source, capsys):
    assert opt(source, "-p", "canonicalize,cse", "-p", "symbol-dce", "--generic") == 0
    assert '"arith.constant"() <{value = 4 : i32}>' in capsys.readouterr().out


def test_the_result_may_be_bytecode(source):
    assert opt(source, "-p", "canonicalize", "-o", source.with_suffix(".mlirbc")) == 0
    assert [op.name for op in befit.read(source.with_suffix(".mlirbc")).walk()][2:] == ["arith.constant", "func.return"]


def test_the_parts_of_a_split_file_are_separate_modules(source, capsys):
    source.write_bytes("// -----\n".join([FOLDABLE, FOLDABLE, ""]).replace("\n", "\r\n").encode())
    assert opt(source, "-p", "canonicalize", "--split-input-file") == 0
    first, second, empty = capsys.readouterr().out.split("\n// -----\n")
    assert first == second and "constant 4" in first and empty == "module {\n}\n"


def test_an_error_names_its_line_in_the_whole_file_and_nothing_is_written(source):
    source.write_text(f"{FOLDABLE}// -----\n{FOLDABLE.replace('%a, %a', '%a, %z')}")
    output = source.with_name("out.mlir")
    assert opt(source, "--split-input-file", "-o", output).startswith(f"error: {source}:9:21: %z is not defined\n")
    assert not output.exists()
