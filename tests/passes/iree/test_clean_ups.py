def test_subviews_fold_into_their_users(check):
    check(
        "iree-stream-fold-subviews",
        """util.func @f(%r: R, %n: index, %c: i1, %t: !stream.timepoint) -> (i8, index) {
          %c0 = arith.constant 0 : index
          %c4 = arith.constant 4 : index
          %c8 = arith.constant 8 : index
          %all = stream.resource.subview %r[%c0] : R{%n} -> R{%n}
          %a = stream.resource.subview %all[%c4] : R{%n} -> R{%c8}
          %b = stream.resource.subview %all[%c8] : R{%n} -> R{%c8}
          %either = arith.select %c, %a, %b : R
          %ready = stream.timepoint.await %t => %either : R{%c8}
          %size = stream.resource.size %ready : R
          %0 = stream.resource.load %ready[%c4] : R{%size} -> i8
          stream.resource.store %0, %a[%c4] : i8 -> R{%c8}
          util.return %0, %size : i8, index
        }""",
        """util.func @f(%r: R, %n: index, %c: i1, %t: !stream.timepoint) -> (i8, index) {
          %c4 = arith.constant 4 : index
          %c8 = arith.constant 8 : index
          %start = arith.select %c, %c4, %c8 : index
          %at = arith.addi %start, %c4 : index
          %ready = stream.timepoint.await %t => %r : R{%n}
          %0 = stream.resource.load %ready[%at] : R{%n} -> i8
          stream.resource.store %0, %r[%c8] : i8 -> R{%n}
          util.return %0, %c8 : i8, index
        }""",
    )


def test_a_size_is_taken_from_the_op_that_follows(check):
    check(
        "iree-stream-fold-subviews",
        """util.func @f(%r: R, %n: index, %at: index) -> (R, index) {
          %size = stream.resource.size %r : R
          %part = stream.resource.subview %r[%at] : R{%n} -> R{%at}
          util.return %part, %size : R, index
        }""",
        """util.func @f(%r: R, %n: index, %at: index) -> (R, index) {
          %part = stream.resource.subview %r[%at] : R{%n} -> R{%at}
          util.return %part, %n : R, index
        }""",
    )


def test_a_load_stays_below_a_region_that_stores(check):
    check(
        "iree-util-simplify-global-accesses",
        """util.global private mutable @g = 1 : i32
        util.func @f(%c: i1, %a: i32) -> i32 {
          scf.if %c { util.global.store %a, @g : i32 }
          %0 = util.global.load @g : i32
          util.return %0 : i32
        }""",
    )


def test_repeated_accesses_go_and_constants_leave_loops(check):
    head = """util.global private mutable @g : index
        util.global private @k = 4 : index
        util.func @f(%a: index) -> index {"""
    check(
        "iree-util-simplify-global-accesses",
        head
        + """scf.for %i = %a to %a step %a {
            %k = util.global.load @k : index
            util.global.store %a, @g : index
            util.global.store %k, @g : index
          }
          util.global.store %a, @g : index
          %0 = util.global.load @g : index
          util.return %0 : index
        }""",
        head
        + """%k = util.global.load @k : index
          scf.for %i = %a to %a step %a { util.global.store %k, @g : index }
          util.global.store %a, @g : index
          util.return %a : index
        }""",
    )


def test_uniform_duplicate_and_dead_state_goes(check):
    check(
        "iree-util-apply-patterns",
        """util.func @f(%a: index, %b: index) -> (index, index, index) {
          %0:5 = scf.for %i = %a to %b step %a iter_args(%x = %a, %y = %a, %p = %b, %q = %b, %dead = %a)
              -> (index, index, index, index, index) {
            %sum = arith.addi %p, %x : index
            %unused = arith.addi %dead, %i : index
            scf.yield %y, %x, %sum, %sum, %unused : index, index, index, index, index
          }
          util.return %0#1, %0#2, %0#3 : index, index, index
        }""",
        """util.func @f(%a: index, %b: index) -> (index, index, index) {
          %0 = scf.for %i = %a to %b step %a iter_args(%p = %b) -> index {
            %sum = arith.addi %p, %a : index
            scf.yield %sum : index
          }
          util.return %a, %0, %0 : index, index, index
        }""",
    )


def test_switches_in_a_row_merge_and_one_case_becomes_an_if(check):
    switch = """scf.index_switch %k -> i32
          case 1 {{ %0 = "my.one"({0}) : ({1}) -> i32  scf.yield %0 : i32 }}
          case 2 {{ scf.yield %x : i32 }}
          default {{ scf.yield %x : i32 }}"""
    check(
        "iree-util-apply-patterns",
        f"""util.func @f(%k: index, %x: i32) -> i32 {{
          %a = {switch.format("", "")}
          %b = {switch.format("%a", "i32")}
          scf.index_switch %k case 7 {{ "my.seven"() : () -> ()  scf.yield }} default {{ scf.yield }}
          util.return %b : i32
        }}""",
        """util.func @f(%k: index, %x: i32) -> i32 {
          %b = scf.index_switch %k -> i32
          case 1 { %0 = "my.one"() : () -> i32  %1 = "my.one"(%0) : (i32) -> i32  scf.yield %1 : i32 }
          case 2 { scf.yield %x : i32 }
          default { scf.yield %x : i32 }
          %c7 = arith.constant 7 : index
          %is = arith.cmpi eq, %k, %c7 : index
          scf.if %is { "my.seven"() : () -> () }
          util.return %b : i32
        }""",
    )


def test_the_companions_of_a_global_that_is_set_once_go_away(check):
    check(
        "iree-stream-propagate-subviews iree-util-fold-globals",
        """util.global private mutable @g : R
        util.initializer {
          %c16 = arith.constant 16 : index
          %c64 = arith.constant 64 : index
          %a = stream.resource.alloc uninitialized : R{%c64}
          %v = stream.resource.subview %a[%c16] : R{%c64} -> R{%c16}
          util.global.store %v, @g : R
          util.return
        }
        util.func @main() -> R {
          %0 = util.global.load @g : R
          util.return %0 : R
        }""",
        """util.global private @g : R
        util.initializer {
          %c64 = arith.constant 64 : index
          %a = stream.resource.alloc uninitialized : R{%c64}
          util.global.store %a, @g : R
          util.return
        }
        util.func @main() -> R {
          %c16 = arith.constant 16 : index
          %c64 = arith.constant 64 : index
          %a = util.global.load immutable @g : R
          %v = stream.resource.subview %a[%c16] : R{%c64} -> R{%c16}
          util.return %v : R
        }""",
    )


def test_equal_constants_that_must_not_be_inlined_merge(check):
    check(
        "iree-util-fold-globals",
        """util.global private @a {inlining_policy = #util.inline.never} = 5 : index
        util.global private @b {inlining_policy = #util.inline.never} = 5 : index
        util.global private @c {inlining_policy = #util.inline.never, my.tag} = 5 : index
        util.func @f() -> (index, index, index) attributes {my.reference = [@b]} {
          %0 = util.global.load @b : index
          %1 = util.global.load @c : index
          %2 = util.global.load @a : index
          util.return %0, %1, %2 : index, index, index
        }""",
        """util.global private @a {inlining_policy = #util.inline.never} = 5 : index
        util.global private @c {inlining_policy = #util.inline.never, my.tag} = 5 : index
        util.func @f() -> (index, index, index) attributes {my.reference = [@a]} {
          %0 = util.global.load immutable @a : index
          %1 = util.global.load immutable @c : index
          util.return %0, %1, %0 : index, index, index
        }""",
    )


def test_a_copy_of_a_global_is_folded_only_if_the_original_stays_put(check):
    def program(original, extra):
        return f"""util.global private {original} @a : index
        util.global private mutable @b : index
        util.func @set(%x: index) {{
          %0 = util.global.load @a : index
          util.global.store %0, @b : index
          {extra}
          util.return
        }}
        util.func @get() -> index {{
          %0 = util.global.load @b : index
          util.return %0 : index
        }}"""

    check("iree-util-fold-globals", program("mutable", "util.global.store %x, @a : index"))
    check(
        "iree-util-fold-globals",
        program("", ""),
        """util.global private @a : index
        util.func @set(%x: index) { util.return }
        util.func @get() -> index {
          %0 = util.global.load immutable @a : index
          util.return %0 : index
        }""",
    )


def test_globals_fuse_only_if_nothing_can_see_them_differ(check):
    def program(between):
        return f"""util.global private mutable @a : index
        util.global private mutable @b : index
        util.func @f(%x: index) -> index {{
          util.global.store %x, @a : index
          {between}
          util.global.store %x, @b : index
          %0 = util.global.load @b : index
          util.return %0 : index
        }}"""

    check("iree-util-fuse-globals", program("%old = util.global.load @b : index"))
    check("iree-util-fuse-globals", program('"my.call"() : () -> ()'))
    check(
        "iree-util-fuse-globals",
        program(""),
        """util.global private mutable @a : index
        util.func @f(%x: index) -> index {
          util.global.store %x, @a : index
          %0 = util.global.load @a : index
          util.return %0 : index
        }""",
    )


def test_signatures_narrow_through_a_chain_of_calls(check):
    check(
        "iree-util-ipo",
        """func.func private @inner(%x: i32, %same: i32, %k: i32, %unused: i32) -> (i32, i32, i32) {
          %0 = "my.op"(%x, %same, %k) : (i32, i32, i32) -> i32
          return %0, %x, %k : i32, i32, i32
        }
        func.func private @outer(%x: i32, %k: i32, %unused: i32) -> (i32, i32, i32) {
          %0:3 = call @inner(%x, %x, %k, %unused) : (i32, i32, i32, i32) -> (i32, i32, i32)
          return %0#0, %0#1, %0#2 : i32, i32, i32
        }
        func.func @main(%x: i32, %y: i32) -> (i32, i32, i32) {
          %k = arith.constant 3 : i32
          %0:3 = call @outer(%x, %k, %y) : (i32, i32, i32) -> (i32, i32, i32)
          return %0#0, %0#1, %0#2 : i32, i32, i32
        }""",
        """func.func private @inner(%x: i32) -> i32 {
          %k = arith.constant 3 : i32
          %0 = "my.op"(%x, %x, %k) : (i32, i32, i32) -> i32
          return %0 : i32
        }
        func.func private @outer(%x: i32) -> i32 {
          %0 = call @inner(%x) : (i32) -> i32
          return %0 : i32
        }
        func.func @main(%x: i32, %y: i32) -> (i32, i32, i32) {
          %k = arith.constant 3 : i32
          %0 = call @outer(%x) : (i32) -> i32
          return %0, %x, %k : i32, i32, i32
        }""",
    )
