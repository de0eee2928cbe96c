"""Writing a module: the IR section, laid out as `reader.py` describes, and the file around it."""

from __future__ import annotations

from befit import limits
from befit.dialects import registry as default_registry
from befit.dialects.vhlo import downgrade, versions
from befit.errors import Error
from befit.files import Chunk
from befit.formats.bytecode import container
from befit.formats.bytecode.container import Output, Section
from befit.formats.bytecode.entries import Entries, encoding_of
from befit.formats.bytecode.numbering import EntryWriter, NeedsSource, Numbering
from befit.formats.bytecode.origin import origin_of
from befit.formats.bytecode.resources import foreign_resources
from befit.formats.bytecode.use_lists import UseListOrder, uses_of, write_orders
from befit.formats.collection import collection_paused
from befit.ir import UNKNOWN, Attribute, Block, DictionaryAttr, Module, Operation, Region, Registry, Value
from befit.ir.encoding import OpaqueProperties

# MLIR reads the properties of an op that it knows in that op's own layout, whatever the file's flag says. The tools
# that will read the file know these dialects, so the properties of their ops go into the dictionary, by name.
_DEFINED_ELSEWHERE = frozenset(
    "acc affine amdgpu amx arith arm_neon arm_sme arm_sve async bufferization cf check chlo complex dlti emitc flow "  # noqa: SIM905
    "func gpu hal index irdl iree_codegen iree_linalg_ext linalg llvm math memref mhlo ml_program mpi nvgpu nvvm omp "
    "pdl pdl_interp ptr quant rocdl scf sdy shape shard smt sparse_tensor spirv stablehlo stream tensor tf tfl torch "
    "tosa transform tt ub util vector vm x86vector xegpu".split()
)


def write_bytecode(
    module: Module, version: int | None = None, registry: Registry | None = None, producer: str = "befit"
) -> list[Chunk]:
    """The file, in pieces that share memory with the module's large tensors.

    The default `version` is the newest, or that of the file from which items of unknown dialects came.
    """
    if version is not None and not 0 <= version <= container.NEWEST_VERSION:
        raise Error(f"there is no bytecode version {version}: choose one from 0 to {container.NEWEST_VERSION}")
    registry = registry or default_registry()
    with collection_paused():
        try:
            return _write(module, container.NEWEST_VERSION if version is None else version, registry, producer, None)
        except NeedsSource as needed:
            source = needed.source
        return _write(module, source.tables.version if version is None else version, registry, producer, source)


def write_artifact(
    module: Module, target: str | None = None, registry: Registry | None = None, mixed: bool = False
) -> list[Chunk]:
    """A VHLO artifact that StableHLO `target` ("1.9.0", by default the newest) and every later release can read.

    With `mixed`, ops of other dialects are written as they are instead of being refused.
    """
    opset = versions.NEWEST if target is None else versions.parse(target)
    producer = f"StableHLO_v{versions.spell(opset)}"
    with collection_paused():
        return write_bytecode(downgrade.to_vhlo(module, opset, mixed), versions.format_of(opset), registry, producer)


def _write(module: Module, version: int, registry: Registry, producer: str, source: Entries | None) -> list[Chunk]:
    origin = origin_of(module)
    numbering = Numbering(version, registry, source, origin.entries if origin else None)
    orders = origin.orders if origin and version >= container.USE_LIST_ORDERS else {}
    unchanged = {
        value: orders[value] for value, uses in uses_of(orders, [module]).items() if uses == orders[value].uses
    }
    ir = Output()
    ir.flagged(1, False)
    _Writer(numbering, _capturing_ops(module), unchanged).write_op(ir, module, {}, 0, 0)
    file = Output()
    file.raw(container.MAGIC)
    file.unsigned(version)
    file.raw(producer.encode() + b"\0")
    numbering.write_sections(file, ir, *foreign_resources(module))
    return file.chunks


def _capturing_ops(module: Operation) -> set[Operation]:
    """The ops whose regions use a value from outside. All others are written as isolated."""
    capturing = set()
    for op in module.walk():
        for operand in op.operands:
            home, user = operand.block, op
            while not (home and user.parent and user.parent.parent is home.parent):
                if user is module or not user.parent_op:
                    raise op.error("uses a value that is not defined in a region around it")
                user = user.parent_op
                capturing.add(user)
    return capturing


class _Writer:
    def __init__(self, numbering: Numbering, capturing: set[Operation], orders: dict[Value, UseListOrder]) -> None:
        self._numbering = numbering
        self._version = numbering.version
        self._capturing = capturing
        self._orders = orders
        self._numbers: dict[Value, int] = {}
        source_names = numbering.source.tables.op_names if numbering.source else ()
        self._registered = {*numbering.registry.operations, *(op.name for op in source_names if op.was_registered)}
        self._stable_layouts = {
            name: definition.inherent
            for name, definition in numbering.registry.operations.items()
            if self._version >= container.PROPERTIES
            and encoding_of(numbering.registry, name.partition(".")[0]).has_stable_layout(definition)
        }

    def write_op(self, output: Output, op: Operation, blocks: dict[Block, int], first_free: int, depth: int) -> None:
        numbering, unsigned = self._numbering, output.unsigned
        attributes, properties, is_registered = self._split_properties(op)
        has_orders = bool(self._orders) and any(result in self._orders for result in op.results)
        unsigned(numbering.op_names[op.name, is_registered])
        output.byte(
            (container.HAS_ATTRIBUTES if attributes else 0)
            | (container.HAS_PROPERTIES if properties is not None else 0)
            | (container.HAS_RESULTS if op.results else 0)
            | (container.HAS_OPERANDS if op.operands else 0)
            | (container.HAS_SUCCESSORS if op.successors else 0)
            | (container.HAS_USE_LIST_ORDERS if has_orders else 0)
            | (container.HAS_REGIONS if op.regions else 0)
        )
        unsigned(numbering.attributes[op.location])
        if attributes:
            unsigned(numbering.attributes[DictionaryAttr.of(attributes)])
        if properties is not None:
            unsigned(numbering.properties[properties])
        if op.results:
            unsigned(len(op.results))
            for result in op.results:
                unsigned(numbering.types[result.type])
        if op.operands:
            unsigned(len(op.operands))
            for operand in op.operands:
                unsigned(self._numbers[operand])
        if op.successors:
            unsigned(len(op.successors))
            for successor in op.successors:
                if successor not in blocks:
                    raise op.error("branches to a block of another region")
                unsigned(blocks[successor])
        if has_orders:
            write_orders(output, op.results, self._orders)
        if op.regions:
            if depth > limits.REGION_DEPTH:
                raise op.error(f"lies in regions that nest more than {limits.REGION_DEPTH} deep")
            is_isolated = op not in self._capturing
            output.flagged(len(op.regions), is_isolated)
            inner = Output() if is_isolated and self._version >= container.LAZY_LOADING else output
            for region in op.regions:
                self._write_region(inner, region, 0 if is_isolated else first_free, depth + 1)
            if inner is not output:
                output.section(Section.IR, inner)

    def _split_properties(self, op: Operation) -> tuple[dict[str, Attribute], bytes | None, bool]:
        """The op's dictionary, its properties blob, and whether the blob has the layout of a registered op.

        Layouts drift between releases of MLIR, but all of them take inherent attributes from the dictionary too.
        """
        properties = op.properties
        if properties is None:
            if layout := self._stable_layouts.get(op.name):
                discardable = {name: value for name, value in op.attributes.items() if name not in layout}
                return discardable, self._inherent_blob(op, layout), True
            return op.attributes, None, op.name in self._registered
        if isinstance(properties, OpaqueProperties):
            self._numbering.require(properties.source)
            assert self._numbering.source
            if (needed := self._numbering.source.tables.version) != self._version:
                raise op.error(f"has properties in an unknown layout, which only format version {needed} can hold")
            return op.attributes, properties.data, True
        if isinstance(properties, DictionaryAttr) and op.name.partition(".")[0] in _DEFINED_ELSEWHERE:
            merged = dict(properties.entries) | op.attributes
            if len(merged) == len(properties.entries) + len(op.attributes):
                return merged, None, False
        if self._version < container.PROPERTIES:
            raise op.error(f"has properties, which need format version {container.PROPERTIES} or later")
        writer = EntryWriter(self._numbering)
        writer.attribute(properties)
        return op.attributes, b"".join(writer.chunks), False

    def _inherent_blob(self, op: Operation, layout: dict[str, bool]) -> bytes:
        writer = EntryWriter(self._numbering)
        for name, is_required in layout.items():
            if is_required:
                writer.attribute(op.get(name, Attribute))
            else:
                writer.optional_attribute(op.attributes.get(name))
        return b"".join(writer.chunks)

    def _write_region(self, output: Output, region: Region, first: int, depth: int) -> None:
        output.unsigned(len(region.blocks))
        if not region.blocks:
            return
        contents = [list(block) for block in region.blocks]
        values: list[Value] = []
        for block, ops in zip(region.blocks, contents):
            values += block.arguments
            values += [result for op in ops for result in op.results]
        self._numbers.update(zip(values, range(first, first + len(values))))
        output.unsigned(len(values))
        blocks = {block: index for index, block in enumerate(region.blocks)}
        for block, ops in zip(region.blocks, contents):
            output.flagged(len(ops), bool(block.arguments))
            if block.arguments:
                self._write_arguments(output, block)
            for op in ops:
                self.write_op(output, op, blocks, first + len(values), depth)

    def _write_arguments(self, output: Output, block: Block) -> None:
        output.unsigned(len(block.arguments))
        is_flagged = self._version >= container.OPTIONAL_ARGUMENT_LOCATIONS
        for argument in block.arguments:
            has_location = not is_flagged or argument.location is not UNKNOWN
            if is_flagged:
                output.flagged(self._numbering.types[argument.type], has_location)
            else:
                output.unsigned(self._numbering.types[argument.type])
            if has_location:
                output.unsigned(self._numbering.attributes[argument.location])
        if self._version >= container.USE_LIST_ORDERS:
            has_orders = any(argument in self._orders for argument in block.arguments)
            output.byte(container.HAS_USE_LIST_ORDERS if has_orders else 0)
            if has_orders:
                write_orders(output, block.arguments, self._orders)
