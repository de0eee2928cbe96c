"""The portable part of a file, which any later release can compile for any CPU: the model as VHLO, and its weights."""

from collections.abc import Callable

from befit.compiler.stream import Pool
from befit.dialects import func
from befit.dialects.stablehlo.builder import Hlo
from befit.errors import Error
from befit.files import Chunk
from befit.formats.bytecode import read_bytecode, write_artifact
from befit.formats.model.layout import Variable
from befit.formats.model.reader import ModelFile
from befit.ir import Builder, DenseElementsAttr, IntegerAttr, Module, Operation, StringAttr, TensorType
from befit.ir.dtypes import tensor_bytes
from befit.ir.symbols import symbols_of, unused_name
from befit.passes.simplify import folding
from befit.passes.simplify.matching import is_ordinary, splat_of

_WEIGHT = "befit.weight"
"""The target of a custom call that stands for the bytes of the weights from `befit.offset` on."""
_OFFSET = "befit.offset"
_SMALLEST_WEIGHT = 1 << 10
_SMALLEST_SHARED = 16 << 10


def take_variables(module: Module) -> dict[str, Variable]:
    """Move the initial values out of the globals. The file keeps them apart, since each save may change them."""
    variables = {}
    for op in module.body:
        if op.name == "util.global":
            value = op.get("initial_value", DenseElementsAttr)
            variables[func.name_of(op)] = Variable(str(value.type.element), value.type.shape, _spelled_out(value))
            del op.attributes["initial_value"]
    return variables


def fold_weights(module: Module) -> None:
    """Compute what follows from large constants alone, so that the file holds the result and not its operands too."""

    def is_on_weights(op: Operation) -> bool:
        values = (*op.operands, *op.results)
        is_usual = all(is_ordinary(x.type) and x.tensor.size for x in values)
        return is_usual and any(tensor_bytes(x.tensor) >= _SMALLEST_SHARED and splat_of(x) is None for x in op.operands)

    if any(_large_constant(op, _SMALLEST_SHARED) for op in module.walk()):
        folding.STATIC_RULES.only_where(is_on_weights).apply(module, Hlo, folding.is_arithmetic)


def share_derived_weights(
    module: Module, lowered: Module, is_made_at_load: Callable[[DenseElementsAttr], object]
) -> None:
    """Add the large constants of one specialisation to the module, in a function that nothing calls.

    Other shapes will mostly derive the same ones, such as weights with a scale folded in, and then find them stored.
    """
    holder = func.create(unused_name("derived_weights", symbols_of(module)), private=True)
    for op in lowered.walk():
        if (value := _large_constant(op, _SMALLEST_SHARED)) and not is_made_at_load(value):
            holder.body.append(Operation(op.name, (), [op.result.type], dict(op.attributes)))
    if holder.body.first:
        func.return_(Builder(holder.body))
        module.body.append(holder)


def adopt_weights(lowered: Module, model: Module) -> None:
    """Let constants that were read from text share the storage of equal weights, so that the file stores them once."""
    weights = Pool(value for op in model.walk() if (value := _large_constant(op, _SMALLEST_WEIGHT)))
    by_offset = dict(weights.entries)
    for op in lowered.walk():
        if (value := _large_constant(op, _SMALLEST_WEIGHT)) and (offset := weights.find(value)) is not None:
            op.attributes["value"] = DenseElementsAttr(value.type, by_offset[offset].storage)


def _large_constant(op: Operation, size: int) -> DenseElementsAttr | None:
    value = op.attributes.get("value") if op.name == "stablehlo.constant" else None
    return value if isinstance(value, DenseElementsAttr) and len(value.data) >= size else None


def store_program(module: Module) -> tuple[bytes, Pool]:
    """The module's large constants move to the pool."""
    weights = Pool()
    for op in module.walk():
        if value := _large_constant(op, _SMALLEST_WEIGHT):
            attributes = {"call_target_name": StringAttr(_WEIGHT), _OFFSET: IntegerAttr(weights.add(value))}
            op.replace(Builder.ahead_of(op).create("stablehlo.custom_call", (), [op.result.type], attributes).results)
    return b"".join(write_artifact(module, mixed=True)), weights


def read_program(file: ModelFile) -> tuple[Module, Pool]:
    """The weights come back as constants that are views of the file."""
    module = read_bytecode(file.program, file.name)
    places: dict[int, DenseElementsAttr] = {}
    for op in module.walk():
        if _is_weight(op):
            value = _weight(op, file, places)
            op.replace(
                Builder.ahead_of(op).create("stablehlo.constant", (), [op.result.type], {"value": value}).results
            )
    weights = Pool()
    if any(weights.add(value) != offset for offset, value in sorted(places.items())):
        raise Error(f"{file.name} is damaged: its weights are not where its program expects them")
    return module, weights


def weight_types(file: ModelFile) -> dict[int, TensorType]:
    """The type of the weight at each offset. The weights themselves are not read."""
    weights = filter(_is_weight, read_bytecode(file.program, file.name).walk())
    return {op.integer(_OFFSET): op.result.tensor for op in weights}


def _is_weight(op: Operation) -> bool:
    return op.name == "stablehlo.custom_call" and op.string("call_target_name") == _WEIGHT


def _weight(op: Operation, file: ModelFile, places: dict[int, DenseElementsAttr]) -> DenseElementsAttr:
    offset, type = op.integer(_OFFSET), op.result.tensor
    if not 0 <= offset <= len(file.weights) - tensor_bytes(type):
        raise Error(f"{file.name} is damaged: its program refers to weights that it lacks")
    if offset not in places:
        places[offset] = DenseElementsAttr.from_bytes(type, file.weights[offset : offset + tensor_bytes(type)])
    return DenseElementsAttr(type, places[offset].storage)


def pool_chunks(pool: Pool) -> list[Chunk]:
    chunks: list[Chunk] = []
    end = 0
    for offset, constant in pool.entries:
        chunks += (bytes(offset - end), _spelled_out(constant))
        end = offset + tensor_bytes(constant.type)
    return chunks


def _spelled_out(constant: DenseElementsAttr) -> Chunk:
    return bytes(constant.data) * constant.type.size if constant.is_splat else constant.data
