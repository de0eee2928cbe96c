"""cse, inline, symbol-dce, and the table of passes."""

import pytest

import befit
from befit.api.passes import PASSES
from befit.dialects import func
from befit.formats import text
from befit.passes.inline import inline


def after(passes, source):
    return text.print_module(befit.run_passes(text.parse(source, "t"), passes))


def names(module):
    return [func.name_of(op) for op in module.walk() if op.name == "func.func"]


def test_cse_merges_equal_pure_ops_only():
    printed = after(
        "cse",
        """func.func @f(%x: i32, %y: i32) {
          %a = arith.addi %x, %y : i32
          %b = arith.addi %y, %x : i32
          %c = arith.subi %a, %x : i32
          %d = arith.subi %b, %x : i32
          %e = arith.subi %x, %b : i32
          %unused = arith.muli %x, %x : i32
          %u = "d.effect"(%c, %d, %e) : (i32, i32, i32) -> i32
          %v = "d.effect"(%c, %d, %e) : (i32, i32, i32) -> i32
          return }""",
    )
    assert [printed.count(name) for name in ("addi", "subi", "muli", '"d.effect"(%1, %1, %2)')] == [1, 2, 0, 2]


def test_cse_reuses_only_what_dominates():
    work = '%{0} = arith.{1} %x, %x : i32\n"d.use"(%{0}) : (i32) -> ()'
    printed = after(
        "cse",
        f"""func.func @f(%c: i1, %x: i32) {{
          {work.format("a", "addi")}
          scf.if %c {{ {work.format("b", "addi")} {work.format("d", "muli")} }}
          cf.cond_br %c, ^left, ^join
        ^left: {work.format("e", "muli")}
          cf.br ^join
        ^join: {work.format("f", "muli")} {work.format("g", "addi")}
          return }}""",
    )
    assert (printed.count("addi"), printed.count("muli")) == (1, 3)


def test_cse_compares_regions():
    reduce = (
        "stablehlo.reduce(%x init: %z) applies stablehlo.{} across dimensions = [0] : "
        "(tensor<2xf32>, tensor<f32>) -> tensor<f32>"
    )
    lines = "\n".join(f"%r{n} = {reduce.format(name)}" for n, name in enumerate(["add", "maximum", "add"]))
    use = '"d.use"(%r0, %r1, %r2) : (tensor<f32>, tensor<f32>, tensor<f32>) -> ()'
    assert '"d.use"(%0, %1, %0)' in after(
        "cse", f"func.func @f(%x: tensor<2xf32>, %z: tensor<f32>) {{ {lines} {use} }}"
    )


def chain(length, calls_each=1):
    """Each function calls the one before it."""
    source = "func.func private @f0(%x: i32) -> i32 {\n%y = arith.addi %x, %x : i32\nreturn %y : i32 }\n"
    for n in range(length):
        calls = "".join(f"%r{k + 1} = call @f{n}(%r{k}) : (i32) -> i32\n" for k in range(calls_each))
        visibility = "public" if n == length - 1 else "private"
        source += f"func.func {visibility} @f{n + 1}(%r0: i32) -> i32 {{\n{calls}return %r{calls_each} : i32 }}\n"
    return text.parse(source, "t")


def test_inlining_keeps_the_callees_line_and_erases_spent_functions():
    module = chain(2, calls_each=2)
    assert inline(module) == 6 and names(module) == ["f2"]
    additions = [op for op in module.walk() if op.name == "arith.addi"]
    assert [str(op.location) for op in additions] == ["t:2:6"] * 4
    assert [op.operands[0] for op in additions[1:]] == [op.result for op in additions[:-1]]


def test_inlining_asks_about_each_call():
    module = chain(3)
    assert inline(module, should_inline=lambda call, callee: func.name_of(callee) != "f1") == 2
    assert names(module) == ["f1", "f3"]


def test_a_long_chain_is_inlined_and_an_explosive_one_refused():
    assert inline(chain(2000)) == 2000
    with pytest.raises(befit.Error, match="operations after inlining"):
        inline(chain(60, calls_each=2))


def test_recursion_is_refused_or_kept():
    source = "func.func @f() { call @g() : () -> ()\nreturn }\nfunc.func private @g() { call @f() : () -> ()\nreturn }"
    with pytest.raises(befit.Error, match=r"t:3:26: .* calls @f recursively"):
        inline(text.parse(source, "t"))
    assert after("inline", source) == after("", "func.func @f() { call @f() : () -> ()\nreturn }")


def test_a_callee_of_several_blocks_is_inlined():
    callee = """func.func private @pick(%c: i1, %x: i32, %y: i32) -> i32 {
        cf.cond_br %c, ^a, ^b
      ^a: return %x : i32
      ^b: return %y : i32 }"""
    caller = "func.func @f(%x: i32, %y: i32) -> i32 {{ {}\nreturn {} : i32 }}"
    calling = caller.format("%c = arith.constant false\n%r = call @pick(%c, %x, %y) : (i1, i32, i32) -> i32", "%r")
    assert after("inline,canonicalize,symbol-dce", callee + calling) == after("", caller.format("", "%y"))


def test_symbol_dce_keeps_all_that_is_reachable():
    module = text.parse(
        """func.func @main() { "d.op"() {a = [{b = @listed}], c = @inner::@nested, d = #d.e<@spelled>} : () -> () }
        func.func private @listed() { call @indirect() : () -> () return }
        func.func private @indirect()
        func.func private @spelled()
        func.func private @dead() { call @deader() : () -> () return }
        func.func private @deader() { call @dead() : () -> () return }
        module @inner { func.func private @nested() func.func private @listed() }"""
    )
    assert names(befit.run_passes(module, ["symbol-dce"])) == ["main", "listed", "indirect", "spelled", "nested"]


@pytest.mark.parametrize("name", PASSES)
def test_every_pass_of_the_table_runs_with_its_options(name):
    assert after(f"{name}{{{' '.join(PASSES[name].options)}}}", "module {}") == "module {\n}\n"


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("cse,nope", "no pass 'nope'; the passes are canonicalize"),
        ("cse{deep}", "has no option 'deep'"),
        ("cse{", "expected a pass"),
        ("iree-util-propagate-subranges{expand-public=2}", "is true or false"),
    ],
)
def test_a_bad_pipeline_is_refused_before_anything_runs(passes, message):
    module = text.parse("%unused = arith.constant 1 : i32")
    with pytest.raises(befit.Error, match=message):
        befit.run_passes(module, passes)
    assert module.body.first
