"""Finding the nodes that an op stands for: those of a function of the model's, or of the standard's."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs

Opsets = Mapping[str, int]


def domain_of(item: NodeProto | onnx.OperatorSetIdProto | FunctionProto) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in owner.opset_import}


def subgraphs(node: NodeProto) -> Iterator[AttributeProto]:
    return (attribute for attribute in node.attribute if attribute.type == AttributeProto.GRAPH)


def all_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in subgraphs(node):
            yield from all_nodes(attribute.g.node)


def _schema(node: NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    key = node.op_type, opsets.get(domain_of(node), 1), domain_of(node)
    return defs.get_schema(*key) if defs.has(*key) else None


def result_types(node: NodeProto, opsets: Opsets, types: Mapping[str, TypeProto]) -> dict[str, TypeProto]:
    """As far as the standard's inference gets."""
    if schema := _schema(node, opsets):
        given = {name: types[name] for name in node.input if name in types}
        imports = [onnx.helper.make_opsetid(*each) for each in opsets.items()]
        with contextlib.suppress(
            onnx.shape_inference.InferenceError, onnx.checker.ValidationError, KeyError, ValueError
        ):
            return onnx.shape_inference.infer_node_outputs(schema, node, given, opset_imports=imports)
    return {}


def standard_function(node: NodeProto, opsets: Opsets, types: Mapping[str, TypeProto]) -> FunctionProto | None:
    """Some bodies depend on the node's attributes, and on the types of its inputs."""
    if not (schema := _schema(node, opsets)):
        return None
    fixed, varying = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not fixed and not varying:
        return None
    version = max((x for x in (*fixed, *varying) if x <= opsets[domain_of(node)]), default=min(*fixed, *varying, 999))
    if version in fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        given = [types.get(name, TypeProto()).SerializeToString() for name in node.input]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), given)  # type: ignore[attr-defined]
    function = FunctionProto.FromString(body)
    function.attribute_proto.extend(x.default_value for x in schema.attributes.values() if x.default_value.type)
    return function if function.node else None


def bound_nodes(function: FunctionProto, call: NodeProto) -> Sequence[NodeProto]:
    """A copy of its nodes, with the call's attributes in the place of references to them."""
    values = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    copy = FunctionProto(node=function.node)
    for node in list(all_nodes(copy.node)):
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            if (name := attribute.name) and attribute.ref_attr_name in values:
                attribute.CopyFrom(values[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return copy.node
