"""What a GPU wants of the tensor phase, beyond a member for each thread."""

from befit.compiler.ensembles.threads import ENOUGH
from befit.compiler.tensor.products import multiply_and_sum
from befit.compiler.tensor.reductions import split_reduction
from befit.dialects import flow
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.reducers import identity_of
from befit.ir import I64, UNIT, Operation, Value
from befit.ir.dtypes import element_bytes
from befit.ir.rewriting import Rules
from befit.kernels.library import direction_of, is_cumulative, lapack_options
from befit.passes.simplify.matching import before, made_by
from befit.sizes import ceil_div, is_open, surely, typical

RULES: Rules[Hlo] = Rules()
ACROSS_THREADS: Rules[Hlo] = Rules()
"""For what lies outside of ensembles, since a member has only its one thread."""

_RUN, _OPEN_RUN = 32, 512
"""The terms of one thread's partial result. A reduction of open length has only two levels, so its runs are longer."""
_IS_CARRY = "befit.carry"


@ACROSS_THREADS.on("stablehlo.reduce")
def reduce_as_a_tree(hlo: Hlo, op: Operation) -> Value | None:
    """A thread waits for each of its terms, and a few hundred of them take as long as another launch."""
    shape, results = op.operands[0].shape, op.results[0].tensor.size
    if typical(results) > ENOUGH:
        return None
    return split_reduction(hlo, op, _OPEN_RUN if is_open(*shape) else _RUN, ENOUGH)


@ACROSS_THREADS.on("stablehlo.reduce_window")
def accumulate_in_runs(hlo: Hlo, op: Operation) -> Value | None:
    """Each thread goes through one run. To that are added the totals of the runs before, accumulated in their turn."""
    source, identity, direction = op.operands[0], identity_of(op.body), direction_of(op)
    if identity is None or not direction or not is_cumulative(op) or _IS_CARRY in op.attributes:
        return None
    (axis, is_reversed), shape, neutral = direction, source.shape, op.operands[1]
    length, run = shape[axis], _OPEN_RUN if is_open(shape[axis]) else _RUN
    if surely(length <= 4 * run) or (not is_open(length) and typical(source.tensor.size) > length * ENOUGH):
        return None
    assert op.body.first
    reducer, count, turned = op.body.first.name, ceil_div(length, run), [axis] * is_reversed

    def accumulated(value: Value, dim: int) -> Value:
        window = [size if at == dim else 1 for at, size in enumerate(value.shape)]
        padding = [(size - 1, 0) for size in window]
        (total,) = hlo.reduce_window([value], [neutral], window, lambda hlo, *x: hlo.apply(reducer, *x), None, padding)
        assert total.producer
        total.producer.attributes |= {_IS_CARRY: UNIT} if is_open(length) else {}
        return total

    whole = hlo.pad_along(hlo.reverse(source, turned), neutral, axis, 0, count * run - length)
    own = accumulated(hlo.reshape(whole, (*shape[:axis], count, run, *shape[axis + 1 :])), axis + 1)
    carried = hlo.pad_along(accumulated(hlo.slice_along(own, axis + 1, run - 1, run), axis), neutral, axis, 1, -1)
    result = hlo.reshape(hlo.apply(reducer, hlo.broadcast_to(carried, own.shape), own), whole.shape)
    return hlo.reverse(hlo.slice_along(result, axis, 0, length), turned)


@RULES.on("stablehlo.custom_call")
def reflect_in_turn(hlo: Hlo, op: Operation) -> list[Value] | None:
    """LAPACK's `ormqr`, by which least squares multiply with the Q of a QR factorisation."""
    options, is_real = lapack_options(op), op.string("call_target_name") in ("lapack_sormqr_ffi", "lapack_dormqr_ffi")
    if not is_real or len(op.operands) != 3 or not {"left", "transpose"} <= options.keys():
        return None
    vectors, scales, matrix = op.operands
    rank, count, is_left = len(matrix.shape), scales.shape[-1], bool(options["left"])
    batch, dim = range(rank - 2), rank - 1 - is_left

    def reflect(hlo: Hlo, step: Value, matrix: Value) -> list[Value]:
        at = step if is_left == bool(options["transpose"]) else hlo.subtract(count - 1, step)

        def taken(value: Value) -> Value:
            sizes = value.shape[:-1]
            return hlo.reshape(hlo.dynamic_slice(value, [*[0] * len(sizes), at], [*sizes, 1]), sizes)

        below, row = taken(vectors), hlo.iota(vectors.shape[:-1], rank - 2, I64)
        vector = hlo.select(hlo.compare("GT", row, at), below, hlo.convert(hlo.compare("EQ", row, at), below.element))
        vector = hlo.broadcast_in_dim(vector, matrix.shape, [*batch, dim])
        along = hlo.broadcast_in_dim(
            hlo.sum(hlo.multiply(vector, matrix), [dim]), matrix.shape, [*batch, 2 * rank - 3 - dim]
        )
        scaled = hlo.multiply(hlo.broadcast_in_dim(taken(scales), matrix.shape, batch), along)
        return [hlo.add(step, 1), hlo.subtract(matrix, hlo.multiply(vector, scaled))]

    _, result = hlo.while_([hlo.constant(0, I64), matrix], lambda hlo, step, _: hlo.compare("LT", step, count), reflect)
    return [result, *(hlo.full(status.shape, 0, status.element) for status in op.results[1:])]


@RULES.on("flow.product")
def sum_in_each_thread(hlo: Hlo, op: Operation) -> Value:
    left, right = op.operands
    return multiply_and_sum(hlo, left, right, len(op.result.shape) - 1)


@RULES.on("stablehlo.bitcast_convert")
def align_wider_elements(hlo: Hlo, op: Operation) -> Value | None:
    """A GPU loads an element only from a multiple of its size, and a slice of narrower ones may start anywhere."""
    source = op.operands[0]
    is_slice = made_by(before(source, "stablehlo.reshape"), "stablehlo.slice", "stablehlo.dynamic_slice")
    if not is_slice or element_bytes(op.result.element) <= element_bytes(source.element):
        return None
    return hlo.like(op, [flow.stage(hlo, source)])[0]
