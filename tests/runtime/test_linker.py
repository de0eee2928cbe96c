import ctypes
import struct
from pathlib import Path

import pytest

import befit
from befit.codegen.objects import compile_object
from befit.codegen.target import Target
from befit.runtime.linker import Library

CALLER = """
@table = private constant [4 x i64] [i64 10, i64 20, i64 30, i64 40]
@count = global i64 0
@text = private constant [6 x i8] c"hello\\00"
@pointer = global ptr @text
declare i64 @double(i64)
declare i64 @strlen(ptr)
define i64 @f(i64 %i) nounwind {
  %at = getelementptr i64, ptr @table, i64 %i
  %item = load i64, ptr %at
  %twice = call i64 @double(i64 %item)
  %text = load ptr, ptr @pointer
  %length = call i64 @strlen(ptr %text)
  %calls = atomicrmw add ptr @count, i64 1 monotonic
  %sum = add i64 %twice, %length
  %result = add i64 %sum, %calls
  ret i64 %result
}
"""
CALLEE = "define i64 @double(i64 %x) nounwind {\n %y = add i64 %x, %x\n ret i64 %y\n}"


def linked(*texts, target=None, externals=None):
    return Library([compile_object(text, target or Target.host()) for text in texts], externals)


def protections(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return line.split()[1]
    return "unmapped"


def test_objects_reach_their_data_one_another_and_libc():
    library = linked(CALLER, CALLEE)
    f = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.address("f"))
    assert [f(0), f(3), f(1)] == [25, 86, 47]


def test_code_is_not_writable_and_goes_with_its_library():
    library = linked(CALLER, CALLEE)
    code, data = library.address("f"), library.address("count")
    assert (protections(code), protections(data)) == ("r-xp", "rw-p")
    del library
    assert "x" not in protections(code)


def test_a_missing_symbol_is_named():
    with pytest.raises(befit.Error, match="'double'"):
        linked(CALLER)


def test_aarch64_branches_and_page_addresses_lead_to_their_targets():
    text = """
    @cell = dso_local global i64 0
    declare void @far()
    define ptr @address() nounwind { ret ptr @cell }
    define void @jump() nounwind { tail call void @far()
      ret void }
    """
    far = 0x1234_5678_9ABC
    library = linked(text, target=Target("aarch64-unknown-linux-gnu", "generic", frozenset()), externals={"far": far})

    def signed(value, bits):
        return (value & (1 << bits) - 1 ^ 1 << bits - 1) - (1 << bits - 1)

    at = library.address("address")
    adrp, add = struct.unpack("<II", ctypes.string_at(at, 8))
    pages = signed((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3, 21)
    assert ((at >> 12) + pages << 12) + (add >> 10 & 0xFFF) == library.address("cell")

    at = library.address("jump")
    stub = at + 4 * signed(ctypes.c_uint32.from_address(at).value, 26)
    assert ctypes.c_uint64.from_address(stub + 8).value == far
