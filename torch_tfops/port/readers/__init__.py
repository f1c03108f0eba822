"""Files in, `Program` out. Nothing outside this folder sees protobuf."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from ..ir import Graph, Op, Program, Value
from ..ir.program import Given
from . import files, saved_model
from .graph_def import read_graph
from .output_names import OutputNames
from .saved_functions import add_signatures
from .schema import SavedModel


def read(
    path: Path, known_ops: Collection[str], output_names: Callable[[str], Sequence[str]]
) -> Program:
    """``known_ops`` have converters, which may give the order of their outputs."""
    message, file = files.read(path)
    meta = saved_model.choose_graph(message) if type(message) is SavedModel else None

    def read_ops() -> tuple[Graph, saved_model.Saved | None]:
        graph_def = meta.graph_def if meta else message
        definitions = [function.signature for function in graph_def.library.function]
        definitions += meta.meta_info_def.stripped_op_list.op if meta else []
        graph = read_graph(graph_def, OutputNames(output_names, definitions))
        return graph, saved_model.Saved(meta, graph, file.parent) if meta else None

    graph, saved = read_ops()
    if saved and not saved_model.signatures_of(meta) and add_signatures(meta, saved.node_of_object):
        graph, saved = read_ops()

    def load_variables(wanted: list[Op]) -> dict[Op, Any]:
        from . import tensorflow_loader

        if not wanted or not saved:
            return {}
        return tensorflow_loader.load_variables(meta, graph, saved, wanted, known_ops)

    def reference(
        order: Sequence[Op], given: Given, wanted: Sequence[Value]
    ) -> dict[Value, Tensor]:
        try:
            from . import tensorflow_run
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("compare needs TensorFlow: pip install tensorflow") from error
        return tensorflow_run.run(order, given, wanted, load_variables)

    if not saved:
        return Program(graph, reference)
    return Program(graph, reference, saved_model.signatures_of(meta), saved.variables)
