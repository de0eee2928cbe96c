"""The result types of StableHLO ops, and the specification's constraints on their operands and attributes.

One rule for each op serves the builder, the verifier and shape refinement. A rule reads the declared result only for
what the operands leave open, such as the shape of a reshape or the element of a product. Dynamic dimensions agree
with any size.
"""

from collections.abc import Sequence

from befit.dialects.stablehlo.inference import chlo, elementwise, indexing, linear, movement, regions
from befit.dialects.stablehlo.inference.constraints import Rule, compatible, listing
from befit.ir import Operation, TensorType, Type, UnrankedTensorType
from befit.sizes import current_facts

RULES: dict[str, Rule] = {
    f"stablehlo.{name}": rule
    for module in (elementwise, indexing, linear, movement, regions)
    for name, rule in module.RULES.items()
} | {f"chlo.{name}": rule for name, rule in chlo.RULES.items()}


def infer_types(op: Operation) -> Sequence[Type]:
    """The result types. Raises at the op if it is malformed; an op without a rule keeps the types it declares."""
    rule = RULES.get(op.name)
    if rule is None or any(isinstance(value.type, UnrankedTensorType) for value in (*op.operands, *op.results)):
        return [result.type for result in op.results]
    inferred, facts = rule(op), current_facts()
    types = [inferred] if isinstance(inferred, Type) else inferred
    if facts.same:
        return [x.replace(shape=facts.shape(x.shape)) if isinstance(x, TensorType) else x for x in types]
    return types


def verify_types(op: Operation) -> None:
    """Check an op that has the right number of operands and regions against the specification."""
    declared, inferred = [result.type for result in op.results], infer_types(op)
    if len(declared) != len(inferred) or not all(map(compatible, declared, inferred)):
        raise op.error(f"declares the result {listing(declared)}, but its operands give {listing(inferred)}")
