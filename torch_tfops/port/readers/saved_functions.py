"""Gives a TF2 SavedModel that has no signatures one for each of its object's functions."""

from collections.abc import Iterator, Mapping
from typing import Any


def add_signatures(meta: Any, variable_nodes: Mapping[int, str]) -> bool:
    """Adds a call of each function to the graph, and tells whether there was any.

    ``variable_nodes`` names the node of each variable, by its number in the object graph.
    """
    objects = meta.object_graph_def
    functions = {f.signature.name: f.signature for f in meta.graph_def.library.function}
    captured = dict(variable_nodes)
    captured |= {
        i: o.constant.operation for i, o in enumerate(objects.nodes) if o.constant.operation
    }
    taken = {node.name for node in meta.graph_def.node}
    added = False
    for name, trace in _traces(objects):
        saved = objects.concrete_functions[trace]
        if trace in functions and all(index in captured for index in saved.bound_inputs):
            call = f"{name.strip('_')}_call"
            while any(node.startswith(call) for node in taken):
                call += "_"
            taken.add(call)
            weights = [captured[index] for index in saved.bound_inputs]
            _add_call(meta, name, call, functions[trace], weights, saved.output_signature)
            added = True
    return added


def _traces(objects: Any) -> Iterator[tuple[str, str]]:
    """A signature's name and a function's, for each way in which a function was traced."""
    for child in objects.nodes[0].children if objects.nodes else ():
        name = child.local_name
        # Keras adds functions for its own loader.
        is_internal = name in ("_default_save_signature", "call_and_return_all_conditional_losses")
        if is_internal or not 0 <= child.node_id < len(objects.nodes):
            continue
        function = objects.nodes[child.node_id].function
        arguments = _argument_names(function.function_spec)
        traces: dict[bytes, str] = {}
        for trace in function.concrete_functions:
            given = objects.concrete_functions[trace].canonicalized_input_signature
            if not _is_training(given, arguments):
                traces.setdefault(_without_names(given), trace)
        for index, trace in enumerate(traces.values()):
            numbered = f"{name}{index}" if name.endswith("_") else f"{name}_{index}"
            only = "serving_default" if name == "__call__" else name
            yield only if len(traces) == 1 else numbered, trace


def _argument_names(spec: Any) -> list[str]:
    fields = spec.fullargspec.named_tuple_value.values
    names = [item.string_value for f in fields if f.key == "args" for item in _items(f.value)]
    return names[int(spec.is_method) :]


def _items(structure: Any) -> list[Any]:
    named = structure.dict_value.fields
    listed = [*structure.list_value.values, *structure.tuple_value.values]
    return [*listed, *(named[key] for key in sorted(named))]


def _is_training(given: Any, names: list[str]) -> bool:
    positional, keywords = (*_items(given), given, given)[:2]
    values = dict(zip(names, _items(positional), strict=False)) | dict(keywords.dict_value.fields)
    return "training" in values and bool(values["training"].bool_value)


def _without_names(given: Any) -> bytes:
    """Keras traces a model twice, with nothing changed but its input's name."""
    parts = [unnamed := type(given).FromString(given.SerializeToString())]
    for part in parts:
        parts += _items(part)
        if part.HasField("tensor_spec_value"):
            part.tensor_spec_value.name = ""
    return bytes(unnamed.SerializeToString(deterministic=True))


def _add_call(
    meta: Any, name: str, call: str, function: Any, weights: list[str], results: Any
) -> None:
    signature, nodes = meta.signature_def[name], meta.graph_def.node
    inputs = []
    for argument in function.input_arg[: len(function.input_arg) - len(weights)]:
        placeholder = nodes.add(name=f"{call}_{argument.name}", op="Placeholder")
        placeholder.attr["dtype"].type = argument.type
        signature.inputs[argument.name].name = placeholder.name
        inputs.append(placeholder.name)
    node = nodes.add(name=call, op="StatefulPartitionedCall", input=[*inputs, *weights])
    node.attr["f"].func.name = function.name
    keys, count = sorted(results.dict_value.fields), len(function.output_arg)
    if len(keys) != count or not all(v.HasField("tensor_spec_value") for v in _items(results)):
        keys = [f"output_{index}" for index in range(count)]
    for index, key in enumerate(keys):
        signature.outputs[key].name = f"{call}:{index}"
