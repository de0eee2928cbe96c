"""A model's library of graph functions, translated node for node into functions of the `tf` dialect."""

from collections.abc import Iterable

from befit import limits
from befit.dialects import func, graph, tf
from befit.errors import Error
from befit.importers.saved_model import jax2tf, values
from befit.importers.saved_model.protos import Proto, as_dict
from befit.ir import (
    UNIT,
    Builder,
    DenseElementsAttr,
    Module,
    NameLocation,
    Operation,
    SymbolRefAttr,
    Value,
)

# Ops that only report. Their text is not computed, so that a model which prints or asserts needs no string ops.
_OPERANDS_KEPT = {"Assert": 1, "PrintV2": 0}

_READS_VARIABLE = {
    "tf.ReadVariableOp", "tf.ResourceGather", "tf.ResourceGatherNd", "tf.VariableShape", "tf.VarIsInitializedOp",
    "tf.DisableCopyOnRead",
}  # fmt: skip
_FORWARDS_OPERANDS = {"tf.Identity", "tf.IdentityN", "tf.While", "tf.StatelessWhile"}


class Library:
    """Adds each function to `module` when it is first asked for, after those that it calls."""

    def __init__(self, meta_graph: Proto, module: Module) -> None:
        self._module = module
        self._definitions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
        self._functions: dict[str, Operation] = {}
        self._assigned: dict[str, set[int]] = {}
        self._open: list[str] = []

    def function(self, name: str) -> Operation:
        if name not in self._functions:
            if name not in self._definitions:
                raise Error(f"the function '{name}' is called, but not defined")
            if name in self._open:
                raise Error(f"the function '{name}' is recursive, which is not supported")
            if len(self._open) >= limits.GRAPH_CALL_DEPTH:
                raise Error(f"functions call one another more than {limits.GRAPH_CALL_DEPTH} deep")
            self._open.append(name)
            definition = self._definitions[name]
            function = self._functions[name] = self._module.body.append(self._translate(definition))
            declared = zip(function.body.arguments, definition.signature.input_arg)
            handles = [value for value, argument in declared if values.element_type(argument.type) is tf.RESOURCE]
            self._assigned[name] = {handle.index for handle in handles if self._is_assigned(handle)}
            self._open.pop()
        return self._functions[name]

    def assigned_arguments(self, name: str) -> set[int]:
        """Which of a function's arguments are variables that it may change."""
        self.function(name)
        return self._assigned[name]

    def _is_assigned(self, argument: Value) -> bool:
        pending = [argument]
        while pending:
            handle = pending.pop()
            for op in handle.users:
                for position in (index for index, operand in enumerate(op.operands) if operand is handle):
                    if op.name in _FORWARDS_OPERANDS:
                        pending += op.results[position : position + 1]
                    if self._assigns(op, position):
                        return True
        return False

    def _assigns(self, op: Operation, position: int) -> bool:
        if not (callees := [callee.root for callee in graph.callees(op.attributes)]):
            return op.name not in _READS_VARIABLE | _FORWARDS_OPERANDS | {"func.return"}
        # A callee gets the op's last operands: a condition or an index comes before them.
        skipped = {name: len(op.operands) - len(self._functions[name].body.arguments) for name in callees}
        return any(position - skipped[name] in self._assigned[name] for name in callees)

    def _translate(self, definition: Proto) -> Operation:
        signature = definition.signature
        inputs = [tf.VALUE] * len(signature.input_arg)
        function = func.create(signature.name, inputs, private=True, location=NameLocation(signature.name))
        function.attributes[tf.GRAPH] = UNIT
        known: dict[str, Value] = dict(
            zip((argument.name for argument in signature.input_arg), function.body.arguments)
        )

        def tensor(reference: str) -> Value:
            if reference not in known:
                raise Error(f"the function '{signature.name}' uses '{reference}', which it does not define")
            return known[reference]

        returned = as_dict(definition.ret)
        results = [returned.get(output.name, output.name) for output in signature.output_arg]
        nodes = _needed_nodes(definition, results)
        used: dict[str, list[str]] = {}
        for reference in [*results, *(reference for node in nodes for reference in _data_inputs(node))]:
            if reference not in known:
                used.setdefault(reference.partition(":")[0], []).append(reference)
        for node in nodes:
            positions = {reference: self._position(node, reference) for reference in used.get(node.name, ())}
            op = self._operation(node, map(tensor, _data_inputs(node)), max(positions.values(), default=-1) + 1)
            function.body.append(op)
            known |= {reference: op.results[position] for reference, position in positions.items()}
        func.return_(Builder(function.body, location=function.location), map(tensor, results))
        func.retype(function)
        return function

    def _position(self, node: Proto, reference: str) -> int:
        """Which of a node's results `node:output:index` is. An op's only output may be a list of any length."""
        _, output, index = (*reference.split(":"), "", "")[:3]
        names = tf.OUTPUTS.get(node.op, "").split()
        if node.op in self._definitions:
            names = [argument.name for argument in self._definitions[node.op].signature.output_arg]
        if not index.isdecimal() or int(index[:20]) >= limits.GRAPH_NODE_OUTPUTS or (names and output not in names):
            raise Error(f"the node '{node.name}' has no output '{reference}'")
        return int(index) + (names.index(output) if names else 0)

    def _operation(self, node: Proto, operands: Iterable[Value], result_count: int) -> Operation:
        name, location = node.op, NameLocation(node.name)
        converted = {key: values.attribute(value) for key, value in as_dict(node.attr).items() if key[:1] != "_"}
        attributes = {key: attribute for key, attribute in sorted(converted.items()) if attribute is not None}
        if name in self._definitions:
            name, attributes = "PartitionedCall", {"f": SymbolRefAttr(name)}
        if name == "Const" and isinstance(value := attributes.get("value"), DenseElementsAttr) and result_count <= 1:
            return Operation("stablehlo.constant", [], [value.type], {"value": value}, location=location)
        for callee in graph.callees(attributes):
            self.function(callee.root)
        op = Operation(f"tf.{name}", operands, [tf.VALUE] * result_count, attributes, location=location)
        if name == "XlaCallModule":
            jax2tf.prepare_module(op)
        return op


def _data_inputs(node: Proto) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")][: _OPERANDS_KEPT.get(node.op)]


def _needed_nodes(definition: Proto, results: list[str]) -> list[Proto]:
    """The nodes that the results and effects depend on, each after its inputs, be they data or control."""
    nodes = {node.name: node for node in definition.node_def}

    def sources(references: list[str]) -> list[str]:
        return [name for reference in references if (name := reference.lstrip("^").partition(":")[0]) in nodes]

    needs: dict[str, list[str]] = {}
    pending = sources([*results, *sorted(entry.value for entry in definition.control_ret)])
    while pending:
        if (name := pending.pop()) not in needs:
            controls = [reference for reference in nodes[name].input if reference.startswith("^")]
            needs[name] = sources([*_data_inputs(nodes[name]), *controls])
            pending += needs[name]
    # Depth first from the top, which keeps the order that the model's author wrote wherever that order is possible.
    placed: dict[str, Proto] = {}
    entered: set[str] = set()
    pending = [name for name in reversed(nodes) if name in needs]
    while pending:
        name = pending[-1]
        if not (waiting := [source for source in needs[name] if source not in placed]):
            placed[pending.pop()] = nodes[name]
        elif name in entered:
            raise Error(f"the node '{name}' depends on itself, as in TensorFlow 1's loops, which are not supported")
        else:
            entered.add(name)
            pending += reversed(waiting)
    return list(placed.values())
