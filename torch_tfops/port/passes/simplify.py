"""Passes that clear the way for the others."""

import contextlib
import re

from ..ir import IDENTITIES, Constant, Dim, Op, Region, shapes
from ..ir.control_shapes import infer
from ..ir.flags import FLAG
from ..ir.patterns import made_by, match_swish, operand
from ..ir.sizes import MisfitError
from .context import Context

_VERSIONS_WITHOUT_BETA = range(1, 898)  # Of graphs from before TensorFlow 2.7.
_HANDING_ON = (*IDENTITIES, "IdentityN", "PlaceholderWithDefault", "EnsureShape", "Cast")


def trust_swish(region: Region, context: Context) -> None:
    """Drops the custom gradient of ``tf.nn.silu``, which is simply its derivative.

    A gradient's code is not in the file, so it is known by the nodes that it writes.
    """
    for op in region.ops:
        is_marked = op.kind == "IdentityN" and op.gradient and op.inputs and not op.is_opaque
        if not is_marked or not (swish := match_swish(op.inputs[0])):
            continue
        if swish.beta is None:
            is_tensorflows = context.graph.version in _VERSIONS_WITHOUT_BETA
        else:
            beta = operand(swish.beta, "Cast") or swish.beta
            is_tensorflows = bool(re.search(r"(^|/)beta(_\d+)?(/ReadVariableOp)?$", beta.op.name))
        if is_tensorflows:
            op.gradient = ""


def fold_constants(region: Region, context: Context) -> None:
    """Whatever gives a stored tensor, such as a variable or its decoding, becomes a constant."""
    constants = {}
    for op in region.ops:
        for value in op.outputs.values():
            if (stored := value.stored) and value.uses:
                if stored not in constants:
                    constant = Op(stored.name, "Const", {"value": Constant.of(stored.tensor)})
                    constants[stored] = constant.output()
                    constants[stored].stored = stored
                    shapes.describe_stored(constants[stored])
                value.replace_uses(constants[stored])


def remove_identities(region: Region, context: Context) -> None:
    for op in region.ops:
        changes_type = op.kind == "Cast" and op.attrs.get("SrcT") != op.attrs.get("DstT")
        is_idle = op.kind in _HANDING_ON or (op.kind == "Squeeze" and FLAG in op.inputs[0].op.attrs)
        if is_idle and made_by(op.output(), op.kind) and not changes_type:
            for index, value in op.outputs.items():
                if value.uses:
                    value.replace_uses(op.inputs[index])


def infer_shapes(region: Region, context: Context) -> None:
    for argument in region.arguments:
        # Old graphs write an unknown shape as a scalar's.
        if sizes := argument.op.attr("shape", list):
            argument.shape = [Dim(declared=n if type(n) is int and n >= 0 else None) for n in sizes]
    for op in region.ops:
        with contextlib.suppress(MisfitError):  # The declared shapes may be wrong.
            infer(op)
