"""Functions, calls and returns, with helpers that make and retype them."""

from collections.abc import Iterable, Mapping, Sequence

from befit.dialects.common import RETURN_SYNTAX, check_types, types_of
from befit.dialects.encodings.upstream import FuncEncoding
from befit.ir import (
    UNKNOWN,
    ArrayAttr,
    Attribute,
    Block,
    Builder,
    Dialect,
    DictionaryAttr,
    FunctionType,
    Location,
    OpDefinition,
    Operation,
    Region,
    StringAttr,
    SymbolRefAttr,
    Trait,
    Type,
    TypeAttr,
    Value,
)
from befit.ir.assembly import Format
from befit.ir.codecs import SYMBOL
from befit.ir.symbols import VISIBILITIES, Symbols
from befit.ir.syntax import Argument, Custom, OperationState, Parser, Printer, require


def create(
    name: str,
    inputs: Iterable[Type] = (),
    results: Iterable[Type] = (),
    private: bool = False,
    location: Location = UNKNOWN,
) -> Operation:
    """A detached function whose body has its arguments and no ops yet."""
    type = FunctionType(tuple(inputs), tuple(results))
    attributes: dict[str, Attribute] = {"function_type": TypeAttr(type), "sym_name": StringAttr(name)}
    if private:
        attributes["sym_visibility"] = StringAttr("private")
    return Operation("func.func", attributes=attributes, regions=[Region([Block(type.inputs)])], location=location)


def functions(module: Operation) -> list[Operation]:
    return [op for op in module.body if op.name == "func.func"]


def name_of(function: Operation) -> str:
    return function.string("sym_name")


def type_of(function: Operation) -> FunctionType:
    type = function.get("function_type", TypeAttr).value
    if not isinstance(type, FunctionType):
        raise function.error(f"needs a function type, got {type}")
    return type


def set_type(function: Operation, inputs: Iterable[Type], results: Iterable[Type]) -> None:
    function.attributes["function_type"] = TypeAttr(FunctionType(tuple(inputs), tuple(results)))


def retype(function: Operation) -> None:
    """Make the declared type agree with the body's arguments and with what it returns."""
    ends = (block.last for block in function.regions[0].blocks if block.last and not block.last.successors)
    end = next(ends, None)
    results = types_of(end.operands) if end else type_of(function).results
    set_type(function, types_of(function.body.arguments), results)


def argument_attributes(function: Operation) -> list[dict[str, Attribute]]:
    """A fresh dictionary for each argument."""
    return _dictionaries(function, "arg_attrs", len(type_of(function).inputs))


def result_attributes(function: Operation) -> list[dict[str, Attribute]]:
    return _dictionaries(function, "res_attrs", len(type_of(function).results))


def set_argument_attributes(function: Operation, dictionaries: Iterable[Mapping[str, Attribute]]) -> None:
    _set_dictionaries(function.attributes, "arg_attrs", dictionaries)


def set_result_attributes(function: Operation, dictionaries: Iterable[Mapping[str, Attribute]]) -> None:
    _set_dictionaries(function.attributes, "res_attrs", dictionaries)


def call(builder: Builder, function: Operation, arguments: Sequence[Value]) -> Operation:
    callee = SymbolRefAttr(name_of(function))
    return builder.create("func.call", arguments, type_of(function).results, {"callee": callee})


def return_(builder: Builder, values: Iterable[Value] = ()) -> Operation:
    return builder.create("func.return", values)


def _dictionaries(function: Operation, name: str, count: int) -> list[dict[str, Attribute]]:
    values = function.get(name, ArrayAttr, ArrayAttr((DictionaryAttr(()),) * count)).values
    dictionaries = [dict(value.entries) for value in values if isinstance(value, DictionaryAttr)]
    if len(values) != count or len(dictionaries) != count:
        raise function.error(f"needs {count} dictionaries in '{name}'")
    return dictionaries


def _set_dictionaries(into: dict[str, Attribute], name: str, dictionaries: Iterable[Mapping[str, Attribute]]) -> None:
    values = tuple(map(DictionaryAttr.of, dictionaries))
    if any(value.entries for value in values):
        into[name] = ArrayAttr(values)
    else:
        into.pop(name, None)


def _read_function(parser: Parser, state: OperationState) -> None:
    attributes = state.attributes
    if visibility := next(filter(parser.accept, VISIBILITIES), None):
        attributes["sym_visibility"] = StringAttr(visibility)
    attributes["sym_name"] = StringAttr(parser.symbol())
    arguments: list[Argument] = []

    def slot(is_named: bool = False) -> tuple[Type, dict[str, Attribute]]:
        dictionary: dict[str, Attribute] = {}
        if is_named:
            arguments.append(parser.argument(dictionary))
            return arguments[-1].type, dictionary
        type = parser.type()
        parser.attribute_dict(dictionary)
        return type, dictionary

    start = parser.position
    inputs, results = parser.enclosed("()", lambda: slot(parser.at("%"))), []
    if parser.accept("->"):
        results = parser.enclosed("()", slot) if parser.at("(") else [(parser.type(), {})]
    signature = FunctionType(tuple(type for type, _ in inputs), tuple(type for type, _ in results))
    attributes["function_type"] = TypeAttr(signature)
    _set_dictionaries(attributes, "arg_attrs", [dictionary for _, dictionary in inputs])
    _set_dictionaries(attributes, "res_attrs", [dictionary for _, dictionary in results])
    parser.attribute_dict(attributes, keyword=True)
    if len(arguments) not in (0, len(inputs)):
        raise parser.error("either every argument has a name, or none", start)
    state.regions.append(parser.region(arguments) if parser.at("{") else Region())


def _write_function(printer: Printer, op: Operation) -> str:
    def slot(type: Type, dictionary: dict[str, Attribute]) -> str:
        return printer.type(type) + (f" {printer.attribute(DictionaryAttr.of(dictionary))}" if dictionary else "")

    type, region, spelled = type_of(op), op.regions[0], ["sym_name", "function_type", "sym_visibility"]
    inputs, results = argument_attributes(op), result_attributes(op)
    spelled += [name for name, dictionaries in (("arg_attrs", inputs), ("res_attrs", results)) if any(dictionaries)]
    require(op.string("sym_visibility", "public") in VISIBILITIES)
    text = f" {op.string('sym_visibility')}" if "sym_visibility" in op.attributes else ""
    if region.blocks:
        require(types_of(op.body.arguments) == type.inputs and op.body.first)
        listed = map(printer.argument, op.body.arguments, map(DictionaryAttr.of, inputs))
    else:
        listed = map(slot, type.inputs, inputs)
    text += f" {printer.symbol(name_of(op))}({', '.join(listed)})"
    if any(results):
        text += f" -> ({', '.join(map(slot, type.results, results))})"
    elif results:
        text += f" -> {printer.result_types(type.results)}"
    text += printer.attribute_dict(op, spelled, keyword=True)
    return f"{text} {printer.region(region, arguments=False)}" if region.blocks else text


def _read_indirect_types(parser: Parser, state: OperationState) -> None:
    signature = parser.function_type()
    state.set_types(FunctionType((signature, *signature.inputs), signature.results))


def _write_indirect_types(printer: Printer, op: Operation) -> str:
    _verify_indirect_call(op)
    return printer.type(op.operands[0].type)


def verify_function(op: Operation) -> None:
    name_of(op)
    argument_attributes(op)
    result_attributes(op)
    if op.regions[0].blocks:
        check_types(op, "the arguments", op.body.arguments, type_of(op).inputs)
    elif op.string("sym_visibility", "public") == "public":
        raise op.error("has no body, and so cannot be public")


def verify_return(op: Operation) -> None:
    function = op.parent_op
    if function is None or "function_type" not in function.attributes:
        raise op.error("must stand in a function")
    check_types(op, "the operands", op.operands, type_of(function).results)


def verify_call(op: Operation, symbols: Symbols) -> None:
    type = type_of(symbols.callee(op))
    check_types(op, "the operands", op.operands, type.inputs)
    check_types(op, "the results", op.results, type.results)


def _verify_indirect_call(op: Operation) -> None:
    check_types(op, "the callee", op.operands[:1], [FunctionType(types_of(op.operands[1:]), types_of(op.results))])


def _verify_constant(op: Operation, symbols: Symbols) -> None:
    check_types(op, "the result", op.results, [type_of(symbols.callee(op, "value"))])


FUNCTION_SYNTAX = Custom(_read_function, _write_function)
CALL_SYNTAX = Format("$callee($arguments) attr-dict : functional-type", callee=SYMBOL)

DIALECT = Dialect(
    "func",
    [
        OpDefinition(
            "func.func",
            attributes="sym_name function_type sym_visibility? arg_attrs? res_attrs? no_inline?",
            regions="body",
            traits=Trait.ISOLATED,
            syntax=FUNCTION_SYNTAX,
            verify=verify_function,
        ),
        OpDefinition(
            "func.call",
            "arguments*",
            "results*",
            "callee arg_attrs? res_attrs? no_inline?",
            syntax=CALL_SYNTAX,
            verify_symbols=verify_call,
        ),
        OpDefinition(
            "func.call_indirect",
            "callee arguments*",
            "results*",
            "arg_attrs? res_attrs?",
            syntax=Format(
                "$callee($arguments) attr-dict : $types", types=Custom(_read_indirect_types, _write_indirect_types)
            ),
            verify=_verify_indirect_call,
        ),
        OpDefinition(
            "func.constant",
            "",
            "result",
            "value",
            traits=Trait.PURE | Trait.CONSTANT,
            syntax=Format("attr-dict $value : type(result)", value=SYMBOL),
            verify_symbols=_verify_constant,
        ),
        OpDefinition(
            "func.return", "values*", traits=Trait.PURE | Trait.TERMINATOR, syntax=RETURN_SYNTAX, verify=verify_return
        ),
    ],
    encoding=FuncEncoding(),
)
