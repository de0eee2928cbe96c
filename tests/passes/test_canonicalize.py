import random
import re

import numpy as np
import pytest

import befit
from befit import reference
from befit.formats import text
from befit.passes.canonicalize import canonicalize
from tests.support.mlir import parse_with_llvm24, printed

ARGUMENTS = "%c: i1, %x: i32, %y: i32, %f: f32, %n: index"
INDICES = "%0 = arith.constant 0 : index\n%1 = arith.constant 1 : index\n"


def function(body, type):
    return f"func.func @f({ARGUMENTS}) -> {type} {{\n{body} : {type}\n}}"


def canonical(source):
    return text.print_module(befit.run_passes(text.parse(source), "canonicalize"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%0 = arith.constant 0 : i32\n%r = arith.addi %0, %x : i32\nreturn %r", "return %x"),
        ("%t = arith.constant false\n%r = arith.select %t, %x, %y : i32\nreturn %r", "return %y"),
        (
            "%a = arith.negf %f : f32\n%b = arith.negf %a : f32\n%r = arith.bitcast %b : f32 to i32\nreturn %r",
            "%r = arith.bitcast %f : f32 to i32\nreturn %r",
        ),
        ("%r = scf.execute_region -> i32 { scf.yield %y : i32 }\nreturn %r", "return %y"),
        (
            "%g = func.constant @f : (i1, i32, i32, f32, index) -> i32\n"
            "%r = func.call_indirect %g(%c, %y, %x, %f, %n) : (i1, i32, i32, f32, index) -> i32\nreturn %r",
            "%r = func.call @f(%c, %y, %x, %f, %n) : (i1, i32, i32, f32, index) -> i32\nreturn %r",
        ),
        ("%r = arith.xori %x, %x : i32\nreturn %r", "%r = arith.constant 0 : i32\nreturn %r"),
        (
            "%2 = arith.constant 2 : i32\n%a = arith.addi %x, %2 overflow<nsw> : i32\n"
            "%r = arith.addi %2, %a : i32\nreturn %r",
            "%4 = arith.constant 4 : i32\n%r = arith.addi %x, %4 : i32\nreturn %r",
        ),
        (
            "%a = unrealized_conversion_cast %x : i32 to f32\n"
            "%r = unrealized_conversion_cast %a : f32 to i32\nreturn %r",
            "return %x",
        ),
        (
            '%t = arith.constant true\ncf.assert %t, ""\ncf.cond_br %t, ^a(%x : i32), ^a(%y : i32)\n'
            "^a(%r: i32): return %r",
            "return %x",
        ),
        (
            "%k = arith.constant -1 : i8\ncf.switch %k : i8, [default: ^a(%x : i32), 255: ^a(%y : i32)]\n"
            "^a(%r: i32): return %r",
            "return %y",
        ),
        (
            "%r = scf.if %c -> i32 { scf.yield %x : i32 } else { scf.yield %y : i32 }\nreturn %r",
            "%r = arith.select %c, %x, %y : i32\nreturn %r",
        ),
        (
            '%t = arith.constant false\nscf.if %t { "d.never"() : () -> () } '
            'else { "d.always"() : () -> () }\nreturn %x',
            '"d.always"() : () -> ()\nreturn %x',
        ),
        (
            INDICES
            + "%r = scf.index_switch %1 -> i32 case 1 { scf.yield %x : i32 } default { scf.yield %y : i32 }\nreturn %r",
            "return %x",
        ),
        (
            INDICES + "%r = scf.for %i = %1 to %0 step %1 iter_args(%a = %x) -> i32 { scf.yield %y : i32 }\nreturn %r",
            "return %x",
        ),
        (
            INDICES + "%r = scf.for %i = %0 to %1 step %1 iter_args(%a = %x) -> i32 { scf.yield %y : i32 }\nreturn %r",
            "return %y",
        ),
        (
            INDICES + "%r = scf.for %i = %0 to %n step %1 iter_args(%a = %x) -> i32 { scf.yield %a : i32 }\nreturn %r",
            "return %x",
        ),
        (
            "%t = arith.constant false\n%r = scf.while (%a = %x) : (i32) -> i32 { scf.condition(%t) %a : i32 } "
            "do { ^b(%b: i32): scf.yield %y : i32 }\nreturn %r",
            "return %x",
        ),
    ],
    ids=lambda body: body[-30:],
)
def test_a_rule(before, after):
    assert canonical(function(before, "i32")) == text.print_module(text.parse(function(after, "i32")))


@pytest.mark.parametrize(
    ("name", "constant", "is_dropped"),
    [
        ("addf", "-0.0", True),
        ("addf", "0.0", False),
        ("subf", "0.0", True),
        ("subf", "-0.0", False),
        ("mulf", "1.0", True),
        ("mulf", "0.0", False),
    ],
)
def test_float_identities_respect_signed_zeros_and_nan(name, constant, is_dropped):
    body = f"%k = arith.constant {constant} : f32\n%r = arith.{name} %f, %k : f32\nreturn %r"
    assert (name not in canonical(function(body, "f32"))) == is_dropped


def test_a_cycle_in_a_graph_ends():
    source = "%k = arith.constant 0 : i32\n%a = arith.addi %b, %k : i32\n%b = arith.addi %a, %k : i32\n"
    source += '"d.use"(%a) : (i32) -> ()'
    assert canonical(source).count("addi") == 1


def folded_results(module_text):
    constants = dict(re.findall(r'(%\w+) = "arith.constant"\(\) <\{value = (.*?)\}>', module_text))
    return [constants.get(name) for name in re.findall(r'"d.use"\((%\w+)\)', module_text)]


def test_scalars_fold_as_in_mlir():
    from iree.compiler.passmanager import PassManager

    choose, lines = random.Random(0), []
    integer = (
        "addi subi muli andi ori xori maxsi minsi maxui minui divsi divui ceildivui floordivsi "
        "remsi remui shli shrsi shrui"
    )
    for n in range(600):
        if n % 3:
            type, name = "i8", choose.choice([*integer.split(), "cmpi slt,", "cmpi uge,", "cmpi ne,"])
            left, right = (
                choose.randint(-127, 127),
                choose.randint(1, 7) if "sh" in name else choose.choice([-9, -1, 3, 100]),
            )
        else:
            type = choose.choice(["f16", "bf16", "f32"])
            name = choose.choice(["addf", "subf", "mulf", "divf", "cmpf olt,", "cmpf une,"])
            left, right = (f"{choose.uniform(-300, 300):.4f}" for _ in range(2))
        lines += [f"%a{n} = arith.constant {left} : {type}", f"%b{n} = arith.constant {right} : {type}"]
        lines += [
            f"%r{n} = arith.{name} %a{n}, %b{n} : {type}",
            f'"d.use"(%r{n}) : ({"i1" if "," in name else type}) -> ()',
        ]
    source = "func.func @f() {\n" + "\n".join(lines) + "\nreturn }"
    real = parse_with_llvm24(source)
    PassManager.parse("builtin.module(canonicalize)", real.context).run(real.operation)
    ours = folded_results(text.print_module(befit.run_passes(text.parse(source), "canonicalize"), generic=True))
    assert ours == folded_results(printed(real, locations=False)) and len(ours) == 600 and None not in ours


T = "tensor<2x2xf32>"
STEPS = [
    *(f"{name} {{0}}, {{1}} : {T}" for name in ("add", "subtract", "multiply", "divide", "maximum")),
    *(f"{name} {{0}} : {T}" for name in ("negate", "convert")),
    *(f"constant dense<{value}> : {T}" for value in ("0.0", "-0.0", "1.0", "[[1.0, 2.0], [3.0, 0.0]]")),
    *(
        f"{name} {{0}}, dims = {dims} : ({T}) -> {T}"
        for name in ("transpose", "broadcast_in_dim")
        for dims in ([0, 1], [1, 0])
    ),
    *(f"reverse {{0}}, dims = {dims} : {T}" for dims in ([], [1])),
    *(f"select {predicate}, {{0}}, {{1}} : tensor<i1>, {T}" for predicate in ("%yes", "%no")),
    f"reshape {{0}} : ({T}) -> {T}",
    f"concatenate {{0}}, dim = 0 : ({T}) -> {T}",
]


def test_stablehlo_programs_shrink_and_keep_every_bit():
    argument, sizes = np.array([[-0.0, np.inf], [0.0, 0.1]], np.float32), []
    for seed in range(40):
        choose = random.Random(seed)
        lines = [
            "%yes = stablehlo.constant dense<true> : tensor<i1>",
            "%no = stablehlo.constant dense<false> : tensor<i1>",
        ]
        for n in range(1, 21):
            operands = (f"%v{choose.randrange(max(0, n - 4), n) * (choose.random() < 0.8)}" for _ in range(2))
            lines.append(f"%v{n} = stablehlo.{choose.choice(STEPS).format(*operands)}")
        values, types = ", ".join(f"%v{n}" for n in range(21)), ", ".join([T] * 21)
        module = text.parse(f"func.func @main(%v0: {T}) -> ({types}) {{ {' '.join(lines)} return {values} : {types} }}")
        with np.errstate(all="ignore"):
            expected = np.array(reference.run(module, "main", [argument]))
            actual = np.array(reference.run(befit.run_passes(module, "canonicalize,cse"), "main", [argument]))
        np.testing.assert_array_equal(actual, expected)
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()
        sizes.append(sum(1 for _ in module.body.first.body))
    assert np.mean(sizes) < 14


def test_stablehlo_takes_known_branches_and_looks_into_tuples():
    branches = f"{{ stablehlo.return %a : {T} }}, {{ stablehlo.return %b : {T} }}"
    result = canonical(
        f"""func.func @f(%a: {T}, %b: {T}) -> ({T}, {T}) {{
          %i = stablehlo.constant dense<-1> : tensor<i32>
          %p = stablehlo.constant dense<true> : tensor<i1>
          %x = "stablehlo.case"(%i) ({branches}) : (tensor<i32>) -> {T}
          %y = "stablehlo.if"(%p) ({branches}) : (tensor<i1>) -> {T}
          %t = stablehlo.tuple %x, %y : tuple<{T}, {T}>
          %z = stablehlo.get_tuple_element %t[1] : (tuple<{T}, {T}>) -> {T}
          return %x, %z : {T}, {T} }}"""
    )
    assert "stablehlo" not in result and "return %arg1, %arg0" in result


def test_reshapes_merge_and_a_part_comes_out_of_its_complex_number():
    assert canonical("""func.func @f(%x: tensor<6xf32>, %y: tensor<6xf32>) -> tensor<6xf32> {
      %z = stablehlo.complex %x, %y : tensor<6xcomplex<f32>>
      %a = stablehlo.imag %z : (tensor<6xcomplex<f32>>) -> tensor<6xf32>
      %b = stablehlo.reshape %a : (tensor<6xf32>) -> tensor<2x3xf32>
      %c = stablehlo.reshape %b : (tensor<2x3xf32>) -> tensor<6xf32>
      return %c : tensor<6xf32>
    }""") == canonical("""func.func @f(%x: tensor<6xf32>, %y: tensor<6xf32>) -> tensor<6xf32> {
      return %y : tensor<6xf32>
    }""")


@pytest.mark.parametrize(("op", "wanted"), [("extsi", -3), ("extui", 253)])
def test_a_cast_of_a_constant_is_folded(op, wanted):
    module = text.parse(f"""func.func @f() -> i32 {{
      %0 = arith.constant -3 : i8
      %1 = arith.{op} %0 : i8 to i32
      return %1 : i32 }}""")
    canonicalize(module)
    assert f"arith.constant {wanted} : i32" in text.print_module(module)
