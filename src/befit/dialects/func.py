"""Functions, calls and returns, with helpers that make and retype them."""

from collections.abc import Iterable, Mapping, Sequence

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
    results = [value.type for value in end.operands] if end else type_of(function).results
    set_type(function, [argument.type for argument in function.body.arguments], results)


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


DIALECT = Dialect(
    "func",
    [
        OpDefinition(
            "func.func",
            attributes="sym_name function_type sym_visibility? arg_attrs? res_attrs? no_inline?",
            regions="body",
            traits=Trait.ISOLATED,
        ),
        OpDefinition("func.call", "arguments*", "results*", "callee arg_attrs? res_attrs? no_inline?"),
        OpDefinition("func.call_indirect", "callee arguments*", "results*", "arg_attrs? res_attrs?"),
        OpDefinition("func.constant", "", "result", "value", traits=Trait.PURE | Trait.CONSTANT),
        OpDefinition("func.return", "values*", traits=Trait.PURE | Trait.TERMINATOR),
    ],
)
