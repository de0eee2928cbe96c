"""Functions that take or give StableHLO tuples, as XLA's dumps do. A caller sees them as nested sequences."""

from collections.abc import Iterator, Sequence

from befit.dialects import func
from befit.ir import I32, Builder, IntegerAttr, Operation, StringAttr, TupleType, Type, Value

Path = tuple[int, ...]


def leaves(types: Sequence[Type], path: Path = ()) -> Iterator[tuple[Path, Type]]:
    for index, type in enumerate(types):
        if isinstance(type, TupleType):
            yield from leaves(type.elements, (*path, index))
        else:
            yield (*path, index), type


def flat_wrapper(function: Operation, name: str) -> Operation:
    """A function over the leaves, placed ahead of `function`, which becomes private."""
    type = func.type_of(function)
    wrapper = func.create(name, [leaf for _, leaf in leaves(type.inputs)], location=function.location)
    builder, flat = Builder(wrapper.body, location=function.location), iter(wrapper.body.arguments)

    def packed(type: Type) -> Value:
        if not isinstance(type, TupleType):
            return next(flat)
        return builder.create("stablehlo.tuple", list(map(packed, type.elements)), [type]).result

    def unpacked(value: Value) -> Iterator[Value]:
        if not isinstance(value.type, TupleType):
            yield value
            return
        for index, element in enumerate(value.type.elements):
            get = builder.create("stablehlo.get_tuple_element", [value], [element], {"index": IntegerAttr(index, I32)})
            yield from unpacked(get.result)

    call = func.call(builder, function, list(map(packed, type.inputs)))
    func.return_(builder, [leaf for result in call.results for leaf in unpacked(result)])
    func.retype(wrapper)
    function.attributes["sym_visibility"] = StringAttr("private")
    return Builder.ahead_of(function).insert(wrapper)
