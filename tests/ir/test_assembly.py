import pytest

import befit
from befit import dialects
from befit.formats import text
from befit.ir import I1, INDEX, Dialect, OpDefinition
from befit.ir.assembly import Format
from befit.ir.codecs import FLAG, INTEGERS, enumeration

FORMAT = Format(
    "{$mode} $target[$indices]{, dims = $dims}{, unless $guard} {wrap $wraps} attr-dict : type(target, result)",
    mode=enumeration(["fast", "safe"]),
    dims=INTEGERS,
    wraps=FLAG,
    indices=INDEX,
    guard=I1,
)
PICK = OpDefinition(
    "demo.pick", "guard? target indices*", "result", "mode? dims? wraps? operandSegmentSizes", syntax=FORMAT
)
REGISTRY = dialects.registry().extended([Dialect("demo", [PICK])])


def reprinted(op, generic=False):
    source = f"func.func @f(%arg0: f32, %arg1: index, %arg2: i1) {{ %0 = {op}\nreturn }}"
    lines = text.print_module(text.parse(source, registry=REGISTRY), generic, registry=REGISTRY).splitlines()
    return next(line.partition(" = ")[2] for line in lines if "demo.pick" in line)


@pytest.mark.parametrize(
    ("custom", "generic"),
    [
        ("demo.pick %arg0[] : f32", '"demo.pick"(%arg0) <{operandSegmentSizes = array<i32: 0, 1, 0>}> : (f32) -> f32'),
        (
            "demo.pick safe %arg0[%arg1, %arg1], dims = [3], unless %arg2 wrap {note} : f32",
            '"demo.pick"(%arg2, %arg0, %arg1, %arg1) <{dims = array<i64: 3>, mode = 1 : i64, '
            "operandSegmentSizes = array<i32: 1, 1, 2>, wraps}> {note} : (i1, f32, index, index) -> f32",
        ),
    ],
)
def test_a_format_gives_both_the_reader_and_the_printer(custom, generic):
    assert reprinted(custom, generic=True) == generic
    assert reprinted(generic) == custom


@pytest.mark.parametrize(
    "generic",
    [
        '"demo.pick"(%arg0) <{operandSegmentSizes = array<i32: 0, 1, 0>}> : (f32) -> f64',
        '"demo.pick"(%arg0) <{mode = 2 : i64, operandSegmentSizes = array<i32: 0, 1, 0>}> : (f32) -> f32',
        '"demo.pick"(%arg0, %arg0) <{operandSegmentSizes = array<i32: 0, 1, 1>}> : (f32, f32) -> f32',
        '"demo.pick"(%arg0) <{operandSegmentSizes = array<i32: 2, 1, -2>}> : (f32) -> f32',
    ],
)
def test_what_a_format_cannot_express_stays_generic(generic):
    assert reprinted(generic) == generic


def test_a_missing_literal_is_named():
    with pytest.raises(befit.Error, match="expected ']', found ':'"):
        reprinted("demo.pick %arg0[%arg1 : f32")
