"""Expected values and gradients, from live TensorFlow.

Where TensorFlow's op has no gradient, it comes from a chain of TensorFlow ops with the same value.
"""

import functools

import numpy as np
import tensorflow as tf
import torch
from cases import upstream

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
    return tf.raw_ops.MaxPool(input=images, explicit_paddings=flat, **arguments)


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
    # Only the quantized op takes both flags. Resizing an identity matrix shows its weights.
    rows, columns = (
        tf.raw_ops.QuantizedResizeBilinear(
            images=tf.eye(n)[None, :, None],
            size=[m, 1],
            min=0,
            max=0,
            align_corners=True,
            half_pixel_centers=True,
        )[0][0, :, 0]
        for n, m in zip(images.shape[1:3], size, strict=True)
    )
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
    return result if bias is None else result + bias


def extract_glimpse(images, version, **arguments):
    op = tf.raw_ops.ExtractGlimpse if version == 1 else tf.raw_ops.ExtractGlimpseV2
    # TensorFlow takes only float32 and has no gradient: it glimpses pixel numbers instead.
    numbers = tf.reshape(tf.range(1, tf.size(images) + 1, dtype=tf.float32), images.shape)
    picked = tf.cast(op(input=numbers, uniform_noise=False, **arguments), tf.int32)
    value = tf.gather(tf.pad(tf.reshape(images, [-1]), [[1, 0]]), picked)
    if images.dtype == tf.float32:
        np.testing.assert_array_equal(op(input=images, uniform_noise=False, **arguments), value)
    return value


@functools.cache
def expected(generate, seed):
    """The value of one case, and its gradients, which are summed in at least float32."""
    case = generate(seed)
    op = globals()[case.op]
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
