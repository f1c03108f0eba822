"""Rows of the porting benchmark whose shapes are drawn from a seed, so that none is tuned for."""

import functools
import random

import torch
import torch.nn.functional as F

import torch_tfops as tfops
from torch_tfops import nn

from .entry import Entry

FIRST = {"data_format": "channels_first"}
WIDE = [16, 24, 32, 48, 64, 96]


def signals(rng, n, channels):
    count = rng.randint(2, 12)
    return count * n, rng.randint(700_000, 2_000_000) // (count * channels), channels


def volumes(rng, n, channels):
    count, depth = rng.randint(1, 4), rng.choice([8, 12, 16, 20])
    side = round((rng.randint(1_000_000, 3_000_000) / (count * depth * channels)) ** 0.5)
    return count * n, depth, side, side + rng.randint(0, 7), channels


def images(rng, n, channels):
    count = rng.randint(2, 8)
    side = round((rng.randint(1_000_000, 2_500_000) / (count * channels)) ** 0.5) // 2 * 2
    return count * n, side, side + 2 * rng.randint(0, side // 6), channels


def shown(values):
    return "x".join(map(str, values))


def pooling(kind, shape, window, strides, planar=False):
    rank = len(window)
    plain, options = getattr(F, f"{kind}{max(rank, 2)}d"), {}
    if kind == "avg_pool":
        options = {"count_include_pad": False}
    settings = [[1] * (rank == 1) + [*values] for values in (window, strides)]
    pads = [(k - 1) // 2 for k in settings[0]]

    def in_torch(x):  # Its 1-D forms would copy channels-last signals.
        return plain(x.unsqueeze(2) if rank == 1 else x, *settings, pads, **options)

    return Entry(
        f"{kind}{rank}d {shown(window)}/{shown(strides)}",
        shape,
        lambda x: getattr(tfops, kind)(x, window, strides, "SAME", **FIRST),
        lambda tf, x: getattr(tf.nn, f"{kind}{rank}d")(x, window, strides, "SAME"),
        in_torch,
        planar,
    )


def poolings(rng, n):
    for kind in ("max_pool", "avg_pool"):
        for channels, window, stride in [(0, 2, 2), (0, 3, 2), (0, 5, 1), (1, 4, 4), (2, 3, 1)]:
            yield pooling(kind, signals(rng, n, channels or rng.choice(WIDE)), [window], [stride])
        yield pooling(kind, signals(rng, n, rng.choice(WIDE)), [3], [2], planar=True)
        yield pooling(kind, signals(rng, n, 8), [400], [160])
        for window, strides in [(2, 2), (3, 2), (3, 1)]:
            shape = volumes(rng, n, rng.choice(WIDE))
            yield pooling(kind, shape, [window] * 3, [strides] * 3)
        yield pooling(kind, volumes(rng, n, rng.choice(WIDE)), [1, 3, 3], [1, 2, 2])
        yield pooling(kind, volumes(rng, n, 3), [2] * 3, [2] * 3)
        yield pooling(kind, volumes(rng, n, rng.choice(WIDE)), [2] * 3, [2] * 3, planar=True)


def patches(shape, window, strides, planar=False):
    def unfolded(x):
        for dim in range(3):
            x = x.unfold(dim + 2, window[dim], strides[dim])
        if planar:
            return x.permute(0, 5, 6, 7, 1, 2, 3, 4).contiguous()
        return x.movedim(1, -1).contiguous()

    return Entry(
        f"extract_volume_patches {shown(window)}/{shown(strides)}",
        shape,
        nn.ExtractVolumePatches(window, strides, "VALID", **FIRST),
        lambda tf, x: tf.extract_volume_patches(x, [1, *window, 1], [1, *strides, 1], "VALID"),
        unfolded,
        planar,
    )


def convolution(kind, shape, depth, window, stride):
    rank, transposes = len(shape) - 2, "Transpose" in kind
    layer = getattr(nn, kind)(shape[-1], depth, window, stride, "SAME", bias=False, **FIRST)
    # torch's 1-D forms would copy channels-last signals.
    weight = layer.weight.detach().unsqueeze(2) if rank == 1 else layer.weight.detach()
    weight = weight.movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    name = f"conv{max(rank, 2)}d".replace("conv", "conv_transpose" if transposes else "conv")
    pad = (window - stride) // 2 if transposes else (window - 1) // 2
    settings = [1] * (rank == 1) + [stride] * rank, [0] * (rank == 1) + [pad] * rank
    grown = [shape[0], *(size * stride for size in shape[1:-1]), depth]

    def in_tensorflow(tf, x, filter):
        op = getattr(tf.nn, f"conv{rank}d" + "_transpose" * transposes)
        return op(x, filter, *[grown] * transposes, [1, *[stride] * rank, 1], "SAME")

    return Entry(
        f"{kind} {window}/{stride} to {depth}",
        shape,
        layer,
        in_tensorflow,
        lambda x: getattr(F, name)(x.unsqueeze(2) if rank == 1 else x, weight, None, *settings),
        weights=(layer.filter, weight),
    )


def convolutions(rng, n):
    def smaller(shape):
        return shape[0], shape[1] // 2, *shape[2:]

    wide = functools.partial(rng.choice, WIDE)
    yield convolution("Conv1D", signals(rng, n, wide()), wide(), 3, 1)
    yield convolution("Conv1D", signals(rng, n, wide()), wide(), 9, 4)
    yield convolution("Conv1D", signals(rng, n, 1), 32, 81, 16)
    yield convolution("Conv1DTranspose", smaller(signals(rng, n, wide())), wide(), 4, 2)
    yield convolution("Conv3D", smaller(volumes(rng, n, wide())), wide(), 3, 1)
    yield convolution("Conv3D", volumes(rng, n, wide()), wide(), 3, 2)
    yield convolution("Conv3D", smaller(volumes(rng, n, 3)), 32, 5, 2)
    yield convolution("Conv3DTranspose", smaller(volumes(rng, n, 64)), 16, 2, 2)


def resize(rng, shape, scales, method, planar=False, dtype=None):
    size = [round(side * rng.uniform(*scales)) for side in shape[1:3]]
    has_peer = method in ("bilinear", "bicubic")
    return Entry(
        f"resize antialiased {method} to {shown(size)}" + " uint8" * (dtype is not None),
        shape,
        nn.Resize(size, method=method, antialias=True, **FIRST),
        lambda tf, x: tf.image.resize(x, size, method, antialias=True),
        (lambda x: F.interpolate(x, size, mode=method, antialias=True)) if has_peer else None,
        planar,
        dtype=dtype,
    )


def resizes(rng, n):
    shrinks, grows = (0.25, 0.7), (1.2, 1.8)
    for method in ("bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
        yield resize(rng, images(rng, n, 3), shrinks, method)
    for method in ("bilinear", "bicubic"):
        yield resize(rng, images(rng, n, 3), grows, method)
        yield resize(rng, images(rng, n, rng.choice(WIDE)), shrinks, method)
        yield resize(rng, images(rng, n, 3), shrinks, method, planar=True)
        yield resize(rng, images(rng, n, 3), shrinks, method, dtype=torch.uint8)


def same_call(module, op, shape, *arguments, plain=None, **keywords):
    """For an op that is called as in TensorFlow."""
    return Entry(
        " ".join([op, *map(str, arguments), *(f"{k}={v}" for k, v in keywords.items())]),
        shape,
        lambda x: getattr(tfops, op)(x.movedim(1, -1), *arguments, **keywords).movedim(-1, 1),
        lambda tf, x: getattr(getattr(tf, module) if module else tf, op)(x, *arguments, **keywords),
        plain,
    )


def pipelines(rng, n):
    side = rng.choice([224, 256, 299])
    yield same_call("image", "resize_with_pad", images(rng, n, 3), side, side)
    yield same_call("image", "resize_with_crop_or_pad", images(rng, n, 3), side, 2 * side)
    yield same_call("image", "central_crop", images(rng, n, 3), 0.875)
    for channels in (3, rng.choice(WIDE)):
        shape, margins = images(rng, n, channels), [[2, 2], [2, 2]]
        yield same_call("nn", "space_to_depth", shape, 2, plain=torch.nn.PixelUnshuffle(2))
        deep = *shape[:3], 4 * channels
        yield same_call("nn", "depth_to_space", deep, 2, plain=torch.nn.PixelShuffle(2))
        yield same_call("", "space_to_batch", shape, [2, 2], margins)
        yield same_call("", "batch_to_space", (4 * n, *shape[1:]), [2, 2], margins)
    for radius, beta in [(2, 0.75), (4, 0.75), (5, 0.5), (2, 0.6)]:
        plain = torch.nn.LocalResponseNorm(2 * radius + 1, 1e-3 * (2 * radius + 1), beta)
        shape = images(rng, n, rng.choice(WIDE))
        yield same_call("nn", "lrn", shape, radius, 1.0, 1e-3, beta, plain=plain)


def fake_quants(rng, n):
    shape = images(rng, n, rng.choice(WIDE))
    plain = functools.partial(
        torch.fake_quantize_per_tensor_affine, scale=0.01, zero_point=99, quant_min=0, quant_max=255
    )
    yield same_call("quantization", "fake_quant_with_min_max_vars", shape, -1.0, 1.5, plain=plain)
    low, high = -torch.rand(shape[3]) - 0.5, torch.rand(shape[3]) + 0.5
    op, zeros = "fake_quant_with_min_max_vars_per_channel", torch.zeros(shape[3]).int()
    theirs = low.cpu().numpy(), high.cpu().numpy()
    yield Entry(
        op,
        shape,
        lambda x: getattr(tfops, op)(x.movedim(1, -1), low, high).movedim(-1, 1),
        lambda tf, x: getattr(tf.quantization, op)(x, *theirs),
        lambda x: torch.fake_quantize_per_channel_affine(x, high, zeros, 1, -128, 127),
    )


def glimpses(rng, n):
    shape, side = images(rng, n, rng.choice(WIDE)), rng.randint(12, 32)
    # At whole pixels, where TensorFlow's glimpse can check it.
    corners = torch.randint(min(shape[1:3]) - side, (shape[0], 2)).float()
    ys, xs = ((corners[:, [i]] + torch.arange(side) + 0.5) * 2 / shape[i + 1] - 1 for i in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[..., None]), -1)
    settings, theirs = (False, False, "zero"), corners.cpu().numpy()
    yield Entry(
        f"extract_glimpse bilinear {side}x{side}",
        shape,
        lambda x: tfops.extract_glimpse(
            x, side, corners, *settings, version=2, method="bilinear", **FIRST
        ),
        lambda tf, x: tf.image.extract_glimpse(x, (side, side), theirs, *settings),
        lambda x: F.grid_sample(x, grid, align_corners=False),
        has_gradient=False,
    )


def layers(rng, n):
    shape = images(rng, n, rng.choice(WIDE))
    dense = nn.Dense(shape[3], 128, bias=False)
    weight = dense.weight.detach().contiguous().requires_grad_()
    yield Entry(
        "Dense to 128",
        shape,
        lambda x: dense(x.movedim(1, -1)).movedim(-1, 1),
        lambda tf, x, kernel: tf.tensordot(x, kernel, 1),
        lambda x: F.linear(x.movedim(1, -1), weight),
        weights=(dense.kernel, weight),
    )
    ours, plain = nn.BatchNormalization(shape[3]), torch.nn.BatchNorm2d(shape[3], 1e-3)
    yield Entry(
        "BatchNormalization in training",
        shape,
        lambda x: ours(x.movedim(1, -1)).movedim(-1, 1),
        lambda tf, x, gamma: tf.nn.batch_normalization(
            x, *tf.nn.moments(x, [0, 1, 2]), None, gamma, 1e-3
        ),
        plain,
        weights=(ours.gamma, plain.weight),
    )


def volume_patches(rng, n):
    yield patches(volumes(rng, n, 3), [2, 16, 16], [2, 16, 16])
    yield patches(volumes(rng, n, 1), [4] * 3, [4] * 3)
    yield patches(volumes(rng, n, rng.choice(WIDE)), [3] * 3, [2] * 3)
    yield patches(volumes(rng, n, 3), [2, 16, 16], [2, 16, 16], planar=True)


def entries(seed, n):
    kinds = (
        poolings,
        volume_patches,
        convolutions,
        resizes,
        pipelines,
        fake_quants,
        glimpses,
        layers,
    )
    for kind in kinds:
        yield from kind(random.Random(f"{seed} {kind.__name__}"), n)


def suppressions(seed):
    """For each row: its name, the op, its tensors and its other arguments."""
    rng, count = random.Random(seed), 10_000

    def boxes(*shape):
        corners = torch.rand(*shape, 2)
        return torch.cat([corners, corners + torch.rand(*shape, 2) * rng.uniform(0.1, 0.3)], -1)

    for op, settings in [
        ("non_max_suppression", (100, 0.5)),
        ("non_max_suppression", (count, 0.5)),
        ("non_max_suppression_with_scores", (300, 0.5, 0.05, 0.5)),
    ]:
        yield f"{op} {settings}, {count} boxes", op, (boxes(count), torch.rand(count)), settings
    op, classes = "combined_non_max_suppression", rng.randint(10, 90)
    tensors = boxes(2, count, 1), torch.rand(2, count, classes) ** 8
    yield f"{op} 2x{count}x{classes}", op, tensors, (100, 100, 0.5, 0.05)
