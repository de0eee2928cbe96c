"""IREE's `util` dialect: globals, functions and byte buffers, in the spellings of both 2022 and today."""

from collections.abc import Callable

from befit.dialects import func
from befit.dialects.common import RETURN_SYNTAX, check_types, types_of
from befit.dialects.ties import TIED_CALL_SYNTAX, TIED_FUNCTION_SYNTAX
from befit.ir import (
    INDEX,
    UNIT,
    Dialect,
    DialectType,
    FunctionType,
    OpDefinition,
    Operation,
    StringAttr,
    SymbolRefAttr,
    Trait,
    Type,
    TypeAttr,
    Value,
)
from befit.ir.assembly import Format
from befit.ir.codecs import FLAG, SYMBOL
from befit.ir.symbols import VISIBILITIES, Symbols
from befit.ir.syntax import Custom, DialectSyntax, OperationState, Parser, Printer, require

BUFFER = DialectType("util", "buffer")


def _brace(brace: str) -> Custom:
    return Custom(lambda parser, state: parser.expect(brace), lambda printer, op: brace)


def sized_format(format: str, *indices: str) -> Format:
    """A format in which `<<` and `>>` stand for the braces around a size, and the named values have type `index`."""
    spelled = format.replace("<<", "$open").replace(">>", "$close")
    return Format(spelled, open=_brace("{"), close=_brace("}"), uninitialized=FLAG, **dict.fromkeys(indices, INDEX))


def is_resource(type: Type) -> bool:
    """Whether this is `!util.buffer` or a `!stream.resource`."""
    return type is BUFFER or (
        isinstance(type, DialectType) and (type.dialect, type.body[:9]) == ("stream", "resource<")
    )


def takes(operands: str, results: str) -> Callable[[Operation], None]:
    """A check of types, with a letter for each value: `r` is a resource, `i` an index, and `*` anything."""
    words = {"r": "resource", "i": "index", "*": "any"}

    def fits(kind: str, value: Value) -> bool:
        return is_resource(value.type) if kind == "r" else kind == "*" or value.type is INDEX

    def verify(op: Operation) -> None:
        if not all(map(fits, operands + results, op.operands + op.results)):
            wanted = (", ".join(words[kind] for kind in kinds) for kinds in (operands, results))
            found = FunctionType(types_of(op.operands), types_of(op.results))
            raise op.error("needs the types ({}) -> ({}), but has {}".format(*wanted, found))

    return verify


def subview_definition(name: str) -> OpDefinition:
    format = "$source[$offset] : type(source)<<$size>> -> type(result)<<$length>> attr-dict-with-keyword"
    syntax = sized_format(format, "size", "offset", "length")
    return OpDefinition(name, "source size offset length", "result", "", "", Trait.PURE, syntax, takes("riii", "r"))


def _read_global(parser: Parser, state: OperationState) -> None:
    attributes = state.attributes
    if visibility := next(filter(parser.accept, VISIBILITIES), None):
        attributes["sym_visibility"] = StringAttr(visibility)
    if parser.accept("mutable"):
        attributes["is_mutable"] = UNIT
    attributes["sym_name"] = StringAttr(parser.symbol())
    parser.attribute_dict(attributes)
    type = parser.type() if parser.accept(":") else None
    if parser.accept("="):
        attributes["initial_value"] = parser.attribute()
    if not (type := type or getattr(attributes.get("initial_value"), "type", None)):
        raise parser.error("expected the global's type, or an initial value that has one")
    attributes["type"] = TypeAttr(type)


def _write_global(printer: Printer, op: Operation) -> str:
    type, initial = op.get("type", TypeAttr).value, op.attributes.get("initial_value")
    require(op.string("sym_visibility", "public") in VISIBILITIES and op.attributes.get("is_mutable", UNIT) is UNIT)
    text = f" {op.string('sym_visibility')}" if "sym_visibility" in op.attributes else ""
    text += " mutable" * ("is_mutable" in op.attributes) + f" {printer.symbol(op.string('sym_name'))}"
    text += printer.attribute_dict(op, ["sym_name", "sym_visibility", "is_mutable", "type", "initial_value"])
    if getattr(initial, "type", None) is not type:
        text += f" : {printer.type(type)}"
    return f"{text} = {printer.attribute(initial)}" if initial else text


def _read_initializer(parser: Parser, state: OperationState) -> None:
    state.attributes["function_type"] = TypeAttr(FunctionType((), ()))
    parser.attribute_dict(state.attributes, keyword=True)
    state.regions.append(parser.region())


def _write_initializer(printer: Printer, op: Operation) -> str:
    _verify_initializer(op)
    return f"{printer.attribute_dict(op, ['function_type'], keyword=True)} {printer.region(op.regions[0])}"


def _verify_global(op: Operation) -> None:
    op.string("sym_name")
    op.get("type", TypeAttr)


def _verify_initializer(op: Operation) -> None:
    if func.type_of(op) is not FunctionType((), ()) or not op.regions[0].blocks or op.body.arguments:
        raise op.error("needs a body that takes nothing and returns nothing")


def _verify_access(op: Operation, symbols: Symbols) -> None:
    variable = symbols.callee(op, "global")
    if variable.name != "util.global":
        raise op.error(f"refers to a '{variable.name}', which is not a global")
    if op.name != "util.global.address":
        check_types(op, "a value of type", op.operands + op.results, [variable.get("type", TypeAttr).value])


def _verify_barrier(op: Operation) -> None:
    check_types(op, "the results", op.results, types_of(op.operands))


class _Names(DialectSyntax):
    def name_hint(self, op: Operation, value: Value) -> str | None:
        reference = op.attributes.get("global")
        return reference.root if op.name == "util.global.load" and isinstance(reference, SymbolRefAttr) else None


def _on_global(name: str, traits: Trait = Trait.NONE) -> OpDefinition:
    format = "{immutable $is_immutable} $global attr-dict : type(result)"
    syntax = Format(format, is_immutable=FLAG, **{"global": SYMBOL})
    return OpDefinition(name, "", "result", "global is_immutable?", "", traits, syntax, verify_symbols=_verify_access)


def _barrier(name: str, format: str) -> OpDefinition:
    return OpDefinition(name, "values*", "results*", syntax=Format(format), verify=_verify_barrier)


def _return(name: str) -> OpDefinition:
    traits = Trait.PURE | Trait.TERMINATOR
    return OpDefinition(name, "values*", traits=traits, syntax=RETURN_SYNTAX, verify=func.verify_return)


DIALECT = Dialect(
    "util",
    [
        OpDefinition(
            "util.global",
            attributes="sym_name type sym_visibility? is_mutable? initial_value? inlining_policy?",
            syntax=Custom(_read_global, _write_global),
            verify=_verify_global,
        ),
        _on_global("util.global.load"),
        _on_global("util.global.address", Trait.PURE),
        OpDefinition(
            "util.global.store",
            "value",
            attributes="global",
            syntax=Format("$value, $global attr-dict : type(value)", **{"global": SYMBOL}),
            verify_symbols=_verify_access,
        ),
        OpDefinition(
            "util.global.load.indirect",
            "pointer",
            "result",
            "is_immutable?",
            syntax=Format(
                "{immutable $is_immutable} $pointer attr-dict : type(pointer) -> type(result)", is_immutable=FLAG
            ),
        ),
        OpDefinition(
            "util.global.store.indirect",
            "value pointer",
            syntax=Format("$value, $pointer attr-dict : type(value) -> type(pointer)"),
        ),
        OpDefinition(
            "util.initializer",
            attributes="function_type arg_attrs? res_attrs?",
            regions="body",
            traits=Trait.ISOLATED,
            syntax=Custom(_read_initializer, _write_initializer),
            verify=_verify_initializer,
        ),
        OpDefinition(
            "util.func",
            attributes="sym_name function_type tied_operands? sym_visibility? arg_attrs? res_attrs? inlining_policy?",
            regions="body",
            traits=Trait.ISOLATED,
            syntax=TIED_FUNCTION_SYNTAX,
            verify=func.verify_function,
        ),
        OpDefinition(
            "util.call",
            "arguments*",
            "results*",
            "callee tied_operands? arg_attrs? res_attrs?",
            syntax=TIED_CALL_SYNTAX,
            verify_symbols=func.verify_call,
        ),
        _return("util.return"),
        _return("util.initializer.return"),
        _barrier("util.do_not_optimize", "($values) attr-dict {: type(values, results)}"),
        _barrier("util.optimization_barrier", "attr-dict {$values : type(values, results)}"),
        OpDefinition(
            "util.buffer.size",
            "buffer",
            "result",
            traits=Trait.PURE,
            syntax=Format("$buffer : type(buffer) attr-dict-with-keyword", result=INDEX),
            verify=takes("r", "i"),
        ),
        subview_definition("util.buffer.subspan"),
    ],
    syntax=_Names(),
)
