"""Checks that many rules share."""

from collections.abc import Callable, Iterable, Sequence

from befit.dialects.quant.types import UniformQuantizedType
from befit.dialects.stablehlo.elements import kind_of
from befit.ir import DYNAMIC, Block, Operation, TensorType, TupleType, Type, UnrankedTensorType, Value
from befit.sizes import expect, unify

Shape = tuple[int, ...]
Rule = Callable[[Operation], Type | Sequence[Type]]


def listing(types: Iterable[Type]) -> str:
    return f"({', '.join(map(str, types))})"


def require(op: Operation, holds: object, need: str) -> None:
    if holds is not True and not expect(holds):
        raise op.error(f"needs {need}; its operands are {listing(value.type for value in op.operands)}")


def sizes_agree(first: int, second: int) -> bool:
    return first == second or DYNAMIC in (first, second) or unify(first, second)


def shapes_agree(first: Sequence[int], second: Sequence[int]) -> bool:
    return first == second or (len(first) == len(second) and all(map(sizes_agree, first, second)))


def elements_agree(first: Type, second: Type) -> bool:
    """Quantized elements may differ in their parameters."""
    return first is second or (isinstance(first, UniformQuantizedType) and isinstance(second, UniformQuantizedType))


def compatible(first: Type, second: Type) -> bool:
    if first is second:
        return True
    match first, second:
        case TensorType(), TensorType():
            return shapes_agree(first.shape, second.shape) and elements_agree(first.element, second.element)
        case TensorType() | UnrankedTensorType(), TensorType() | UnrankedTensorType():
            return elements_agree(first.element, second.element)
        case TupleType(), TupleType():
            return all_compatible(first.elements, second.elements)
    return False


def all_compatible(first: Sequence[Type], second: Sequence[Type]) -> bool:
    return len(first) == len(second) and all(map(compatible, first, second))


def common_shape(op: Operation, shapes: Iterable[Shape], what: str = "operands") -> Shape:
    """The most definite shape that all of `shapes` agree with."""
    known, *others = shapes
    for shape in others:
        if shape != known:
            require(op, shapes_agree(known, shape), f"{what} of one shape")
            known = tuple(other if size == DYNAMIC else size for size, other in zip(known, shape))
    return known


def common_element(op: Operation, values: Sequence[Value]) -> Type:
    element = values[0].element
    require(op, all(elements_agree(element, value.element) for value in values[1:]), "operands of one element type")
    return element


def require_kind(op: Operation, value: Value, kinds: str) -> None:
    if kind_of(value.element) not in kinds:
        require(op, False, f"{' or '.join(kinds.split())} elements, not {value.element}")


def require_axes(op: Operation, axes: Sequence[int], rank: int, name: str) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        require(op, False, f"distinct dimensions below {rank} in {name}, not {list(axes)}")


def per_dimension(op: Operation, name: str, rank: int) -> Shape:
    values = op.integers(name)
    require(op, len(values) == rank, f"{rank} values in '{name}'")
    return values


def without(values: Iterable[int], axes: Sequence[int]) -> Shape:
    return tuple(value for axis, value in enumerate(values) if axis not in axes)


def scalars(elements: Iterable[Type]) -> list[Type]:
    return [TensorType((), element) for element in elements]


def returned(block: Block) -> list[Type]:
    return [value.type for value in block.terminator.operands]


def block_of(op: Operation, index: int) -> Block:
    require(op, len(op.regions[index].blocks) == 1, "regions of one block")
    return op.regions[index].blocks[0]


def require_region(op: Operation, index: int, inputs: Sequence[Type], results: Sequence[Type]) -> None:
    block = block_of(op, index)
    taken, given = [argument.type for argument in block.arguments], returned(block)
    if not (all_compatible(taken, inputs) and all_compatible(given, results)):
        raise op.error(
            f"needs a region of type {listing(inputs)} -> {listing(results)}, got {listing(taken)} -> {listing(given)}"
        )


def reducer_elements(op: Operation, index: int, inputs: Sequence[Value]) -> list[Type]:
    """The elements that a reducing region works in, which may be wider than those of the inputs."""
    arguments = block_of(op, index).arguments
    require(op, len(arguments) == 2 * len(inputs), f"a region with {2 * len(inputs)} arguments")
    elements = [argument.element for argument in arguments[: len(inputs)]]
    require_region(op, index, scalars(elements * 2), scalars(elements))
    for element, value in zip(elements, inputs):
        kinds = {kind_of(element), kind_of(value.element)}
        require(op, len(kinds) == 1 or kinds == {"signed", "unsigned"}, f"a region on {value.element}, not {element}")
    return elements
