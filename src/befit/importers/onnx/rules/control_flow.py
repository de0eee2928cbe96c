"""Branches, loops, and sequences. A sequence is a Python list of tensors, so its length must be known."""

from collections.abc import Sequence

from befit.dialects import func
from befit.importers.graphs.control import case, discard, loop, truth
from befit.importers.graphs.interpreter import Lowering, Subgraph
from befit.importers.graphs.shared.indexing import never_empty
from befit.importers.graphs.shared.shapes import expand_dims, stack
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Symbolic, Variable
from befit.importers.onnx.rules.shapes import split
from befit.ir import I1, I32, I64, Block, Operation, TensorType, Value
from befit.ir.dtypes import Array
from befit.passes.shapes.varying import is_found
from befit.sizes import largest

RULES = Rules()


@RULES.op("If")
def _if(
    b: Lowering, condition: Value, *captured: Symbolic, then_branch: Operation, else_branch: Operation, captures: int
) -> list[Symbolic]:
    return case(b, b.convert(truth(b, b.reshape(condition, ())), I32), *captured, branches=[else_branch, then_branch])


def _trial(b: Lowering, step: Subgraph, arguments: Sequence[Symbolic]) -> tuple[list[Symbolic], bool]:
    """Its results, for their types alone, and whether the first is surely true."""
    variables = {x: x.value for x in arguments if isinstance(x, Variable)}
    inner = b.nested(Block())
    results = inner.call(step, arguments)
    is_true = inner.is_known(results[0]) and bool(inner.array(results[0]).all())
    discard(inner.block)
    for variable, value in variables.items():
        variable.value = value
    return results, is_true


def _iterate(
    b: Lowering,
    step: Subgraph,
    state: Sequence[Symbolic],
    captured: Sequence[Symbolic],
    most: int | Value | None,
    starts: Value,
) -> list[Symbolic]:
    """`step` takes the iteration's number, true, the state and what is captured. It gives whether to go on, the next
    state, and a row for each output. Where the number of rows is known at the start, they are written in place."""
    scratch = Block()
    number = scratch.add_argument(TensorType((), I64))
    stand_ins = [scratch.add_argument(x.type) if isinstance(x, Value) else x for x in state]
    has_rows = not isinstance(step, Operation) or len(func.type_of(step).results) > 1 + len(state)
    results, is_endless = (
        _trial(b, step, [number, b.constant(True), *stand_ins, *captured]) if has_rows else ([], False)
    )
    rows, count = results[1 + len(state) :], None
    if rows and is_endless and most is not None and not any(is_found(n) for row in rows for n in row.shape):
        count = b.integer(b.select(starts, b.maximum(b.full((), most, I64), 0), 0))
    if count is None:  # a size that the body finds has no value before the first row
        outputs = [b.full((0, *(0 if is_found(n) else n for n in row.shape)), 0, row.element) for row in rows]
    else:
        outputs = [b.full((largest(count, 1), *row.shape), 0, row.element) for row in rows]

    def condition(b: Lowering, at: Value, goes_on: Value, *_: Symbolic) -> list[Value]:
        return [goes_on if most is None else b.and_(goes_on, b.compare("LT", at, most))]

    def body(b: Lowering, at: Value, _: Value, *carried: Symbolic) -> list[Symbolic]:
        goes_on, *results = b.call(step, [at, b.constant(True), *carried[: len(state)], *captured])
        written = []
        for output, row in zip(carried[len(state) :], results[len(state) :]):
            row = expand_dims(b, row, 0)
            if count is None:
                more = [0, *(new - old for new, old in zip(row.shape[1:], output.shape[1:], strict=True))]
                written.append(b.concatenate([b.pad(output, 0, [0] * len(more), more), row], 0))
            else:
                written.append(b.dynamic_update_slice(output, row, [at, *[0] * len(row.shape[1:])]))
        return [b.add(at, 1), b.reshape(goes_on, ()), *results[: len(state)], *written, *captured]

    ends = loop(b, b.constant(0, I64), starts, *state, *outputs, *captured, cond=condition, body=body)[2:]
    return [*ends[: len(state)], *(b.slice_along(x, 0, 0, count) for x in ends[len(state) :][: len(rows)])]


@RULES.op("Loop")
def _loop(
    b: Lowering, most: Value | None, starts: Value | None = None, *operands: Symbolic, body: Operation, captures: int
) -> list[Symbolic]:
    """Without a condition to start on, what the body says of going on is ignored."""

    def step(b: Lowering, *arguments: Symbolic) -> list[Symbolic]:
        return [b.constant(True), *b.call(body, arguments)[1:]]

    count, first = len(operands) - captures, b.constant(True) if starts is None else b.reshape(starts, ())
    return _iterate(
        b, body if starts else step, operands[:count], operands[count:], most and b.reshape(most, ()), first
    )


@RULES.op("Scan")
def _scan(
    b: Lowering,
    *operands: Symbolic,
    body: Operation,
    num_scan_inputs: int,
    captures: int,
    opset: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Symbolic]:
    if opset < 9:
        raise b.error("scans a batch, as in opset 8, which is not supported")
    count, inputs = len(operands) - captures - num_scan_inputs, []
    for at, x in enumerate(operands[count:][:num_scan_inputs]):
        axis = b.axis(_at(scan_input_axes, at), len(x.shape))
        x = b.transpose(x, [axis, *(other for other in range(len(x.shape)) if other != axis)])
        inputs.append(b.reverse(x, [0] * _at(scan_input_directions, at)))
    length = inputs[0].shape[0]
    inputs = [never_empty(b, x, [0]) for x in inputs]

    def step(b: Lowering, at: Value, goes_on: Value, *others: Symbolic) -> list[Symbolic]:
        rows = [
            b.reshape(b.dynamic_slice(x, [at, *[0] * len(x.shape[1:])], (1, *x.shape[1:])), x.shape[1:]) for x in inputs
        ]
        return [goes_on, *b.call(body, [*others[:count], *rows, *others[count:]])]

    results = _iterate(b, step, operands[:count], operands[count + num_scan_inputs :], length, b.constant(True, I1))
    for at, y in enumerate(results[count:]):
        axis, y = b.axis(_at(scan_output_axes, at), len(y.shape)), b.reverse(y, [0] * _at(scan_output_directions, at))
        results[count + at] = b.transpose(y, [*range(1, axis + 1), 0, *range(axis + 1, len(y.shape))])
    return results


def _at(numbers: Sequence[int], at: int) -> int:
    return numbers[at] if numbers else 0


@RULES.op("SequenceEmpty", "SequenceConstruct")
def _sequence(b: Lowering, *items: Value, dtype: int = 0) -> list[list[Value]]:
    return [list(items)]


@RULES.op("SequenceLength")
def _length(b: Lowering, items: Symbolic) -> Value:
    return b.constant(len(items), I64)


@RULES.op("SequenceAt")
def _item(b: Lowering, items: Symbolic, at: Array) -> Symbolic:
    return items[at.item()]


@RULES.op("SequenceInsert")
def _insert(b: Lowering, items: Symbolic, item: Value, at: Array | None = None) -> list[list[Value]]:
    place = len(items) if at is None else at.item()
    if abs(place) > len(items):
        raise b.error(f"inserts at {place} into a sequence of {len(items)}")
    return [[*items[:place], item, *items[place:]]]


@RULES.op("SequenceErase")
def _erase(b: Lowering, items: Symbolic, at: Array | None = None) -> list[list[Value]]:
    rest = list(items)
    del rest[-1 if at is None else at.item()]
    return [rest]


@RULES.op("ConcatFromSequence")
def _join(b: Lowering, items: Symbolic, *, axis: int, new_axis: int = 0) -> Value:
    return stack(b, *items, axis=axis) if new_axis else b.concatenate(items, b.axis(axis, len(items[0].shape)))


@RULES.op("SplitToSequence")
def _split(
    b: Lowering, x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[list[Value]]:
    whole = x.shape[axis := b.axis(axis, len(x.shape))]
    if lengths is not None and lengths.shape:
        return [split(b, x, b.integers(lengths), axis=axis, outputs=0)]
    step = 1 if lengths is None else int(b.array(lengths))
    parts = [b.slice_along(x, axis, start, start + step) for start in range(0, whole, step)]
    return [parts if keepdims or lengths else [b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]]
