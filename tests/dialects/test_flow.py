import pytest

import befit
from befit.dialects import registry
from befit.formats.text import parse
from befit.ir.verifier import verify

GRID = "{grid = array<i64: 1, 2, 2>, low = array<i64: 1, 1>}"
DISPATCH = "{kernel = @kernels::@k, tied_operands = array<i64: 0>}"
KERNELS = """module @kernels { func.func @k(%x: tensor<64xf32>) -> tensor<64xf32>
  attributes {tied_operands = array<i64: 0>} { return %x : tensor<64xf32> } }"""

# An op that is valid, and then the changes that each break it.
CASES = [
    (
        f"dispatch|64xf32|64xf32|{DISPATCH}",
        [("|64xf32|6", "|65xf32|6"), ("64xf32|{", "8xf32|{"), (": 0", ": -1"), (": 0", ": 1")],
    ),
    ("tensor.slice|8xf32 i64|4xf32|", [("|4x", "|9x"), ("i64", "i32")]),
    ("tensor.update|8xf32 i64 4xf32|8xf32|", [(" 4x", " 9x"), ("|8xf32|", "|4xf32|")]),
    ("tensor.empty||4xf32|", [("4x", "?x")]),
    ("multiply_add|4xf32 4xf32 4xf32|4xf32|", [(" 4xf32|", " 5xf32|"), ("f32", "i32")]),
    ("lookup|4xi8|4xf32|{table = dense<1.0> : tensor<256xf32>}", [("i8", "i16"), ("4xf", "5xf"), ("256", "255")]),
    ("stage|4xf32 2x2xi8|4xf32 2x2xi8|", [("2x2", "2x3"), ("i8|4", "i1|4")]),
    (
        "windows|7xf32|3x3xf32|{strides = array<i64: 2>, dilations = array<i64: 1>}",
        [("7", "6"), (": 2", ": -2"), ("3x3", "3")],
    ),
    ("insert|8xf32 4xf32|8xf32|{starts = array<i64: 4>}", [(": 4", ": 5"), (": 4", ": -1"), ("4xf32", "4xf64")]),
    (
        "product|4x8xf32 1x8x5xf32|4x5xf32|",
        [("1x8", "1x9"), ("1x8", "2x8"), ("4x5", "4x6"), ("1x8", "8"), ("5xf32|4", "5xf16|4")],
    ),
    (
        f"winograd_input|1x4x4x8xf32|1x4x4x4x8xf32|{GRID}",
        [("2, 2", "2, 3"), ("4x4x4x8", "4x5x5x8"), ("8xf32|1", "9xf32|1")],
    ),
    (
        f"winograd_output|1x4x4x4x8xf32 1x4x4x2xf32 3x3x2x8xf32|1x4x4x8xf32|{GRID}",
        [("|1x4x4x8", "|1x5x4x8"), ("3x3x2", "3x3x1")],
    ),
]


def check(case):
    name, operands, results, attributes = case.split("|")
    operands, results = ([f"tensor<{type}>" for type in types.split()] for types in (operands, results))
    names = [f"%a{at}" for at in range(len(operands))]
    op = f'"flow.{name}"({", ".join(names)}) {attributes} : ({", ".join(operands)}) -> ({", ".join(results)})'
    arguments = ", ".join(f"{name}: {type}" for name, type in zip(names, operands))
    verify(parse(f"func.func @f({arguments}) {{ %r:{len(results)} = {op}\n return }} {KERNELS}"), registry())


@pytest.mark.parametrize(("valid", "changes"), CASES, ids=[case.partition("|")[0] for case, _ in CASES])
def test_an_op_is_verified(valid, changes):
    check(valid)
    for old, new in changes:
        with pytest.raises(befit.Error, match=r"'flow\..*needs"):
            check(valid.replace(old, new))
