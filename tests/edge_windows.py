"""More recipes as in edge_cases.py: volumes, warps and matrices, in each dtype and empty."""

import numpy as np
from edge_cases import RECIPES, call, recipe

BEFORE = set(RECIPES)
STRIDES = [1, 2, 1, 2, 1]


def some_and_none(v, *shape):
    return v.plain(2, *shape), v.plain(0, *shape)


@recipe("Conv3D")
def convolutions(v):
    for x in some_and_none(v, 3, 3, 4, 2):
        yield call(x, v.plain(2, 1, 2, 2, 3), strides=STRIDES, padding="SAME")


@recipe("Conv3DBackpropInputV2")
def transposed_convolutions(v):
    for x in some_and_none(v, 2, 3, 2, 3):
        yield call([len(x), 3, 3, 4, 2], v.plain(2, 1, 2, 2, 3), x, strides=STRIDES, padding="SAME")


@recipe("AvgPool3D MaxPool3D")
def pools(v):
    for x in some_and_none(v, 3, 3, 4, 2):
        yield call(x, ksize=[1, 2, 2, 2, 1], strides=STRIDES, padding="SAME")


@recipe("ExtractVolumePatches")
def patches(v):
    return [call(v.tiled(2, 3, 3, 4, 2), ksizes=[1, 2, 2, 2, 1], strides=STRIDES, padding="SAME")]


@recipe("Dilation2D")
def dilations(v):
    for x in some_and_none(v, 4, 5, 2):
        yield call(x, v.plain(2, 3, 2), strides=[1, 1, 2, 1], rates=[1, 2, 1, 1], padding="SAME")


@recipe("ScaleAndTranslate")
def scalings(v):
    return [call(x, [4, 2], [2, 0.5], [0, 0], kernel_type="box") for x in some_and_none(v, 2, 4, 3)]


@recipe("ImageProjectiveTransformV3")
def projections(v):
    shift = [[1, 0, 0.5, 0, 1, -1, 0, 0]]
    return [call(x, shift, [3, 5], 2, interpolation="BILINEAR") for x in some_and_none(v, 3, 4, 2)]


@recipe("AdjustContrastv2 AdjustHue AdjustSaturation")
def adjustments(v):
    return [call(x, 0.5) for x in some_and_none(v, 2, 4, 3)]


@recipe("HSVToRGB")
def colors(v):
    return [call(abs(x) / 4) for x in some_and_none(v, 2, 4, 3)]


@recipe("Cholesky MatrixDeterminant MatrixInverse")
def matrices(v):
    return map(call, [np.diag([4, 1]), v.plain(0, 2, 2), v.plain(2, 0, 0)])


@recipe("MatrixSolve MatrixTriangularSolve")
def systems(v):
    return [call(*one.inputs * 2) for one in matrices(v)]


@recipe("SoftmaxCrossEntropyWithLogits")
def losses(v):
    return [call(x, x == 2) for x in some_and_none(v, 4)]


@recipe("SparseSoftmaxCrossEntropyWithLogits")
def sparse_losses(v):
    return [call(x, np.arange(len(x))) for x in some_and_none(v, 4)]


WINDOWS = RECIPES.keys() - BEFORE
