"""Ops that give as many results as they find."""

from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.indexing import take
from befit.importers.graphs.shared.searches import suppress, true_positions, unique
from befit.importers.graphs.table import Rules
from befit.ir import Value

RULES = Rules()


RULES.op("Where")(true_positions)


RULES.op("Unique", "UniqueWithCounts")(unique)


@RULES.op("NonMaxSuppressionV3", "NonMaxSuppressionV4")
def _non_max_suppression(
    b: Lowering,
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    least: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    chosen, count = suppress(b, boxes, scores, most, overlap, least)
    length = b.integer(most if pad_to_max_output_size else count)
    return [b.pad(chosen, 0, [0], [length - chosen.shape[0]]), count]


@RULES.op("NonMaxSuppressionV5")
def _with_scores(
    b: Lowering, boxes: Value, scores: Value, *limits: Value, pad_to_max_output_size: bool = False
) -> list[Value]:
    if not b.is_known(limits[-1]) or b.array(limits[-1]) > 0:
        raise b.error("is a soft non-maximum suppression, which is not supported")
    chosen, count = _non_max_suppression(b, boxes, scores, *limits[:-1], pad_to_max_output_size=pad_to_max_output_size)
    return [chosen, b.select(b.compare("LT", b.iota(chosen.shape, 0), count), take(b, scores, chosen, 0), 0), count]
