"""Arithmetic on integers and floats, and on vectors and tensors of them. Sets of flags are kept by their spelling."""

from collections.abc import Callable

from befit.dialects.common import ConstantSyntax, boolean_like, check_types, scalar_type, types_of, with_element
from befit.dialects.encodings.upstream import DriftingEncoding
from befit.ir import (
    I1,
    I32,
    Attribute,
    Dialect,
    DialectAttr,
    FloatType,
    IndexType,
    IntegerAttr,
    IntegerType,
    OpDefinition,
    Operation,
    Trait,
    Type,
    Value,
)
from befit.ir.assembly import Derived, Format
from befit.ir.codecs import FLAG, Codec, enumeration
from befit.ir.syntax import Custom, DialectSyntax, OperationState, Parser, Printer
from befit.sizes import is_open

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true",
)  # fmt: skip
_ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_FAST_MATH = ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn")
_NAMED_RESULTS = {
    "arith.addui_extended": ("sum", "overflow"),
    "arith.subui_extended": ("diff", "borrow"),
    "arith.mulsi_extended": ("low", "high"),
    "arith.mului_extended": ("low", "high"),
}
_ELEMENTWISE = Trait.PURE | Trait.ELEMENTWISE | Trait.SELF_CONTAINED
_COMMUTATIVE = {
    "addf", "addi", "addui_extended", "andi", "maximumf", "maxnumf", "maxsi", "maxui", "minimumf", "minnumf", "minsi",
    "minui", "mulf", "muli", "mulsi_extended", "mului_extended", "ori", "xori",
}  # fmt: skip


def _flags(mnemonic: str, flags: tuple[str, ...], separator: str, everything: str | None = None) -> Codec:
    def read(parser: Parser) -> Attribute:
        start, given = parser.position, set(parser.enclosed("<>", parser.keyword))
        if not given or given - {*flags, "none", everything}:
            raise parser.error(f"expected none or some of {', '.join(flags)}", start)
        is_all = everything is not None and (everything in given or given >= set(flags))
        listed = everything if is_all else separator.join(flag for flag in flags if flag in given)
        return DialectAttr("arith", f"{mnemonic}<{listed or 'none'}>")

    def fits(attribute: Attribute) -> bool:
        if not isinstance(attribute, DialectAttr) or attribute.dialect != "arith" or attribute.type:
            return False
        listed = attribute.body.removeprefix(f"{mnemonic}<").removesuffix(">")
        return listed != attribute.body and set(listed.split(separator)) <= {*flags, "none", everything}

    return Codec(read, lambda printer, attribute: attribute.body.removeprefix(mnemonic), fits)


_FAST, _OVERFLOW = _flags("fastmath", _FAST_MATH, ",", "fast"), _flags("overflow", ("nsw", "nuw"), ", ")
NO_FAST_MATH, NO_OVERFLOW_FLAGS = DialectAttr("arith", "fastmath<none>"), DialectAttr("arith", "overflow<none>")

_OPTIONS: dict[str, tuple[str, str, Codec]] = {
    "exact": ("isExact", "{exact $isExact}", FLAG),
    "nneg": ("nonNeg", "{nneg $nonNeg}", FLAG),
    "overflow": ("overflowFlags", "{overflow$overflowFlags}", _OVERFLOW.defaulting_to(NO_OVERFLOW_FLAGS)),
    "fastmath": ("fastmath", "{fastmath$fastmath}", _FAST.defaulting_to(NO_FAST_MATH)),
    "fastmath?": ("fastmath", "{fastmath$fastmath}", _FAST),
    "rounding": ("roundingmode", "{$roundingmode}", enumeration(_ROUNDING_MODES, I32)),
}
"""What may follow the operands: the attribute, its part of the format, and its codec."""

_Check = Callable[[Operation], None]


def _is_integer(type: Type) -> bool:
    return isinstance(type, IndexType) or (isinstance(type, IntegerType) and not type.sign)


def _is_float(type: Type) -> bool:
    return isinstance(type, FloatType)


def _uniform(admits: Callable[[Type], bool], *results: Callable[[Type], Type]) -> _Check:
    """Operands of one type. Each result's type follows from it, or by default is the same."""

    def verify(op: Operation) -> None:
        type = op.operands[0].type
        if not admits(scalar_type(type)):
            raise op.error(f"does not take operands of type {type}")
        check_types(op, "the operands", op.operands, [type] * len(op.operands))
        check_types(op, "the results", op.results, [result(type) for result in results] or [type] * len(op.results))

    return verify


def _casting(source: Callable[[Type], bool], target: Callable[[Type], bool], growth: int | None = None) -> _Check:
    """`growth` is the sign of the change in width."""

    def verify(op: Operation) -> None:
        before, after = op.operands[0].type, op.result.type
        widths = [getattr(scalar_type(type), "width", 0) for type in (before, after)]
        fits = growth is None or (all(widths) and growth == (widths[1] > widths[0]) - (widths[1] < widths[0]))
        is_alike = with_element(before, scalar_type(after)) is after
        if not (source(scalar_type(before)) and target(scalar_type(after)) and fits and is_alike):
            raise op.error(f"cannot turn {before} into {after}")

    return verify


def _ops(
    names: str,
    operands: str,
    options: str,
    types: str,
    verify: _Check | None,
    results: str = "result",
    **parts: Codec | Custom | Derived,
) -> list[OpDefinition]:
    chosen = [_OPTIONS[option] for option in options.split()]
    attributes = [f"{name}?" for name, _, _ in chosen] + ["predicate"] * ("predicate" in parts)
    head = ", ".join(f"${name}" for name in ["predicate"] * ("predicate" in parts) + operands.split())
    format = " ".join([head, *(text for _, text, _ in chosen), "attr-dict :", types])
    syntax = Format(format, **parts, **{name: codec for name, _, codec in chosen})
    return [
        OpDefinition(
            f"arith.{name}",
            operands,
            results,
            " ".join(attributes),
            traits=_ELEMENTWISE | (Trait.COMMUTATIVE if name in _COMMUTATIVE else Trait.NONE),
            syntax=syntax,
            verify=verify,
        )
        for name in names.split()
    ]


def _binary(names: str, options: str, admits: Callable[[Type], bool]) -> list[OpDefinition]:
    return _ops(names, "lhs rhs", options, "type(lhs, rhs, result)", _uniform(admits))


def _casts(names: str, options: str, verify: _Check | None) -> list[OpDefinition]:
    return _ops(names, "operand", options, "type(operand) to type(result)", verify)


def _comparison(name: str, options: str, admits: Callable[[Type], bool], cases: tuple[str, ...]) -> list[OpDefinition]:
    predicate, verify_types = enumeration(cases), _uniform(admits, boolean_like)

    def verify(op: Operation) -> None:
        verify_types(op)
        if not predicate.fits(op.attributes["predicate"]):
            raise op.error(f"needs an i64 predicate from 0 to {len(cases) - 1}")

    result = Derived("lhs", boolean_like)
    return _ops(name, "lhs rhs", options, "type(lhs, rhs)", verify, predicate=predicate, result=result)


def _read_select_types(parser: Parser, state: OperationState) -> None:
    first = parser.type()
    condition, type = (first, parser.type()) if parser.accept(",") else (I1, first)
    state.operand_types, state.result_types = [condition, type, type], [type]


def _write_select_types(printer: Printer, op: Operation) -> str:
    _verify_select(op)
    return printer.types(types_of(op.operands[op.operands[0].type is I1 : 2]))


def _verify_select(op: Operation) -> None:
    type = op.result.type
    condition = I1 if op.operands[0].type is I1 else boolean_like(type)
    check_types(op, "the operands", op.operands, [condition, type, type])


def _verify_constant(op: Operation) -> None:
    if getattr(op.attributes["value"], "type", None) is not op.result.type:
        raise op.error(f"needs a value of type {op.result.type}")


class _Syntax(DialectSyntax):
    def name_hint(self, op: Operation, value: Value) -> str | None:
        if op.name != "arith.constant":
            names = _NAMED_RESULTS.get(op.name, ())
            return names[value.index] if value.owner is op and len(names) == len(op.results) else None
        number = op.attributes.get("value")
        if not isinstance(number, IntegerAttr) or is_open(number.value) or number.value.bit_length() > 64:
            return "cst"
        if number.type is I1:
            return "true" if number.value else "false"
        return f"c{number.value}_{number.type}" if isinstance(number.type, IntegerType) else f"c{number.value}"


DIALECT = Dialect(
    "arith",
    [
        OpDefinition(
            "arith.constant",
            results="result",
            attributes="value",
            traits=Trait.PURE | Trait.CONSTANT,
            syntax=ConstantSyntax(),
            verify=_verify_constant,
        ),
        *_binary("addi muli shli subi", "overflow", _is_integer),
        *_binary("divsi divui shrsi shrui", "exact", _is_integer),
        *_binary("andi ceildivsi ceildivui floordivsi maxsi maxui minsi minui ori remsi remui xori", "", _is_integer),
        *_binary("addf divf mulf subf", "rounding fastmath", _is_float),
        *_binary("maximumf maxnumf minimumf minnumf remf", "fastmath", _is_float),
        *_ops("flush_denormals negf", "operand", "fastmath", "type(operand, result)", _uniform(_is_float)),
        *_ops(
            "addui_extended subui_extended",
            "lhs rhs",
            "",
            "type(lhs, rhs, result), type(carry)",
            _uniform(_is_integer, lambda same: same, boolean_like),
            "result carry",
        ),
        *_ops(
            "mulsi_extended mului_extended",
            "lhs rhs",
            "",
            "type(lhs, rhs, low, high)",
            _uniform(_is_integer),
            "low high",
        ),
        *_comparison("cmpi", "", _is_integer, INTEGER_PREDICATES),
        *_comparison("cmpf", "fastmath", _is_float, FLOAT_PREDICATES),
        *_ops(
            "select",
            "condition true_value false_value",
            "",
            "$choice",
            _verify_select,
            choice=Custom(_read_select_types, _write_select_types),
        ),
        *_casts("extsi", "", _casting(_is_integer, _is_integer, 1)),
        *_casts("extui", "nneg", _casting(_is_integer, _is_integer, 1)),
        *_casts("trunci", "overflow", _casting(_is_integer, _is_integer, -1)),
        *_casts("extf", "fastmath?", _casting(_is_float, _is_float, 1)),
        *_casts("truncf", "rounding fastmath?", _casting(_is_float, _is_float, -1)),
        *_casts("convertf", "rounding fastmath?", _casting(_is_float, _is_float, 0)),
        *_casts("sitofp", "", _casting(_is_integer, _is_float)),
        *_casts("uitofp", "nneg", _casting(_is_integer, _is_float)),
        *_casts("fptosi fptoui", "", _casting(_is_float, _is_integer)),
        # These three also take memrefs.
        *_casts("bitcast index_cast", "", None),
        *_casts("index_castui", "nneg", None),
        *_ops("scaling_extf", "operand scale", "fastmath?", "type(operand), type(scale) to type(result)", None),
        *_ops(
            "scaling_truncf", "operand scale", "rounding fastmath?", "type(operand), type(scale) to type(result)", None
        ),
    ],
    syntax=_Syntax(),
    encoding=DriftingEncoding(),
)
