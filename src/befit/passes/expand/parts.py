"""Takes values apart where they cross loops, branches, calls and the regions of other ops.

A tuple becomes its elements, a token nothing, a complex tensor two real ones, and a quantized tensor its integers.
`split` and `join` put glue ops on both sides of a crossing, and the glue cancels as the ops between are expanded.
"""

from collections.abc import Iterable, Iterator, Sequence

from befit.dialects import func
from befit.dialects.common import types_of
from befit.dialects.quant.types import UniformQuantizedType
from befit.dialects.stablehlo.attributes import TOKEN
from befit.dialects.stablehlo.builder import Hlo
from befit.ir import Block, ComplexType, IntegerAttr, Operation, TensorType, TupleType, Type, Value
from befit.ir.rewriting import Rules

RULES: Rules[Hlo] = Rules()

_GLUE = "after_all bitcast_convert complex create_token get_tuple_element imag real tuple"
GLUE = frozenset(f"stablehlo.{name}" for name in _GLUE.split())
_MOVES = (
    "broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather pad reshape reverse select slice transpose"
)
MOVES = tuple(f"stablehlo.{name}" for name in _MOVES.split())


def part_types(type: Type) -> list[Type]:
    match type:
        case TupleType(elements):
            return [part for element in elements for part in part_types(element)]
        case TensorType(shape, ComplexType(part)):
            return [TensorType(shape, part)] * 2
        case TensorType(shape, UniformQuantizedType(storage)):
            return [TensorType(shape, storage)]
    return [] if type is TOKEN else [type]


def has_parts(values: Iterable[Value]) -> bool:
    return any(part_types(value.type) != [value.type] for value in values)


def split(hlo: Hlo, *values: Value) -> list[Value]:
    return [part for value in values for part in _split(hlo, value)]


def _split(hlo: Hlo, value: Value) -> Sequence[Value]:
    source = value.producer
    if source and source.name in ("stablehlo.tuple", "stablehlo.complex"):
        return split(hlo, *source.operands)
    match value.type:
        case TupleType(elements):
            return split(
                hlo, *(hlo.single("get_tuple_element", value, index=IntegerAttr(i)) for i in range(len(elements)))
            )
        case TensorType(_, ComplexType()):
            return [hlo.single("real", value), hlo.single("imag", value)]
        case TensorType(_, UniformQuantizedType(storage)):
            return [hlo.bitcast(value, storage)]
    return [] if value.type is TOKEN else [value]


def join(hlo: Hlo, types: Iterable[Type], parts: Iterable[Value]) -> list[Value]:
    remaining = iter(parts)
    return [_join(hlo, type, remaining) for type in types]


def _join(hlo: Hlo, type: Type, parts: Iterator[Value]) -> Value:
    match type:
        case TupleType(elements):
            return hlo.single("tuple", *join(hlo, elements, parts), like=type)
        case TensorType(_, ComplexType()):
            return hlo.single("complex", next(parts), next(parts))
        case TensorType(_, UniformQuantizedType()):
            return hlo.bitcast(next(parts), type.element)
    return hlo.create("stablehlo.after_all", (), [TOKEN]).result if type is TOKEN else next(parts)


def _split_block(block: Block, owner: Operation) -> None:
    hlo, whole = Hlo(block, block.first, owner.location), list(block.arguments)
    parts = [block.add_argument(type, argument.location) for argument in whole for type in part_types(argument.type)]
    for argument, joined in zip(whole, join(hlo, types_of(whole), parts)):
        argument.replace_uses(joined)
    block.set_arguments(parts)
    end = block.terminator
    end.set_operands(split(Hlo.ahead_of(end), *end.operands))


def split_signature(function: Operation) -> None:
    if has_parts([*function.body.arguments, *function.body.terminator.operands]):
        _split_block(function.body, function)
        func.retype(function)
        func.set_argument_attributes(function, [])
        func.set_result_attributes(function, [])


@RULES.on(*(f"stablehlo.{name}" for name in ("case", "reduce", "reduce_window", "scatter", "sort", "while")))
def pass_parts(hlo: Hlo, op: Operation) -> list[Value] | None:
    """An op that takes any number of values takes their parts just as well."""
    if not has_parts([*op.operands, *op.results]):
        return None
    regions, op.regions = op.regions, ()
    for region in regions:
        _split_block(region.blocks[0], op)
    if op.name == "stablehlo.sort":  # its comparator takes the two sides of each part next to each other
        arguments, paired = iter(regions[0].blocks[0].arguments), []
        for operand in op.operands:
            left, right = ([next(arguments) for _ in part_types(operand.type)] for _ in range(2))
            paired += [argument for pair in zip(left, right) for argument in pair]
        regions[0].blocks[0].set_arguments(paired)
    types = types_of(op.results)
    flat_types = [part for type in types for part in part_types(type)]
    return join(hlo, types, hlo.create(op.name, split(hlo, *op.operands), flat_types, op.attributes, regions).results)


@RULES.on(*MOVES)
def _move_each_part(hlo: Hlo, op: Operation) -> list[Value] | None:
    if not has_parts(op.results):
        return None
    count = len(part_types(op.result.type))
    columns = [split(hlo, value) if has_parts([value]) else [value] * count for value in op.operands]
    return join(hlo, [op.result.type], [hlo.like(op, operands)[0] for operands in zip(*columns)])


@RULES.on("stablehlo.get_tuple_element")
def _element_of_tuple(hlo: Hlo, op: Operation) -> Value | None:
    source = op.operands[0].producer
    return source.operands[op.integer("index")] if source and source.name == "stablehlo.tuple" else None


@RULES.on("stablehlo.bitcast_convert")
def _bitcast_back(hlo: Hlo, op: Operation) -> Value | None:
    source = op.operands[0].producer
    is_round_trip = source and source.name == op.name and source.operands[0].type is op.result.type
    return source.operands[0] if source and is_round_trip else None
