import pytest

import befit

PASS = "iree-stream-propagate-subviews"
EXPANDED = "%r: R, %s: index, %o: index, %l: index"


def test_public_and_external_signatures_stay(check):
    check(
        PASS,
        """func.func private @outside(R) -> R
        func.func @main(%r: R) -> R {
          %0 = call @outside(%r) : (R) -> R
          return %0 : R
        }""",
    )


def test_expand_public_changes_them(check):
    check(
        PASS + "{expand-public}",
        """func.func private @outside(R)
        func.func @main(%r: R) {
          call @outside(%r) : (R) -> ()
          return
        }""",
        f"""func.func private @outside(PARTS)
        func.func @main({EXPANDED}) {{
          call @outside(%r, %s, %o, %l) : (PARTS) -> ()
          return
        }}""",
    )


def test_a_function_that_is_named_by_anything_but_a_call_stays(check):
    check(
        PASS,
        """func.func private @f(%r: R) { return }
        func.func @main(%r: R) {
          %f = func.constant @f : (R) -> ()
          func.call_indirect %f(%r) : (R) -> ()
          return
        }""",
    )


def test_chains_fold_to_their_root_and_attributes_follow_their_arguments(check):
    check(
        PASS,
        """util.func private @f(%r: R, %n: index {my.tag}, %a: index, %b: index) -> (R, index {my.tag}) {
          %0 = stream.resource.subview %r[%a] : R{%n} -> R{%n}
          %1 = stream.resource.subview %0[%b] : R{%n} -> R{%a}
          util.return %1, %n : R, index
        }""",
        f"""util.func private @f({EXPANDED}, %n: index {{my.tag}}, %a: index, %b: index) -> (PARTS, index {{my.tag}}) {{
          %0 = arith.addi %o, %a : index
          %1 = arith.addi %0, %b : index
          util.return %r, %s, %1, %a, %n : PARTS, index
        }}""",
    )


def test_ties_follow_their_operands(check):
    check(
        PASS,
        """util.func private @f(%r: R, %t: tensor<4xf32>) -> (%r, %t as tensor<2x2xf32>) {
          %0:2 = util.call @f(%r, %t) : (R, tensor<4xf32>) -> (%r, %t as tensor<2x2xf32>)
          util.return %0#0, %0#1 : R, tensor<2x2xf32>
        }""",
        f"""util.func private @f({EXPANDED}, %t: tensor<4xf32>) -> (%r, index, index, index, %t as tensor<2x2xf32>) {{
          %0:5 = util.call @f(%r, %s, %o, %l, %t)
            : (PARTS, tensor<4xf32>) -> (%r, index, index, index, %t as tensor<2x2xf32>)
          util.return %0#0, %0#1, %0#2, %0#3, %0#4 : PARTS, tensor<2x2xf32>
        }}""",
    )


def test_unreachable_blocks_are_rewritten_too(check):
    check(
        PASS,
        """util.func private @f(%r: R) -> R {
          cf.br ^exit(%r : R)
        ^dead:
          cf.br ^exit(%r : R)
        ^gone:
          util.return %r : R
        ^exit(%x: R):
          util.return %x : R
        }""",
        f"""util.func private @f({EXPANDED}) -> (PARTS) {{
          cf.br ^exit(%r, %s, %o, %l : PARTS)
        ^dead:
          cf.br ^exit(%r, %s, %o, %l : PARTS)
        ^gone:
          util.return %r, %s, %o, %l : PARTS
        ^exit(%0: R, %1: index, %2: index, %3: index):
          util.return %0, %1, %2, %3 : PARTS
        }}""",
    )


def test_a_size_is_asked_for_where_it_dominates_every_use(check):
    check(
        PASS,
        """util.func private @f(%c: i1) -> R {
          %0 = "my.resource"() : () -> R
          cf.cond_br %c, ^a, ^b
        ^a:
          util.return %0 : R
        ^b:
          util.return %0 : R
        }""",
        """util.func private @f(%c: i1) -> (PARTS) {
          %0 = "my.resource"() : () -> R
          %c0 = arith.constant 0 : index
          %n = stream.resource.size %0 : R
          cf.cond_br %c, ^a, ^b
        ^a:
          util.return %0, %n, %c0, %n : PARTS
        ^b:
          util.return %0, %n, %c0, %n : PARTS
        }""",
    )


def test_a_global_gains_three_companions_even_inside_regions(check):
    check(
        PASS,
        """util.global private mutable @g : R
        util.global private @g__offset : i32
        util.func private @f(%r: R, %c: i1) {
          scf.if %c { util.global.store %r, @g : R }
          util.return
        }""",
        f"""util.global private mutable @g : R
        util.global private mutable @g__storage_size : index
        util.global private mutable @g__offset_0 : index
        util.global private mutable @g__length : index
        util.global private @g__offset : i32
        util.func private @f({EXPANDED}, %c: i1) {{
          scf.if %c {{
            util.global.store %r, @g : R
            util.global.store %s, @g__storage_size : index
            util.global.store %o, @g__offset_0 : index
            util.global.store %l, @g__length : index
          }}
          util.return
        }}""",
    )


def test_a_global_with_an_initial_value_or_a_taken_address_stays_whole(check):
    check(
        PASS,
        """util.global private @preset : R = dense<[1, 2]> : tensor<2xi32>
        util.global private mutable @pointed : R
        util.func @main() -> R {
          %0 = util.global.load @preset : R
          %p = util.global.address @pointed : !util.ptr<R>
          util.global.store.indirect %0, %p : R -> !util.ptr<R>
          %1 = util.global.load @pointed : R
          util.return %1 : R
        }""",
    )


def test_a_block_that_an_unknown_branch_enters_keeps_its_arguments(check):
    check(
        PASS,
        """util.func @main(%r: R) -> R {
          "my.jump"(%r)[^next] : (R) -> ()
        ^next(%x: R):
          util.return %x : R
        }""",
    )


def test_the_spelling_of_2022(check):
    check(
        PASS,
        """util.initializer { util.initializer.return }
        func private @f(%r: R, %c: i1) {
          "cf.cond_br"(%c, %r)[^a, ^b] {operand_segment_sizes = dense<[1, 1, 0]> : vector<3xi32>} : (i1, R) -> ()
        ^a(%x: R):
          %0 = util.do_not_optimize(%x) : R
          return
        ^b:
          return
        }""",
        f"""util.initializer {{ util.initializer.return }}
        func.func private @f({EXPANDED}, %c: i1) {{
          cf.cond_br %c, ^a(%r, %s, %o, %l : PARTS), ^b
        ^a(%0: R, %1: index, %2: index, %3: index):
          %x = stream.resource.subview %0[%2] : R{{%1}} -> R{{%3}}
          %4 = util.do_not_optimize(%x) : R
          return
        ^b:
          return
        }}""",
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("util.return %r : R", "but needs"),
        ("util.call @f(%n) : (index) -> ()\nutil.return", "but needs"),
        ("util.call @missing() : () -> ()\nutil.return", "not defined"),
        ("%0 = util.global.load @g : index\nutil.return", "but needs"),
        ("%0 = util.global.load @f : index\nutil.return", "not a global"),
        ('%0 = "stream.resource.subview"(%r, %r, %n, %n) : (R, R, index, index) -> R\nutil.return', "needs the types"),
        (
            '"stream.copy"(%r) {lengths = array<i64: 1, 1>, accesses = array<i8: 1, 2>} : (R) -> ()\nutil.return',
            "range",
        ),
    ],
)
def test_invalid_programs_are_refused_at_their_place(check, body, message):
    with pytest.raises(befit.Error, match=f":3:.*{message}"):
        check(PASS, f"util.global private mutable @g : R\nutil.func private @f(%r: R, %n: index) {{\n{body}\n}}")
