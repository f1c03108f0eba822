"""Embeddings and PReLU become layers, and layers take in the bias and activation after them."""

import collections

import torch.nn.functional as F

from .. import runtime
from ..ir import ADDS, Call, Layer, Op, Region, Stored, Value
from ..ir.patterns import made_by, match_vector, only_user, operand, operands
from .context import Context, layer_of, weight

_WITH_KERNEL = (
    *("Conv1D", "Conv2D", "DepthwiseConv2D", "Conv2DTranspose", "Dense", "Projection"),
    *("Conv3D", "Conv3DTranspose", "FusedPadConv2D", "FusedResizeAndPadConv2D"),
)
# Those for which a layer calls the same function as the converter.
_ACTIVATIONS: dict[object, str] = {
    **{kind: kind.lower() for kind in ("Elu", "Relu", "Relu6", "Sigmoid", "Softmax", "Softsign")},
    "Tanh": "tanh",
    F.gelu: "gelu",
    F.hardswish: "hard_silu",
    runtime.silu: "silu",
}


def recognize_embeddings(region: Region, context: Context) -> None:
    for op in region.ops:
        if made_by(op.output(), "Gather", "GatherV2", "ResourceGather"):
            table, indices = weight(op.inputs[0], 2), op.inputs[1]
            takes_rows = op.kind != "GatherV2" or op.inputs[2].content == 0
            if table and takes_rows and not op.attrs.get("batch_dims") and not indices.stored:
                sizes = dict(zip(("input_dim", "output_dim"), table.tensor.shape, strict=True))
                op.lower(Layer("Embedding", sizes, {"embeddings": table}), [indices])


def recognize_prelu(region: Region, context: Context) -> None:
    """``relu(x) + -alpha * relu(-x)``, as Keras writes it."""
    for op in region.ops:
        for positive, negative in operands(op.output(), *ADDS) if op.kind in ADDS else ():
            for slope, rectified in operands(negative, "Mul"):
                x, negated = operand(positive, "Relu"), operand(rectified, "Relu")
                alpha = (source := operand(slope, "Neg")) and weight(source)
                if x and negated and alpha and operand(negated, "Neg") is x:
                    shape = tuple(alpha.tensor.shape)
                    op.lower(Layer("PReLU", {"shape": shape}, {"alpha": alpha}), [x])


def _absorb(last: Op, into: Op, layer: Layer) -> None:
    last.lower(layer, into.inputs)
    into.set_inputs([])


def absorb_biases(region: Region, context: Context) -> None:
    for op in region.ops:
        layer = layer_of(op, *_WITH_KERNEL)
        add = layer and "bias" not in layer.weights and only_user(op.output(), "BiasAdd", *ADDS)
        if layer and add and len(add.inputs) == 2:
            other = add.inputs[add.inputs[0] is op.output()]
            is_first = add.inputs[0] is op.output() or add.kind in ADDS
            if is_first and (bias := _bias(layer, op.output(), add, other)):
                layer.arguments["bias"], layer.weights["bias"] = True, bias
                _absorb(add, op, layer)


def _bias(layer: Layer, result: Value, add: Op, value: Value) -> Stored | None:
    arguments, kernel = layer.arguments, next(iter(layer.weights.values())).tensor
    if layer.kind == "Projection":
        bias = weight(value)
        fits = bias and bias.tensor.shape == arguments["out_shape"]
    elif vector := match_vector(value):
        bias = weight(vector.op.output())
        count = arguments.get("out_channels") or arguments.get("units") or kernel[0, 0].numel()
        rank = max(len(result.shape or ()), 1 if layer.kind == "Dense" else kernel.ndim)
        axis = 1 - rank if add.attrs.get("data_format") == "NCHW" else vector.axis
        channels = -1 if arguments.get("data_format", "C")[-1] == "C" else 1 - rank
        fits = (vector.length, axis) == (count, channels) and vector.rank <= rank
    else:
        return None
    return bias if bias and fits and bias.tensor.dtype is kernel.dtype else None


def absorb_activations(region: Region, context: Context) -> None:
    """Only where the scopes show that TensorFlow's layer had it as its own."""
    scopes = {op: context.scope_of(op) for op in region.ops if layer_of(op, *_WITH_KERNEL)}
    counts = collections.Counter(scopes.values())
    for op, scope in scopes.items():
        layer, (user, *others) = layer_of(op, *_WITH_KERNEL), op.output().users
        if isinstance(user.lowered, Call):
            name = _ACTIVATIONS.get(user.lowered.function)
        else:
            name = _ACTIVATIONS.get(user.kind) if made_by(user.output(), user.kind) else None
        is_own = scope and counts[scope] == 1 and user.name.startswith(f"{scope}/")
        if layer and name and is_own and not others:
            layer.arguments["activation"] = name
            _absorb(user, op, layer)
