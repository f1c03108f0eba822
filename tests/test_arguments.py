"""Bad arguments are named, and arguments in any usual form work like clean ones."""

import re

import numpy as np
import pytest
import torch

import torch_tfops as tfops

IMAGES = torch.arange(2 * 6 * 7 * 4.0).view(2, 6, 7, 4).sin()
PADS = [[0, 0], [1, 1], [2, 0], [0, 0]]
RESIZE = {"images": IMAGES, "size": (5, 9), "min": -1.0, "max": 1.0}
FRAME = {"image": IMAGES, "target_height": 5, "target_width": 9}
POOL = {"input": IMAGES, "ksize": 3, "strides": 2, "padding": "SAME"}
CONVOLUTION = {"input": IMAGES, "filter": torch.ones(3, 3, 4, 2), "strides": 2, "padding": "SAME"}
GOOD = {
    "extract_image_patches": {
        "images": IMAGES,
        "ksizes": 3,
        "strides": 2,
        "rates": 1,
        "padding": "SAME",
    },
    "max_pool": POOL,
    "fused_resize_and_pad_conv2d": {
        "input": IMAGES,
        "size": (5, 9),
        "paddings": PADS,
        "filter": torch.ones(3, 3, 4, 2),
        "mode": "REFLECT",
        "strides": 2,
        "padding": "SAME",
    },
    "quantized_resize_bilinear": RESIZE,
    "fake_quantized_resize_bilinear": RESIZE,
    "extract_glimpse": {
        "input": IMAGES,
        "size": (5, 9),
        "offsets": [[0, 0], [1, 1]],
        "noise": "zero",
    },
    **{
        f"resize_{name}": {"images": IMAGES, "size": (5, 9)}
        for name in ("bilinear", "nearest_neighbor", "bicubic", "area")
    },
    **dict.fromkeys(["avg_pool", "max_pool_with_argmax"], POOL),
    **dict.fromkeys(["conv2d", "depthwise_conv2d"], CONVOLUTION),
    "conv2d_transpose": CONVOLUTION | {"filter": torch.ones(3, 3, 2, 4), "output_shape": (11, 14)},
    "fused_pad_conv2d": CONVOLUTION | {"paddings": PADS, "mode": "REFLECT"},
    "mirror_pad": {"input": IMAGES, "paddings": PADS, "mode": "REFLECT"},
    "depth_to_space": {"input": IMAGES, "block_size": 2},
    "space_to_depth": {"input": IMAGES[:, :, :6], "block_size": 2},
    "space_to_batch_nd": {"input": IMAGES, "block_shape": (2, 3), "paddings": PADS[1:3]},
    "batch_to_space_nd": {"input": IMAGES, "block_shape": (2, 1), "crops": PADS[1:3]},
    "crop_and_resize": {
        "image": IMAGES,
        "boxes": [[0, 0, 1, 1], [1, 0, 0, 2]],
        "box_indices": [1, 0],
        "crop_size": 3,
    },
    "local_response_normalization": {"input": IMAGES, "alpha": 2.0},
    "combine_image_patches": {
        "patches": IMAGES,
        "size": (12, 14),
        "ksizes": 2,
        "strides": 2,
        "rates": 1,
        "padding": "SAME",
    },
    "resize": {"images": IMAGES, "size": (5, 9), "method": "lanczos3", "antialias": True},
    **dict.fromkeys(["resize_with_pad", "resize_with_crop_or_pad"], FRAME),
    "central_crop": {"image": IMAGES, "central_fraction": 0.5},
    "fake_quant_with_min_max_vars": {"inputs": IMAGES, "min": -1.0, "max": 1.0, "num_bits": 4},
    "quantize": {"input": IMAGES, "min_range": -1.0, "max_range": 1.0},
    "dequantize": {"input": IMAGES.byte(), "min_range": -1.0, "max_range": 1.0},
}
# These have too many or too few dimensions for the bad values below.
OTHER_RANKS = {
    "conv1d": {"input": IMAGES[0], "filter": torch.ones(3, 4, 2), "stride": 2, "padding": "SAME"},
    "conv3d": CONVOLUTION | {"input": IMAGES[None], "filter": torch.ones(1, 3, 3, 4, 2)},
    "conv3d_transpose": CONVOLUTION | {"input": IMAGES[None], "filter": torch.ones(1, 3, 3, 2, 4)},
    "extract_volume_patches": {"input": IMAGES[None], "ksizes": 2, "strides": 1, "padding": "SAME"},
    "fake_quant_with_min_max_vars_per_channel": {"inputs": IMAGES, "min": [0] * 4, "max": [1] * 4},
}
# The others hand their tensors straight to torch's ops.
NATIVE = [op for op in GOOD if not re.match("conv|depthwise|central|resize_with_crop", op)]

BAD_WINDOWS = [0, -1, 2**31, 2**70, 2.5, True, "3", None, (2, 0), (1, 2, 3), [2, 2, 2, 1], [[2, 2]]]
BAD_IMAGES = [IMAGES.numpy(), None, IMAGES.to_sparse()]
BAD_ENDS = [
    [0.0, 1.0],
    torch.zeros(2),
    np.zeros(2),
    "0",
    None,
    1j,
    torch.tensor(0.0, device="meta"),
]
BAD = {
    **dict.fromkeys(["images", "image", "patches"], (*BAD_IMAGES, IMAGES[0, 0], IMAGES[None])),
    "inputs": [*BAD_IMAGES, IMAGES.long()],
    "method": ["cubic", None],
    "antialias": ["False", None],
    **dict.fromkeys(["target_height", "target_width"], (0, 2**31, 2.0, (2, 2), None)),
    "central_fraction": [0, 1.5, float("nan"), "0.5", None],
    "num_bits": [1, 17, 8.0, None],
    "output_shape": [(20, 14), (2, 11, 14, 3), (3, 11, 14, 2), (-5, 14), 11, None],
    "block_size": [0, 5, 2.0, None],
    "block_shape": [(5, 1), (0, 1), (2,), None],
    "crops": [1, [[20, 0], [0, 0]], [[-1, 0], [0, 0]]],
    "boxes": [[0, 0, 1, 1], [[0, 0, 1]] * 2, [[0, 0, 1, 1]], None],
    "box_indices": [[0, 2], [-1, 0], [0.5, 1], [[0, 1]], [0], None],
    "crop_size": [0, (1, 2, 3), None],
    "alpha": ["1", None, torch.ones(2), torch.tensor(1.0, requires_grad=True)],
    "input": BAD_IMAGES,
    "ksizes": [*BAD_WINDOWS, [1, 2, 2, 2]],
    "ksize": [*BAD_WINDOWS, [1, 2, 2, 2], [1, 1, 1, 2]],
    "strides": [*BAD_WINDOWS, [1, 2, 2, 2]],
    "rates": BAD_WINDOWS,
    "size": [-1, (3, 2**31), (1, 2, 3), 2.0, "44", None, torch.tensor([2.5, 3])],
    "padding": ["FULL", "", None, 1, "EXPLICIT"],
    "mode": ["CONSTANT", None],
    "paddings": [
        1,
        PADS[1:],
        [[2, 2]] * 4,
        [[0, 0], [7, 0], [0, 0], [0, 0]],
        [[0, 0], [-1, 0], [0, 0], [0, 0]],
    ],
    "filter": [
        torch.ones(3, 3, 5, 2),
        torch.ones(0, 3, 4, 2),
        torch.ones(3, 3, 4, 0),
        torch.ones(3, 4, 2),
        torch.ones(3, 3, 4, 2).double(),
        torch.ones(3, 3, 4, 2, device="meta"),
    ],
    "offsets": [
        [0, 0],
        torch.zeros(3, 2),
        torch.zeros(2, 2, device="meta"),
        "ab",
        None,
        [[0, 0], [1]],
        torch.zeros(2, 2, dtype=torch.bool),
    ],
    "noise": ["pink", 0],
    **dict.fromkeys(["min", "max", "min_range", "max_range"], BAD_ENDS),
}


def call(op, **changes):
    result = getattr(tfops, op)(**(GOOD | OTHER_RANKS)[op] | changes)
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize(("op", "name"), [(op, name) for op in GOOD for name in GOOD[op]])
def test_each_bad_argument_is_named(op, name):
    for value in BAD[name]:
        with pytest.raises((ValueError, TypeError), match=rf"{op}: .*\b{name}\b"):
            call(op, **{name: value})


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("max_pool", {"data_format": "NWHC"}, "data_format"),
        ("max_pool", {"input": IMAGES[0], "data_format": "NHWC"}, "input must have 4 dimensions"),
        ("max_pool", {"input": IMAGES[0, 0]}, "input must have 3, 4 or 5 dimensions"),
        ("max_pool", {"input": IMAGES[0], "ksize": (2, 2)}, "ksize takes 1 or 3 integers"),
        (
            "avg_pool",
            {"input": IMAGES[None], "ksize": [1, 2, 2, 2, 2]},
            "1, depth, height, width, 1",
        ),
        ("avg_pool", {"input": IMAGES[0], "ksize": 20, "padding": "VALID"}, "window of 20"),
        ("conv1d", {"input": IMAGES[0].mT}, 'pass data_format="NCW"'),
        ("conv3d", {"filter": torch.ones(3, 3, 4, 2)}, "filter must have 5 dimensions"),
        ("conv3d_transpose", {"output_shape": (9, 11, 14)}, "output_shape"),
        ("extract_volume_patches", {"ksizes": (2, 2)}, "ksizes"),
        ("extract_volume_patches", {"ksizes": 2**31 - 1}, "overflows"),
        ("extract_image_patches", {"images": IMAGES[0]}, "images must have 4 dimensions"),
        ("resize", {"images": IMAGES[:, :1], "size": 2, "preserve_aspect_ratio": True}, "no pixel"),
        ("resize", {"images": IMAGES[:, :0], "preserve_aspect_ratio": True}, "only the batch"),
        ("resize_with_pad", {"image": IMAGES[:, :1], "target_width": 2}, "too narrow"),
        ("fake_quant_with_min_max_vars", {"min": 2}, "min must be below max"),
        ("fake_quant_with_min_max_vars_per_channel", {"min": [0, 0]}, "last size"),
        ("fake_quant_with_min_max_vars_per_channel", {"min": [0, 0, 0, 9]}, "below max"),
        ("extract_glimpse", {"method": "bicubic"}, "method"),
        ("max_pool", {"input": IMAGES.bool()}, "dtype of input"),
        ("max_pool", {"ksize": 20, "padding": "VALID"}, "ksize gives a window of 20"),
        ("max_pool", {"ksize": 2, "padding": PADS}, "smaller than ksize"),
        ("max_pool", {"ksize": [1, 1, 1, 3], "strides": [1, 1, 1, 3]}, "does not divide 4"),
        ("max_pool", {"data_format": "NCHW_VECT_C", "input": IMAGES[..., None]}, "C / 4"),
        (
            "max_pool",
            {"input": IMAGES[:, :0], "ksize": 2, "padding": [0, 0, 1, 1] + [0] * 4},
            "only pad",
        ),
        (
            "extract_image_patches",
            {"ksizes": [1, 3, 3, 1], "data_format": "NCHW"},
            r"\[1, 1, height",
        ),
        ("extract_image_patches", {"ksizes": 2**31 - 1}, "overflows"),
        ("fused_resize_and_pad_conv2d", {"size": 0}, "size"),
        ("fused_resize_and_pad_conv2d", {"input": IMAGES.long()}, "dtype of input"),
        ("fused_resize_and_pad_conv2d", {"bias": torch.ones(3)}, "bias"),
        (
            "fused_resize_and_pad_conv2d",
            {"filter": torch.ones(8, 3, 4, 2), "padding": "VALID"},
            "8 taps",
        ),
        (
            "fused_resize_and_pad_conv2d",
            {"resize_align_corners": 1, "half_pixel_centers": 1},
            "both",
        ),
        ("quantized_resize_bilinear", {"images": IMAGES.to(torch.int8)}, "dtype of images"),
        ("quantized_resize_bilinear", {"images": IMAGES[:, :0]}, "only the batch"),
        ("quantized_resize_bilinear", {"size": (0, 3)}, "size"),
        ("quantized_resize_bilinear", {"size": 2**31 - 1}, "overflows"),
        ("quantized_resize_bilinear", {"align_corners": "False"}, "align_corners"),
        ("fake_quantized_resize_bilinear", {"min": 2}, "in order"),
        ("extract_glimpse", {"centered": False}, "Which was the code written for"),
        ("extract_glimpse", {"version": 3}, "version"),
        ("extract_glimpse", {"uniform_noise": True}, "contradicts"),
        ("extract_glimpse", {"input": IMAGES.byte(), "noise": "uniform"}, "float input"),
        ("conv2d", {"dilations": 2**31 - 1}, "filter spans over"),
        ("quantize", {"max_range": float("nan")}, "finite"),
        ("quantize", {"min_range": torch.tensor(2.0)}, "must not be below"),
        ("quantize", {"T": torch.int16}, "T must be"),
        ("quantize", {"round_mode": "HALF_TO_EVEN"}, "SCALED"),
        ("dequantize", {"input": IMAGES}, "dtype of input"),
    ],
)
def test_messages(op, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(op, **changes)


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_torch_quantized_tensors_point_to_int_repr():
    with pytest.raises(TypeError, match=r"\.int_repr\(\)"):
        call(
            "quantized_resize_bilinear",
            images=torch.quantize_per_tensor(IMAGES, 1, 0, torch.quint8),
        )


def spellings(name, value):
    if isinstance(value, str):
        return [value.lower(), value.title(), value.encode(), np.str_(value)]
    if isinstance(value, float):
        return [
            *[int(value)] * value.is_integer(),
            np.float32(value),
            np.array(value),
            torch.tensor(value).double(),
        ]
    if isinstance(value, bool):
        return [int(value), np.bool_(value), torch.tensor(value)]
    arrays = [np.array(value), np.array(value, np.uint8), torch.tensor(value)]
    if isinstance(value, int):
        four = [1, value, value, 1]
        windows = (
            []
            if re.search("_size|_bits|target_", name)
            else [[value], (value, value), four, torch.tensor(four)]
        )
        return [*arrays, np.int32(value), *windows]
    return [*arrays, list(np.array(value)), list(torch.tensor(value))]


@pytest.mark.parametrize("op", GOOD)
def test_usual_forms_work_like_clean_ones(op):
    for name, value in GOOD[op].items():
        for other in [] if torch.is_tensor(value) else spellings(name, value):
            assert torch.equal(call(op, **{name: other}), call(op)), (name, other)


def test_explicit_paddings_in_each_form():
    expected = call("max_pool", padding="EXPLICIT", explicit_paddings=np.ravel(PADS))
    assert torch.equal(call("max_pool", padding="explicit", explicit_paddings=PADS), expected)
    assert torch.equal(call("max_pool", padding=PADS), expected)
    assert torch.equal(call("max_pool", explicit_paddings=[]), call("max_pool"))


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        ("extract_image_patches", {"ksizes": 10**6}),
        *((op, {"size": 10**7}) for op in GOOD if "size" in GOOD[op] and "patches" not in op),
    ],
)
def test_too_large_a_result_fails_at_once(op, changes):
    with pytest.raises(torch.OutOfMemoryError, match="out of memory: cannot allocate"):
        call(op, **changes)


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
def test_huge_windows_strides_and_rates_on_a_small_image(data_format):
    # A kernel whose work followed these numbers would never return.
    huge, form = 2**31 - 1, {"data_format": data_format}
    images = IMAGES.clone().requires_grad_()
    dims = (1, 2) if data_format == "NHWC" else (2, 3)
    pads = [[huge - 1] * 2 if axis in dims else [0, 0] for axis in range(4)]
    filter = torch.ones(2, 2, images.shape[3 if data_format == "NHWC" else 1], 1)
    results = [
        tfops.max_pool(images, huge, 1, "SAME", **form),
        tfops.max_pool(images, huge, huge, pads, **form),
        tfops.max_pool(images, 1, huge, "VALID", **form),
        tfops.avg_pool(images, huge, 1, "SAME", **form),
        tfops.extract_image_patches(images, 3, 1, huge, "SAME", **form),
        tfops.extract_image_patches(images, 2, huge, 1, "SAME", **form),
        tfops.fused_resize_and_pad_conv2d(
            images, huge, pads, filter, "REFLECT", huge, "SAME", **form
        ),
    ]
    assert torch.equal(results[0], images.amax(dims, keepdim=True).expand_as(images))
    for result in results:
        (gradient,) = torch.autograd.grad(result.sum(), images)
        assert (gradient * images).sum().item() == pytest.approx(result.sum().item(), abs=1e-3)


@pytest.mark.parametrize("op", ["conv2d", "depthwise_conv2d", "fused_pad_conv2d"])
@pytest.mark.parametrize("taps", [1, 2, 3])
def test_a_huge_stride_convolves_like_any_past_the_image(op, taps):
    images, filter = torch.randn(2, 6, 7, 17).requires_grad_(), torch.randn(taps, taps, 17, 8)
    results = []
    for stride in (20, 2**31 - 1):
        result = call(op, input=images, filter=filter, strides=(1, stride))
        results.append((result, torch.autograd.grad(result.sum(), images)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "build",
    [
        lambda: tfops.nn.MaxPool(0, 1, "SAME"),
        lambda: tfops.nn.ExtractImagePatches(2, 1, 1, "FULL"),
        lambda: tfops.nn.ExtractGlimpse(4, normalized=False),
        lambda: tfops.nn.QuantizedResizeBilinear(0),
        lambda: tfops.nn.FakeQuantizedResizeBilinear(4, 1, 0),
        lambda: tfops.nn.FusedResizeAndPadConv2D(0, 2, 3),
        lambda: tfops.nn.FusedResizeAndPadConv2D(2, 2, 3, size=2, paddings=PADS),
        lambda: tfops.nn.FusedResizeAndPadConv2D.from_tensorflow(np.ones((3, 3, 2, 2)), np.ones(3)),
    ],
)
def test_layers_check_their_arguments_when_built(build):
    with pytest.raises(ValueError, match=r"^\w+: "):
        build()


def test_a_good_call_does_not_vouch_for_a_later_one_that_looks_like_it():
    window = [1, 2, 2, 1]
    assert tfops.max_pool(IMAGES, window, 1, "VALID").shape == (2, 5, 6, 4)
    for lookalike in ([1, 2.0, 2, 1], [True, 2, 2, 1]):
        with pytest.raises(TypeError, match="ksize"):
            tfops.max_pool(IMAGES, lookalike, 1, "VALID")
    with pytest.raises(TypeError, match="dtype"):
        tfops.max_pool(IMAGES.bool(), window, 1, "VALID")
    window[1] = 3
    assert tfops.max_pool(IMAGES, window, 1, "VALID").shape == (2, 4, 6, 4)
    # These two have the same bytes.
    assert tfops.max_pool(IMAGES, np.int64(2), 1, "VALID").shape == (2, 5, 6, 4)
    with pytest.raises(ValueError, match="ksize"):
        tfops.max_pool(IMAGES, np.array([2, 0], np.int32), 1, "VALID")


@pytest.mark.parametrize("name", ["Conv2D", "DepthwiseConv2D", "Conv2DTranspose", "FusedPadConv2D"])
@pytest.mark.parametrize(("own", "other"), [("NHWC", "NCHW"), ("NCHW", "NHWC")])
def test_images_in_the_other_format_get_a_hint(name, own, other):
    rest = {"paddings": [[0, 0]] * 4} if name == "FusedPadConv2D" else {}
    layer = getattr(tfops.nn, name)(3, 2, 1, data_format=own, **rest)
    with pytest.raises(ValueError, match=f'pass data_format="{other}"'):
        layer(torch.zeros((1, 3, 8, 8) if other == "NCHW" else (1, 8, 8, 3)))
    with pytest.raises(ValueError, match=r"channels(?!.*data_format)"):
        layer(torch.zeros(1, 8, 8, 8))


@pytest.mark.parametrize(
    ("op", "name"), [(op, n) for op in NATIVE for n, v in GOOD[op].items() if torch.is_tensor(v)]
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_tensor_whose_storage_was_freed_is_refused(op, name, share):
    tensor = GOOD[op][name].clone()
    tensor.untyped_storage().resize_(int(tensor.nbytes * share))
    try:
        call(op, **{name: tensor})
    except RuntimeError as error:  # Unlike `pytest.raises`, this never prints the tensor.
        message = str(error)
    assert "storage" in message.lower() or "not allocated" in message
