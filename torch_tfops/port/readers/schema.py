"""The fields of TensorFlow's messages that the readers use, declared in a pool of our own.

protobuf keeps the other fields of a binary file as they are, so TensorFlow can read it back.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

TYPE_NAMES = """
    invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32
    bfloat16 qint16 quint16 uint16 complex128 half resource variant uint32 uint64 float8_e5m2
    float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2
    float4_e2m1fn
""".split()  # noqa: SIM905
REFERENCE = 100  # Added to a type's number for one of TF1's variables.

# Each field is name=number:type. [T] is repeated, {T} is a map from strings, and at most one of a
# message's fields with a ? is set.
_MESSAGES = {
    "GraphDef": "node=1:[NodeDef] library=2:FunctionDefLibrary version=3:int32 versions=4:Versions",
    "Versions": "producer=1:int32 min_consumer=2:int32 bad_consumers=3:[int32]",
    "NodeDef": "name=1:string op=2:string input=3:[string] device=4:string attr=5:{AttrValue}",
    "AttrValue": """
        list=1:AttrList? s=2:bytes? i=3:int64? f=4:float? b=5:bool? type=6:DataType? shape=7:Shape?
        tensor=8:Tensor? placeholder=9:string? func=10:Func?
    """,
    "AttrList": """
        s=2:[bytes] i=3:[int64] f=4:[float] b=5:[bool] type=6:[DataType] shape=7:[Shape]
        tensor=8:[Tensor] func=9:[Func]
    """,
    "Func": "name=1:string attr=2:{AttrValue}",
    "Tensor": """
        dtype=1:DataType tensor_shape=2:Shape version_number=3:int32 tensor_content=4:bytes
        float_val=5:[float] double_val=6:[double] int_val=7:[int32] string_val=8:[bytes]
        scomplex_val=9:[float] int64_val=10:[int64] bool_val=11:[bool] dcomplex_val=12:[double]
        half_val=13:[int32] uint32_val=16:[uint32] uint64_val=17:[uint64]
    """,
    "Shape": "dim=2:[Dim] unknown_rank=3:bool",
    "Dim": "size=1:int64 name=2:string",
    "FunctionDefLibrary": "function=1:[FunctionDef] gradient=2:[GradientDef]",
    "GradientDef": "function_name=1:string gradient_func=2:string",
    "FunctionDef": """
        signature=1:OpDef node_def=3:[NodeDef] ret=4:{string} attr=5:{AttrValue}
        control_ret=6:{string}
    """,
    "OpDef": """
        name=1:string input_arg=2:[ArgDef] output_arg=3:[ArgDef] is_stateful=17:bool
        control_output=20:[string]
    """,
    "ArgDef": """
        name=1:string type=3:DataType type_attr=4:string number_attr=5:string
        type_list_attr=6:string
    """,
    "SavedModel": "saved_model_schema_version=1:int64 meta_graphs=2:[MetaGraphDef]",
    "MetaGraphDef": """
        meta_info_def=1:MetaInfo graph_def=2:GraphDef saver_def=3:SaverDef
        collection_def=4:{CollectionDef} signature_def=5:{SignatureDef} object_graph_def=7:Objects
    """,
    "MetaInfo": "stripped_op_list=2:OpList tags=4:[string]",
    "OpList": "op=1:[OpDef]",
    "SaverDef": "filename_tensor_name=1:string restore_op_name=3:string",
    "CollectionDef": "node_list=1:NodeList? bytes_list=2:BytesList?",
    "NodeList": "value=1:[string]",
    "BytesList": "value=1:[bytes]",
    "SignatureDef": "inputs=1:{TensorInfo} outputs=2:{TensorInfo}",
    "TensorInfo": "name=1:string",
    "VariableDef": "variable_name=1:string save_slice_info_def=4:SliceInfo",
    "SliceInfo": "full_name=1:string var_offset=3:[int64] var_shape=4:[int64]",
    "Objects": "nodes=1:[Object] concrete_functions=2:{Trace}",
    "Object": """
        children=1:[Child] function=6:SavedFunction? variable=7:SavedVariable?
        constant=9:SavedConstant?
    """,
    "Child": "node_id=1:int32 local_name=2:string",
    "SavedFunction": "concrete_functions=1:[string] function_spec=2:FunctionSpec",
    "SavedVariable": "trainable=3:bool name=6:string",
    "SavedConstant": "operation=1:string",
    "FunctionSpec": "fullargspec=1:Structure is_method=2:bool",
    "Trace": """
        bound_inputs=2:[int32] canonicalized_input_signature=3:Structure
        output_signature=4:Structure
    """,
    "Structure": """
        float64_value=11:double? int64_value=12:sint64? string_value=13:string? bool_value=14:bool?
        tensor_spec_value=33:TensorSpec? list_value=51:Items? tuple_value=52:Items?
        dict_value=53:Dict? named_tuple_value=54:NamedTuple?
    """,
    "TensorSpec": "name=1:string shape=2:Shape dtype=3:DataType",
    "Items": "values=1:[Structure]",
    "Dict": "fields=1:{Structure}",
    "NamedTuple": "name=1:string values=2:[Pair]",
    "Pair": "key=1:string value=2:Structure",
    "BundleHeaderProto": "num_shards=1:int32 endianness=2:int32",
    "BundleEntryProto": """
        dtype=1:DataType shape=2:Shape shard_id=3:int32 offset=4:int64 size=5:int64
        crc32c=6:fixed32 slices=7:[Slice]
    """,
    "CheckpointState": "model_checkpoint_path=1:string",
    "SavedSlices": "meta=1:SavedTensors data=2:SavedSlice",
    "SavedTensors": "tensor=1:[SavedTensor]",
    "SavedTensor": "name=1:string shape=2:Shape type=3:DataType",
    "SavedSlice": "name=1:string slice=2:Slice data=3:Tensor",
    "Slice": "extent=1:[Extent]",
    "Extent": "start=1:int64 length=2:int64?",
}

_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: Any, name: str, number: int, kind: str) -> None:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if kind.endswith("?"):
        if not message.oneof_decl:
            message.oneof_decl.add(name="which")
        field.oneof_index = 0
    elif kind[0] in "[{":
        field.label = _Field.LABEL_REPEATED
    element = kind.strip("[]{}?")
    if kind[0] == "{":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, element)
        element = entry.name
    if element.islower():
        field.type = _Field.Type.Value(f"TYPE_{element.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if element == "DataType" else _Field.TYPE_MESSAGE
        field.type_name = element


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="port.proto", package="port", syntax="proto3")
    types = file.enum_type.add(name="DataType")
    for number, name in enumerate(TYPE_NAMES):
        types.value.add(name=f"DT_{name.upper()}", number=number)
        types.value.add(name=f"DT_{name.upper()}_REF", number=number + REFERENCE)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for declared in fields.split():
            field, field_number, kind = declared.replace("=", ":").split(":")
            _add_field(message, field, int(field_number), kind)
    pool = descriptor_pool.DescriptorPool()
    return pool.AddSerializedFile(file.SerializeToString()).message_types_by_name


_DECLARED = _declare()
GraphDef: Any = message_factory.GetMessageClass(_DECLARED["GraphDef"])
SavedModel: Any = message_factory.GetMessageClass(_DECLARED["SavedModel"])
VariableDef: Any = message_factory.GetMessageClass(_DECLARED["VariableDef"])
BundleHeader: Any = message_factory.GetMessageClass(_DECLARED["BundleHeaderProto"])
BundleEntry: Any = message_factory.GetMessageClass(_DECLARED["BundleEntryProto"])
MetaGraphDef: Any = message_factory.GetMessageClass(_DECLARED["MetaGraphDef"])
CheckpointState: Any = message_factory.GetMessageClass(_DECLARED["CheckpointState"])
SavedSlices: Any = message_factory.GetMessageClass(_DECLARED["SavedSlices"])
