"""What is read is printed as real MLIR prints it."""

import random
import re
from pathlib import Path

import pytest

from befit import dialects
from befit.formats import text
from befit.ir.types import FLOAT_WIDTHS
from befit.ir.verifier import verify
from tests.support.mlir import parse_with_llvm24, printed

FIXTURES = Path(__file__).parents[2] / "fixtures"
CUSTOM = sorted(FIXTURES.glob("text/*.mlir"))
GENERIC = sorted(FIXTURES.glob("bytecode/*.mlir"))


def stem(path):
    return path.stem


@pytest.mark.parametrize("path", GENERIC, ids=stem)
def test_generic_text_comes_back_character_for_character(path):
    source = path.read_text()
    assert text.print_module(text.parse(source), generic=True, locations=True).rstrip() == source.rstrip()


@pytest.mark.parametrize("path", CUSTOM, ids=stem)
def test_custom_text_comes_back_character_for_character(path):
    module = text.parse(path.read_text())
    verify(module, dialects.registry())
    assert text.print_module(module) == path.read_text()


@pytest.mark.parametrize("path", CUSTOM, ids=stem)
def test_custom_forms_mean_what_they_mean_to_mlir(path):
    ours = text.print_module(text.parse(path.read_text()), generic=True)
    assert ours == printed(parse_with_llvm24(path.read_text()), locations=False)


@pytest.mark.parametrize("path", CUSTOM + GENERIC, ids=stem)
def test_mlir_reads_our_custom_form_as_the_same_module(path):
    source = path.read_text()
    ours = text.print_module(text.parse(source))
    assert printed(parse_with_llvm24(ours), False) == printed(parse_with_llvm24(source), False)


def test_default_locations_are_mlirs():
    source = (FIXTURES / "text/upstream.mlir").read_text()
    assert text.print_module(text.parse(source, "-"), True, True) == printed(parse_with_llvm24(source))


def agree_with_mlir(spellings):
    source = f'"demo.op"() {{{", ".join(f"a{n:05} = {one}" for n, one in enumerate(spellings))}}} : () -> ()'
    ours, theirs = text.print_module(text.parse(source), generic=True), printed(parse_with_llvm24(source), False)
    assert re.split(r", (?=a\d{5})", ours) == re.split(r", (?=a\d{5})", theirs)


@pytest.mark.parametrize("name", FLOAT_WIDTHS)
def test_floats_are_rounded_and_printed_as_in_mlir(name):
    choose, width = random.Random(name), FLOAT_WIDTHS[name]
    leading_one = 1 << 63 if name == "f80" else 0
    patterns = range(1 << width) if width <= 8 else [choose.getrandbits(width) | leading_one for _ in range(100)]
    decimals = [f"{choose.random() * 10 ** choose.randint(-6, 0):.{choose.randint(1, 9)}e}" for _ in range(100)]
    agree_with_mlir([f"{one} : {name}" for one in (*map(hex, patterns), *decimals)])


def test_other_spellings_are_normalised_as_in_mlir():
    agree_with_mlir(
        [
            "255 : i8",
            "0x10",
            '"\\n\\t\\"é"',
            '"a" : none',
            "[1 : i32, 2, 2.5, 0x7FF0000000000000 : f64]",
            f"dense<{str([n % 3 == 0 for n in range(104)]).lower()}> : tensor<104xi1>",
            f"dense<{[n / 7 for n in range(1, 60)]}> : tensor<59xf16>",
            f"dense<{[[n, -n] for n in range(60)]}> : tensor<60x2xi8>",
            f"dense<{[200] * 20 + [-1]}> : tensor<21xi8>",
            f"dense<{[1.5] * 20_000}> : tensor<20000xf64>",
            "dense<[1, // a > b\n 2]> : tensor<2xi4>",
            "dense<[[], []]> : tensor<2x0xf32>",
            "sparse<[0, 2], [2.0, 3.0]> : tensor<3xf32>",
            "tensor<0x4 x ? x f32>",
            "memref<2xf32, affine_map<(d0) -> (d0)>, 0>",
            "affine_map<(a, b)[c] -> (1 + a, c * b, -(a + b), (a * 2) * 3, 7 floordiv 2, a -1)>",
            "affine_set<(a) : (a <= 4)>",
            f"tuple<{', '.join(['i1'] * 17)}>",
            'loc(fused["a", fused["b", "a"], unknown])',
            'loc(fused["a":1:2])',
            'loc("":1:2)',
            '#demo<"//">',
            '@"not a word"',
            "#stablehlo.type_extensions<bounds = [?, 2]>",
            '#stablehlo.mesh<axes=[<name="x", size=2>], device_ids=dense<[1, 0]> : tensor<2xi64>>',
            '#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>',
            "#stablehlo.scatter<index_vector_dim = 1, update_window_dims = [1]>",
            "!quant.uniform<u8<1:200>:f32, 2.5:7>",
            "!quant.any<i8:f32>",
        ]
    )


def test_an_excerpt_has_the_names_of_the_whole():
    module = text.parse((FIXTURES / "bytecode/regions.mlir").read_text())
    inner = next(op for op in module.walk() if op.name == "func.func")
    excerpt = text.print_module(inner, generic=True)
    assert excerpt.startswith('"func.func"') and "%4 = " in excerpt
    assert "      " + excerpt.replace("\n", "\n      ") + "\n" in text.print_module(module, generic=True)


def test_an_op_that_its_custom_form_cannot_express_is_printed_generically():
    source = '%0 = "demo.source"() : () -> i32\n%1 = "arith.addi"(%0, %0) : (i32, i32) -> i64'
    assert '"arith.addi"(%0, %0) : (i32, i32) -> i64' in text.print_module(text.parse(source))


def test_resources_of_other_owners_survive():
    trailer = '{-#\n  external_resources: {\n    tool: {\n      flag: true,\n      note: "x"\n    }\n  }\n#-}\n'
    assert text.print_module(text.parse("module {}\n" + trailer)) == "module {\n}\n\n" + trailer


def test_every_stablehlo_op_is_printed_as_in_mlir(corpora):
    source = (corpora / "stablehlo/vhlo/stablehlo_legalize_to_vhlo.1_20_0.mlir").read_text()
    module, expected = text.parse(source), printed(parse_with_llvm24(source), locations=False)
    verify(module, dialects.registry())
    assert printed(parse_with_llvm24(text.print_module(module)), locations=False) == expected
    # MLIR fills in these two defaults as it reads.
    assert text.print_module(module, generic=True) == re.sub(r' <\{(in|out)feed_config = ""\}>', "", expected)


@pytest.mark.parametrize("name", ["dense/kernel:0", "0", "1st", "two words", "größe", "/", ""])
def test_a_value_that_is_named_after_any_symbol_reads_back(name):
    module = text.parse(f"""
        util.global private mutable @"{name}" : i32
        func.func @f() -> i32 {{
          %x = util.global.load @"{name}" : i32
          %y = arith.addi %x, %x : i32
          return %y : i32
        }}""")
    again = text.parse(text.print_module(module))
    assert text.print_module(again, generic=True) == text.print_module(module, generic=True)
