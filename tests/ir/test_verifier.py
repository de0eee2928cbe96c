import random
import re

import pytest

import befit
from befit import dialects
from befit.formats import text
from befit.ir import Block, Operation, Region
from befit.ir.dominance import walk_dominator_tree
from befit.ir.verifier import verify

T = "tensor<2xf32>"


def check(source):
    verify(text.parse(source, "t"), dialects.registry())


def function(body):
    return f"func.func @f(%c: i1, %x: i32, %t: {T}) {{\n{body}\n}}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            function("%a = arith.addi %b, %b : i32\n%b = arith.addi %x, %x : i32\nreturn"),
            "t:2:6: 'arith.addi' cannot use",
        ),
        (function("%a = arith.addi %a, %x : i32\nreturn"), "does not dominate"),
        (
            function(
                "cf.cond_br %c, ^a, ^b\n^a: %y = arith.addi %x, %x : i32\ncf.br ^b\n"
                "^b: %z = arith.addi %y, %y : i32\nreturn"
            ),
            "does not dominate",
        ),
        (function('module { "d.use"(%x) : (i32) -> () }\nreturn'), "outside the isolated 'builtin.module'"),
        (function("%a = arith.addi %x, %x : i32"), "ends a block, but is not a terminator"),
        (function("return\nreturn"), "must be the last operation"),
        (function("return\n^a:"), "has an empty block"),
        ('"d.r"() ({ ^a: "d.br"()[^a] : () -> () }) : () -> ()', "cannot branch to the first block"),
        (function("cf.br ^a(%x : i32)\n^a(%y: i1): return"), "the operands (i32), but needs (i1)"),
        (
            function('"cf.cond_br"(%c)[^a] <{operandSegmentSizes = array<i32: 1, 0, 0>}> : (i1) -> ()\n^a: return'),
            "1 successors",
        ),
        (function('%a = "arith.addi"(%x) : (i32) -> i32\nreturn'), "has 1 operand, but takes lhs, rhs"),
        (function('%a = "arith.constant"() : () -> i32\nreturn'), "needs the attribute 'value'"),
        (function("%a = arith.addf %x, %x : i32\nreturn"), "does not take operands of type i32"),
        (function("%a = arith.extsi %x : i32 to i8\nreturn"), "cannot turn i32 into i8"),
        (function("%a = scf.if %c -> i32 { scf.yield %x : i32 }\nreturn"), "needs one block in region 1"),
        (function("return %x : i32"), "the operands (i32), but needs ()"),
        (function("call @g() : () -> ()\nreturn"), "refers to @g, which is not defined"),
        (function("call @f(%x) : (i32) -> ()\nreturn"), "the operands (i32), but needs"),
        (function("return") * 2, "defines @f a second time"),
        ("func.func @f()", "cannot be public"),
        (function(f"%a = stablehlo.slice %t [0:3] : ({T}) -> tensor<3xf32>\nreturn"), "t:2:6: 'stablehlo.slice'"),
        (
            function(f"%a = stablehlo.abs %t : {T}\n%b = stablehlo.abs %t : ({T}) -> tensor<3xf32>\nreturn"),
            "t:3:6: 'stablehlo.abs'",
        ),
        (function(f'%a = "stablehlo.sort"(%t) ({{}}) : ({T}) -> {T}\nreturn'), "needs one block"),
    ],
    ids=lambda value: "" if "{" in value else value,
)
def test_a_malformed_module_is_refused(source, message):
    with pytest.raises(befit.Error, match=re.escape(message)):
        check(source)


def test_order_matters_only_outside_graphs_and_unreachable_blocks():
    cycle = '%a = "d.a"(%b) : (i32) -> i32\n%b = "d.b"(%a) : (i32) -> i32\n'
    check(cycle)
    check(function(f'"d.graph"() ({{ {cycle} }}) : () -> ()\nreturn'))
    check(function(f"return\n^dead: {cycle} return"))
    with pytest.raises(befit.Error, match="does not dominate"):
        check(function(f"{cycle} return"))


@pytest.mark.parametrize("seed", range(30))
def test_a_block_dominates_those_that_cannot_be_reached_without_it(seed):
    choose = random.Random(seed)
    blocks = Region(Block() for _ in range(9)).blocks
    for block in blocks:
        block.append(Operation("d.branch", successors=choose.sample(blocks[1:], choose.randint(1, 2))))

    def reached(without):
        found = [block for block in blocks[:1] if block is not without]
        for block in found:
            found += [after for after in block.last.successors if after is not without and after not in found]
        return set(found)

    path, dominators = [], {}
    for block, is_entering in walk_dominator_tree(blocks[0].parent):
        if is_entering:
            path.append(block)
            dominators[block] = set(path)
        else:
            path.pop()
    assert dominators == {block: {other for other in blocks if block not in reached(other)} for block in reached(None)}
