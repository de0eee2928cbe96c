import random
import re
import sys
from pathlib import Path
from string import digits

import pytest

import befit
from befit import dialects, limits
from befit.formats import text
from befit.ir import I32, FileLocation, IntegerAttr, StringAttr
from befit.ir.verifier import verify

FIXTURES = Path(__file__).parents[2] / "fixtures"
SOURCE = '%a = "d.a"() : () -> i32\n'


def holding(attribute):
    return f'"d.op"() {{a = {attribute}}} : () -> ()'


def test_an_error_has_its_place_and_a_caret():
    with pytest.raises(befit.Error) as caught:
        text.parse("func.func @f() {\n\treturn %x : i33x\n}", "model.mlir")
    assert str(caught.value) == "model.mlir:2:14: 'i33x' is not a type\n return %x : i33x\n             ^"


def test_an_error_in_a_long_line_shows_only_its_surroundings():
    with pytest.raises(befit.Error) as caught:
        text.parse(holding(f"[{'1, ' * 10_000}?]"))
    _, line, caret = str(caught.value).splitlines()
    assert len(line) <= 120 and line[caret.index("^")] == "?"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('"d.a"(%x) : (i32) -> ()', "1:7: %x is not defined"),
        (SOURCE * 2, "2:1: %a is defined twice"),
        (SOURCE + '"d.b"(%a) : (i64) -> ()', "2:7: %a is used as i64, but its type is i32"),
        ('"d.b"(%a) : (i64) -> ()\n' + SOURCE, "1:7: %a is used as i64, but its type is i32"),
        (SOURCE + '"d.b"(%a#1) : (i32) -> ()', "%a#1 is not defined"),
        ('"d.b"(%a) : (i32) -> ()\n"d.r"() ({\n' + SOURCE + "}) : () -> ()", "not defined in this region"),
        ('%a:2 = "d.a"() : () -> i32', "has 1 results, but 2 are named"),
        (SOURCE + '"d.b"(%a) : () -> ()', "has 1 operands, and types for 0"),
        ('"d.r"() ({ "d.br"()[^x] : () -> () }) : () -> ()', "the block ^x is not defined"),
        ('"d.r"() ({ ^x: ^x: }) : () -> ()', "the block ^x is defined twice"),
        ("module {", "expected '}', found the end of the text"),
        ("linalg.fill", "write it in generic form"),
        ('"d.a"() : () -> () loc(#nowhere)', "the alias #nowhere is not defined"),
        ('"d.a"() : () -> () loc(#n)\n#n = 1', "#n is not a location"),
        ("#a = 1\n#a = 2", "the alias #a is defined twice"),
        ('"d.a"() {a, a} : () -> ()', "'a' is given twice"),
        (holding('"open\n"'), "the string does not end on its line"),
        (holding('"\\q"'), "unknown escape"),
        (holding("256 : i8"), "256 is out of range for i8"),
        (holding("-1 : ui8"), "-1 is out of range for ui8"),
        (holding("1 : f32"), "needs a decimal point"),
        (holding("1.5 : i32"), "expected an integer"),
        (holding("9" * 5000), "more than 4000 digits"),
        (holding("dense<[1, 2]> : tensor<3xi8>"), "not a literal of type tensor<3xi8>"),
        (holding("dense<[[1], [2, 3], []]> : tensor<3x1xi8>"), "not a literal"),
        (holding("dense<[1 2,]> : tensor<2xi8>"), "not a literal"),
        (holding("dense<[1]> : tensor<1000000000000xi8>"), "not a literal"),
        (holding(f"dense<{[1] * 20 + [300]}> : tensor<21xi8>"), "300 is out of range"),
        (holding('dense<"0x010203"> : tensor<2xi16>'), "3 bytes are not the elements"),
        (holding("dense<1> : tensor<?xi8>"), "static shape"),
        (holding("sparse<[[5]], [1]> : tensor<3xi8>"), "lies outside"),
        (holding("tensor<2xtensor<2xi1>>"), "cannot have elements of this type"),
        (holding("affine_map<(a, b) -> (a * b)>"), "not affine"),
        (holding("#d.a<(>"), "unbalanced"),
        (holding("#stablehlo<precision LOW>"), "expected one of DEFAULT, HIGH, HIGHEST"),
        (holding("#stablehlo.channel_handle<handle = 1>"), "the field 'type' is missing"),
        ('{-# dialect_resources: {builtin: {r: "0x03000000"}} #-}', "its alignment"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_text_is_refused(source, message):
    with pytest.raises(befit.Error, match=re.escape(message)):
        text.parse(source)


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_byte_order_mark_and_other_line_ends_give_the_same_module(line_end):
    source = (FIXTURES / "text/upstream.mlir").read_text()
    saved = b"\xef\xbb\xbf" + source.replace("\n", line_end).encode()
    assert text.print_module(text.parse(saved), True, True) == text.print_module(text.parse(source), True, True)


def test_lines_that_look_alike_keep_their_differences():
    lines = [
        '%a = "d.a"() {s = "%x"} : () -> i32',
        '%b = "d.a"() {s = "%a"} : () -> i32',
        "%c = arith.subi %a, %b : i32",
        '%d = arith.subi %b, %a : i32 loc("named":7:8)',
        "  %e = arith.subi %f, %a : i32",
        "%f = arith.subi %a, %a : i32",
        '  loc("below":1:2)',
        "%g = arith.subi %a, %a : i32 // why",
        '%h = arith.subi %a, %a : i32 // why loc("comment":1:2)',
        "%i = arith.subi %h, %g : i32",
    ]
    a, b, c, d, e, f, g, h, i = text.parse("module {\n" + "\n".join(lines) + "\n}", "t").body
    assert (a.attributes["s"], b.attributes["s"]) == (StringAttr("%x"), StringAttr("%a"))
    assert [op.operands for op in (c, d, e, i)] == [
        (a.result, b.result), (b.result, a.result), (f.result, a.result), (h.result, g.result)
    ]  # fmt: skip
    assert [str(op.location) for op in (d, e, f, h, i)] == ["named:7:8", "t:6:8", "below:1:2", "t:10:6", "t:11:6"]
    c.attributes["own"] = IntegerAttr(1, I32)
    assert "own" not in d.attributes | i.attributes


def test_a_repeated_line_still_has_its_types_checked():
    body = SOURCE + '%w = "d.a"() : () -> i64\n%b = arith.addi %a, %a : i32\n%c = arith.addi %a, %w : i32\n'
    with pytest.raises(befit.Error, match="%w is used as i32"):
        text.parse(f"module {{\n{body}}}")


def test_an_alias_inside_an_unknown_dialects_attribute_is_written_out():
    module = text.parse("#n = 4 : i8\n" + holding('#d.a<#n, "#n">'))
    assert '#d.a<4 : i8, "#n">' in text.print_module(module)


def test_old_segment_sizes_are_upgraded():
    branch = '"cf.cond_br"(%c)[^a, ^a] {operand_segment_sizes = dense<[1, 0, 0]> : vector<3xi32>} : (i1) -> ()'
    module = text.parse(f"func.func @f(%c: i1) {{\n{branch}\n^a: return }}")
    assert "cf.cond_br %arg0, ^bb1, ^bb1\n" in text.print_module(module)


NESTINGS = {
    "generic regions": (limits.REGION_DEPTH, lambda n: '"d.r"() ({' * n + "}) : () -> ()" * n),
    "modules": (limits.REGION_DEPTH, lambda n: "module {" * n + "}" * n),
    "branches": (limits.REGION_DEPTH, lambda n: "%c = arith.constant true\n" + "scf.if %c {" * n + "}" * n),
    "arrays": (limits.TEXT_DEPTH, lambda n: holding("[" * n + "]" * n)),
    "dictionaries": (limits.TEXT_DEPTH, lambda n: holding("{a = " * (n - 1) + "{}" + "}" * (n - 1))),
    "tuples": (limits.TEXT_DEPTH, lambda n: f'"d.a"() : () -> {"tuple<" * n}{">" * n}'),
    "aliases": (limits.TEXT_DEPTH, lambda n: "#a1 = []" + "".join(f"#a{k + 1} = [#a{k}]" for k in range(1, n))),
    "affine": (limits.AFFINE_TERMS, lambda n: holding(f"affine_map<(a) -> ({'(' * (n - 1)}a{')' * (n - 1)})>")),
}


@pytest.mark.parametrize("kind", NESTINGS)
def test_nesting_works_up_to_its_limit_and_is_refused_beyond(kind):
    limit, make = NESTINGS[kind]
    module = text.parse(make(limit))
    verify(module, dialects.registry())
    assert text.print_module(module, locations=True)
    for depth in (limit + 1, 20_000):
        with pytest.raises(befit.Error, match=f"more than {limit} "):
            text.parse(make(depth))


def test_a_caller_that_leaves_too_little_stack_gets_an_error():
    def parse_below(frames):
        return parse_below(frames - 1) if frames else text.parse(NESTINGS["modules"][1](limits.REGION_DEPTH))

    with pytest.raises(befit.Error, match="nests too deeply"):
        parse_below(sys.getrecursionlimit() - 300)


def test_a_stack_of_calls_may_be_of_any_depth():
    location = "callsite(" * 5000 + '"inner":1:2' + ' at "outer")' * 5000
    module = text.parse(f'"d.a"() : () -> () loc({location})')
    again = text.parse(text.print_module(module, locations=True))
    assert again.body.first.location is module.body.first.location
    assert again.body.first.location.source() is FileLocation("inner", (1, 2))


def test_aliases_that_double_at_each_step_are_refused():
    source = "#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60))
    with pytest.raises(befit.Error, match="stand for over"):
        text.parse(source)


def test_locations_that_double_at_each_step_stay_aliases():
    source = '#a0 = loc("x")\n' + "".join(f"#a{n + 1} = loc(callsite(#a{n} at #a{n}))\n" for n in range(80))
    assert len(text.print_module(text.parse(source + holding("#a80")))) < 10_000
    with pytest.raises(befit.Error, match="too much text"):
        text.parse(source + holding("#d.a<#a80>"))


TOKEN = re.compile(r"[%^#@]?[\w.]+|\s+|.", re.DOTALL)
ODD_TOKENS = ["", "0", "-1", "?", "99999999999999999999", "\0", "é", "\udcff", '"', "1.5", "i1", "tensor<f32>", "[]"]


def mutated(source, choose):
    """Most mutations put in a token of the same sort, so that the text often still parses."""
    tokens = TOKEN.findall(source)
    for _ in range(choose.choice([1, 1, 2])):
        at = choose.randrange(len(tokens))
        alike = [token for token in tokens if token[:1].strip(digits) == tokens[at][:1].strip(digits)]
        tokens[at] = choose.choice(choose.choice([alike, alike, tokens, ODD_TOKENS]))
    return "".join(tokens)


@pytest.mark.parametrize(
    "path",
    [*sorted(FIXTURES.glob("text/*.mlir")), *sorted(FIXTURES.glob("bytecode/*.mlir"))],
    ids=lambda path: path.stem,
)
def test_mutated_text_is_read_or_refused(path, rounds=80):
    choose, source, refused = random.Random(path.stem), path.read_text(), 0
    for _ in range(rounds):
        try:
            module = text.parse(mutated(source, choose))
            generic, custom = text.print_module(module, generic=True), text.print_module(module)
            verify(module, dialects.registry())
        except befit.Error:
            refused += 1
            continue
        for printed in (generic, custom):
            assert text.print_module(text.parse(printed), generic=True) == generic
        befit.run_passes(module, "inline,canonicalize,cse,symbol-dce")
    assert 0 < refused < rounds
