"""From a host function to a call plan.

The host program moves arrays between lists, variables and one launch of native code, the same way on every call.
So it is run once, on the signature's leaves in place of arrays, and the plan says where each of them went.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from befit.errors import Error
from befit.formats.bef.reader import BefFile, Function, Kernel
from befit.runtime.signature import Signature
from befit.runtime.trees import Constant, Container, Leaf, Tree


@dataclass
class Plan:
    signature: Signature
    entry: str = ""
    arena_size: int = 0
    has_loops: bool = False
    slots: dict[Leaf, int] = field(default_factory=dict)
    """The position of each array among the launch's operands and then its results."""
    reads: dict[str, Leaf] = field(default_factory=dict)
    writes: dict[str, Leaf] = field(default_factory=dict)

    @property
    def has_variables(self) -> bool:
        return bool(self.reads or self.writes)


def plan_of(host: BefFile, signature: Signature, variables: Mapping[str, Leaf]) -> Plan:
    for function in host.functions:
        if function.name == signature.name:
            return _Planner(host, signature, variables).run(function)
    raise Error(f"{host.name} is damaged: its host program lacks '{signature.name}'")


class _Planner:
    """A list is a sequence or a mapping by position, and a result of the launch is its slot."""

    def __init__(self, host: BefFile, signature: Signature, variables: Mapping[str, Leaf]) -> None:
        self._host, self._variables = host, variables
        self._plan = Plan(signature)

    def run(self, function: Function) -> Plan:
        body, signature = self._host.body(function), self._plan.signature
        registers: list[Any] = _crossing(signature.parameters.children)
        for kernel in body.kernels:
            registers += self._step(kernel, [registers[number] for number in kernel.operands])
        results = signature.result.children if isinstance(signature.result, Container) else [signature.result]
        for tree, number in zip(_crossing(results), body.results, strict=True):
            self._place(tree, registers[number])
        return self._plan

    def _step(self, kernel: Kernel, operands: list[Any]) -> list[Any]:
        plan = self._plan
        attributes: list[Any] = [self._host.attribute(offset).value for offset in kernel.attributes]
        match kernel.name, attributes:
            case "befit.list.get", [index]:
                return [operands[0].children[index]]
            case "befit.list.make", [positions]:
                return [dict(zip(positions, operands))]
            case "befit.variable.load", [name]:
                return [plan.reads.setdefault(name, self._new_leaf(name))]
            case "befit.variable.store", [name]:
                plan.writes[name] = self._new_leaf(name)
                self._place(plan.writes[name], operands[0])
                return []
            case "befit.launch", [arena_size, entry, has_loops] if not plan.entry:
                plan.entry, plan.arena_size, plan.has_loops = entry.nested[-1], arena_size, has_loops
                plan.slots |= {leaf: slot for slot, leaf in enumerate(operands)}
                return list(range(len(operands), len(operands) + len(kernel.results)))
        raise Error(f"{self._host.place(kernel.location)}: a compiled model cannot use the kernel '{kernel.name}' here")

    def _new_leaf(self, variable: str) -> Leaf:
        return Leaf(self._variables[variable].dtype, self._variables[variable].dims)

    def _place(self, tree: Tree, value: Any) -> None:
        if isinstance(tree, Leaf):
            self._plan.slots[tree] = value
        elif isinstance(tree, Container):
            for position, item in value.items():
                self._place(tree.children[position], item)


def _crossing(trees: Sequence[Tree]) -> list[Tree]:
    return [tree for tree in trees if not isinstance(tree, Constant)]
