"""Calls of functions, composites, and the custom calls that stand for ordinary ops."""

from collections.abc import Sequence

from befit.dialects.common import types_of
from befit.dialects.stablehlo.attributes import EnumAttr, GatherDimensions
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.custom_calls import ANNOTATIONS, ORDINARY_OPS, called_computation
from befit.dialects.stablehlo.elements import kind_of
from befit.dialects.stablehlo.inference import verify_types
from befit.ir import I32, Attribute, Block, DictionaryAttr, IntegerAttr, Operation, SymbolRefAttr, TensorType, Value
from befit.ir.rewriting import Rules
from befit.ir.symbols import Symbols
from befit.passes.expand.core import is_interface
from befit.passes.expand.parts import has_parts, pass_parts
from befit.passes.simplify.matching import made_by
from befit.sizes import expect, smallest

_BETTER_THAN_DECOMPOSED = ("chlo.erf", "chlo.erfc", "chlo.top_k")


def rules(symbols: Symbols) -> Rules[Hlo]:
    rules: Rules[Hlo] = Rules()

    @rules.on("func.call")
    def call(hlo: Hlo, op: Operation) -> Value | Sequence[Value] | None:
        if not has_parts([*op.operands, *op.results]) or is_interface(symbols.callee(op)):
            return None
        op.attributes = {"callee": op.attributes["callee"]}
        return pass_parts(hlo, op)

    @rules.on("stablehlo.composite")
    def composite(hlo: Hlo, op: Operation) -> Sequence[Value]:
        name, settings = op.string("name"), _dictionary(op, "composite_attributes")
        if name in _BETTER_THAN_DECOMPOSED and len(op.operands) == 1 and (name != "chlo.top_k" or "k" in settings):
            return _renamed(hlo, op, name, settings)
        return _renamed(hlo, op, "func.call", {"callee": op.get("decomposition", SymbolRefAttr)})

    @rules.on("stablehlo.custom_call")
    def custom_call(hlo: Hlo, op: Operation) -> Sequence[Value] | None:
        target = op.string("call_target_name")
        if target in ANNOTATIONS and types_of(op.operands) == types_of(op.results):
            return op.operands
        if target in ORDINARY_OPS and len(op.operands) == 1:
            return _renamed(hlo, op, ORDINARY_OPS[target], _dictionary(op, "mhlo.attributes"))
        if target == "cpu_digamma_ffi" and len(op.operands) == 1:  # unlike chlo's, it has a limit on each side of 0
            (x,), (y,) = op.operands, _renamed(hlo, op, "chlo.digamma", {})
            return [hlo.select(hlo.compare("EQ", x, 0), hlo.divide(-1, x), y)]
        if target in ("AllocateBuffer", "dce_sink"):  # the second has no results: it only keeps its operand alive
            return [hlo.full(result.shape, 0, result.element) for result in op.results]
        return None

    @rules.on("stablehlo.custom_call")
    def approximate_top_k(hlo: Hlo, op: Operation) -> Sequence[Value] | None:
        if op.string("call_target_name") not in ("ApproxTopK", "stablehlo.dynamic_approx_top_k"):
            return None
        return _exact_top_k(hlo, op, called_computation(op, lambda name: symbols.find(SymbolRefAttr(name))))

    return rules


def _dictionary(op: Operation, name: str) -> dict[str, Attribute]:
    return dict(op.get(name, DictionaryAttr, DictionaryAttr(())).entries)


def _renamed(hlo: Hlo, op: Operation, name: str, attributes: dict[str, Attribute]) -> Sequence[Value]:
    renamed = hlo.create(name, op.operands, [result.type for result in op.results], attributes)
    verify_types(renamed)
    return renamed.results


def _exact_top_k(hlo: Hlo, op: Operation, comparator: Operation) -> list[Value]:
    """The exact answer meets any recall target, and is what XLA gives on a CPU."""
    axis, inputs = _dictionary(op, "mhlo.backend_config").get("reduction_dim"), op.operands[: len(op.results)]
    if not isinstance(axis, IntegerAttr) or len(comparator.body.arguments) != 2 * len(inputs):
        raise op.error("needs a reduction dimension, and a comparator for its inputs")
    count, direction = dict(enumerate(op.results[0].shape)).get(axis.value, 0), _direction(comparator.body)
    if (
        direction
        and count != 0
        and expect(count <= inputs[0].shape[axis.value])
        and len({x.shape for x in inputs}) == 1
    ):
        results = _selected(hlo, inputs, axis.value, count, direction)
    else:
        ordered = hlo.sort(inputs, axis.value, lambda inner, *pairs: inner.inline(comparator.body, pairs))
        results = [hlo.slice_along(value, axis.value, 0, count) for value in ordered]
    if [value.type for value in results] != [result.type for result in op.results]:
        raise op.error("needs results that are its inputs, cut short along the reduction dimension")
    return results


def _direction(comparator: Block) -> str | None:
    """GT or LT, if all that it does is to compare the floats of the first input."""
    (test,), pair = comparator.terminator.operands, tuple(comparator.arguments[:2])
    if (op := made_by(test, "stablehlo.compare")) and op.operands == pair and kind_of(pair[0].element) == "float":
        return direction if (direction := op.get("comparison_direction", EnumAttr).value) in ("GT", "LT") else None
    return None


def _selected(hlo: Hlo, inputs: Sequence[Value], axis: int, count: int, direction: str) -> list[Value]:
    """By `top_k`, which sorts only the few elements that may be among the first."""

    def signed(x: Value) -> Value:
        return x if direction == "GT" else hlo.apply("negate", x)

    last = len(inputs[0].shape) - 1
    order = [*range(axis), last, *range(axis + 1, last), axis] if axis < last else range(last + 1)
    keys, *others = (hlo.transpose(x, order) for x in inputs)
    types = [TensorType((*keys.shape[:-1], count), element) for element in (keys.element, I32)]
    best, places = hlo.create("chlo.top_k", [signed(keys)], types, {"k": IntegerAttr(count)}).results
    numbers = GatherDimensions((), (last,), tuple(range(last)), tuple(range(last)), (last,), last + 1)
    taken = [hlo.gather(x, places, numbers, [smallest(size, 1) for size in x.shape]) for x in others]
    return [hlo.transpose(x, order) for x in (signed(best), *taken)]
