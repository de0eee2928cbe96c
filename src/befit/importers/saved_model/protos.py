"""The parts of TensorFlow's protocol buffers that befit reads. Fields that are not declared here are passed over."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from befit.errors import Error

Proto = Any
"""A message of one of the classes below, which exist only at run time."""

# A field is `name=number:type`. `*` makes it repeated, and `|` puts it in the message's oneof, which is called `kind`.
# On the wire a map is a list of entries, so it is declared as one. Enums are declared as the integers they are.
SCHEMA = {
    "SavedModel": "meta_graphs=2:MetaGraphDef*",
    "MetaGraphDef": "graph_def=2:GraphDef object_graph_def=7:SavedObjectGraph",
    # Graphs
    "OpDef": "name=1:string input_arg=2:ArgDef* output_arg=3:ArgDef*",
    "ArgDef": "name=1:string type=3:int32",
    "GraphDef": "node=1:NodeDef* library=2:FunctionDefLibrary",
    "FunctionDefLibrary": "function=1:FunctionDef*",
    "FunctionDef": "signature=1:OpDef node_def=3:NodeDef* ret=4:StringEntry* control_ret=6:StringEntry*",
    "StringEntry": "key=1:string value=2:string",
    "NodeDef": "name=1:string op=2:string input=3:string* attr=5:AttrEntry*",
    "AttrEntry": "key=1:string value=2:AttrValue",
    "AttrValue": """list=1:AttrList| s=2:bytes| i=3:int64| f=4:float| b=5:bool| type=6:int32| shape=7:TensorShapeProto|
        tensor=8:TensorProto| func=10:NameAttrList|""",
    "AttrList": """s=2:bytes* i=3:int64* f=4:float* b=5:bool* type=6:int32* shape=7:TensorShapeProto*
        func=9:NameAttrList*""",
    "NameAttrList": "name=1:string",
    # Tensors
    "TensorShapeProto": "dim=2:Dim* unknown_rank=3:bool",
    "Dim": "size=1:int64",
    "TensorProto": """dtype=1:int32 tensor_shape=2:TensorShapeProto tensor_content=4:bytes float_val=5:float*
        double_val=6:double* int_val=7:int32* scomplex_val=9:float* int64_val=10:int64* bool_val=11:bool*
        dcomplex_val=12:double* half_val=13:int32* uint32_val=16:uint32* uint64_val=17:uint64* float8_val=18:bytes""",
    # Python objects
    "SavedObjectGraph": "nodes=1:SavedObject* concrete_functions=2:ConcreteFunctionEntry*",
    "SavedObject": """children=1:ObjectReference* user_object=4:SavedUserObject| function=6:SavedFunction|
        variable=7:SavedVariable| bare_concrete_function=8:SavedBareConcreteFunction| constant=9:SavedConstant|""",
    "ObjectReference": "node_id=1:int32 local_name=2:string",
    "SavedUserObject": "identifier=1:string",
    "SavedFunction": "concrete_functions=1:string* function_spec=2:FunctionSpec",
    "SavedVariable": "dtype=1:int32 name=6:string",
    "SavedBareConcreteFunction": """concrete_function_name=1:string argument_keywords=2:string*
        allowed_positional_arguments=3:int64""",
    "SavedConstant": "operation=1:string",
    "FunctionSpec": "fullargspec=1:StructuredValue is_method=2:bool",
    "ConcreteFunctionEntry": "key=1:string value=2:SavedConcreteFunction",
    "SavedConcreteFunction": """bound_inputs=2:int32* canonicalized_input_signature=3:StructuredValue
        output_signature=4:StructuredValue""",
    "StructuredValue": """none_value=1:NoneValue| float64_value=11:double| int64_value=12:sint64|
        string_value=13:string| bool_value=14:bool| tensor_spec_value=33:TensorSpecProto|
        type_spec_value=34:TypeSpecProto| bounded_tensor_spec_value=35:TensorSpecProto| list_value=51:ListValue|
        tuple_value=52:ListValue| dict_value=53:DictValue| named_tuple_value=54:NamedTupleValue|""",
    "NoneValue": "",
    "TensorSpecProto": "name=1:string shape=2:TensorShapeProto dtype=3:int32",
    "TypeSpecProto": "type_spec_class_name=3:string",
    "ListValue": "values=1:StructuredValue*",
    "DictValue": "fields=1:PairValue*",
    "NamedTupleValue": "name=1:string values=2:PairValue*",
    "PairValue": "key=1:string value=2:StructuredValue",
    # Checkpoints
    "BundleHeaderProto": "num_shards=1:int32 endianness=2:int32",
    "BundleEntryProto": """dtype=1:int32 shape=2:TensorShapeProto shard_id=3:int32 offset=4:int64 size=5:int64
        crc32c=6:fixed32 slices=7:TensorSliceProto*""",
    "TensorSliceProto": "extent=1:Extent*",
    "Extent": "start=1:int64 length=2:int64|",
    "TrackableObjectGraph": "nodes=1:TrackableObject*",
    "TrackableObject": "attributes=2:SerializedTensor*",
    "SerializedTensor": "name=1:string checkpoint_key=3:string",
}


@functools.cache
def _pool() -> Any:
    field_kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="saved_model.proto", syntax="proto3")
    for message_name, declarations in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        if "|" in declarations:
            message.oneof_decl.add(name="kind")
        for declaration in declarations.split():
            name, number, type = declaration.rstrip("*|").replace("=", ":").split(":")
            field = message.field.add(name=name, number=int(number))
            field.label = field_kinds.LABEL_REPEATED if declaration.endswith("*") else field_kinds.LABEL_OPTIONAL
            if declaration.endswith("|"):
                field.oneof_index = 0
            if type in SCHEMA:
                field.type, field.type_name = field_kinds.TYPE_MESSAGE, f".{type}"
            else:
                field.type = field_kinds.Type.Value(f"TYPE_{type.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def parse(message_name: str, data: bytes | memoryview, source: object) -> Proto:
    """`source` is the file to blame."""
    try:
        return message_factory.GetMessageClass(_pool().FindMessageTypeByName(message_name)).FromString(bytes(data))
    except DecodeError:
        raise Error(f"{source}: is damaged: it does not hold a valid {message_name}") from None


def as_dict(entries: Proto) -> dict[str, Proto]:
    return {entry.key: entry.value for entry in entries}
