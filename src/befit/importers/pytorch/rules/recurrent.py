"""Recurrent layers as loops. PyTorch's own decomposition would write every step out."""

from collections.abc import Callable, Sequence
from typing import Any

from befit.dialects.stablehlo.formula import Term, apply, maximum
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.shapes import stack
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Variable
from befit.importers.pytorch.rules.control_flow import scan
from befit.importers.pytorch.rules.products import linear
from befit.importers.pytorch.rules.random import dropout
from befit.ir import Value

RULES = Rules()

Cell = Callable[..., list[Term]]
"""From the input's share of the gates, the hidden state's share and the states, to the next states."""


def _gates(x: Term, count: int) -> list[Term]:
    width = x.value.shape[-1] // count
    return [Term(x.hlo, x.hlo.slice_along(x.value, -1, at * width, (at + 1) * width)) for at in range(count)]


def _lstm(given: Term, fed_back: Term, hidden: Term, memory: Term) -> list[Term]:
    admit, keep, candidate, show = _gates(given + fed_back, 4)
    memory = apply("logistic", keep) * memory + apply("logistic", admit) * apply("tanh", candidate)
    return [apply("logistic", show) * apply("tanh", memory), memory]


def _gru(given: Term, fed_back: Term, hidden: Term) -> list[Term]:
    first, second = _gates(given, 3), _gates(fed_back, 3)
    reset, keep = (apply("logistic", first[at] + second[at]) for at in (0, 1))
    candidate = apply("tanh", first[2] + reset * second[2])
    return [candidate + keep * (hidden - candidate)]


_CELLS: dict[str, Cell] = {
    "lstm.input": _lstm,
    "gru.input": _gru,
    "rnn_tanh.input": lambda given, fed_back, hidden: [apply("tanh", given + fed_back)],
    "rnn_relu.input": lambda given, fed_back, hidden: [maximum(given + fed_back, 0)],
}


def _pass(b: Lowering, cell: Cell, x: Value, states: list[Value], weights: Sequence[Value], biased: bool) -> list[Any]:
    """One layer in one direction: its last states, and then its outputs. The last weight may be a projection."""
    biases, projections = (weights[2:4], weights[4:]) if biased else ((None, None), weights[2:])

    def step(b: Lowering, random: None, *operands: Value) -> list[Value]:
        *before, given = operands
        fed_back = linear(b, before[0], weights[1], biases[1])
        hidden, *others = (each.value for each in cell(*(Term(b, value) for value in (given, fed_back, *before))))
        hidden = linear(b, hidden, projections[0], None) if projections else hidden
        return [hidden, *others, hidden]

    return scan(b, None, step, states, [linear(b, x, weights[0], biases[0])], 1)


@RULES.family(_CELLS)
def _recurrent(
    cell: Cell,
    b: Lowering,
    random: Variable | None,
    x: Value,
    initial: Any,
    weights: list[Value],
    biased: bool,
    layers: int,
    dropped: float,
    train: bool,
    both_ways: bool,
    batch_first: bool,
) -> list[Value]:
    ways, order = 1 + both_ways, (1, 0, 2) if batch_first else (0, 1, 2)
    x, count, finals = b.transpose(x, order), len(weights) // (layers * ways), []
    for layer in range(layers):
        x, outputs = dropout(b, random, x, dropped, train)[0] if layer else x, []
        for way in range(ways):
            at = layer * ways + way
            states = [
                b.reshape(b.slice_along(state, 0, at, at + 1), (x.shape[1], state.shape[2]))
                for state in (initial if isinstance(initial, list) else [initial])
            ]
            *last, y = _pass(b, cell, b.reverse(x, [0] * way), states, weights[at * count : (at + 1) * count], biased)
            finals.append(last)
            outputs.append(b.reverse(y, [0] * way))
        x = b.concatenate(outputs, 2)
    return [b.transpose(x, order), *(stack(b, *states) for states in zip(*finals))]
