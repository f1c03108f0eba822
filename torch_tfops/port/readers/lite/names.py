"""Finds the names that layers had before the converter fused them.

A fused tensor's name joins those of its nodes with semicolons, in no fixed order, and takes in the
names of any other nodes that had an equal constant.
"""

import re
from collections.abc import Iterator

from .model import Operator, Tensor

_LONGEST = 200
_CONVOLUTION = "Conv[123]D|conv1d|convolution"
_TRANSPOSED = "conv[123]d_transpose|conv_transpose"
# The position of each layer's kernel, what its node was called, and a name for one without any.
LAYERS = {
    "BATCH_MATMUL": (1, "MatMul|einsum|Einsum", "dense"),
    "CONV_2D": (1, _CONVOLUTION, "conv2d"),
    "CONV_3D": (1, _CONVOLUTION, "conv3d"),
    "CONV_3D_TRANSPOSE": (1, _TRANSPOSED, "conv3d_transpose"),
    "Convolution2DTransposeBias": (1, _TRANSPOSED, "conv2d_transpose"),
    "DEPTHWISE_CONV_2D": (1, "depthwise", "depthwise_conv2d"),
    "EMBEDDING_LOOKUP": (1, "embedding_lookup|GatherV2|Gather", "embedding"),
    "FULLY_CONNECTED": (1, f"MatMul|einsum|Einsum|{_CONVOLUTION}", "dense"),
    "GATHER": (0, "embedding_lookup|GatherV2|Gather", "embedding"),
    "LSTM": (2, "MatMul", "lstm"),
    "PRELU": (1, "Neg|mul|add", "prelu"),
    "TRANSPOSE_CONV": (1, _TRANSPOSED, "conv2d_transpose"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (2, "MatMul", "lstm"),
}
_VARIABLE = re.compile(
    r"(.+?)/(?:(?:depth|point)wise_)?(?:[Kk]ernel|[Ww]eights|[Aa]lpha|embeddings)(?:_quant)?(?:/.*)?"
)
_MADE_UP = re.compile(
    r"(arith|std|tfl)\..*|((Stateful)?PartitionedCall|Identity|Const|while)[_\d]*|\W*"
)


def _parts(tensor: Tensor) -> list[str]:
    return [part[:_LONGEST] for part in tensor.origins()[-1].name.split(";")]


def plain_name(tensor: Tensor) -> str:
    """One that can be a node's."""
    return _parts(tensor)[0].removesuffix(":0").replace(":", "_").strip("/")


def _candidates(kernel: Tensor, result: Tensor, node: str) -> Iterator[str]:
    if found := _VARIABLE.fullmatch(_parts(kernel)[0]):
        yield found[1]
    for tensor in (kernel, result):
        for part in reversed(_parts(tensor)):
            if found := re.fullmatch(rf"(.+)/(?:{node})[_\d]*(?:/.*)?", part):
                yield re.sub(
                    "/separable_conv2d$", "/depthwise", found[1].removesuffix("/Tensordot")
                )
            elif found := re.fullmatch(r"(.+)/separable_conv2d\d*", part):
                yield f"{found[1]}/pointwise"
    name = plain_name(result)
    yield name.rpartition("/")[0] or name


def layer_name(operator: Operator) -> str | None:
    """None for an operator that is no layer."""
    if operator.kind not in LAYERS or not operator.outputs:
        return None
    position, node, default = LAYERS[operator.kind]
    kernel = operator.input(position)
    if operator.kind in ("BATCH_MATMUL", "GATHER") and not kernel.is_constant:
        return None
    names = _candidates(kernel, operator.outputs[0], node)
    return next((n for n in names if not _MADE_UP.fullmatch(n)), default).replace(":", "_")
