"""Files in, `Program` out. Nothing outside this folder sees protobuf, HDF5 or flatbuffers."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from .._errors import PortError
from ..ir import Graph, Op, Program, Value
from ..ir.program import Given
from . import archives, files, keras, lite, locate, pipelines, saved_model
from .graph_def import read_graph
from .output_names import OutputNames
from .saved_functions import add_signatures
from .schema import GraphDef, MetaGraphDef, SavedModel


def read(
    path: Path,
    known_ops: Collection[str],
    output_names: Callable[[str], Sequence[str]],
    custom_layers: Mapping[str, Any],
) -> Program:
    """``known_ops`` have converters, which may give the order of their outputs."""

    def read_model(location: locate.Location) -> Program:
        if keras.is_model(location.graph):
            return keras.read(location.graph, custom_layers)
        if custom_layers:
            raise PortError(f"custom_layers is for Keras files, and {path} is not one")
        if lite.is_lite(location.graph):
            return lite.read(location.graph)
        return _read_graph(location, known_ops, output_names)

    if lite.is_lite(path) or not archives.is_archive(path):
        return read_model(locate.locate(path))
    temporary = tempfile.mkdtemp(prefix="torch_tfops-")
    folder = Path(temporary, path.name)
    try:
        program = read_model(locate.in_archive(path, folder, _unpacked(path, folder)))
    except BaseException as error:
        shutil.rmtree(temporary, ignore_errors=True)
        if type(error) is PortError:
            error.args = (str(error).replace(str(folder), str(path)),)
        raise
    # Variables are read only when they are needed, and again for `compare`.
    remove = weakref.finalize(program, shutil.rmtree, temporary, ignore_errors=True)
    if not program.layers and not (program.variables and program.variables.by_node):
        remove()
    return program


def _unpacked(archive: Path, folder: Path) -> list[Path]:
    """A .keras file is an archive too, so one of those inside is unpacked in turn."""
    members = archives.unpack(archive, folder)
    inner = [m for m in members if m.suffix.lower() == ".keras" and archives.is_archive(m)]
    if len(inner) != 1:
        return members
    members.remove(inner[0])
    packed = inner[0].rename(folder.parent / f"{folder.name}.keras")
    return members + archives.unpack(packed, inner[0])


def _prefix(message: Any, location: locate.Location) -> Path:
    if type(message) is MetaGraphDef and locate.has_variables(message.graph_def):
        return location.variables or locate.variables_beside(location.graph)
    return location.graph.parent / "variables" / "variables"


def _read_graph(
    location: locate.Location,
    known_ops: Collection[str],
    output_names: Callable[[str], Sequence[str]],
) -> Program:
    message = files.read(location.graph)
    meta: Any = None
    if type(message) is not GraphDef:
        meta = saved_model.choose_graph(message) if type(message) is SavedModel else message

    def read_ops() -> tuple[Graph, saved_model.Saved | None]:
        graph_def = meta.graph_def if meta else message
        definitions = [function.signature for function in graph_def.library.function]
        definitions += meta.meta_info_def.stripped_op_list.op if meta else []
        graph = read_graph(graph_def, OutputNames(output_names, definitions))
        pipelines.replace_with_placeholders(graph)
        return graph, saved_model.Saved(meta, graph, _prefix(message, location)) if meta else None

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
    signatures = saved_model.signatures_of(meta)
    return Program(graph, reference, signatures, saved.variables, is_checkpoint=meta is message)
