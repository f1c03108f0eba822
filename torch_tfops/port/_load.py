"""`load`."""

from .._arguments import flag, real
from ._build import Builder
from ._errors import UnsupportedError
from ._model import Model
from ._opened import Names, OpenedModel, PathLike, as_list
from ._unsupported import where_to_cut
from ._weights import plan_slots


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
) -> Model:
    """Load a TensorFlow model as an ``nn.Module``, on the CPU and in evaluation mode.

    Args:
        path: A frozen GraphDef, binary or text, or a SavedModel's folder.
        inputs: The tensors that the module takes, as ``"node"``, ``"node:1"`` or a signature's key.
            The default is the placeholders that the outputs need.
        outputs: Those that it returns: one tensor, or else a tuple in this order. The default is
            the signature's outputs, or the tensors that nothing uses.
        signature: Which of a SavedModel's signatures to load, if not the default one.
        trainable: Constants or variables to make Parameters too, by name, scope or ``*`` pattern.
        frozen: Those to make buffers. This wins over ``trainable``.
        train_batch_norm: Whether, after ``.train()``, batch norm uses each batch's statistics and
            updates its moving ones. Otherwise it stays as the graph has it.
        batch_norm_momentum: The share of the moving statistics that an update keeps, as in Keras.

    Raises:
        PortError: The file is not a sound model, or a name is not in it.
        UnsupportedError: Some nodes cannot be converted.
    """
    momentum = real("load", "batch_norm_momentum", batch_norm_momentum)
    if not 0 <= momentum <= 1:
        raise ValueError(f"load: batch_norm_momentum must be from 0 to 1, got {momentum}")
    trains = flag("load", "train_batch_norm", train_batch_norm)
    opened = OpenedModel(path, inputs, outputs, signature)
    slots = plan_slots(opened, as_list("trainable", trainable), as_list("frozen", frozen))
    return finished(Builder(opened, slots, momentum if trains else None))


def finished(builder: Builder) -> Model:
    if builder.problems:
        advice = where_to_cut(builder.graph, builder.operations, builder.problems)
        raise UnsupportedError(builder.problems, advice)
    return builder.finish()
