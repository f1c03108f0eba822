"""Expected values and gradients, from live TensorFlow.

Where TensorFlow's op has no gradient, it comes from a chain of TensorFlow ops with the same value.
"""

import functools

import numpy as np
import tensorflow as tf
import torch
from cases import upstream

# On several threads, TensorFlow's crop_and_resize gradient races and loses terms.
tf.config.threading.set_intra_op_parallelism_threads(1)

QUANTIZED = {torch.uint8: tf.quint8, torch.int8: tf.qint8, torch.int32: tf.qint32}


def to_tf(tensor):
    if tensor.dtype is torch.bfloat16:
        return tf.bitcast(tensor.view(torch.int16).numpy(), tf.bfloat16)
    return tf.constant(tensor.numpy())


def to_codes(tensor):
    return tf.bitcast(to_tf(tensor), QUANTIZED[tensor.dtype])


def to_torch(tensor):
    for plain, quantized in QUANTIZED.items():
        if tensor.dtype == quantized:
            tensor = tf.bitcast(tensor, str(plain).removeprefix("torch."))
    if tensor.dtype == tf.bfloat16:
        return to_torch(tf.bitcast(tensor, tf.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(tensor))


def extract_image_patches(images, **arguments):
    if images.dtype == tf.bool:  # TensorFlow has no kernel for it.
        return tf.cast(extract_image_patches(tf.cast(images, tf.uint8), **arguments), tf.bool)
    return tf.raw_ops.ExtractImagePatches(images=images, **arguments)


def max_pool(images, explicit_paddings=(), **arguments):
    flat = [pad for pair in explicit_paddings for pad in pair]
    value = tf.raw_ops.MaxPool(input=images, explicit_paddings=flat, **arguments)
    if (depth := arguments["ksize"][3]) == 1 or images.dtype not in (tf.float32, tf.float64):
        return value
    # Pooling over channels has no gradient, but pooling them as columns has.
    columns = tf.nn.max_pool2d(tf.reshape(images, [1, -1, depth, 1]), [1, depth], 1, "VALID")
    return with_gradient_of(tf.reshape(columns, value.shape), value)


def with_gradient_of(chain, value):
    """The op's value, differentiated as the chain, which must agree with it."""
    scale = np.abs(value).max()
    np.testing.assert_allclose(chain, value, atol=1e-5 * scale)
    return tf.stop_gradient(value) - (tf.stop_gradient(chain) - chain)


def float_resize(images, size, align_corners, half_pixel_centers):
    if not (align_corners and half_pixel_centers):
        return tf.raw_ops.ResizeBilinear(
            images=images,
            size=size,
            align_corners=align_corners,
            half_pixel_centers=half_pixel_centers,
        )

    def op(images, size):  # Only the quantized op takes both flags.
        flags = {"align_corners": True, "half_pixel_centers": True}
        return tf.raw_ops.QuantizedResizeBilinear(images=images, size=size, min=0, max=0, **flags)[
            0
        ]

    return separable(op, images, size)


def separable(op, images, size):
    """A resize as two matrix products. Resizing an identity matrix shows its weights."""
    rows, columns = (
        op(tf.eye(n)[None, :, None], [m, 1])[0, :, 0]
        for n, m in zip(images.shape[1:3], size, strict=True)
    )
    return along_both_axes(rows, columns, images)


def along_both_axes(rows, columns, images):
    return tf.einsum("xw,nywc->nyxc", columns, tf.einsum("yh,nhwc->nywc", rows, images))


def quantized_resize_bilinear(images, size, min, max, **grid):
    codes = to_codes(to_torch(images)) if images.dtype.is_integer else images
    value = tf.raw_ops.QuantizedResizeBilinear(images=codes, size=size, min=min, max=max, **grid)[0]
    if images.dtype.is_integer:
        return value
    return with_gradient_of(float_resize(images, size, **grid), value)


def fake_quantized_resize_bilinear(images, size, min, max, mode, **grid):
    codes, low, high = tf.quantization.quantize(tf.stop_gradient(images), min, max, tf.quint8, mode)
    resized = tf.raw_ops.QuantizedResizeBilinear(images=codes, size=size, min=low, max=high, **grid)
    smooth = float_resize(tf.clip_by_value(images, low, high), size, **grid)
    value = tf.stop_gradient(tf.quantization.dequantize(*resized, mode))
    return value - (tf.stop_gradient(smooth) - smooth)


def fused_resize_and_pad_conv2d(
    images, size, filter, bias, resize_align_corners, half_pixel_centers, **arguments
):
    resized = float_resize(images, size, resize_align_corners, half_pixel_centers)
    # TensorFlow's op computes only the first image of a batch, and has no half-pixel grid.
    value = tf.concat(
        [
            tf.raw_ops.FusedResizeAndPadConv2D(
                input=image[None],
                size=size,
                filter=filter,
                resize_align_corners=resize_align_corners,
                **arguments,
            )
            for image in (resized if half_pixel_centers else images)
        ],
        axis=0,
    )
    padded = tf.pad(resized, arguments["paddings"], arguments["mode"])
    for axis in (1, 2):  # The fused op's windows start where Conv2D's would not.
        span = (value.shape[axis] - 1) * arguments["strides"][axis] + filter.shape[axis - 1]
        lead = int((span - padded.shape[axis] + (arguments["padding"] == "VALID")) / 2)
        padded = tf.pad(padded, [[span, span] if a == axis else [0, 0] for a in range(4)])
        padded = tf.gather(padded, tf.range(span) + span - lead, axis=axis)
    result = with_gradient_of(tf.nn.conv2d(padded, filter, arguments["strides"], "VALID"), value)
    return plus(result, bias)


def extract_glimpse(images, version, **arguments):
    op = tf.raw_ops.ExtractGlimpse if version == 1 else tf.raw_ops.ExtractGlimpseV2
    # TensorFlow takes only float32 and has no gradient: it glimpses pixel numbers instead.
    numbers = tf.reshape(tf.range(1, tf.size(images) + 1, dtype=tf.float32), images.shape)
    picked = tf.cast(op(input=numbers, uniform_noise=False, **arguments), tf.int32)
    value = tf.gather(tf.pad(tf.reshape(images, [-1]), [[1, 0]]), picked)
    if images.dtype == tf.float32:
        np.testing.assert_array_equal(op(input=images, uniform_noise=False, **arguments), value)
    return value


def resize_bilinear(images, **arguments):
    return tf.raw_ops.ResizeBilinear(images=images, **arguments)


def resize_nearest_neighbor(images, **arguments):
    return tf.raw_ops.ResizeNearestNeighbor(images=images, **arguments)


def resize_bicubic(images, **arguments):
    return tf.raw_ops.ResizeBicubic(images=images, **arguments)


def resize_area(images, size, **grid):
    def op(images, size):
        return tf.raw_ops.ResizeArea(images=images, size=size, **grid)

    return with_gradient_of(separable(op, tf.cast(images, tf.float32), size), op(images, size))


def mirror_pad(images, paddings, mode):
    return tf.pad(images, paddings, mode)


def avg_pool(images, **arguments):
    value = tf.nn.avg_pool2d(images, **arguments)
    if all(np.less_equal(arguments["ksize"], images.shape)):
        return value
    # TensorFlow's gradient is wrong for a window larger than the image. Its values are right.
    rows, columns = (
        tf.nn.avg_pool1d(
            tf.eye(images.shape[axis])[None],
            *(arguments[name][axis] for name in ("ksize", "strides")),
            "SAME",
        )[0]
        for axis in (1, 2)
    )
    return with_gradient_of(along_both_axes(rows, columns, images), value)


def max_pool_with_argmax(images, **arguments):
    return tf.nn.max_pool_with_argmax(images, **arguments)


def plus(result, bias):
    return result if bias is None else result + bias


def dilated(filter, dilations):
    """The filter with zeros between its taps. TensorFlow's CPU gradients know no dilations."""
    for axis in range(len(filter.shape) - 2):
        taps, rate = filter.shape[axis], dilations[axis + 1]
        spread = tf.one_hot(tf.range(taps) * rate, (taps - 1) * rate + 1)
        filter = tf.experimental.numpy.moveaxis(
            tf.tensordot(spread, filter, [[0], [axis]]), 0, axis
        )
    return filter


def conv2d(images, filter, bias, dilations, **arguments):
    # Nor do they know groups.
    groups = images.shape[3] // filter.shape[2]
    parts = zip(
        tf.split(images, groups, 3), tf.split(dilated(filter, dilations), groups, 3), strict=True
    )
    chain = tf.concat([tf.nn.conv2d(*part, **arguments) for part in parts], 3)
    value = tf.nn.conv2d(images, filter, dilations=dilations, **arguments)
    return plus(with_gradient_of(chain, value), bias)


def depthwise_conv2d(images, filter, bias, strides, padding, dilations):
    grouped = tf.reshape(filter, [*filter.shape[:2], 1, -1])
    chain = conv2d(images, grouped, None, strides=strides, padding=padding, dilations=dilations)
    if strides[1] == strides[2]:  # All that TensorFlow's own op takes.
        chain = with_gradient_of(
            chain,
            tf.nn.depthwise_conv2d(images, filter, strides, padding, dilations=dilations[1:3]),
        )
    return plus(chain, bias)


def fused_pad_conv2d(images, filter, bias, **arguments):
    value = [
        tf.raw_ops.FusedPadConv2D(input=image[None], filter=filter, **arguments) for image in images
    ]
    chain = fused_resize_and_pad_conv2d(
        images, images.shape[1:3], filter, None, False, False, **arguments
    )
    return plus(with_gradient_of(chain, tf.concat(value, 0)), bias)


def space_to_depth(images, block_size):
    return tf.nn.space_to_depth(images, block_size)


def depth_to_space(images, block_size):
    return tf.nn.depth_to_space(images, block_size)


def space_to_batch_nd(images, **arguments):
    return tf.space_to_batch(images, **arguments)


def batch_to_space_nd(images, **arguments):
    return tf.batch_to_space(images, **arguments)


def crop_and_resize(images, boxes, **arguments):
    boxes = tf.convert_to_tensor(boxes, tf.float32)
    if arguments["method"] == "nearest":  # TensorFlow gives these boxes the bilinear gradient.
        boxes = tf.stop_gradient(boxes) + 0 * boxes
    return tf.image.crop_and_resize(images, boxes, **arguments)


def local_response_normalization(images, **arguments):
    return tf.nn.local_response_normalization(images, **arguments)


def combine_image_patches(images, size, reduction, **arguments):
    """The recipe that TensorFlow's users know: the gradient of the extraction."""
    channels = images.shape[3] // np.prod(arguments["ksizes"])
    zeros = tf.zeros([len(images), *size, channels], images.dtype)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(zeros)
        patches = extract_image_patches(zeros, **arguments)
    counts = tf.maximum(tape.gradient(patches, zeros), 1)
    return tape.gradient(patches, zeros, images) / (counts if reduction == "mean" else 1)


def resize(images, size, method, **arguments):
    value = tf.image.resize(images, size, method, **arguments)
    if method != "area":
        return value
    return with_gradient_of(resize_area(images, value.shape[1:3]), value)


def resize_with_pad(images, method, **arguments):
    value = tf.image.resize_with_pad(images, method=method, **arguments)
    if method != "area":
        return value
    # That method has no gradient. Resizing ones shows where the padding starts.
    inside = tf.where(tf.image.resize_with_pad(tf.ones_like(images), **arguments)[0, ..., 0] > 0)
    corner, size = inside[0].numpy(), (inside[-1] - inside[0] + 1).numpy()
    chain = tf.image.pad_to_bounding_box(resize_area(images, size), *corner, *value.shape[1:3])
    return with_gradient_of(chain, value)


def passing_first(op):
    return lambda images, **arguments: op(images, **arguments)


resize_with_crop_or_pad = passing_first(tf.image.resize_with_crop_or_pad)
central_crop = passing_first(tf.image.central_crop)
fake_quant_with_min_max_args = passing_first(tf.quantization.fake_quant_with_min_max_args)
fake_quant_with_min_max_vars = passing_first(tf.quantization.fake_quant_with_min_max_vars)
fake_quant_with_min_max_vars_per_channel = passing_first(
    tf.quantization.fake_quant_with_min_max_vars_per_channel
)
max_pool1d = passing_first(tf.nn.max_pool1d)
extract_volume_patches = passing_first(tf.extract_volume_patches)


def without_unread_ends(volumes, window, strides):
    """Eigen's kernels would center the windows. Their gradients, oneDNN and XLA do not."""
    axes = zip(volumes.shape[1:-1], window, strides[1:-1], strict=True)
    return volumes[(slice(None), *(slice((n - 1) // s * s + k) for n, k, s in axes))]


def avg_pool3d(images, ksize, strides, padding):
    images = without_unread_ends(images, ksize[1:-1], strides)
    value = tf.nn.avg_pool3d(images, ksize, strides, padding)
    if all(np.less_equal(ksize, images.shape)):
        return value
    # As in two dimensions, the gradient is wrong.
    for axis in (1, 2, 3):
        weights = tf.nn.avg_pool1d(
            tf.eye(images.shape[axis])[None], ksize[axis], strides[axis], "SAME"
        )
        images = tf.experimental.numpy.moveaxis(
            tf.tensordot(weights[0], images, [[1], [axis]]), 0, axis
        )
    return with_gradient_of(images, value)


def max_pool3d(images, ksize, strides, padding):
    images = without_unread_ends(images, ksize[1:-1], strides)
    value = tf.nn.max_pool3d(images, ksize, strides, padding)
    if np.diff(np.sort(np.float32(images), None)).min(initial=1) > 1e-5:
        return value
    # Its gradient goes in full to every tap within 1e-5 of the maximum. MaxPool's goes to one.
    count, depth, *slice_shape = images.shape
    slices = tf.nn.max_pool2d(
        tf.reshape(images, [-1, *slice_shape]), ksize[2:4], strides[2:4], padding
    )
    chain = tf.nn.max_pool1d(tf.reshape(slices, [count, depth, -1]), ksize[1], strides[1], padding)
    return with_gradient_of(tf.reshape(chain, value.shape), value)


def avg_pool1d(images, ksize, strides, padding):
    value = tf.nn.avg_pool1d(images, ksize, strides, padding)
    chain = avg_pool(
        tf.cast(images[:, None], tf.float32),
        ksize=[1, *ksize],
        strides=[1, *strides],
        padding=padding,
    )
    return (
        value
        if ksize[1] <= images.shape[1]
        else with_gradient_of(tf.cast(chain[:, 0], value.dtype), value)
    )


def grouped(op):
    def convolve(images, filter, bias, dilations, strides, padding):
        groups = images.shape[-1] // filter.shape[-2]
        if max(dilations) == 1:
            images = without_unread_ends(images, filter.shape[:-2], strides)
        parts = tf.split(images, groups, -1), tf.split(dilated(filter, dilations), groups, -1)
        results = [op(*part, strides, padding) for part in zip(*parts, strict=True)]
        return plus(tf.concat(results, -1), bias)

    return convolve


def transposing(op):
    def convolve(images, filter, bias, dilations, output_shape, **arguments):
        filter, shape = dilated(filter, dilations), output_shape
        if len(shape) == 5:  # This one's gradient is Eigen's Conv3D.
            shape = without_unread_ends(
                tf.zeros(shape), filter.shape[:3], arguments["strides"]
            ).shape
        ends = [[0, n - m] for n, m in zip(output_shape, shape, strict=True)]
        return plus(tf.pad(op(images, filter, list(shape), **arguments), ends), bias)

    return convolve


conv1d, conv3d = grouped(tf.nn.conv1d), grouped(tf.nn.conv3d)
conv1d_transpose = transposing(tf.nn.conv1d_transpose)
conv2d_transpose = transposing(tf.nn.conv2d_transpose)
conv3d_transpose = transposing(tf.nn.conv3d_transpose)


@functools.cache
def expected(generate, seed):
    """The value of one case, and its gradients, which are summed in at least float32."""
    case = generate(seed)

    def op(**arguments):
        result = globals()[case.op](**arguments)
        return result[case.output] if isinstance(result, tuple) else result

    arguments = {k: to_tf(v) if torch.is_tensor(v) else v for k, v in case.items()}
    value = to_torch(op(**arguments))
    if not case.differentiable:
        return value, []
    wide = torch.promote_types(value.dtype, torch.float32)
    inputs = {k: to_tf(v.to(wide)) for k, v in case.items() if k in case.differentiable}
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = op(**arguments | inputs)
    gradients = tape.gradient(result, list(inputs.values()), to_tf(upstream(value).to(wide)))
    return value, [to_torch(tf.convert_to_tensor(gradient)) for gradient in gradients]
