"""Cases as in graph_cases.py, for ops with rounded results or structured inputs."""

import itertools

import numpy as np
import tensorflow as tf
from graph_cases import IMAGES, X, create, ops, raw
from graphs import normal

from torch_tfops.port.converters.node import CONVERTERS


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(size=shape).astype("float32")


def bound(op, **attrs):
    """The op as a function of its inputs in their order, with all of its outputs."""

    def function(*inputs):
        arguments = tf.compat.v1.get_default_graph().op_def_for_type(op).input_arg
        return getattr(raw, op)(**dict(zip((a.name for a in arguments), inputs)), **attrs)  # noqa: B905

    return function


def parts(*tensors):
    return [
        part(z)
        for z in tensors
        for part in ((tf.math.real, tf.math.imag) * z.dtype.is_complex or [tf.identity])
    ]


def on_complex(function):
    """A case for a function of two complex tensors, with real ones going in and coming out."""
    return lambda x, y: parts(*function(tf.complex(x, y), tf.complex(y, x * x + 1))), X, X[::-1] + 0


BOXES = np.concatenate([corners := uniform(30, 2), corners + uniform(30, 2, seed=1) / 2], 1)
SCORES = uniform(30).round(1)
SQUARES = normal(2, 4, 4) + 3 * np.eye(4, dtype="float32")[[2, 0, 3, 1]]
POSITIVE = normal(2, 4, 4) / 4 + 3 * np.eye(4, dtype="float32")
VOLUMES, CUBES, RGB = normal(2, 5, 4, 6, 2), normal(2, 3, 2, 2, 3) / 2, uniform(2, 5, 6, 3)
WINDOW = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 1, 2, 1]}
TRANSFORMS = np.float32(
    [[0.9, -0.4, -7.3, 0.3, 1.1, 9.2, 0.01, 0.02], [1, 0, 1.5, 0, 1, -0.5, 0, 0]]
)
KERNELS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"
LSTM = [normal(2, 4), normal(2, 4, seed=1), normal(7, 16), *normal(3, 4), normal(16)]
A, B = uniform(4, 5) * 9 + 0.2, uniform(4, 5, seed=1) * 7 + 0.1


def suppressions(boxes, scores, threshold):
    padded = {"pad_to_max_output_size": True}
    return [
        bound("NonMaxSuppression", iou_threshold=0.2)(boxes, scores, 9),
        create("NonMaxSuppressionV2", boxes, scores, tf.shape(scores)[0], threshold),
        create("NonMaxSuppressionV3", boxes, scores, 30, 0.1, threshold),
        create("NonMaxSuppressionV3", boxes[:0], scores[:0], 30, 0.1, threshold),
        create("NonMaxSuppressionV4", boxes, scores, 30, threshold, 0.5),
        bound("NonMaxSuppressionV4", **padded)(boxes, scores, 30, threshold, 0.5),
        bound("NonMaxSuppressionV5", **padded)(boxes, scores, 30, 0.5, threshold, 0.3),
        create("NonMaxSuppressionWithOverlaps", uniform(30, 30), scores, 6, 0.8, threshold),
        tf.image.combined_non_max_suppression(
            boxes[None, :, None], tf.stack([scores, scores[::-1]], 1)[None], 5, 12, threshold
        ),
    ]


def projections(images):
    modes = itertools.product(("BILINEAR", "NEAREST"), ("CONSTANT", "NEAREST", "REFLECT", "WRAP"))
    return [
        bound("ImageProjectiveTransformV2", interpolation="NEAREST")(
            images, TRANSFORMS[1:], [4, 9]
        ),
        *(
            bound("ImageProjectiveTransformV3", interpolation=kind, fill_mode=mode)(
                images, TRANSFORMS, [7, 16], 2.0
            )
            for kind, mode in modes
        ),
    ]


def block_lstm(op, outputs=slice(None), **attrs):
    return lambda *inputs: bound(op, **attrs)(np.int64(5), *inputs)[outputs], normal(5, 2, 3), *LSTM


WITH_GRADIENTS = {
    "transforms": on_complex(
        lambda z, w: [create(k + n, z) / 8 for k in ("FFT", "IFFT") for n in ("", "2D", "3D")]
    ),
    "spectrum": (
        lambda x: parts(
            tf.signal.rfft(x, [5]), tf.signal.rfft(x, [8]), tf.signal.rfft2d(x, [4, 6])
        ),
        X,
    ),
    "waves": on_complex(
        lambda z, w: [
            tf.signal.irfft(z, [8]),
            tf.signal.irfft(z, [9]),
            tf.signal.irfft2d(z, [4, 8]),
        ]
    ),
    "complex parts": on_complex(
        lambda z, w: [
            *(tf.abs(z), tf.math.angle(z), tf.math.conj(z), tf.transpose(z, conjugate=True)),
            *(tf.cast(z, "float32"), tf.cast(tf.abs(w), "complex64"), tf.cast(z, "complex128")),
        ]
    ),
    "complex arithmetic": on_complex(
        lambda z, w: [
            *(z + w, z - 2j, z * w, z / w, -z, raw.Div(x=z, y=w), raw.Add(x=z, y=w)),
            *(
                create(op, w / 4)
                for op in ("Cos", "Exp", "Log", "Reciprocal", "Sin", "Sqrt", "Square")
            ),
            *(tf.add_n([z, w]), tf.reduce_sum(z, 1), tf.reduce_mean(z, 0), tf.cumsum(z, 1)),
            *(z * np.complex64([1j, 2, 3 - 1j, 0, 1]), z * tf.constant(1 + 2j, z.dtype, [5])),
        ]
    ),
    "complex products": on_complex(
        lambda z, w: [
            tf.matmul(z, w / 4, adjoint_a=True),
            raw.MatMul(a=z[0], b=w[0] / 4, transpose_b=True),
            tf.einsum("abc,abc->ac", z, w / 4),
        ]
    ),
    "complex rearrangements": on_complex(
        lambda z, w: [
            *(
                tf.tile(z[:1], [2, 1, 1]),
                tf.roll(z, 1, 2),
                tf.split(z, [1, 3], 1)[1],
                tf.stack([z, w]),
            ),
            *(tf.gather_nd(z, [[2, 1]]), tf.gather(z, [[1]] * 3, batch_dims=1), tf.zeros_like(z)),
            *(tf.squeeze(z[:1], 0), raw.MatrixDiag(diagonal=z), tf.slice(z, [1] * 3, [2] * 3)),
        ]
    ),
    "complex moves": on_complex(
        lambda z, w: [
            *(tf.concat([z, w], 1)[:, ::-2], tf.pad(z, [[0, 1]] * 3), tf.gather(z, [2, 0])),
            *(tf.where(X > 0, z, w), tf.ones_like(z), tf.fill([2], z[0, 0, 0]), tf.reverse(z, [1])),
        ]
    ),
    **ops("MatrixInverse MatrixDeterminant", SQUARES),
    "log determinant": (lambda x: create("LogMatrixDeterminant", x)[1], SQUARES),
    "cholesky": (tf.linalg.cholesky, POSITIVE),
    "solvers": (
        lambda a, b: [
            *(tf.linalg.solve(a, b, adjoint) for adjoint in (False, True)),
            *(
                tf.linalg.triangular_solve(a, b, *flags)
                for flags in itertools.product((False, True), repeat=2)
            ),
            tf.linalg.inv(a, adjoint=True),
        ],
        *(POSITIVE, normal(2, 4, 4, seed=1)),
    ),
    "least squares": (
        lambda a, b: [
            create(
                "MatrixSolveLs", tf.ensure_shape(a[:, :n, :m], [2, n, m]), b[:, :n], np.float64(0.5)
            )
            for n, m in ((4, 3), (3, 4))
        ],
        *(POSITIVE, normal(2, 4, 2)),
    ),
    "spectra": (
        lambda x: [
            tf.linalg.svd(tf.ensure_shape(x, SQUARES.shape), compute_uv=False),
            tf.linalg.eigvalsh(x + tf.linalg.matrix_transpose(x)),
        ],
        SQUARES,
    ),
    "qr": (lambda x: tf.linalg.qr(tf.ensure_shape(x, SQUARES.shape)), SQUARES),
    **ops("BesselI0 BesselI0e BesselI1 BesselI1e Ndtri", uniform(4, 5)),
    **ops("Igamma Igammac NextAfter", A, B),
    **ops("Zeta", A / 3 + 1.2, B + 1),
    **ops("Polygamma", np.float32([0, 1, 2, 3, 4]), B + 1),
    **ops("Betainc", A, B, uniform(4, 5, seed=2)),
    "cross entropy": (
        lambda x, y: [
            create("SoftmaxCrossEntropyWithLogits", x, y)[0],
            create("SparseSoftmaxCrossEntropyWithLogits", x, [4, 0, 1, 1])[0],
        ],
        *(X[0], uniform(4, 5)),
    ),
    "more reductions": (
        lambda x: [
            tf.math.reduce_euclidean_norm(x, [0, 2], keepdims=True),
            tf.math.cumulative_logsumexp(x, 1, reverse=True),
            raw.AccumulateNV2(inputs=[x, x * x], shape=X.shape),
        ],
        X,
    ),
    "volumes": (
        lambda x, filter: [
            *(tf.nn.conv3d(x, filter, WINDOW["strides"], padding) for padding in ("SAME", "VALID")),
            tf.nn.conv3d_transpose(
                x, tf.transpose(filter, [0, 1, 2, 4, 3]), [2, 9, 4, 12, 3], WINDOW["strides"]
            ),
            *(bound(op, **WINDOW, padding="SAME")(x) for op in ("AvgPool3D", "MaxPool3D")),
        ],
        *(VOLUMES, CUBES),
    ),
    "contrast": (lambda x: create("AdjustContrastv2", x, 1.7), RGB),
    **ops("RGBToHSV", RGB),
    "scalings": (
        lambda x: [
            bound("ScaleAndTranslate", kernel_type=kernel, antialias=antialias)(
                x, [4, 11], [0.6, 1.5], [0.3, -1.2]
            )
            for kernel, antialias in itertools.product(KERNELS.split(), (False, True))
        ],
        RGB,
    ),
    "projections": (projections, RGB),
    "dilations": (
        lambda x, filter: [
            bound("Dilation2D", strides=[1, 2, 3, 1], rates=[1, 2, 1, 1], padding=padding)(
                x, filter
            )
            for padding in ("SAME", "VALID")
        ],
        *(IMAGES, normal(2, 3, 4)),
    ),
    "block LSTM": block_lstm("BlockLSTM", cell_clip=0.8, use_peephole=True, forget_bias=0.5),
    "fused block LSTM": block_lstm("BlockLSTM", 6, cell_clip=-1),
}

VALUES_ONLY = {
    "suppressions": (suppressions, BOXES, SCORES, np.float32(0.3)),
    "transforms of other lengths": (
        lambda x: parts(
            *(tf.signal.rfft(x, [3]), tf.signal.rfft(x[:0], [4]), z := tf.signal.rfft3d(x / 8)),
            *(tf.signal.irfft(z, [3]), tf.signal.irfft3d(z), tf.signal.irfft2d(z, [3, 7])),
            tf.signal.inverse_stft(tf.signal.stft(tf.reshape(x, [-1]), 16, 4), 16, 4),
        ),
        X,
    ),
    "complex comparisons": on_complex(
        lambda z, w: [tf.equal(z, z[:1]), raw.Where(condition=z - z[0])]
    ),
    "factors": (
        lambda x: [
            *(tf.linalg.lu(x), tf.linalg.slogdet(x), tf.linalg.qr(x[..., :2], full_matrices=True)),
            tf.linalg.band_part(tf.linalg.cholesky(x - 4), -1, 0),  # The rest is not initialized.
            tf.linalg.lstsq(tf.ensure_shape(x[..., :3], [2, 4, 3]), x, fast=False),
        ],
        SQUARES,
    ),
    "special ends": (
        lambda x: [
            *(
                tf.math.betainc(tf.cast(x, "float64") + 200, 300.0, 0.4),
                tf.math.betainc(1.0, x, 0.5),
                tf.math.betainc(0.0, 1.0, x),
                tf.math.betainc(1.0, 0.0, x),
                tf.math.betainc(0.5, 2.0, x),
                tf.math.betainc(x, 1.0, 0.5),
            ),
            *(
                tf.math.igamma(x, 1.0),
                tf.math.igammac(x, 1.0),
                tf.math.igamma(2.0, x),
                tf.math.igamma(x, 0.0),
                tf.math.igammac(x, 0.0),
            ),
            *(
                tf.math.polygamma(x, 2.0),
                tf.math.zeta(x, 2.0),
                tf.math.zeta(2.0, x),
                tf.math.zeta(3.0, x),
                tf.math.polygamma(0.0, x),
                tf.math.polygamma(2.0, x),
            ),
        ],
        np.float32([-1, 0, 0.5, 1, 2, np.nan]),
    ),
    "gradients of cross entropy": (
        lambda x: [
            create("SoftmaxCrossEntropyWithLogits", x, uniform(1, 5)),
            create("SparseSoftmaxCrossEntropyWithLogits", x, [4, 0, 1, 1]),
        ],
        X[0],
    ),
    "parallel stack": (lambda x: tf.parallel_stack([tf.ensure_shape(x, X.shape), -X]), X),
    "volume patches": (lambda x: tf.extract_volume_patches(x, *WINDOW.values(), "SAME"), VOLUMES),
    "colors": (
        lambda x: [
            *(create("AdjustHue", x, delta) for delta in (-0.7, 0.2)),
            *(create("AdjustSaturation", x, factor) for factor in (0.0, 0.4, 3.0)),
            *(create("HSVToRGB", x), create("RGBToHSV", x)),
        ],
        np.concatenate([RGB, RGB.round(), RGB - 0.5]),
    ),
    "projections of bytes": (projections, (RGB * 255).astype("uint8")),
    "cells": (
        lambda x: [
            bound("LSTMBlockCell", use_peephole=True, cell_clip=0.8)(x, *LSTM),
            create("GRUBlockCell", x, LSTM[0], normal(7, 8), normal(7, 4), normal(8), normal(4)),
            create("BlockLSTMV2", np.int64(2), tf.stack([x] * 3), *LSTM)[6],
        ],
        normal(2, 3),
    ),
    # TensorFlow's gradient for version 2 takes the gates to be in version 1's order.
    "block LSTM 2": block_lstm("BlockLSTMV2"),
    "fused block LSTM 2": block_lstm("BlockLSTMV2", 6),
    "decoding": (
        lambda x: [
            bound("CTCGreedyDecoder", merge_repeated=merges, blank_index=blank)(x, [9, 0, 5])
            for merges, blank in ((False, -1), (True, 0))
        ],
        normal(9, 3, 3),
    ),
    "seeds": (
        lambda seed: [
            raw.StatelessRandomGetKeyCounter(seed=seed),
            raw.StatelessRandomGetKeyCounter(seed=tf.cast(seed, "int32")),
            raw.StatelessRandomGetKeyCounterAlg(seed=seed + 1),
            raw.StatelessRandomGetAlg(),
            tf.cast(tf.cast(seed, "uint32") + np.uint32([0, 1]), "int64"),
            tf.stack([tf.cast(seed, "uint64")[0] + np.uint64(2**63 + 1), np.uint64(2**64 - 1)]),
        ],
        np.int64([-5, 2**40 + 3]),
    ),
}
CASES = WITH_GRADIENTS | VALUES_ONLY

# TensorFlow cannot run these here. test_port_families.py has other references for them.
WITHOUT_KERNELS = {"BatchNormWithGlobalNormalization", "CompareAndBitpack", "TopK"}
WITHOUT_KERNELS |= {op for op in CONVERTERS if op.startswith("Cudnn")}
_HOMES = "detection linalg photos random scores sequences signals special volumes"
# The ops that are tested with these cases and in test_port_random.py, and not at edge values.
ROUNDED = WITHOUT_KERNELS | {
    "AccumulateNV2",
    "CumulativeLogsumexp",
    "EuclideanNorm",
    "ParallelConcat",
}
ROUNDED |= {
    op
    for op, known in CONVERTERS.items()
    if known.convert.__module__.rpartition(".")[2] in _HOMES.split()
}
