"""Fixes a region's random draws, so that it can be compared with TensorFlow."""

from typing import Any

import torch

from .graph import Op, Region
from .types import Constant, DType

# What each op then gives everywhere. Its first input is its shape.
FIXED_DRAWS = {
    **dict.fromkeys(["RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"], 0.625),
    **dict.fromkeys(
        ["RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2"], 0.25
    ),
    **dict.fromkeys(
        ["TruncatedNormal", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2"], 0.25
    ),
}
WITHOUT_NOISE: dict[str, Any] = {"noise": "zero", "uniform_noise": False}


def fix_draws(region: Region) -> None:
    ops = []
    for op in region.ops:
        if op.kind in FIXED_DRAWS and op.inputs:
            dtype = op.attr("dtype", DType) or DType("float")
            value = torch.tensor(FIXED_DRAWS[op.kind], dtype=dtype.in_torch, device="cpu")
            ops.append(Op(f"{op.name}/fixed", "Const", {"value": Constant.of(value)}))
            op.kind, op.attrs = "Fill", {"T": dtype}
            op.set_inputs([op.inputs[0], ops[-1].output()])
        elif op.kind.startswith("ExtractGlimpse"):
            op.attrs = {**op.attrs, **WITHOUT_NOISE}
        ops.append(op)
    region.ops = ops
