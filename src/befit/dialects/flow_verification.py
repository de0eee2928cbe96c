"""Verifiers of the flow ops. What passes them reads and writes only inside its tensors, but for offsets from data."""

import math

from befit.dialects import func
from befit.dialects.common import check_types, types_of
from befit.dialects.packing import BLOCK, LEFT_WORDS, PAIRED, packing_of
from befit.dialects.winograd import POINTS, TAPS
from befit.ir import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    UI8,
    DenseElementsAttr,
    Operation,
    SymbolRefAttr,
    TensorType,
    Type,
    Value,
)
from befit.ir.dtypes import tensor_bytes
from befit.ir.symbols import Symbols
from befit.sizes import ceil_div, possibly


def _require(op: Operation, holds: object, need: str) -> None:
    if not possibly(holds):
        raise op.error(f"needs {need}")


def _static(op: Operation) -> None:
    types = types_of(op.operands + op.results)
    _require(op, all(isinstance(type, TensorType) and type.is_static for type in types), "tensors of static shapes")


def _one_element_type(op: Operation) -> None:
    _static(op)
    _require(op, len({value.element for value in op.operands + op.results}) == 1, "one element type throughout")


def _counted(op: Operation, name: str, count: int) -> tuple[int, ...]:
    _require(op, len(numbers := op.integers(name)) == count, f"{count} numbers in '{name}'")
    return numbers


def verify_dispatch(op: Operation) -> None:
    op.get("kernel", SymbolRefAttr)
    arguments = len(op.operands) - op.integer("workload", 0)
    ties = _counted(op, "tied_operands", len(op.results))
    _require(op, all(-1 <= tie < arguments for tie in ties), "each tie to name an operand, or be -1")


def verify_against_kernel(op: Operation, symbols: Symbols) -> None:
    """A dispatch in IREE's own text names something other than a function, and is left alone."""
    kernel = symbols.find(op.get("kernel", SymbolRefAttr))
    if kernel is None or kernel.name != "func.func":
        return
    _static(op)
    check_types(op, "operands of type", op.operands, func.type_of(kernel).inputs)
    check_types(op, "results of type", op.results, func.type_of(kernel).results)
    ties = op.integers("tied_operands")
    _require(op, ties == kernel.integers("tied_operands"), f"the same ties as @{func.name_of(kernel)}")
    tied = [(tie, result) for tie, result in zip(ties, op.results) if tie >= 0]
    _require(op, len(dict(tied)) == len(tied), "each operand tied to one result at most")
    sizes_agree = all(tensor_bytes(op.operands[tie].tensor) == tensor_bytes(result.tensor) for tie, result in tied)
    _require(op, sizes_agree, "each tied result as large as its operand")


def verify_ensemble(op: Operation, symbols: Symbols) -> None:
    _static(op)
    members, tile, own = (op.integer(name) for name in ("members", "tile", "own"))
    _require(
        op,
        tile >= 1 and possibly(tile <= members) and 0 <= own <= len(op.operands),
        "1 <= tile <= members, and `own` operands",
    )
    signature = func.type_of(symbols.callee(op))

    def whole(type: Type) -> Type:
        _require(op, isinstance(type, TensorType) and type.shape[:1] == (tile,), f"a callee that sees {tile} members")
        assert isinstance(type, TensorType)
        return TensorType((members, *type.shape[1:]), type.element)

    check_types(op, "operands of type", op.operands, [*map(whole, signature.inputs[:own]), *signature.inputs[own:]])
    check_types(op, "results of type", op.results, list(map(whole, signature.results)))


def _verify_range(op: Operation, whole: Value, offset: Value, part: Value) -> None:
    _static(op)
    check_types(op, "an offset of type", [offset], [TensorType((), I64)])
    source, start = offset.producer, 0
    if source and source.name == "stablehlo.constant":
        start = int(source.get("value", DenseElementsAttr).array)
    size, length = tensor_bytes(whole.tensor), tensor_bytes(part.tensor)
    _require(
        op,
        start >= 0 and start <= size - length,
        f"its {length} bytes from {start} on to lie inside the {size} there are",
    )


def verify_slice(op: Operation) -> None:
    _verify_range(op, op.operands[0], op.operands[1], op.result)


def verify_update(op: Operation) -> None:
    _verify_range(op, *op.operands)
    check_types(op, "a result of type", op.results, [op.operands[0].type])


def verify_size(op: Operation) -> None:
    op.integer("value")
    check_types(op, "a result of type", op.results, [TensorType((), I64)])


def verify_empty(op: Operation) -> None:
    _static(op)


def verify_multiply_add(op: Operation) -> None:
    check_types(op, "operands of type", op.operands, [op.result.type] * 3)
    _require(op, op.result.element in (F32, F64), "elements of f32 or f64")


def verify_lookup(op: Operation) -> None:
    (source,), table = op.operands, op.get("table", DenseElementsAttr).type
    _require(op, source.element in (I8, UI8) and source.shape == op.result.shape, "bytes in the shape of its result")
    _require(op, table.shape == (256,) and table.element is op.result.element, "a table of 256 of its elements")


def verify_stage(op: Operation) -> None:
    _static(op)
    check_types(op, "results of type", op.results, types_of(op.operands))
    _require(op, len({result.tensor.size for result in op.results}) == 1, "results that are all of one size")


def verify_windows(op: Operation) -> None:
    _one_element_type(op)
    source, shape = op.operands[0].shape, op.result.shape
    rank = len(source)
    _require(op, len(shape) == 2 * rank, "a result with twice the dimensions of its source")
    steps = zip(_counted(op, "strides", rank), _counted(op, "dilations", rank))
    for size, count, window, (stride, dilation) in zip(source, shape, shape[rank:], steps):
        _require(op, min(stride, dilation) >= 1, "positive strides and dilations")
        _require(op, (count - 1) * stride + (window - 1) * dilation < size, "every window to lie inside its source")


def verify_insert(op: Operation) -> None:
    _one_element_type(op)
    target, update = (operand.shape for operand in op.operands)
    check_types(op, "a result of type", op.results, [op.operands[0].type])
    places = zip(_counted(op, "starts", len(target)), update, target)
    is_inside = len(update) == len(target) and all(
        possibly(start >= 0) and possibly(start <= size - part) for start, part, size in places
    )
    _require(op, is_inside, "its update to lie inside its target")


def verify_product(op: Operation) -> None:
    _static(op)
    (left, right), result = (operand.shape for operand in op.operands), op.result.shape
    _require(op, 0 < len(result) <= len(right) == len(left) + 1, "one more dimension on the right than on the left")
    outer = len(result) - 1
    _require(op, result == (*left[:outer], right[-1]), "a result with the left's outer sizes and the right's columns")
    packing = packing_of(op)
    depth = (*left[outer:-1], packing.words) if packing and len(left) > outer else left[outer:]
    _require(op, depth == right[outer:-1], "operands of the same depth")
    _require(op, all(size in (1, own) for size, own in zip(right[:outer], left)), "outer sizes that agree, or are 1")
    if not packing:
        _one_element_type(op)
        return
    lefts = [I32] if packing.is_scaled else [UI8] if packing is PAIRED else [I8, UI8, I16]
    step, sums = (LEFT_WORDS, F32) if packing.is_scaled else (4, I32)
    fits = op.operands[0].element in lefts and op.operands[1].element is I32 and op.result.element is sums
    _require(op, fits and left[outer:][-1:] == (step,), f"the types of the packing '{packing.name}'")


def verify_quantize(op: Operation) -> None:
    _static(op)
    (source,), packing = op.operands, packing_of(op)
    _require(op, packing and packing.is_scaled, "a packing with scales")
    _require(op, source.element is F32 and source.shape[-1:] == (BLOCK,), f"blocks of {BLOCK} float32")
    _require(op, op.result.type is TensorType((*source.shape[:-1], LEFT_WORDS), I32), f"{LEFT_WORDS} words for each")


def _verify_tiles(op: Operation, tiles: Value, source: Value) -> int:
    """Gives the side of the square of results that one tile stands for."""
    _one_element_type(op)
    _require(op, (len(tiles.shape), len(source.shape), source.element) == (5, 4, F32), "f32 tiles and images")
    blocks, count, points, also_points, _ = tiles.shape
    _require(op, points == also_points and points - TAPS + 1 in POINTS, "square tiles of a size that has matrices")
    grid = _counted(op, "grid", 3)
    _counted(op, "low", 2)
    is_covered = all(possibly(x >= 1) for x in grid) and possibly(math.prod(grid) <= blocks * count)
    _require(op, is_covered and grid[0] == source.shape[0], "a grid of all images, with a place for each of its tiles")
    return points - TAPS + 1


def verify_winograd_input(op: Operation) -> None:
    _verify_tiles(op, op.result, op.operands[0])
    _require(op, op.result.shape[-1] == op.operands[0].shape[-1], "as many channels in its result as in its source")


def verify_winograd_output(op: Operation) -> None:
    (sums, source, kernel), shape = op.operands, op.result.shape
    side = _verify_tiles(op, sums, source)
    _require(op, len(shape) == 4 and shape[-1] == sums.shape[-1], "a result of images with the channels of its sums")
    _require(op, kernel.shape == (TAPS, TAPS, source.shape[-1], shape[-1]), "a 3 x 3 kernel between those channels")
    grid = (shape[0], *(ceil_div(size, side) for size in shape[1:3]))
    _require(op, op.integers("grid") == grid, f"the grid {list(grid)}, which covers its result")
