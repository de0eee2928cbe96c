"""What the planner must achieve, beyond being right."""

import numpy as np
import pytest

import befit
from befit.compiler.stream import Pool, derived_pool, lower_to_stream
from befit.compiler.stream.verifier import verify_stream
from befit.dialects import func, stream
from befit.ir import I32, Builder, DenseElementsAttr, SymbolRefAttr
from befit.ir.symbols import symbols_of
from befit.runtime.convention import Status
from tests.compiler.stream.programs import Lowered, Program, arguments_for, by_value, vector

ROW = 64 * 4


@pytest.fixture
def program():
    return Program()


def lower(program, sizes, body, **options):
    """Lower `main`, and check its results."""
    program.function("main", sizes, body)
    lowered, arguments = Lowered(program.module, **options), arguments_for(program.module)
    for result, expected in zip(lowered.interpret(*arguments), by_value(program.module, arguments), strict=True):
        np.testing.assert_array_equal(result, expected)
    return lowered


def ops(lowered, name):
    return [op for op in lowered.module.walk() if op.name == name]


def test_a_chain_needs_two_buffers_and_ends_in_the_result(program):
    def body(writer, x):
        for _ in range(10):
            (x,) = program.mix(writer, [x], [64])
        return [x]

    lowered = lower(program, [64], body)
    assert (lowered.plan.arena_size, lowered.copied) == (2 * ROW, 0)


def test_slices_are_views(program):
    def body(writer, x):
        (y,) = program.mix(writer, [writer.part(x, 64, 128)], [256])
        return program.mix(writer, [writer.part(writer.part(y, writer.number(x, 9), 128), 5, 64)], [64])

    lowered = lower(program, [256], body)
    assert (lowered.plan.arena_size, lowered.copied) == (4 * ROW, 0)


def test_nested_concatenations_are_computed_in_the_result(program):
    def body(writer, x):
        a, b, c = (program.mix(writer, [x] * count, [64])[0] for count in (1, 2, 3))
        return [writer.join([writer.join([a, b]), c])]

    lowered = lower(program, [64], body)
    assert (lowered.plan.arena_size, lowered.copied) == (0, 0)


def test_an_argument_is_copied_once_before_it_is_updated(program):
    def body(writer, x, row):
        (x,) = program.mix(writer, [x, row], tied=[0])
        for position in (0, 64, 128):
            x = writer.update(x, position, program.mix(writer, [row], [64])[0])
        return [x]

    assert lower(program, [640, 64], body).plan.bytes_copied == 10 * ROW


def test_an_old_value_that_is_still_needed_is_kept(program):
    def body(writer, x):
        (y,) = program.mix(writer, [x], [128])
        return [*program.mix(writer, [y, x], tied=[0]), y]

    assert lower(program, [64], body).copied == 2 * ROW


def test_an_update_waits_for_the_readers_of_the_old_value(program):
    def body(writer, x):
        (y,) = program.mix(writer, [x], [128])
        return [*program.mix(writer, [y, x], tied=[0]), *program.mix(writer, [y], [64])]

    assert lower(program, [64], body).copied == 0


def test_a_scan_writes_its_rows_where_they_belong(program):
    def body(writer, xs):
        def step(writer, index, ys):
            (y,) = program.mix(writer, [writer.part(xs, writer.multiply(index, 64), 64)], [64])
            return [writer.update(ys, writer.multiply(index, 64), y)]

        return writer.repeat(100, [writer.full([6400], 0, I32)], step)

    lowered = lower(program, [6400], body)
    assert (lowered.plan.arena_size, lowered.copied, derived_pool(lowered.module).size) == (0, 0, 0)


def test_exchanging_rows_copies_rows_and_not_the_matrix(program):
    def step(writer, index, matrix):
        here, there = writer.multiply(index, 64), writer.multiply(writer.number(matrix, 100), 64)
        first, second = writer.part(matrix, here, 64), writer.part(matrix, there, 64)
        return [writer.update(writer.update(matrix, here, second), there, first)]

    lowered = lower(program, [64], lambda writer, x: writer.repeat(9, program.mix(writer, [x], [6400]), step))
    assert lowered.copied == 9 * 4 * ROW


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_state_is_swapped_and_lives_in_the_result(program, count):
    def body(writer, x):
        return writer.repeat(count, program.mix(writer, [x], [64]), lambda w, _, y: program.mix(w, [y], [64]))

    lowered = lower(program, [64], body)
    assert (lowered.plan.arena_size, lowered.plan.bytes_copied_in_loops) == (ROW, 0)
    assert lowered.copied == count % 2 * ROW


def test_one_spare_buffer_serves_loop_after_loop(program):
    def body(writer, x):
        for _ in range(5):
            (x,) = writer.repeat(3, [x], lambda w, _, y: program.mix(w, [y], [64]))
        return [x]

    assert lower(program, [64], body).plan.arena_size == ROW


def test_state_may_rotate_through_nested_loops_and_branches(program):
    def leapfrog(writer, _, old, new):
        return [new, *program.mix(writer, [old, new], [64])]

    def step(writer, index, old, new):
        old, new = writer.repeat(index, [old, new], leapfrog)
        return [old, *writer.choose(writer.number(new, 2), lambda _: [new], lambda w: program.mix(w, [new], [64]))]

    def body(writer, x):
        return program.mix(writer, writer.repeat(6, program.mix(writer, [x], [64, 64]), step), [64])

    assert lower(program, [64], body).copied == 0


def test_a_loop_that_swaps_carries_offsets_only(program):
    def body(writer, x):
        state = writer.repeat(3, program.mix(writer, [x], [64]), lambda w, _, y: program.mix(w, [y], [64]))
        return program.mix(writer, state, [64])

    lowered = lower(program, [64], body)
    (loop,) = ops(lowered, "scf.while")
    assert [str(value.type) for value in loop.operands] == ["tensor<i32>", "index", "index"]
    assert not ops(lowered, "stream.resource.subview")


def test_a_branch_updates_in_place_or_passes_through(program):
    def step(writer, index, matrix):
        def change(inner):
            return [inner.update(matrix, inner.multiply(index, 64), inner.constant([1, 2, 3], I32))]

        return writer.choose(writer.and_(index, 1), lambda _: [matrix], change)

    assert lower(program, [64], lambda w, x: w.repeat(9, program.mix(w, [x], [6400]), step)).copied == 0


def test_invariant_and_read_only_state_is_never_copied(program):
    def body(writer, xs, weights, first):
        def step(writer, index, total, fixed, previous):
            current = writer.part(xs, writer.multiply(index, 64), 64)
            return [*program.mix(writer, [total, fixed, previous, current], tied=[0]), fixed, current]

        return writer.repeat(10, [*program.mix(writer, [first], [64]), weights, first], step)[:1]

    lowered = lower(program, [640, 6400, 64], body)
    assert (lowered.plan.arena_size, lowered.copied) == (0, 0)


def test_a_branch_between_arguments_chooses_an_address(program):
    def body(writer, a, b):
        return program.mix(writer, writer.choose(writer.number(a, 2), lambda _: [a], lambda _: [b]), [64])

    assert lower(program, [640, 640], body).copied == 0


def test_callees_share_the_arena_and_update_in_place(program):
    def layer(writer, cache, x):
        position = writer.number(x, 6000)
        return [writer.update(cache, position, *program.mix(writer, program.mix(writer, [x], [640]), [64]))]

    callee = program.function("layer", [6400, 64], layer, entry=False)

    def body(writer, x):
        (cache,) = program.mix(writer, [x], [6400])
        for _ in range(4):
            (cache,) = func.call(writer, callee, [cache, x]).results
        return [cache]

    lowered = lower(program, [64], body)
    assert (lowered.plan.arena_size, lowered.copied, len(ops(lowered, "stream.dispatch"))) == (10 * ROW, 0, 3)


def test_constants_are_found_in_the_weights_or_pooled_once(program):
    stored, derived = np.arange(64, dtype=np.int32), np.arange(64, 128, dtype=np.int32)

    def body(writer, x):
        return program.mix(writer, [x, *(writer.constant(c, I32) for c in (stored, derived, derived))], [64])

    lowered = lower(program, [64], body, weights=Pool([DenseElementsAttr.of(stored.reshape(8, 8))]))
    assert [constant for _, constant in derived_pool(lowered.module).entries] == [DenseElementsAttr.of(derived)]


def test_a_wrapper_launches_its_entry(program):
    entry = program.function("main", [64], lambda w, x: program.mix(w, program.mix(w, [x], [100]), [64]))
    wrapper = program.module.body.append(func.create("wrapper", [vector(64)], [vector(64)]))
    func.return_(Builder(wrapper.body), func.call(Builder(wrapper.body), entry, wrapper.body.arguments).results)
    lower_to_stream(program.module, Pool())
    launch = wrapper.body.first
    assert (launch.name, launch.attributes["callee"]) == ("stream.launch", SymbolRefAttr("main"))
    assert launch.integer("arena_size") == 448


def test_empty_tensors_take_no_part(program):
    def body(writer, nothing, x):
        return writer.repeat(2, [nothing, x], lambda w, _, empty, y: [empty, *program.mix(w, [y], [4])])

    lowered = lower(program, [0, 4], body)
    assert lowered.plan.arena_size == 0


def test_a_cancelled_loop_unwinds_through_its_callers(program):
    def spin(writer, x):
        return writer.repeat(2**31 - 1, [x], lambda w, _, y: program.mix(w, [y], [64]))

    callee = program.function("spin", [64], spin, entry=False)
    program.function("main", [64], lambda writer, x: func.call(writer, callee, [x]).results)
    lowered = Lowered(program.module)
    lowered.execute(*arguments_for(program.module), cancelled=True)
    assert lowered.status == Status.CANCELLED


@pytest.mark.parametrize(
    ("name", "types", "message"),
    [
        ("stream.resource.alloc", [stream.RESOURCE], "must be gone"),
        ("flow.tensor.empty", [vector(64)], "must be a resource"),
    ],
)
def test_the_verifier_says_what_must_be_gone(program, name, types, message):
    lowered = lower(program, [64], lambda writer, x: [x])
    Builder.ahead_of(symbols_of(lowered.module)["main"].body.terminator).create(name, (), types)
    with pytest.raises(befit.Error, match=message):
        verify_stream(lowered.module)


def test_an_op_on_memory_outside_a_kernel_is_refused(program):
    program.function("main", [64], lambda writer, x: [writer.add(x, x)])
    with pytest.raises(befit.Error, match="is in no kernel"):
        Lowered(program.module)
