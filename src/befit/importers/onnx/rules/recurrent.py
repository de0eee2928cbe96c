"""Recurrent layers. The inputs of all steps are multiplied at once, so a step has only the product with its state."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from befit.dialects.stablehlo.attributes import DotDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.formula import Term, maximum, minimum
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import never_empty
from befit.importers.graphs.shared.shapes import stack
from befit.importers.graphs.table import Rules
from befit.importers.onnx.rules.elementwise import NAMED_ACTIVATIONS
from befit.ir import I32, Value

RULES = Rules()

_Activation = Callable[[Term], Term]
_Cell = Callable[[Term, list[Term]], list[Term]]
"""From the input's share of the gates and the state, to the next state. Its first piece is the output."""
Times = Callable[[Term, Value, int], Term]
"""The product with the weights [gate, input] of the direction that has this number."""
_ACTIVATIONS = {name.lower(): kind for name, kind in NAMED_ACTIVATIONS.items()}


@dataclass(frozen=True)
class Layer:
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    layout: int = 0
    clip: float | None = None
    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()

    def functions(self, usual: Sequence[str], direction: int) -> list[_Activation]:
        parameters = iter(self.activation_alpha), iter(self.activation_beta)

        def bound(name: str) -> _Activation:
            function, defaults = _ACTIVATIONS[name.lower()]
            values = [next(given, default) for given, default in zip(parameters, defaults)]
            return lambda x: function(x, *values)

        return list(map(bound, self.activations or [*usual] * 2))[direction * len(usual) :][: len(usual)]

    def clipped(self, x: Term) -> Term:
        return x if self.clip is None else minimum(maximum(x, -self.clip), self.clip)


def _times(x: Term, weights: Value, direction: int = 0) -> Term:
    return Term(x.hlo, x.hlo.dot_general(x.value, weights, DotDimensions((), (), (len(x.value.shape) - 1,), (1,))))


def _parts(x: Term, count: int) -> Iterator[Term]:
    width = x.value.shape[-1] // count
    return (Term(x.hlo, x.hlo.slice_along(x.value, -1, at * width, (at + 1) * width)) for at in range(count))


def _of_direction(b: Lowering, x: Value | None, direction: int, shape: Sequence[int], like: Value) -> Value:
    return (
        b.full(shape, 0, like.element) if x is None else b.reshape(b.slice_along(x, 0, direction, direction + 1), shape)
    )


def _run(
    b: Lowering,
    layer: Layer,
    operands: Sequence[Value | None],
    pieces: int,
    cell_of: Callable[[int, Value, Value], tuple[_Cell, Value]],
    times: Times = _times,
) -> list[Value]:
    """`cell_of` takes a direction, with its recurrent weights and bias. It also gives the bias to add to the inputs."""
    x, weights, recurrent, bias, lengths, *initial = [*operands, *[None] * 5][: 5 + pieces]
    x, weights, recurrent = map(b.tensor, (x, weights, recurrent))
    if layer.layout:
        x, initial = b.transpose(x, (1, 0, 2)), [each and b.transpose(each, (1, 0, 2)) for each in initial]
    (_, batch, _), (directions, gates, width), ends = x.shape, recurrent.shape, []
    for at in range(directions):
        own, back = (_of_direction(b, each, at, each.shape[1:], x) for each in (weights, recurrent))
        first, second = _parts(Term(b, _of_direction(b, bias, at, [2 * gates], x)), 2)
        cell, more = cell_of(at, back, second.value)
        inputs = times(Term(b, x), own, at) + (first + Term(b, more))
        state = [_of_direction(b, each, at, (batch, width), x) for each in initial]
        ends.append(_steps(b, cell, inputs.value, state, lengths, layer.direction == "reverse" or at == 1))
    outputs, *finals = zip(*ends)
    return [
        b.transpose(stack(b, *outputs, axis=1), (2, 0, 1, 3) if layer.layout else range(4)),
        *(stack(b, *each, axis=layer.layout) for each in finals),
    ]


def _steps(
    b: Lowering, cell: _Cell, inputs: Value, state: list[Value], lengths: Value | None, is_reverse: bool
) -> list[Value]:
    """Past a sequence's length its state stands still, and its outputs are zeros."""
    (count, batch, gates), shape = inputs.shape, state[0].shape
    inputs = never_empty(b, inputs, [0])

    def step(hlo: Hlo, number: Value, outputs: Value, *old: Value) -> list[Value]:
        at = hlo.subtract(count - 1, number) if is_reverse else number
        given = hlo.reshape(hlo.dynamic_slice(inputs, [at, 0, 0], (1, batch, gates)), (batch, gates))
        new = [each.value for each in cell(Term(hlo, given), [Term(hlo, each) for each in old])]
        output = new[0]
        if lengths is not None:
            is_on = hlo.compare("LT", at, hlo.reshape(hlo.convert(lengths, I32), (batch, 1)))
            output, new = hlo.select(is_on, output, 0), [hlo.select(is_on, *pair) for pair in zip(new, old)]
        return [
            hlo.add(number, 1),
            hlo.dynamic_update_slice(outputs, hlo.reshape(output, (1, *shape)), [at, 0, 0]),
            *new,
        ]

    start = [b.constant(0, I32), b.full((inputs.shape[0], *shape), 0, inputs.element), *state]
    _, outputs, *last = start if count == 0 else b.while_(start, lambda hlo, at, *_: hlo.compare("LT", at, count), step)
    return [b.slice_along(outputs, 0, 0, count), *last]


@RULES.op("RNN")
def _simple(b: Lowering, *operands: Value | None, layer: Layer) -> list[Value]:
    def cell_of(direction: int, weights: Value, bias: Value) -> tuple[_Cell, Value]:
        (f,) = layer.functions(["Tanh"], direction)
        return lambda x, state: [f(layer.clipped(x + _times(state[0], weights)))], bias

    return _run(b, layer, operands, 1, cell_of)


@RULES.op("GRU")
def _gated(b: Lowering, *operands: Value | None, layer: Layer, linear_before_reset: int = 0) -> list[Value]:
    def cell_of(direction: int, weights: Value, bias: Value) -> tuple[_Cell, Value]:
        (f, g), width = layer.functions(["Sigmoid", "Tanh"], direction), weights.shape[1]
        of_gates, of_candidate = b.slice_along(weights, 0, 0, 2 * width), b.slice_along(weights, 0, 2 * width, None)
        late_bias = b.slice_along(bias, 0, 2 * width, None)

        def cell(x: Term, state: list[Term]) -> list[Term]:
            (h,), (*to_gates, to_candidate) = state, _parts(x, 3)
            shares = list(_parts(_times(h, weights), 3) if linear_before_reset else _parts(_times(h, of_gates), 2))
            update, reset = (f(layer.clipped(given + share)) for given, share in zip(to_gates, shares))
            own = Term(x.hlo, late_bias)
            remembered = reset * (shares[2] + own) if linear_before_reset else _times(reset * h, of_candidate) + own
            return [(1 - update) * g(layer.clipped(to_candidate + remembered)) + update * h]

        return cell, b.pad(b.slice_along(bias, 0, 0, 2 * width), 0, [0], [width])

    return _run(b, layer, operands, 1, cell_of)


@RULES.op("LSTM")
def _long_short_term(b: Lowering, *operands: Value | None, layer: Layer, input_forget: int = 0) -> list[Value]:
    return long_short_term(b, operands, layer, input_forget, _times, _times)


def long_short_term(
    b: Lowering, operands: Sequence[Value | None], layer: Layer, input_forget: int, of_input: Times, of_state: Times
) -> list[Value]:
    def cell_of(direction: int, weights: Value, bias: Value) -> tuple[_Cell, Value]:
        (f, g, h), (peepholes,) = layer.functions(["Sigmoid", "Tanh", "Tanh"], direction), operands[7:] or [None]
        own = peepholes and _of_direction(b, peepholes, direction, peepholes.shape[1:], weights)

        def cell(x: Term, state: list[Term]) -> list[Term]:
            *sums, candidate = _parts(x + of_state(state[0], weights, direction), 4)

            def gate(at: int, memory: Term) -> Term:
                return f(layer.clipped(sums[at] + list(_parts(Term(x.hlo, own), 3))[at] * memory if own else sums[at]))

            taken = gate(0, state[1])
            memory = (1 - taken if input_forget else gate(2, state[1])) * state[1] + taken * g(layer.clipped(candidate))
            return [gate(1, memory) * h(memory), memory]

        return cell, bias

    return _run(b, layer, operands, 2, cell_of, of_input)
