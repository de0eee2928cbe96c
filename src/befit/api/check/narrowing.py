"""What `weights=` costs a model on one set of inputs: each result's error, and the weights that add most to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from befit.api import programs
from befit.api.check import Standalone
from befit.compiler.builds import Options, module_after
from befit.compiler.narrowing import narrowed, narrowings, weights_of
from befit.compiler.narrowing.uses import readers_of, source_of
from befit.dialects import flow, func
from befit.dialects.stablehlo.builder import Hlo
from befit.errors import Error
from befit.ir import I32, DenseElementsAttr, Module, Operation, TensorType, Value
from befit.ir.dtypes import Array
from befit.reference.numbers import widen


class Cost(NamedTuple):
    name: str
    error: float
    """The root mean square of the difference, over that of the full model's result."""


def costs_of(model: Standalone, width: str) -> tuple[list[Cost], list[Cost]]:
    """For each result with all weights narrow. And for each weight, the worst result's with only that one narrow."""
    wanted = model.run(programs.compile(model.general))
    found = model.run(programs.compile(model.general, weights=width))
    results = [Cost(name, _error(x, y)) for name, x, y in zip(model.names, found, wanted)]
    module, places = _with_switches(module_after("simplify", model.fixed, Options()), width)
    program = programs.compile(module)
    base, *others = (model.run(program, np.int32(number)) for number in range(-1, len(places)))
    weights = [Cost(place, max(map(_error, each, base), default=0)) for place, each in zip(places, others)]
    return results, sorted(weights, key=lambda cost: -cost.error)


def _error(found: Array, wanted: Array) -> float:
    x, y = (widen(each).astype(np.complex128).ravel() for each in (found, wanted))
    with np.errstate(all="ignore"):
        differences = np.where((x == y) | ((x != x) & (y != y)), 0, np.nan_to_num(np.abs(x - y), nan=np.inf))
        return float(np.linalg.norm(differences) / np.linalg.norm(y[np.isfinite(y)])) if differences.any() else 0.0


def _with_switches(simplified: Module, width: str) -> tuple[Module, list[str]]:
    """The function gains a last argument: the number of the one weight to narrow. So one compile serves for all."""
    entries = [function for function in func.functions(simplified) if flow.ENTRY in function.attributes]
    if len(entries) != 1:
        raise Error("the model's sizes depend on data, so its weights cannot be tried one by one")
    module, (entry,) = Module(), entries
    for function in func.functions(simplified):
        if func.name_of(function) == func.name_of(entry) or "iree.abi" not in function.attributes:
            module.body.append(function.detach())
    entry.attributes = {name: entry.attributes[name] for name in ("function_type", "sym_name")}
    switch, numbers, places = entry.body.add_argument(TensorType((), I32)), dict[DenseElementsAttr, int](), list[str]()
    func.retype(entry)
    chosen = narrowings(entry, width)
    for constant, weight in weights_of(entry):
        for reader, at in list(readers_of(constant.result)) if (narrowing := chosen[weight]) else ():
            if weight not in numbers:
                numbers[weight] = len(places)
                places.append(f"{weight.type.element}{list(weight.type.shape)} at {reader.location}")
            assert narrowing
            hlo = Hlo.ahead_of(reader)
            operands = list(reader.operands)
            operands[at] = _viewed_alike(hlo, operands[at], narrowed(hlo, weight, narrowing))
            ways = [lambda hlo, x=x, op=reader: hlo.like(op, x) for x in (reader.operands, operands)]
            reader.replace(hlo.case(hlo.compare("EQ", switch, numbers[weight]), ways))
    return module, places


def _viewed_alike(hlo: Hlo, view: Value, weight: Value) -> Value:
    if view is source_of(view):
        return weight
    op: Operation | None = view.producer
    assert op
    operands: Sequence[Value] = [_viewed_alike(hlo, op.operands[0], weight), *op.operands[1:]]
    return hlo.create(op.name, operands, [view.type], op.attributes).result
