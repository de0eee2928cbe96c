"""Damaged and extreme files end in success or in a befit.Error, and nothing else."""

import contextlib
import random
from pathlib import Path

import pytest

import befit
from befit import Error, limits
from befit.formats import text
from befit.formats.bytecode import read_bytecode, write_artifact
from befit.formats.bytecode.tables import Tables
from befit.ir import (
    F32,
    UNIT,
    UNKNOWN,
    ArrayAttr,
    Block,
    CallSiteLocation,
    FileLocation,
    FusedLocation,
    Module,
    Operation,
    Region,
    TensorType,
    TypeAttr,
)
from tests.formats.bytecode.test_vhlo import PROGRAM
from tests.support.mlir import spelled, written

FIXTURES = Path(__file__).parents[2] / "fixtures" / "bytecode"
SEEDS = {path.name: path.read_bytes for path in sorted(FIXTURES.glob("*.mlirbc"))} | {
    "vhlo": lambda: b"".join(write_artifact(text.parse(PROGRAM))),
    "old vhlo": lambda: b"".join(write_artifact(text.parse(PROGRAM), "0.9.0")),
    "stablehlo": lambda: written(text.parse(PROGRAM)),
}


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(4, len(data))
        match rng.randrange(8):
            case 0:
                del data[at]
            case 1:
                data[at : at + 9] = b"\0" + b"\xff" * 8
            case 2 | 3:
                data[at] ^= 1 << rng.randrange(8)
            case _:
                data[at] = rng.randrange(48) * 2 + 1
    return bytes(data)


def exercise(data):
    with contextlib.suppress(Error):
        module = read_bytecode(data)
        for step in (written, spelled, write_artifact, lambda _: befit.read(data)):
            with contextlib.suppress(Error):
                step(module)
        return True
    return False


@pytest.mark.parametrize("name", SEEDS)
def test_mutations(name):
    data, rng = SEEDS[name](), random.Random(name)
    outcomes = {exercise(mutated(data, rng)) for _ in range(120)}
    assert outcomes == {True, False}


def test_every_truncation_is_refused_with_an_offset():
    data = SEEDS["resources.v6.mlirbc"]()
    for size in range(4, len(data)):
        with pytest.raises(Error, match=r"^cut: byte \d+, in the "):
            read_bytecode(data[:size], "cut")


def test_nested_regions_cannot_each_claim_the_whole_file():
    data = bytearray(written(nested_regions(40, UNIT), 0))
    ir = Tables(memoryview(data), "").ir
    one_block_and_no_values = b"\x07\x03\x01"  # after the count and the flag of an op's regions
    data[ir.position : ir.end] = data[ir.position : ir.end].replace(one_block_and_no_values, b"\x07\x03\x41")
    with pytest.raises(Error, match="more blocks and values than the section has bytes"):
        read_bytecode(data)


def test_a_newer_format_is_refused():
    with pytest.raises(Error, match="format version is 7"):
        read_bytecode(b"ML\xefR\x0fx\0")


def test_an_entry_that_contains_itself_is_refused():
    data = bytearray(written(Module({"t.a": ArrayAttr((UNIT,))})))
    for index, (_, start, end, _) in enumerate(Tables(memoryview(data), "").attributes):
        if data[start] == 1:  # the array
            data[end - 1] = 2 * index + 1
    with pytest.raises(Error, match="contains itself"):
        read_bytecode(data)


def nested_arrays(depth):
    attribute = UNIT
    for _ in range(depth):
        attribute = ArrayAttr((attribute,))
    return attribute


def test_attributes_nest_up_to_the_limit():
    deepest = nested_arrays(limits.BYTECODE_ENTRY_DEPTH - 2)
    assert read_bytecode(written(Module({"t.a": deepest}))).attributes["t.a"] is deepest
    with pytest.raises(Error, match=f"nest over {limits.BYTECODE_ENTRY_DEPTH} deep"):
        read_bytecode(written(Module({"t.a": nested_arrays(5000)})))


def test_a_long_chain_of_call_sites_needs_no_recursion():
    location = UNKNOWN
    for line in range(5000):
        location = CallSiteLocation(FileLocation("f.py", (line, 1)), location)
    assert read_bytecode(written(Module(location=location))).location is location


def nested_regions(depth, attribute):
    op = Operation("t.leaf", attributes={"a": attribute})
    for _ in range(depth - 1):
        block = Block()
        block.append(op)
        op = Operation("t.nest", regions=[Region([block])])
    module = Module()
    module.body.append(op)
    return module


def test_sharing_cannot_make_a_small_file_print_for_ever():
    attribute = UNIT
    for _ in range(40):
        attribute = ArrayAttr((attribute, attribute))
    with pytest.raises(Error, match="expands to over"):
        read_bytecode(written(Module({"t.a": attribute})))


def test_wide_entries_nest_without_a_recursion_error():
    location = UNKNOWN
    for _ in range(limits.BYTECODE_ENTRY_DEPTH - 2):
        location = FusedLocation((location, *[UNKNOWN] * 100))  # too wide to be decoded by retrying
    assert read_bytecode(written(Module(location=location))).location is location
    with pytest.raises(Error, match="nest too deeply"):
        read_bytecode(written(nested_regions(limits.REGION_DEPTH, location)))


def test_regions_nest_up_to_the_limit(monkeypatch):
    attribute = nested_arrays(limits.BYTECODE_ENTRY_DEPTH - 2)
    deepest = nested_regions(limits.REGION_DEPTH, attribute)
    assert list(read_bytecode(written(deepest)).walk())[-1].attributes["a"] is attribute
    too_deep = nested_regions(limits.REGION_DEPTH + 2, UNIT)
    with pytest.raises(Error, match="nest more than"):
        written(too_deep)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "REGION_DEPTH", 200)
        data = written(too_deep)
    with pytest.raises(Error, match="nest more than"):
        read_bytecode(data)


def test_ranks_go_up_to_the_limit():
    def with_rank(rank):
        return written(Module({"t.a": TypeAttr(TensorType((1,) * rank, F32))}))

    read_bytecode(with_rank(limits.RANK))
    with pytest.raises(Error, match=f"more than {limits.RANK} dimensions"):
        read_bytecode(with_rank(limits.RANK + 1))
