"""The static op for each op that takes its sizes as operands."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from befit.dialects.stablehlo.builder import Hlo, padding_attribute
from befit.dialects.stablehlo.custom_calls import (
    ANNOTATIONS,
    SHAPE_OPERANDS,
    called_computation,
    own_operands,
    shape_operands,
)
from befit.errors import Error
from befit.ir import I64, DenseArrayAttr, IntegerAttr, Operation, TensorType, Type, UnrankedTensorType, Value
from befit.ir.locations import error_at
from befit.passes.shapes.tracking import Step, Tracker, size_in
from befit.sizes import assume, constant_term, current_facts

_COUNTING_OPERANDS = (SHAPE_OPERANDS, "operand_layouts", "result_layouts")


class Site(NamedTuple):
    """An op whose operands have static types, and what is known of their values."""

    hlo: Hlo
    op: Operation
    known: Tracker
    functions: Mapping[str, Operation]

    def operands(self, count: int) -> tuple[Value, ...]:
        if len(self.op.operands) != count:
            raise self.op.error(f"needs {count} operands for '{name_of(self.op)}'")
        return self.op.operands

    def integers(self, value: Value) -> list[int]:
        return self.known.sizes(value, self.hlo, name_of(self.op))

    def pairs(self, value: Value) -> list[tuple[int, int]]:
        numbers = self.integers(value)
        return list(zip(numbers[::2], numbers[1::2]))

    def shaped(self, sizes: Value, index: int = 0) -> TensorType:
        """The type of a result whose shape is given by an operand, unless it is declared."""
        declared = self.op.results[index].type
        if sizes not in self.known and isinstance(declared, TensorType) and declared.is_static:
            return declared
        shape = self.integers(sizes)
        if not isinstance(declared, TensorType | UnrankedTensorType) or not all(assume(size >= 0) for size in shape):
            raise self.op.error(f"cannot give {declared} the shape {shape}")
        return TensorType(current_facts().shape(tuple(shape)), declared.element)


def name_of(op: Operation) -> str:
    if op.name == "stablehlo.custom_call":
        return SHAPE_OPERANDS if SHAPE_OPERANDS in op.attributes else f"@{op.string('call_target_name')}"
    return op.name


def depends_on_data(op: Operation) -> Error:
    name = op.string("call_target_name", op.name)
    return error_at(op.location, f"'{name}' has a shape that does not follow from the shapes of the arguments")


def _assertion(site: Site) -> list[Value]:
    if any(value not in site.known for value in site.op.operands):
        raise depends_on_data(site.op)
    holds, *numbers = (site.integers(value) for value in site.op.operands)
    if all(map(_can_hold, site.known[site.op.operands[0]].flat, holds)):
        return []
    values = {str(at): repr(number[0]) for at, number in enumerate(numbers) if number}
    message = re.sub(r"\{(\d+)\}", lambda field: values.get(field[1], field[0]), site.op.string("error_message"))
    raise Error(re.sub(r"[,. ]*Please see http\S+ for more details\.?", "", message))


def _can_hold(element: object, truth: int) -> bool:
    """From here on it is a condition of the build. One that only bounds a name from below helps later proofs too."""
    if not isinstance(element, Step) or element.name not in ("GE", "EQ"):
        return assume(truth >= 1)
    margin, facts = size_in(element.operands[0]) - size_in(element.operands[1]), current_facts()
    if element.name == "GE" and (name := repr(margin - constant_term(margin))) in facts.typical:
        facts.least[name] = -constant_term(margin)
        facts.typical[name] = max(facts.typical[name], 2 * facts.least[name])
        facts.proved.clear()
        return True
    return assume(margin >= 0) and (element.name == "GE" or assume(margin <= 0))


def _set_dimension_size(site: Site) -> Value:
    (source, size), axis = site.op.operands, site.op.integer("dimension")
    limits = [site.integers(size)[0] if at == axis else whole for at, whole in enumerate(source.shape)]
    return site.hlo.slice(source, [0] * len(limits), limits)


def _slice(site: Site) -> Value:
    """Where the start is data, the extent may still be known: JAX adds it to the start to get the limit."""
    hlo, (source, start, limit, stride) = site.hlo, site.op.operands
    strides = site.integers(stride)
    if start in site.known and limit in site.known:
        return hlo.slice(source, site.integers(start), site.integers(limit), strides)
    summands = limit.producer.operands if limit.producer and limit.producer.name == "stablehlo.add" else ()
    if start in summands:
        extents = site.integers(summands[summands[0] is start])
    else:
        declared = site.op.result.type
        if isinstance(declared, TensorType) and declared.is_static:
            extents = [max(0, (size - 1) * step + 1) for size, step in zip(declared.shape, strides)]
        else:
            extents = site.known.differences(limit, start, hlo, name_of(site.op))
    starts = [hlo.reshape(hlo.slice(start, [axis], [axis + 1]), []) for axis in range(len(extents))]
    return hlo.slice(hlo.dynamic_slice(source, starts, extents), [0] * len(extents), extents, strides)


def _gather(site: Site) -> Value:
    source, indices, sizes = site.op.operands
    attributes = site.op.attributes | {"slice_sizes": DenseArrayAttr.of(site.integers(sizes))}
    return site.hlo.single("gather", source, indices, like=None, **attributes)


def _convolution(site: Site) -> Value:
    lhs, rhs, padding = site.op.operands
    attributes = site.op.attributes | {"padding": padding_attribute(site.pairs(padding))}
    return site.hlo.single("convolution", lhs, rhs, like=site.op.result.type, **attributes)


def _reduce_window(site: Site) -> list[Value]:
    count, reducer = len(site.op.results), called_computation(site.op, site.functions.get).body
    *values, window, strides, base_dilations, window_dilations, padding = site.operands(2 * count + 5)
    if len(reducer.arguments) != 2 * count:
        raise site.op.error(f"needs a reducer with {2 * count} arguments")
    return site.hlo.reduce_window(
        values[:count],
        values[count:],
        site.integers(window),
        lambda inner, *arguments: inner.inline(reducer, arguments),
        site.integers(strides),
        site.pairs(padding),
        site.integers(base_dilations),
        site.integers(window_dilations),
    )


def _top_k(site: Site) -> list[Value]:
    source, k = site.operands(2)
    return site.hlo.emit("chlo.top_k", [source], [source.type] * 2, k=IntegerAttr(site.integers(k)[0], I64))


def _bit_generator(site: Site) -> Sequence[Value]:
    state, shape = site.operands(2)
    algorithm = {name: value for name, value in site.op.attributes.items() if name == "rng_algorithm"}
    return site.hlo.create(
        "stablehlo.rng_bit_generator", [state], [state.type, site.shaped(shape, -1)], algorithm
    ).results


def _rng(site: Site) -> None:
    site.op.result.type = site.shaped(site.op.operands[2])


def _with_shape_operands(site: Site) -> Sequence[Value]:
    op = site.op
    types: list[Type] = [site.shaped(shape, at) for at, shape in enumerate(shape_operands(op))]
    attributes = {name: value for name, value in op.attributes.items() if name not in _COUNTING_OPERANDS}
    return site.hlo.create(op.name, own_operands(op), types, attributes).results


def _broadcast(site: Site) -> Value:
    source, shape = site.op.operands
    return site.hlo.broadcast_in_dim(source, site.shaped(shape).shape, site.op.integers("broadcast_dimensions"))


def _iota(site: Site) -> Value:
    type = site.shaped(site.op.operands[0])
    return site.hlo.iota(type.shape, site.op.integer("iota_dimension"), type.element)


def _reshape(site: Site) -> Value:
    source, shape = site.op.operands
    return site.hlo.reshape(source, site.shaped(shape).shape)


def _dimension_size(site: Site) -> Value:
    return site.hlo.dimension_size(site.op.operands[0], site.op.integer("dimension"))


def _pad(site: Site) -> Value:
    source, fill, *amounts = site.op.operands
    return site.hlo.pad(source, fill, *map(site.integers, amounts))


RULES: dict[str, Callable[[Site], Value | Sequence[Value] | None]] = {
    **{f"@{target}": lambda site: site.operands(len(site.op.results)) for target in ANNOTATIONS},
    SHAPE_OPERANDS: _with_shape_operands,
    "@shape_assertion": _assertion,
    "@stablehlo.dynamic_reduce_window": _reduce_window,
    "@stablehlo.dynamic_rng_bit_generator": _bit_generator,
    "@stablehlo.dynamic_top_k": _top_k,
    "stablehlo.dynamic_broadcast_in_dim": _broadcast,
    "stablehlo.dynamic_conv": _convolution,
    "stablehlo.dynamic_gather": _gather,
    "stablehlo.dynamic_iota": _iota,
    "stablehlo.dynamic_pad": _pad,
    "stablehlo.dynamic_reshape": _reshape,
    "stablehlo.get_dimension_size": _dimension_size,
    "stablehlo.real_dynamic_slice": _slice,
    "stablehlo.rng": _rng,
    "stablehlo.set_dimension_size": _set_dimension_size,
}
"""By `name_of`. A rule gives the values that replace its op, or None if it changed the op in place."""
