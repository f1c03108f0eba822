"""Rewrites of a region whose ops are all known to convert. Each keeps the region's values."""

from ..ir import Op, Region
from ..ir.effects import CHECKS, WRITES
from .activations import (
    fuse_gelu,
    fuse_hard_swish,
    fuse_swish,
    remove_repeated_activations,
    turn_narrow_softmax,
)
from .context import Context, Pass
from .convolutions import join_dilations, recognize_convolutions
from .draws import drop_private_seeds
from .layers import absorb_activations, absorb_biases, recognize_embeddings, recognize_prelu
from .normalization import join_batch_norm_modes, recognize_batch_norms, recognize_other_norms
from .products import recognize_dense
from .recurrent import recognize_recurrent
from .scopes import name_layers
from .simplify import fold_constants, infer_shapes, remove_identities, trust_swish

__all__ = ["FINDING_LAYERS", "SIMPLIFYING", "Context", "run"]

# After these, the ops are still TensorFlow's.
SIMPLIFYING: list[Pass] = [
    trust_swish,
    fold_constants,
    remove_identities,
    remove_repeated_activations,
    drop_private_seeds,
    join_dilations,
    join_batch_norm_modes,
    infer_shapes,
]
FINDING_LAYERS: list[Pass] = [
    recognize_recurrent,
    fuse_swish,
    fuse_hard_swish,
    fuse_gelu,
    recognize_batch_norms,
    recognize_other_norms,
    recognize_convolutions,
    recognize_dense,
    recognize_embeddings,
    recognize_prelu,
    absorb_biases,
    absorb_activations,
    turn_narrow_softmax,
    name_layers,
]


def run(passes: list[Pass], region: Region, context: Context) -> None:
    for rewrite in passes:
        rewrite(region, context)
        region.remove_unused(_must_stay)


def _must_stay(op: Op) -> bool:
    return bool(op.kind in CHECKS or op.is_opaque or op.frames or WRITES.fullmatch(op.kind))
