"""For each converter, a function that builds a TensorFlow graph, followed by its inputs."""

import numpy as np
import tensorflow as tf
from graphs import normal, v1

raw = tf.raw_ops
X, Y, IMAGES = normal(3, 4, 5), normal(4, 5), normal(2, 6, 8, 4)
TIES = np.float32([[-6, -2.5, -1, 0, 0], [0.5, 1, 1.5, 6, 7], [2, 2, 2, 1, 0]])
INTS = np.int32([[-7, -3, 0, 5], [9, 2, -8, 4]])
BYTES = (normal(2, 5, 6, 3) * 50 + 128).astype("uint8")
FILTER, CHANNELS = normal(3, 2, 4, 6), [np.abs(normal(4, seed=i)) + 0.1 for i in range(4)]
PADS, STEP = [[0, 0], [1, 2], [2, 0], [0, 0]], [1, 2, 2, 1]


def ops(names, *inputs):
    """The ops that take only tensors, on the same ones."""
    return {
        f"{name} {inputs[0].dtype} {inputs[0].shape}": (lambda *x, op=name: create(op, *x), *inputs)
        for name in names.split()
    }


def create(op, *inputs):
    arguments = tf.compat.v1.get_default_graph().op_def_for_type(op).input_arg
    return getattr(raw, op)(**{a.name: x for a, x in zip(arguments, inputs, strict=True)})


def batch_statistics(x):
    vectors = dict(zip(("scale", "offset", "mean", "variance"), CHANNELS, strict=True))
    return [  # Grappler loses a statistic that is only fetched.
        [y + 1 for y in raw.FusedBatchNormV3(x=images, **vectors, **options)[first:3]]
        for images, first, options in [
            (x, 0, {"is_training": True}),
            (x, 0, {"is_training": False}),
            (x, 1, {"exponential_avg_factor": 0.25}),
            (x[:1, :1, :1], 1, {}),
        ]
    ]


def batch_norm(op, training):
    def function(x, scale, offset):
        mean, variance = ([], []) if training else CHANNELS[2:]
        return op(
            x=x,
            scale=scale,
            offset=offset,
            mean=mean,
            variance=variance,
            epsilon=0.01,
            is_training=training,
        )[0]

    return function, IMAGES, *CHANNELS[:2]


def sizes(x):
    shape, rank = tf.shape(x), tf.rank(x)
    a, b, c = tf.unstack(shape)
    joined = tf.concat([shape[::-1], [a * b // 5 % 7 - c], tf.range(2, 4)], 0)
    return [
        *(
            joined,
            shape * 2 + [1, 2, 3],
            tf.maximum(shape, 4),
            tf.minimum(a, b),
            -c,
            tf.size(x),
            rank,
        ),
        *(
            tf.reduce_prod(tf.gather(shape, [0, 2])),
            tf.reduce_sum(shape, keepdims=True),
            tf.gather(shape, 1),
        ),
        *(
            tf.gather(joined, shape - 2),
            tf.slice(shape, [1], [-1]),
            tf.cast(shape, tf.int64),
            a[None],
            tf.expand_dims(b, 0),
        ),
        *(tf.reduce_all(shape > 3), tf.reduce_any(shape > 3), (a < b) & (b >= c) | tf.equal(a, 3)),
        *(
            tf.stack([shape, shape + 1]),
            tf.stack([shape, shape], 1),
            tf.range(a, 20, b),
            tf.shape_n([x, x[0]]),
        ),
        tf.reshape(x, [tf.cast(tf.cast(b, tf.float32) * 0.5, tf.int32), -1]),
        tf.pad(x, [[0, a], [b % 3, 1], [0, 0]])[: a + 1, shape[1] :, :: c - 7],
        raw.Rank(input=x),
    ]


def asserted(x):
    with tf.control_dependencies([tf.Assert(tf.reduce_all(x < 9), ["too large"]), tf.no_op()]):
        return tf.debugging.check_numerics(tf.ensure_shape(x, X.shape), "bad")


def quantized(x, mode):
    codes, low, high = tf.quantization.quantize(x, -2.1, 2.7, tf.quint8, mode)
    resized = raw.QuantizedResizeBilinear(
        images=codes, size=[9, 5], min=low, max=high, half_pixel_centers=True
    )
    return resized, tf.quantization.dequantize(*resized, mode)


def fake_quantized(op, low, high):
    return (lambda x, a, b: op(x, a, b, 5, True), X, np.float32(low), np.float32(high))


WITH_GRADIENTS = {
    **ops("Abs Ceil Elu Floor IsFinite IsInf IsNan Neg OnesLike Relu Relu6 Rint Round", TIES),
    **ops("Selu Sign Softplus Softsign Square StopGradient ZerosLike", TIES),
    **ops("Asinh Atan Cos Cosh Erf Erfc Exp Expm1 Sigmoid Sin Sinh Tanh Softmax", X),
    **ops("Acos Asin Atanh Erfinv Log1p Tan L2Loss LogSoftmax", np.tanh(X) * 0.9),
    **ops("Acosh Digamma Inv Lgamma Log Reciprocal Rsqrt Sqrt", np.abs(X) + 1.1),
    **ops("Add AddV2 Atan2 Div Mul RealDiv SquaredDifference Sub FloorMod", X, Y),
    **ops("Equal NotEqual Greater GreaterEqual Less LessEqual", TIES, TIES[1]),
    **ops("Maximum Minimum DivNoNan", TIES, TIES[2]),
    **ops("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Mul", INTS, INTS[1]),
    **ops("Xlogy Xlog1py Xdivy MulNoNan", X, np.abs(Y)),
    **ops("BitwiseAnd BitwiseOr BitwiseXor", INTS, INTS[1]),
    **ops("Invert", INTS),
    **ops("Pow", np.abs(X) + 0.5, Y),
    **ops("LogicalAnd LogicalOr", X > 0, Y > 0),
    **ops("LogicalNot", X > 0),
    "Select": (lambda c, x, y: raw.Select(condition=c, x=x, y=y), X[:, 0, 0] > 0, X, -X),
    **ops("SelectV2", Y > 0, X, Y[0]),
    **ops("BiasAdd BiasAddV1", X, Y[0]),
    **ops("BatchMatMul BatchMatMulV2", X, X.transpose(0, 2, 1)),
    **ops("GatherNd", X, np.int32([[[0, 1]], [[2, 3]]])),
    **ops("Gather", X, np.int64([[0, 2], [2, 1]])),
    "scalars": (
        lambda x: [1 - x * 0.1, 2 / (x + 9), tf.maximum(0.0, x), tf.minimum(x, 1.0), 2**x],
        TIES,
    ),
    "extremes": (lambda x: [tf.maximum(x, -np.inf), tf.clip_by_value(x, -1, 2)], TIES),
    "ClipByValue": (lambda x: raw.ClipByValue(t=x, clip_value_min=-1, clip_value_max=2), TIES),
    "activations": (lambda x: [tf.nn.leaky_relu(x, 0.3), tf.nn.silu(x), tf.nn.silu(x, 2.0)], TIES),
    "bands": (lambda x: [tf.linalg.band_part(x, *n) for n in [(-1, 0), (1, -1), (1, 2)]], X),
    "AddN": (lambda x: tf.add_n([x, x * x, x]), X),
    "casts": (lambda x: [tf.cast(x * 9, t) for t in (tf.int32, tf.bool, tf.float64)], X),
    "reductions": (
        lambda x: [
            op(x, axes, keep)
            for op in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod)
            for axes, keep in [(None, False), ([], False), (-1, True), ([1, 0], False)]
        ],
        TIES / 4,
    ),
    "integer reductions": (
        lambda x: [tf.reduce_mean(x, 1), tf.reduce_sum(x), tf.reduce_prod(x, 0)],
        INTS,
    ),
    "logical reductions": (lambda x: [tf.reduce_all(x, [0, 2]), tf.reduce_any(x, 0, True)], X > 0),
    "sorting": (lambda x: [tf.argmax(x, 1), tf.argmin(x, 0, tf.int32), tf.math.top_k(x, 2)], TIES),
    "Cumsum": (lambda x: [tf.cumsum(x, 1, e, r) for e in (False, True) for r in (False, True)], X),
    "products": (
        lambda x, y: [
            tf.matmul(y, y, transpose_a=True),
            tf.matmul(x, y, adjoint_b=True),
            raw.BatchMatMulV3(x=x, y=x, Tout=tf.float32, adj_x=True),
            tf.einsum("...ij,kj->...ki", x, y),
        ],
        *(X, Y),
    ),
    "shapes": (
        lambda x: [
            *(tf.reshape(x, [-1, 6]), tf.expand_dims(x, -2), tf.transpose(x, [2, 0, 1])),
            *(tf.squeeze(x[:1, :, :1]), tf.squeeze(x[:1, :, :1], -1), tf.tile(x, [1, 2, 3])),
            *(tf.broadcast_to(x[:, :1], [2, 3, 4, 5]), tf.reverse(x, [0, -1])),
            *(tf.fill(tf.shape(x), x[0, 0, 0]), tf.identity_n([x, -x])),
            tf.roll(x, [1, -2], [0, 2]),
            tf.broadcast_dynamic_shape(tf.shape(x), [2, 1, 1, 1]),
            v1.placeholder_with_default(x * 2, None),
        ],
        X,
    ),
    "joins": (
        lambda x: [
            *(tf.concat([x, x * 2], -2), raw.Concat(concat_dim=0, values=[x, x])),
            *(
                tf.stack([x, -x], 2),
                tf.unstack(x, 4, 1),
                tf.split(x, 2, 1),
                tf.split(x, [1, -1, 2], 2),
            ),
        ],
        X,
    ),
    "slices": (
        lambda x: [
            x[1],
            x[..., None, -2:],
            x[::-1, 3:0:-2, -1],
            x[:, 9:],
            tf.slice(x, [1, 0, 2], [2, -1, 1]),
        ],
        X,
    ),
    "gathers": (
        lambda x, i: [
            tf.gather(x, i, axis=-1),
            tf.gather(x, i, axis=2, batch_dims=1),
            tf.gather(x, 1),
        ],
        *(X, np.int32([[0, 3], [2, 2], [1, 0]])),
    ),
    "generators": (lambda i: [tf.one_hot(i, 6, 2.0, -1.0, axis=0), tf.range(0.0, 0.3, 0.1)], INTS),
    "sizes": (sizes, X),
    "sizes from a tensor": (
        lambda x, s: [tf.reshape(x, s), x[s[1] :], tf.reduce_sum(x, s[1])],
        X,
        np.int32([-1, 2]),
    ),
    "assertions": (asserted, X),
    "pads": (
        lambda x, value: (
            [
                tf.pad(x, PADS, mode, constant)
                for mode, constant in [
                    ("CONSTANT", 0),
                    ("CONSTANT", -1.5),
                    ("REFLECT", 0),
                    ("SYMMETRIC", 0),
                ]
            ]
            + [tf.pad(x, PADS, constant_values=tf.stop_gradient(value))]
        ),
        *(IMAGES, np.float32(3)),
    ),
    "convolutions": (
        lambda x, w: [
            *(tf.nn.conv2d(x, w, 2, padding) for padding in ("SAME", "VALID", PADS)),
            tf.nn.depthwise_conv2d(x, w, STEP, "SAME"),
            tf.nn.conv2d_transpose(
                x, tf.transpose(w, [0, 1, 3, 2]), [tf.shape(x)[0], 11, 16, 6], 2, "SAME"
            ),
        ],
        *(IMAGES, FILTER),
    ),
    "biases": (
        lambda x: [
            tf.nn.bias_add(tf.nn.conv2d(x, FILTER, 1, "SAME"), normal(6)),
            tf.reshape(normal(24), [1, 1, 1, -1]) + tf.nn.depthwise_conv2d(x, FILTER, STEP, "SAME"),
            tf.nn.conv2d(x, FILTER, 1, "SAME") + tf.reshape(normal(6), [6, 1, 1]),
            tf.nn.conv2d(x, FILTER, 1, "SAME") + normal(1),
            tf.nn.bias_add(x, normal(6), "NCHW"),
        ],
        IMAGES,
    ),
    "FusedBatchNorm": batch_norm(raw.FusedBatchNorm, training=True),
    "FusedBatchNormV2": batch_norm(raw.FusedBatchNormV2, training=False),
    "FusedBatchNormV3": batch_norm(raw.FusedBatchNormV3, training=True),
    "batch statistics": (batch_statistics, IMAGES),
    "Print": (lambda x: raw.Print(input=x, data=["x is", tf.as_string(x)], first_n=0), X),
    "parts joined again": (
        lambda x: [
            tf.concat(rows := tf.unstack(x, 3), 1),
            tf.stack(rows[::-1]),
            tf.stack(rows[:2]),
        ],
        X,
    ),
    "batch norm in pieces": (
        lambda x: [
            tf.nn.batch_normalization(x, *map(tf.constant, CHANNELS), 0.01),
            tf.nn.batch_normalization(x[0], *map(tf.constant, CHANNELS[:2]), None, None, 0.01),
            tf.nn.batch_normalization(x, *(tf.constant(c[:1]) for c in CHANNELS), 0.01),
            tf.nn.batch_normalization(
                x[:, :4], *(tf.reshape(c, [1, 4, 1, 1]) for c in CHANNELS), 0.01
            ),
        ],
        IMAGES,
    ),
    "pooling": (
        lambda x: [
            *(tf.nn.max_pool2d(x, 3, 2, padding) for padding in ("SAME", PADS)),
            raw.MaxPoolV2(input=x, ksize=[1, 3, 2, 1], strides=STEP, padding="VALID"),
            tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=True),
            tf.nn.avg_pool2d(x, 3, 2, "SAME"),
            tf.nn.lrn(x, 1, 2.0, 0.5, 0.75),
        ],
        IMAGES,
    ),
    "resizes": (
        lambda x: [
            op(x, tf.shape(x)[1:3] * 3 // 2, **grid)
            for op in (
                v1.image.resize_bilinear,
                v1.image.resize_bicubic,
                v1.image.resize_nearest_neighbor,
            )
            for grid in ({}, {"align_corners": True}, {"half_pixel_centers": True})
        ],
        IMAGES,
    ),
    "crops": (
        lambda x, boxes: tf.image.crop_and_resize(x, boxes, [1, 0], [3, 4], extrapolation_value=2),
        *(IMAGES, np.float32([[0.1, 0.2, 0.8, 1.3], [0.9, 0.05, 0.3, 0.6]])),
    ),
    "patches": (
        lambda x: tf.image.extract_patches(x, [1, 2, 3, 1], STEP, [1, 2, 1, 1], "SAME"),
        IMAGES,
    ),
    "rearrangements": (
        lambda x: [
            *(tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)),
            tf.batch_to_space(
                tf.space_to_batch(x, [3, 2], PADS[1:3]) * 2, [3, 2], [[1, 0], [0, 3]]
            ),
            raw.BatchToSpace(
                input=raw.SpaceToBatch(input=x, paddings=[[1, 1]] * 2, block_size=2),
                crops=[[0, 1]] * 2,
                block_size=2,
            ),
        ],
        IMAGES,
    ),
    "FakeQuantArgs": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -0.7, 1.1), X),
    "FakeQuantVars": fake_quantized(tf.quantization.fake_quant_with_min_max_vars, -0.7, 1.1),
    "FakeQuantVars, unset": fake_quantized(tf.quantization.fake_quant_with_min_max_vars, 0, 0),
    "FakeQuantVarsPerChannel": fake_quantized(
        tf.quantization.fake_quant_with_min_max_vars_per_channel,
        [-1, 0, 0.2, -3, 0],
        [1, 0, 2, -1, 0.5],
    ),
}
# TensorFlow has no gradient for these, or none on the CPU.
VALUES_ONLY = {
    **ops("Maximum Minimum", np.float32([np.nan, 1, np.nan]), np.float32([0, np.nan, np.nan])),
    **ops("Sign Relu Relu6", np.float32([np.nan, np.inf, -np.inf])),
    **ops("FloorDiv TruncateDiv Mod", np.float32([1, -1, 7.5]), np.float32([0.1, 0.1, -2])),
    **ops("Xlogy Xlog1py Xdivy MulNoNan", np.float32([0, 0, np.inf]), np.float32([0, -1, 0])),
    **ops("PreventGradient Snapshot", X),
    "bytes": (
        lambda x: [v1.image.resize_area(x, [3, 4]), tf.image.resize(x, [7, 4]), x // 3],
        BYTES,
    ),
    "dilations and groups": (
        lambda x: [
            tf.nn.conv2d(x, FILTER, 1, "SAME", dilations=2),
            tf.nn.conv2d(x, FILTER[:, :, :2], 1, "SAME"),
        ],
        IMAGES,
    ),
    "fused": (
        lambda x, w: [
            raw.FusedPadConv2D(
                input=x, paddings=PADS, filter=w, mode="REFLECT", strides=STEP, padding="SAME"
            ),
            raw.FusedResizeAndPadConv2D(
                input=x,
                size=[9, 11],
                paddings=PADS,
                filter=w,
                mode="SYMMETRIC",
                strides=STEP,
                padding="VALID",
                resize_align_corners=True,
            ),
        ],
        *(IMAGES[:1], FILTER),
    ),
    "glimpses": (
        lambda x, offsets: [
            op(
                input=x,
                size=[3, 4],
                offsets=offsets,
                centered=False,
                uniform_noise=False,
                noise="zero",
            )
            for op in (raw.ExtractGlimpse, raw.ExtractGlimpseV2)
        ],
        *(IMAGES, np.float32([[0.1, 0.9], [0.5, 0.4]])),
    ),
    **{
        mode: (lambda x, mode=mode: quantized(x, mode), IMAGES)
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    },
}
CASES = WITH_GRADIENTS | VALUES_ONLY
