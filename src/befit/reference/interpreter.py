"""Running blocks: control flow, calls, and the choice of a rule for every other op."""

import functools
import importlib.util
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np

from befit.dialects import func
from befit.dialects.packing import WIDEN
from befit.dialects.stablehlo import host_calls
from befit.dialects.stablehlo.custom_calls import ANNOTATIONS, ORDINARY_OPS
from befit.errors import Error
from befit.ir import ArrayAttr, Block, DictionaryAttr, IntegerAttr, Operation, SymbolRefAttr, TensorType, Value
from befit.ir.dtypes import Array
from befit.ir.symbols import Symbols
from befit.reference import (
    elementwise,
    flow,
    indexing,
    lapack,
    linear,
    movement,
    narrow,
    random,
    reductions,
    sparse,
    special,
)
from befit.reference.numbers import storage_dtype
from befit.reference.quantized import is_quantized, on_expressed_values
from befit.reference.rules import Rule, in_dialect
from befit.reference.sizes import Sizes
from befit.sizes import evaluate

DispatchHook = Callable[[Operation, Operation, list[Array], list[Array]], None]

Scope = MutableMapping[Value, Any]
"""Holds an array for a tensor, a tuple for a tuple, and None for a token."""


def _alone(op: Operation, *operands: Array) -> list[Array]:
    """A collective on one device."""
    if any(op.integers("replica_groups", ())) or any(op.integers("source_target_pairs", ())):
        raise op.error("needs several devices")
    receives = op.name != "stablehlo.collective_permute" or op.integers("source_target_pairs")
    return [x if receives else np.zeros_like(x) for x in operands]


_COLLECTIVES = (
    "all_gather all_reduce all_to_all collective_broadcast collective_permute cross-replica-sum reduce_scatter"
)
_LANEWISE: dict[str, Rule] = {
    **elementwise.RULES,
    **special.LANEWISE,
    **in_dialect("stablehlo", dict.fromkeys(["uniform_dequantize", "uniform_quantize"], lambda op, x: x)),
}
_ON_VALUES = _LANEWISE | linear.RULES
_WITH_REGIONS = reductions.RULES | {"stablehlo.scatter": indexing.RULES["stablehlo.scatter"]}
_RULES: dict[str, Rule] = {
    **_ON_VALUES,
    **flow.RULES,
    **indexing.RULES,
    **movement.RULES,
    **random.RULES,
    **reductions.RULES,
    **special.RULES,
    **in_dialect("stablehlo", dict.fromkeys(_COLLECTIVES.split(), _alone)),
    "stablehlo.partition_id": lambda op: np.zeros((), np.uint32),
    "stablehlo.replica_id": lambda op: np.zeros((), np.uint32),
}
_CALLS = {"func.call": "callee", "stablehlo.composite": "decomposition", "flow.dispatch": "kernel"}


def can_evaluate(op: Operation) -> bool:
    """Whether the results follow from the operands alone, and in a time that their sizes bound."""
    for inner in op.walk():
        is_known = inner.name in _RULES and inner.name != "stablehlo.rng"
        if not is_known and not (inner is not op and inner.name == "stablehlo.return"):
            return False
        if inner.name in special.NEEDS_SCIPY and importlib.util.find_spec("scipy") is None:
            return False
    return not (op.regions and op.captures())


class Interpreter:
    def __init__(self, module: Operation, on_dispatch: DispatchHook | None = None) -> None:
        self._symbols = Symbols(module)
        self._on_dispatch = on_dispatch
        self._sizes = Sizes()
        self._schedule = functools.cache(_schedule)
        self._is_lanewise = functools.cache(self._check_lanewise)

    def call(self, name: str, arguments: Sequence[Array]) -> list[Array]:
        function = self._symbols.find(SymbolRefAttr(name))
        if function is None:
            raise Error(f"the module has no function @{name}")
        inputs = func.type_of(function).inputs
        if len(arguments) != len(inputs):
            raise Error(f"@{name} takes {len(inputs)} arguments, got {len(arguments)}")
        arrays = [
            np.asarray(x, storage_dtype(type.element)) if isinstance(type, TensorType) else x
            for x, type in zip(arguments, inputs)
        ]
        with np.errstate(all="ignore"):
            return self._run(function.body, arrays, {})

    def evaluate(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            return self._step(op, [np.asarray(x) for x in operands], {})

    def _run(self, block: Block, arguments: Sequence[Any], outer: Scope) -> list[Any]:
        scope: Scope = dict(zip(block.arguments, arguments))
        self._sizes.learn(block.arguments, arguments)
        if outer:
            scope = ChainMap(scope, outer)
        for op, dying in self._schedule(block):
            scope.update(zip(op.results, self._step(op, [scope[value] for value in op.operands], scope), strict=True))
            for value in dying:
                del scope[value]
        return [scope[value] for value in block.terminator.operands]

    def _step(self, op: Operation, operands: list[Any], scope: Scope) -> list[Any]:
        if (rule := _RULES.get(op.name)) is None:
            self._sizes.learn(op.results, values := self._control(op, operands, scope))
            return values
        results: Array | Sequence[Array]
        regions = [functools.partial(self._on_lanes, region.blocks[0], scope) for region in op.regions]
        op = self._sizes.applied(op) if self._sizes else op
        if op.name in _WITH_REGIONS:
            results = rule(op, regions, *operands)
        elif op.name in _ON_VALUES and any(is_quantized(value.type) for value in (*op.operands, *op.results)):
            results = on_expressed_values(rule, op, *operands)
        else:
            results = rule(op, *operands)
        return [np.asarray(x) for x in results] if isinstance(results, list) else [np.asarray(results)]

    def _control(self, op: Operation, operands: list[Any], scope: Scope) -> list[Any]:
        blocks = [region.blocks[0] for region in op.regions]
        match op.name:
            case "stablehlo.while":
                while self._run(blocks[0], operands, scope)[0]:
                    operands = self._run(blocks[1], operands, scope)
                return operands
            case "stablehlo.if":
                return self._run(blocks[0 if operands[0] else 1], [], scope)
            case "stablehlo.case":
                return self._run(blocks[int(operands[0]) if 0 <= operands[0] < len(blocks) else -1], [], scope)
            case name if name in _CALLS:
                callee = self._symbols.callee(op, _CALLS[name])
                results = self._run(callee.body, operands, {})
                if self._on_dispatch and name == "flow.dispatch":
                    self._on_dispatch(op, callee, operands, results)
                return results
            case "flow.size":
                return [np.asarray(evaluate(op.integer("value"), self._sizes), np.int64)]
            case "flow.read_size":
                if operands[0] < 0:
                    raise op.error(f"gets the size {operands[0]}")
                self._sizes[repr(op.integers("befit.found")[0])] = int(operands[0])
                return []
            case "flow.ensemble":
                return self._ensemble(op, operands)
            case "stablehlo.tuple":
                return [tuple(operands)]
            case "stablehlo.get_tuple_element":
                return [operands[0][op.integer("index")]]
            case "stablehlo.after_all" | "stablehlo.create_token":
                return [None]
            case "stablehlo.optimization_barrier":
                return operands
            case "stablehlo.custom_call":
                return self._custom_call(self._sizes.applied(op) if self._sizes else op, operands)
        raise op.error("cannot be run by the reference interpreter")

    def _ensemble(self, op: Operation, operands: list[Array]) -> list[Array]:
        members, size, own = (op.integer(name) for name in ("members", "tile", "own"))
        results = [np.empty(x.shape, storage_dtype(x.element)) for x in op.results]
        for start in (min(start, members - size) for start in range(0, members, size)):
            arguments = [x[start : start + size] for x in operands[:own]] + operands[own:]
            for result, part in zip(results, self._run(self._symbols.callee(op).body, arguments, {})):
                result[start : start + size] = part
        return results

    def _custom_call(self, op: Operation, operands: list[Array]) -> list[Array]:
        target = op.string("call_target_name")
        if lapack.knows(target):
            return lapack.call(op, *operands)
        if target in ANNOTATIONS:
            return operands
        if target == WIDEN:
            return [narrow.widen(op, *operands)]
        if ORDINARY_OPS.get(target) in _LANEWISE:
            return [np.asarray(_LANEWISE[ORDINARY_OPS[target]](op, *operands))]
        if target == "cpu_digamma_ffi":
            (x,) = operands
            return [np.where(x == 0, -np.reciprocal(x), _LANEWISE["chlo.digamma"](op, x))]
        if target in sparse.CALLS:
            return [sparse.CALLS[target](*operands)]
        if target in ("AllocateBuffer", "dce_sink"):
            return [np.zeros(result.shape, storage_dtype(result.element)) for result in op.results]
        if target == host_calls.FAIL:
            raise Error(dict(enumerate(host_calls.messages_of(op))).get(int(operands[0]), host_calls.UNKNOWN_FAILURE))
        if target == "shape_assertion" and operands[0]:
            return []
        if target.endswith(("ApproxTopK", "approx_top_k")):
            return self._top_k(op, operands[: len(op.results)])
        raise op.error(f"cannot be run by the reference interpreter: it calls '{target}'")

    def _top_k(self, op: Operation, inputs: list[Array]) -> list[Array]:
        settings = dict(op.get("mhlo.backend_config", DictionaryAttr).entries)
        match settings.get("reduction_dim"), op.attributes.get("called_computations"):
            case IntegerAttr(axis), ArrayAttr((SymbolRefAttr() as name,)) if comparator := self._symbols.find(name):
                ordered = reductions.sort(inputs, axis, functools.partial(self._on_lanes, comparator.body, {}))
                return [np.take(x, range(result.shape[axis]), axis) for x, result in zip(ordered, op.results)]
        raise op.error("needs a reduction dimension and a comparator")

    def _check_lanewise(self, block: Block) -> bool:
        for op, _ in self._schedule(block):
            if any(not isinstance(value.type, TensorType) or value.shape for value in (*op.operands, *op.results)):
                return False
            if op.name in _CALLS and self._is_lanewise(self._symbols.callee(op, _CALLS[op.name]).body):
                continue
            if op.name not in _LANEWISE and op.name not in ("stablehlo.constant", "stablehlo.bitcast_convert"):
                return False
        return True

    def _on_lanes(self, block: Block, scope: Scope, *arguments: Array) -> list[Array]:
        """Run a region of scalars on every element: at once if all its ops broadcast, else one by one."""
        lanes = np.broadcast_arrays(*arguments)
        if self._is_lanewise(block):
            return [np.broadcast_to(x, lanes[0].shape) for x in self._run(block, lanes, scope)]
        results = [np.empty(lanes[0].shape, storage_dtype(value.element)) for value in block.terminator.operands]
        for index in np.ndindex(lanes[0].shape):
            for result, x in zip(results, self._run(block, [lane[(*index, ...)] for lane in lanes], scope)):
                result[index] = x
        return results


def _schedule(block: Block) -> list[tuple[Operation, list[Value]]]:
    """The ops before the terminator, each with the values of this block that nothing after it needs."""
    live, steps = set(block.terminator.operands), []
    for op in list(reversed(block))[1:]:
        touched = dict.fromkeys((*op.results, *op.inputs()))
        steps.append((op, [value for value in touched if value.block is block and value not in live]))
        live.update(touched)
    return steps[::-1]
