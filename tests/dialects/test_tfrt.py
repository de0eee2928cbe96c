import pytest

from befit import Error
from befit.dialects import registry, tfrt
from befit.formats import text
from befit.ir.verifier import verify
from befit.runtime.kernels.registry import BUILT_IN

CUSTOM = """module {
  func.func @f(%arg0: i1, %arg1: i32, %arg2: i32) -> i32 {
    %0 = tfrt.new.chain
    %1 = tfrt.constant.i32 -3 {note = "n"}
    %2 = tfrt.constant.complex64 1.000000e+00, 2.000000e+00
    %3:2 = tfrt.div.i32 %arg1, %1
    %4 = tfrt.print.i32 %3#1, %0
    %5 = tfrt.merge.chains %4, %1 : !tfrt.chain, i32
    %6 = tfrt.call @g(%1) : (i32) -> (i32)
    %7 = tfrt.once @g(%1) : (i32) -> (i32)
    %8 = tfrt.cond %arg0 @g @h(%1) : (i32) -> (i32)
    %9 = tfrt.case %1 [@g, @h](%1) : (i32) -> (i32)
    %10 = tfrt.while %arg0 @h(%1) parallel_iterations(2) : (i32) -> (i32)
    %11 = tfrt.if %arg0, %arg1 : (i32) -> (i32) {
      tfrt.return %arg1 : i32
    } else {
      %15 = tfrt.add.i32 %arg1, %arg1
      tfrt.return %15 : i32
    }
    %12 = tfrt.repeat.i32 %1, %1 attributes {note = "n"} : i32 {
      tfrt.return %1 : i32
    }
    %13 = tfrt.parallel_for.i32 %arg1 to %arg2 fixed %1, %0 : !tfrt.chain {
      tfrt.return %0 : !tfrt.chain
    }
    %14 = tfrt.parallel_call.i32 %arg1 to %arg2 fixed %1 @h(%0) : !tfrt.chain
    tfrt.return %12 : i32
  }
}
"""


def in_function(line):
    return f"func.func @f(%flag: i1, %x: i32) {{\n{line}\ntfrt.return }}"


def test_custom_forms_print_as_they_were_read():
    generic = text.print_module(text.parse(CUSTOM), generic=True)
    assert text.print_module(text.parse(generic)) == CUSTOM


@pytest.mark.parametrize(
    "line",
    [
        '"tfrt.repeat.i32"(%x, %x, %x) ({ ^bb0(%a: i32, %b: i32): tfrt.return %b, %a : i32, i32 }) : (i32, i32, i32) -> (i32, i32)',  # noqa: E501
        '"tfrt.add.i32"(%x, %flag) : (i32, i1) -> i32',
        '"tfrt.merge.chains"() : () -> !tfrt.chain',
    ],
)
def test_what_the_custom_form_cannot_say_stays_generic(line):
    assert line.split("(")[0] in text.print_module(text.parse(in_function(line)))


def test_an_if_without_results_needs_no_else():
    module = text.parse(in_function("tfrt.if %flag, %x : (i32) -> () { tfrt.return }"))
    verify(module, registry())
    assert [len(region.blocks[0].arguments) for region in module.body.first.body.first.regions] == [1, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"tfrt.add.i32"(%x, %flag) : (i32, i1) -> i32', r"needs the operands \(i32, i32\)"),
        ('"tfrt.constant.i32"() {value = 1} : () -> i32', "a number of type i32"),
        ("tfrt.if %flag : () -> i32 { tfrt.return } else { tfrt.return }", "its region to have the type"),
        ("tfrt.if %flag : () -> i32 { tfrt.return }", "else"),
        ("tfrt.repeat.i32 %x, %x { tfrt.return }", "expected 1 types"),
        ("tfrt.case %x [] () : () -> ()", "refer to functions"),
        ('"tfrt.cond"(%x) {a_true_fn = @f, b_false_fn = @f} : (i32) -> ()', r"first operands to be \(i1\)"),
        ("tfrt.return %x : i32 } func.func @g() {", r"gives \(i32\), but @f returns \(\)"),
        ('"a.b"() {c = #tfrt.raw<offset = 0, alignment = 3, bytes = "00">} : () -> ()', "a raw attribute needs"),
    ],
)
def test_malformed_ops_are_refused(line, message):
    with pytest.raises(Error, match=rf":[23]:\d+: .*{message}"):
        verify(text.parse(in_function(line)), registry())


def test_the_ops_are_the_built_in_kernels():
    assert {op.name for op in tfrt.DIALECT.operations} - {tfrt.RETURN} == BUILT_IN.keys()
