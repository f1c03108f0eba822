"""`load`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._arguments import flag, real
from .._layout import parse_data_format
from ._build import Conversion
from ._cuts import suggest_cuts
from ._errors import UnsupportedError
from ._layer_names import layer_finder
from ._model import Model
from ._opened import Names, OpenedModel, PathLike, as_list
from .weights import plan_slots

CustomLayers: TypeAlias = Mapping[str, Callable[..., Any]] | None


def load(
    path: PathLike,
    inputs: Names = None,
    outputs: Names = None,
    *,
    signature: str | None = None,
    trainable: Names = None,
    frozen: Names = None,
    train_batch_norm: bool = False,
    batch_norm_momentum: float = 0.99,
    data_format: str = "NHWC",
    custom_layers: CustomLayers = None,
) -> Model:
    """Load a TensorFlow model as an ``nn.Module``, on the CPU and in evaluation mode.

    Args:
        path: A frozen GraphDef, a SavedModel, a checkpoint, a Keras or a Lite file, or an archive.
        inputs: The tensors that the module takes, as ``"node"``, ``"node:1"`` or a signature's key.
            A layer's or a scope's name stands for its output. The default is the placeholders that
            the outputs need.
        outputs: Those that it returns: one tensor, or else a tuple in this order. The default is
            the signature's outputs, or the tensors that nothing uses.
        signature: Which of a SavedModel's signatures to load, if not the default one.
        trainable: Constants or variables to make Parameters too, by name, scope or ``*`` pattern.
            Moving statistics and scalars such as epsilons need their exact names.
        frozen: Those to make buffers. This wins over ``trainable``.
        train_batch_norm: Whether, after ``.train()``, batch norm uses each batch's statistics and
            updates its moving ones. Otherwise it stays as the file has it.
        batch_norm_momentum: The share of the moving statistics that an update keeps, as in Keras.
        data_format: With ``"NCHW"``, 4-D inputs and outputs have their channels first.
        custom_layers: For a Keras file, a module or a function by the name of the layer, or of the
            class, that it stands for. It gets that layer's weights.

    Raises:
        PortError: The file is not a sound model, a name is not in it, or a batch norm
            cannot be trained as asked.
        UnsupportedError: Some nodes cannot be converted.
    """
    momentum = real("load", "batch_norm_momentum", batch_norm_momentum)
    if not 0 <= momentum <= 1:
        raise ValueError(f"load: batch_norm_momentum must be from 0 to 1, got {momentum}")
    trains = flag("load", "train_batch_norm", train_batch_norm)
    channels_first = parse_data_format("load", data_format) == "NCHW"
    opened = open_model(path, inputs, outputs, signature, custom_layers)
    slots = plan_slots(opened.program, as_list("trainable", trainable), as_list("frozen", frozen))
    conversion = Conversion(opened, slots)
    check_supported(conversion)
    return conversion.model(momentum if trains else None, channels_first)


def open_model(
    path: PathLike,
    inputs: Names,
    outputs: Names,
    signature: str | None,
    custom_layers: CustomLayers = None,
) -> OpenedModel:
    given = {} if custom_layers is None else custom_layers
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and callable(layer) for name, layer in given.items()
    ):
        raise TypeError(f"custom_layers maps names to modules or functions, got {given!r}")
    return OpenedModel(path, inputs, outputs, signature, layer_finder(), given)


def check_supported(conversion: Conversion) -> None:
    if conversion.problems:
        raise UnsupportedError(conversion.problems, suggest_cuts(conversion))
