"""The loader's parts depend on each other in one direction, and its schema is TensorFlow's."""

import ast
import graphlib
import importlib.util
from pathlib import Path

from tensorflow.core.framework import variable_pb2
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2

from torch_tfops import port
from torch_tfops.port.readers import schema

ROOT = Path(port.__file__).parents[2]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in Path(port.__file__).parent.rglob("*.py")
}


def imports(path):
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (
                f"{base}.{a.name}" if f"{base}.{a.name}" in FILES else base for a in node.names
            )


def test_there_is_no_import_cycle():
    graph = {name: set(imports(path)) & FILES.keys() for name, path in FILES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_only_the_readers_see_protobuf_or_tensorflow():
    users = {
        n
        for n, path in FILES.items()
        if any(i.startswith(("google.", "tensor")) for i in imports(path))
    }
    assert users
    assert all(name.startswith("torch_tfops.port.readers") for name in users)


def test_every_declared_field_is_tensorflows():
    pairs = [
        (schema.SavedModel.DESCRIPTOR, saved_model_pb2.SavedModel.DESCRIPTOR),
        (schema.VariableDef.DESCRIPTOR, variable_pb2.VariableDef.DESCRIPTOR),
        (schema.BundleEntry.DESCRIPTOR, tensor_bundle_pb2.BundleEntryProto.DESCRIPTOR),
    ]
    for ours, theirs in pairs:
        for field in ours.fields:
            real = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (
                real.number,
                real.type,
                real.is_repeated,
            )
            if field.message_type and (field.message_type, real.message_type) not in pairs:
                pairs.append((field.message_type, real.message_type))
            if field.enum_type:
                numbers = {value.name: value.number for value in field.enum_type.values}
                assert all(numbers.get(v.name) == v.number for v in real.enum_type.values)
    assert len(pairs) > 40
