"""The simplifier under `befit opt`, where it meets what a compile has expanded or refused long before."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit import reference
from befit.formats import text
from tests.models import floats

F, DYNAMIC, COMPLEX = "tensor<2x2xf32>", "tensor<?x2xf32>", "tensor<2x2xcomplex<f32>>"
QUANTIZED = "tensor<2x2x!quant.uniform<i8:f32, 0.5:3>>"


def simplified(type, body, result=None):
    """`body` makes %r of %x, and `T` in it stands for the type."""
    lines = [line.strip().replace(" = ", " = stablehlo.", 1) for line in body.replace("T", type).split(";")]
    source = f"func.func @main(%x: {type}) -> {result or type} {{ {' '.join(lines)} return %r : {result or type} }}"
    module = befit.run_passes(text.parse(source), "canonicalize")
    return [op.name.removeprefix("stablehlo.") for op in module.body.first.body][:-1]


@pytest.mark.parametrize("type", [F, DYNAMIC, COMPLEX, QUANTIZED, "tensor<0x2xf32>"])
@pytest.mark.parametrize(
    "body",
    [
        "%r = maximum %x, %x : T",
        "%r = concatenate %x, dim = 0 : (T) -> T",
        "%r = reverse %x, dims = [] : T",
        "%t = tuple %x : tuple<T>; %r = get_tuple_element %t[0] : (tuple<T>) -> T",
        "%p = constant dense<true> : tensor<i1>; %n = negate %x : T; %r = select %p, %x, %n : tensor<i1>, T",
    ],
)
def test_identities_hold_for_every_type(type, body):
    assert simplified(type, body) in ([], ["constant"] * ("<0x" in type))


@pytest.mark.parametrize(
    ("type", "body", "left"),
    [
        (DYNAMIC, "%a = negate %x : T; %r = negate %a : T", []),
        (QUANTIZED, "%a = negate %x : T; %r = negate %a : T", ["negate"] * 2),
        (COMPLEX, "%c = constant dense<(1.0, 0.0)> : T; %r = multiply %x, %c : T", ["constant", "multiply"]),
        (F, "%c = constant dense<0.0> : T; %r = multiply %x, %c : T", ["constant", "multiply"]),
        ("tensor<4xi8>", "%c = constant dense<0> : T; %r = multiply %c, %x : T", ["constant"]),
        ("tensor<4xui8>", "%c = constant dense<255> : T; %r = and %c, %x : T", []),
        ("tensor<4xui8>", "%c = constant dense<127> : T; %r = and %c, %x : T", ["constant", "and"]),
        ("tensor<4xi1>", "%c = constant dense<true> : T; %r = or %x, %c : T", ["constant"]),
        (DYNAMIC, f"%c = constant dense<4.0> : {F}; %r = divide %x, %c : (T, {F}) -> T", ["constant", "divide"]),
        (F, "%c = constant dense<4.0> : T; %r = divide %x, %c : T", ["constant", "multiply"]),
        (DYNAMIC, f"%c = constant dense<1.0> : {F}; %r = exponential %c : ({F}) -> T", ["constant", "exponential"]),
        (F, "%c = constant dense<1.0> : T; %r = exponential %c : T", ["constant"]),
        (
            DYNAMIC,
            "%a = transpose %x, dims = [1, 0] : (T) -> tensor<2x?xf32>; "
            "%r = transpose %a, dims = [1, 0] : (tensor<2x?xf32>) -> T",
            [],
        ),
        (
            F,
            "%e = constant dense<> : tensor<0x2xf32>; %r = concatenate %e, %x, dim = 0 : (tensor<0x2xf32>, T) -> T",
            [],
        ),
    ],
)
def test_a_rule_minds_the_types(type, body, left):
    assert simplified(type, body) == left


@pytest.mark.parametrize(
    ("function", "gone"),
    [
        (lambda x, i: lax.pow(x, 2.0), "power"),
        (lambda x, i: x[np.arange(0, 8, 2)], "gather"),
        (lambda x, i: jnp.take(x, i[None], axis=0, mode="clip"), "gather"),
        (lambda x, i: x.at[i].add(1), "scatter"),
        (lambda x, i: jax.vmap(lambda at: lax.dynamic_slice(x, (at, at), (2, 5)))(jnp.arange(7) * i), "concatenate"),
    ],
)
def test_befit_opt_has_the_rules_of_a_compile(function, gone):
    arguments = [floats(8, 5), np.array(3, np.int32)]
    module = befit.read(jax.jit(function, keep_unused=True).lower(*arguments).as_text().encode())
    assert f"stablehlo.{gone}" in text.print_module(module)
    assert f"stablehlo.{gone}" not in text.print_module(befit.run_passes(module, "inline,canonicalize"))
    np.testing.assert_allclose(
        reference.run(module, "main", arguments)[0], function(*map(jnp.asarray, arguments)), 1e-6
    )


@pytest.mark.parametrize(("element", "start", "op"), [("i1", "true", "and"), ("f32", "0xFF800000", "maximum")])
def test_a_reduction_of_one_element_is_a_reshape(element, start, op):
    result = f"tensor<8x{element}>"
    body = f"""%s = constant dense<{start}> : tensor<{element}>;
        %r = reduce(%x init: %s) applies stablehlo.{op} across dimensions = [1] : (T, tensor<{element}>) -> {result}"""
    assert simplified(f"tensor<8x1x{element}>", body, result) == ["reshape"]


def test_a_quantized_constant_is_not_the_number_that_it_stores():
    source = f"""func.func @main(%x: {QUANTIZED}) -> {QUANTIZED} {{
      %c = "stablehlo.constant"() {{value = dense<0> : tensor<2x2xi8>}} : () -> {QUANTIZED}
      %r = stablehlo.add %x, %c : {QUANTIZED}
      return %r : {QUANTIZED} }}"""
    assert "stablehlo.add" in text.print_module(befit.run_passes(text.parse(source), "canonicalize"))


def test_a_vast_splat_is_not_summed():
    vast = "tensor<1000000000000xf32>"
    body = f"""%c = constant dense<1.5> : {vast};
      %z = constant dense<0.0> : T;
      %r = reduce(%c init: %z) applies stablehlo.add across dimensions = [0] : ({vast}, T) -> T"""
    assert "reduce" in simplified("tensor<f32>", body)


@pytest.mark.parametrize(("use", "carried"), [("", 1), ('"d.print"(%b) : (tensor<i32>) -> ()', 2)])
def test_a_loop_keeps_the_state_that_an_effect_reads(use, carried):
    source = """func.func @main(%x: T) -> T {
      %r:2 = stablehlo.while(%a = %x, %b = %x) : T, T
      cond { %p = stablehlo.compare LESS, %a, %x : (T, T) -> tensor<i1> stablehlo.return %p : tensor<i1> }
      do { USE %c = stablehlo.add %a, %a : T %d = stablehlo.add %b, %x : T stablehlo.return %c, %d : T, T }
      return %r#0 : T }""".replace("T", "tensor<i32>")
    module = befit.run_passes(text.parse(source.replace("LESS", "LT").replace("USE", use)), "canonicalize")
    assert len(module.body.first.body.first.results) == carried


def test_a_branch_loses_the_results_that_are_unused_or_the_same_on_both_sides():
    source = """func.func @main(%p: tensor<i1>, %x: T) -> (T, T) {
      %r:3 = "stablehlo.if"(%p) (
        { %a = stablehlo.sine %x : T %b = stablehlo.abs %x : T stablehlo.return %a, %x, %b : T, T, T },
        { stablehlo.return %x, %x, %x : T, T, T }) : (tensor<i1>) -> (T, T, T)
      return %r#1, %r#2 : T, T }""".replace("T", F)
    main = befit.run_passes(text.parse(source), "canonicalize").body.first
    assert main.body.terminator.operands == (main.body.arguments[1], main.body.first.result)
    assert "sine" not in text.print_module(main)


def test_an_effect_on_an_empty_tensor_stays():
    body = "%r = custom_call @log(%x) {has_side_effect = true} : (T) -> T"
    assert simplified("tensor<0xf32>", body) == ["custom_call"]


def test_a_compile_and_befit_opt_fold_to_the_same_bits():
    source = """func.func @main() -> T { %c = stablehlo.constant dense<[0.3, -7.0, 20.5]> : T
      %a = stablehlo.sine %c : T %r = stablehlo.power %a, %c : T return %r : T }""".replace("T", "tensor<3xf32>")
    folded = befit.run_passes(text.parse(source), "canonicalize")
    assert len(list(folded.body.first.body)) == 2
    np.testing.assert_array_equal(befit.compile(source.encode())(), reference.run(folded, "main", [])[0])
