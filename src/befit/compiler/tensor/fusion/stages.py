"""Deciding which values are stored, and which are computed again wherever they are read.

The block is walked from its end. When an op is reached, all reads of its result are known. It is fused into its readers
if that adds no work to speak of. Otherwise it becomes the root of a new stage.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from befit.compiler.costs import vector_cycles
from befit.compiler.tensor.fusion.reads import Read, Stage, keeps_positions, only_splits
from befit.compiler.tensor.fusion.views import is_byte_range, is_contiguous_slice
from befit.dialects import flow
from befit.dialects.flow import ANCHORS, in_registers
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.elementwise import ELEMENTWISE
from befit.ir import BF16, F16, F32, Attribute, Block, DenseArrayAttr, Operation, Value
from befit.kernels.library import is_library_op
from befit.kernels.views import AFFINE_VIEWS, OVERLAYS
from befit.passes.simplify.matching import is_contiguous, is_generated, made_by, splat_of, typical_size
from befit.passes.simplify.movement import known_starts
from befit.sizes import is_open, symbols_in

CONTROL_FLOW = ("stablehlo.while", "stablehlo.case", "func.call", "flow.ensemble")

_STORED_ANYWAY = ("stablehlo.constant", "stablehlo.dynamic_update_slice")
_DEEPEST = 64
_MOST_INDEX_COST = 6
_MOST_READS = 16
_MOST_PIECES = 8
_LONGEST_EPILOGUE = 8


def prepare_updates(block: Block) -> None:
    """An update that replaces most of its target is cheaper as a new tensor, which any expression may feed."""
    for op in block:
        if op.name == "stablehlo.dynamic_update_slice" and not in_registers(op.result.type):
            hlo, (target, update, *starts) = Hlo.ahead_of(op), op.operands
            known = known_starts(starts, target.shape, update.shape)
            if known is not None and 2 * typical_size(update) >= typical_size(target) and _grows_alike(update, target):
                attributes: dict[str, Attribute] = {"starts": DenseArrayAttr.of(known)}
                op.replace(hlo.create("flow.insert", [target, update], [target.type], attributes).results)
            elif not is_contiguous(update.shape, target.shape):
                stored = [flow.stage(hlo, update) if _may_read(update, target) else update, *starts]
                op.set_operands([flow.stage(hlo, target) if is_generated(target) else target, *stored])


def _grows_alike(update: Value, target: Value) -> bool:
    """If not, the update may at run time be any small share of its target."""
    return symbols_in(*update.shape) >= symbols_in(*target.shape) and (
        not is_open(*update.shape) or is_open(*target.shape)
    )


def _may_read(value: Value, target: Value) -> bool:
    """Whether the expression for `value` might still be loading `target` while that is overwritten."""
    level, seen = {value}, set[Value]()
    for _ in range(_DEEPEST + _MOST_READS):
        seen |= level
        ops = {x.producer for x in level if x.block is value.block and not in_registers(x.type)}
        level = {x for op in ops if op and op.name not in CONTROL_FLOW for x in op.operands} - seen
    return target in seen


class Partition:
    """Sorts the ops of a block. Those in no list, control flow and register ops, stay as they are."""

    def __init__(self, block: Block) -> None:
        self.stages: dict[Operation, Stage] = {}
        """By the op whose place they take."""
        self.library: list[Operation] = []
        self.views: list[Operation] = []
        self.fused: set[Operation] = set()
        self._reads: defaultdict[Value, list[Read]] = defaultdict(list)
        self._stored: set[Value] = set()
        for op in reversed(block):
            self._place(op, is_end=op is block.last)
        for value, reads in self._reads.items():
            for read in reads:
                read.stage.reads.setdefault(value, []).append(read)
        self._lift_slices(block)

    def _place(self, op: Operation, is_end: bool) -> None:
        is_stored = any(result in self._stored for result in op.results)
        reads = self._distinct_reads(op)
        if not is_end and not is_stored and not reads:
            self.fused.add(op)  # dead, and so erased with the fused ops
        elif is_end or op.name in CONTROL_FLOW:
            self._stored.update(op.inputs())
        elif is_library_op(op):
            self.library.append(op)
            self._stored.update(op.operands)
        elif op.name == "stablehlo.constant":
            if splat_of(op.result) is not None and not any(read.is_plain for read in reads):
                self._fuse(op, reads)
        elif _is_register_op(op):
            self._stored.update(op.operands)
        elif op.name == "stablehlo.iota" and any(read.is_plain for read in reads):
            self._keep(op)
        elif is_generated(op.results[0]):
            self._fuse(op, reads)
            if is_stored:
                self._keep(op)
            else:
                self.fused.add(op)
        elif not is_stored and self._can_fuse(op, reads):
            self._fuse(op, reads)
            self.fused.add(op)
        else:
            self._keep(op)

    def _distinct_reads(self, op: Operation) -> list[Read]:
        distinct: dict[tuple[Stage, tuple[Operation, ...]], Read] = {}
        for read in itertools.chain.from_iterable(self._reads.get(result, ()) for result in op.results):
            key = read.stage, read.path
            distinct[key] = max(
                read, distinct.get(key, read), key=lambda read: (read.is_plain, read.is_repeated, read.depth)
            )
        return list(distinct.values())

    def _keep(self, op: Operation) -> None:
        if is_byte_range(op):
            self.views.append(op)
            self._stored.update(op.operands)
            return
        stage = self.stages[op] = Stage(list(op.results))
        if op.name == "stablehlo.dynamic_update_slice":
            self._stored.add(op.operands[0])
        self._enter(op, [Read(stage)])

    def _fuse(self, op: Operation, reads: list[Read]) -> None:
        for result in op.results:
            self._reads.pop(result, None)
        self._enter(op, reads)

    def _enter(self, op: Operation, reads: list[Read]) -> None:
        for stage in dict.fromkeys(read.stage for read in reads):
            stage.ops.append(op)
            if _is_anchor(op):
                stage.anchor = op
        for (number, operand), read in itertools.product(enumerate(op.operands), reads):
            self._reads[operand].append(read.through(op, operand, number))

    def _can_fuse(self, op: Operation, reads: list[Read]) -> bool:
        if len(reads) > _MOST_READS or any(read.depth > _DEEPEST for read in reads):
            return False
        if any(read.index_cost_through(op) > _MOST_INDEX_COST for read in reads):
            return False
        is_plain, is_repeated = any(read.is_plain for read in reads), any(read.is_repeated for read in reads)
        if op.name in AFFINE_VIEWS or op.name == "stablehlo.dynamic_slice":
            return True
        if op.name == "stablehlo.reshape":
            return not is_plain or only_splits(op)
        if op.name in OVERLAYS:
            is_stencil = op.name == "stablehlo.pad" and len({read.stage for read in reads}) == 1
            return not is_plain and len(reads) <= (9 if is_stencil else 2) and len(op.operands) <= _MOST_PIECES
        if not is_plain and _widens_stored_halves(op):
            return True
        if is_repeated or op.name in ("flow.stage", "stablehlo.dynamic_update_slice") or is_byte_range(op):
            return False
        if _is_anchor(op):
            return len(reads) == 1 and not reads[0].path and reads[0].stage.anchor is None
        if (reads[0].path or reads[0].stage.anchor) and _is_epilogue(op):
            return False
        return len(reads) == 1 or (len(reads) == 2 and _is_cheap_to_repeat(op))

    def _lift_slices(self, block: Block) -> None:
        """A contiguous slice of a stored value becomes an operand, so that kernels which differ only there are one."""
        lifted = {op for op in self.fused if is_contiguous_slice(op) and op.operands[0].producer not in self.fused}
        lifted = {op for op in lifted if not is_generated(op.operands[0])}
        for op in block:
            if op in lifted and op.result.users:
                self.fused.remove(op)
                self.views.append(op)
        for stage in self.stages.values():
            if not lifted.isdisjoint(stage.ops):
                slices = [op for op in stage.ops if op in lifted]
                stage.ops = [op for op in stage.ops if op not in lifted]
                used = {operand for op in stage.ops for operand in op.operands}
                stage.reads = {value: reads for value, reads in stage.reads.items() if value in used}
                stage.reads |= {op.result: [Read(stage, (op,), rows=1)] for op in slices}


def _is_anchor(op: Operation) -> bool:
    return op.name in ANCHORS or op.name == "stablehlo.reduce"


def _is_register_op(op: Operation) -> bool:
    is_known = op.name in ELEMENTWISE or (op.name != "stablehlo.gather" and not op.name.startswith("flow."))
    if not (is_known or op.name == "flow.size") or not all(in_registers(x.type) for x in (*op.operands, *op.results)):
        return False
    return not any(is_open(*x.values) for x in op.attributes.values() if isinstance(x, DenseArrayAttr))


def _is_epilogue(op: Operation) -> bool:
    """Whether the op can be done to a product's sums while they are in registers, which is the best place for it."""
    level = {op}
    for _ in range(_LONGEST_EPILOGUE):
        following = (step for step in level if keeps_positions(step) or step.name == "stablehlo.reshape")
        level = {x.producer for step in following for x in step.operands if x.producer and len(x.users) == 1}
        if any(step.name in ("flow.product", "flow.winograd_output") for step in level):
            return True
    return False


def _widens_stored_halves(op: Operation) -> bool:
    """That is part of a load, however often it is repeated, and the wide copy would be twice the bytes."""
    source = op.operands[0] if op.name == "stablehlo.convert" and op.result.element is F32 else None
    while source and (view := made_by(source, "stablehlo.reshape", "stablehlo.slice")):
        source = view.operands[0]
    is_half = source is not None and source.element in (F16, BF16)
    return is_half and bool(source and (not source.producer or made_by(source, *_STORED_ANYWAY)))


def _is_cheap_to_repeat(op: Operation) -> bool:
    """One instruction on one tensor that will be stored anyway, as `x - mean` is."""
    large = {operand for operand in op.operands if operand.shape and not is_generated(operand)}
    is_stored_anyway = all(operand.producer is None or len(operand.users) > 1 for operand in large)
    return keeps_positions(op) and vector_cycles(op) == 1 and len(large) <= 1 and is_stored_anyway
