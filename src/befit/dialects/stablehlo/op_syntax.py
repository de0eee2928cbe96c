"""The parts of StableHLO's custom forms that a format string cannot express."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from befit.dialects.common import scalar_type, types_of, with_element
from befit.dialects.stablehlo import attributes as hlo
from befit.dialects.stablehlo.attribute_syntax import (
    read_convolution_dimensions,
    read_enum,
    write_convolution_dimensions,
)
from befit.ir import (
    I1,
    I32,
    I64,
    ArrayAttr,
    Attribute,
    ComplexType,
    DenseArrayAttr,
    DenseElementsAttr,
    IntegerAttr,
    Operation,
    TensorType,
    TupleType,
    Type,
)
from befit.ir.codecs import INTEGERS, Codec, bracketed
from befit.ir.syntax import Custom, OperationState, Parser, Printer, require

_FLOAT_FORMAT = re.compile(r"e(\d{1,9})m(\d{1,9})\b", re.ASCII)


def enum(kind: str) -> Codec:
    cases = {hlo.EnumAttr(kind, case) for case in hlo.ENUMS[kind].values()}
    return Codec(
        lambda parser: parser.attribute() if parser.at("#") else read_enum(parser, kind),
        lambda printer, attribute: attribute.value,
        lambda attribute: attribute in cases,
    )


def _abridged_types(
    read: Callable[[Parser, int], tuple[list[Type], Type]], abridge: Callable[[Operation], Sequence[Type] | None]
) -> Custom:
    """The types of an op with one result: in a short form where that says it all, or else as a function type."""

    def reader(parser: Parser, state: OperationState) -> None:
        if parser.at("("):
            state.set_types(parser.function_type())
        else:
            state.operand_types, result = read(parser, len(state.operands))
            state.result_types = [result]

    def writer(printer: Printer, op: Operation) -> str:
        short = abridge(op)
        is_clear = short and not printer.type(short[0]).startswith("(")
        return printer.types(short) if short and is_clear else printer.function_type(op.operands, op.results)

    return Custom(reader, writer)


def _read_same(parser: Parser, count: int) -> tuple[list[Type], Type]:
    type = parser.type()
    return [type] * count, type


def _read_select(parser: Parser, count: int) -> tuple[list[Type], Type]:
    predicate = parser.type()
    parser.expect(",")
    type = parser.type()
    return [predicate, type, type], type


def _read_complex(parser: Parser, count: int) -> tuple[list[Type], Type]:
    start, type = parser.position, parser.type()
    if (part := _part_of(type)) is None:
        raise parser.error("expected a tensor of complex numbers", start)
    return [part, part], type


def _read_tuple(parser: Parser, count: int) -> tuple[list[Type], Type]:
    start, type = parser.position, parser.type()
    if not isinstance(type, TupleType):
        raise parser.error("expected a tuple type", start)
    return list(type.elements), type


def _part_of(type: Type) -> Type | None:
    element = scalar_type(type)
    return with_element(type, element.element) if isinstance(element, ComplexType) else None


def _result_if(op: Operation, operands: Sequence[Type | None]) -> list[Type] | None:
    return [op.result.type] if types_of(op.operands) == tuple(operands) else None


SAME_TYPES = _abridged_types(_read_same, lambda op: _result_if(op, [op.result.type] * len(op.operands)))
COMPLEX_TYPES = _abridged_types(_read_complex, lambda op: _result_if(op, [_part_of(op.result.type)] * 2))
TUPLE_TYPES = _abridged_types(
    _read_tuple, lambda op: [op.result.type] if op.result.type is TupleType(types_of(op.operands)) else None
)
SELECT_TYPES = _abridged_types(
    _read_select, lambda op: types_of(op.operands[:2]) if set(types_of(op.operands[1:])) == {op.result.type} else None
)

OPERANDS = Custom(
    lambda parser, state: state.operands.extend(parser.operands()), lambda printer, op: printer.values(op.operands)
)
"""All operands as one list, whatever groups they fall into."""

_PRECISION = enum("precision")
PRECISIONS = Codec(
    lambda parser: ArrayAttr(tuple(parser.enclosed("[]", lambda: _PRECISION.read(parser)))),
    lambda printer, attribute: bracketed([precision.value for precision in attribute.values]),
    lambda attribute: isinstance(attribute, ArrayAttr) and all(map(_PRECISION.fits, attribute.values)),
)
CONVOLUTION_DIMENSIONS = Codec(
    read_convolution_dimensions,
    lambda printer, attribute: write_convolution_dimensions(attribute) or "",
    lambda attribute: isinstance(attribute, hlo.ConvDimensions) and bool(write_convolution_dimensions(attribute)),
)


def _read_dot_dimensions(parser: Parser) -> Attribute:
    def pair() -> tuple[tuple[int, ...], tuple[int, ...]]:
        parser.expect("=")
        left = parser.integers()
        parser.expect("x")
        return left, parser.integers()

    batching: tuple[tuple[int, ...], tuple[int, ...]] = (), ()
    if parser.accept("batching_dims"):
        batching = pair()
        parser.expect(",")
    parser.expect("contracting_dims")
    return hlo.DotDimensions(*batching, *pair())


def _write_dot_dimensions(printer: Printer, dimensions: hlo.DotDimensions) -> str:
    lists = list(dimensions.fields().values())
    batching = "batching_dims = {} x {}, ".format(*map(bracketed, lists[:2])) if any(lists[:2]) else ""
    return batching + "contracting_dims = {} x {}".format(*map(bracketed, lists[2:]))


DOT_DIMENSIONS = Codec(_read_dot_dimensions, _write_dot_dimensions, lambda found: isinstance(found, hlo.DotDimensions))


def _integers(op: Operation, name: str) -> tuple[int, ...]:
    require(INTEGERS.fits(op.attributes[name]))
    return op.integers(name)


_RANGE = ("start_indices", "limit_indices", "strides")


def _read_ranges(parser: Parser, state: OperationState) -> None:
    def one() -> tuple[int, int, int]:
        start = parser.integer()
        parser.expect(":")
        return start, parser.integer(), parser.integer() if parser.accept(":") else 1

    ranges = parser.enclosed("[]", one)
    for index, name in enumerate(_RANGE):
        state.attributes[name] = DenseArrayAttr(I64, tuple(bounds[index] for bounds in ranges))


def _write_ranges(printer: Printer, op: Operation) -> str:
    ranges = zip(*(_integers(op, name) for name in _RANGE), strict=True)
    return bracketed([f"{start}:{limit}{'' if stride == 1 else f':{stride}'}" for start, limit, stride in ranges])


RANGES = Custom(_read_ranges, _write_ranges, " ".join(_RANGE))


def _read_float_format(parser: Parser, state: OperationState) -> None:
    if (found := parser.match(_FLOAT_FORMAT)) is None:
        raise parser.error("expected the bits of exponent and mantissa, as in e5m10")
    state.attributes["exponent_bits"] = IntegerAttr(int(found[1]), I32)
    state.attributes["mantissa_bits"] = IntegerAttr(int(found[2]), I32)


def _write_float_format(printer: Printer, op: Operation) -> str:
    bits = op.get("exponent_bits", IntegerAttr), op.get("mantissa_bits", IntegerAttr)
    require(all(count.type is I32 and 0 <= count.value < 10**9 for count in bits))
    return f"e{bits[0].value}m{bits[1].value}"


FLOAT_FORMAT = Custom(_read_float_format, _write_float_format, "exponent_bits mantissa_bits")


def _read_padding(parser: Parser) -> Attribute:
    start, pairs = parser.position, parser.enclosed("[]", parser.integers)
    if any(len(pair) != 2 for pair in pairs):
        raise parser.error("padding is a pair of integers for each dimension", start)
    return DenseElementsAttr.of(np.array(pairs, np.int64).reshape(-1, 2))


def _is_padding(attribute: Attribute) -> bool:
    if not isinstance(attribute, DenseElementsAttr) or attribute.type.size > 1000:
        return False
    return attribute.type is TensorType((attribute.type.size // 2, 2), I64)


def _read_flags(parser: Parser) -> Attribute:
    def flag() -> bool:
        return parser.accept("true") or (not parser.accept("false") and parser.integer() != 0)

    return DenseArrayAttr.of(parser.enclosed("[]", flag), I1)


_WINDOW = {
    "stride": ("window_strides", INTEGERS),
    "pad": ("padding", Codec(_read_padding, lambda printer, pairs: str(pairs.array.tolist()), _is_padding)),
    "lhs_dilate": ("lhs_dilation", INTEGERS),
    "rhs_dilate": ("rhs_dilation", INTEGERS),
    "reverse": (
        "window_reversal",
        Codec(
            _read_flags,
            lambda printer, flags: bracketed(["true" if flag else "false" for flag in flags.values]),
            lambda flags: isinstance(flags, DenseArrayAttr) and flags.element is I1,
        ),
    ),
}


def _read_window(parser: Parser, state: OperationState) -> None:
    def entry() -> None:
        start, key = parser.position, parser.keyword()
        if key not in _WINDOW or _WINDOW[key][0] in state.attributes:
            raise parser.error(f"expected {', '.join(_WINDOW)}, each at most once", start)
        parser.expect("=")
        name, codec = _WINDOW[key]
        state.attributes[name] = codec.read(parser)

    parser.enclosed("{}", entry)


def _write_window(printer: Printer, op: Operation) -> str:
    entries = [(key, codec, op.attributes[name]) for key, (name, codec) in _WINDOW.items() if name in op.attributes]
    require(all(codec.fits(value) for _, codec, value in entries))
    return f"{{{', '.join(f'{key} = {codec.write(printer, value)}' for key, codec, value in entries)}}}"


WINDOW = Custom(_read_window, _write_window, " ".join(name for name, _ in _WINDOW.values()))


def _read_barrier(parser: Parser, state: OperationState) -> None:
    parser.attribute_dict(state.attributes)
    if parser.accept("("):
        parser.expect(")")
        return
    state.operands = parser.operands()
    parser.expect(":")
    state.operand_types = parser.types()
    state.result_types = list(state.operand_types)


def _write_barrier(printer: Printer, op: Operation) -> str:
    require(types_of(op.operands) == types_of(op.results))
    listed = f" {printer.values(op.operands)} : {printer.types_of(op.operands)}" if op.operands else "()"
    return printer.attribute_dict(op) + listed


BARRIER = Custom(_read_barrier, _write_barrier)
