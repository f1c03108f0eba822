"""Times the ops for porting beside TensorFlow and torch's nearest op.

Run as `python -m benchmarks.porting [PATTERN] [--seed N] [--check] [--device cuda]`.
"""

import argparse
import functools
import itertools
import math
import re

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_tfops as tfops
from torch_tfops import nn

from . import fresh_entries
from .entry import Entry
from .measure import floor, race
from .report import table, table_row

HALF = {"half_pixel_centers": True}
GPU_BATCHES = 16  # A batch grows by this much, to fill a card.


def resizes(shape, size, planar=False):
    for name, mode, options in [
        ("bilinear", "bilinear", HALF),
        ("nearest_neighbor", "nearest-exact", HALF),
        ("bicubic", "bicubic", HALF),
        ("area", "area", {}),
    ]:
        op, method = getattr(tfops, f"resize_{name}"), name.removesuffix("_neighbor")
        yield Entry(
            f"resize_{name} to {size[0]}x{size[1]}",
            shape,
            lambda x, op=op, options=options: op(x, size, **options, data_format="NCHW"),
            lambda tf, x, method=method: tf.image.resize(x, size, method),
            lambda x, mode=mode: F.interpolate(x, size, mode=mode),
            planar,
            has_gradient=name != "area",
        )


def average(shape, window, stride, planar=False):
    return Entry(
        f"avg_pool {window}x{window}/{stride}",
        shape,
        nn.AvgPool(window, stride, "SAME", data_format="NCHW"),
        lambda tf, x: tf.nn.avg_pool2d(x, window, stride, "SAME"),
        lambda x: F.avg_pool2d(x, window, stride, (window - 1) // 2, count_include_pad=False),
        planar,
    )


def mirror(shape, pad, planar=False):
    return Entry(
        f"mirror_pad by {pad}",
        shape,
        nn.MirrorPad([[0, 0], [0, 0], [pad, pad], [pad, pad]], "REFLECT"),
        lambda tf, x: tf.pad(x, [[0, 0], [pad, pad], [pad, pad], [0, 0]], "REFLECT"),
        lambda x: F.pad(x, [pad] * 4, "reflect"),
        planar,
    )


def crops(shape, each, side, planar=False):
    corners = torch.rand(shape[0] * each, 2) * 0.6
    boxes = torch.cat([corners, corners + 0.1 + torch.rand_like(corners) * 0.3], 1)
    indices = torch.arange(shape[0]).repeat_interleave(each)
    theirs = boxes.cpu().numpy(), indices.int().cpu().numpy()
    # grid_sample is spared building its grid, and gives each image's crops one above the other.
    ys, xs = (boxes[:, [i]].lerp(boxes[:, [i + 2]], torch.linspace(0, 1, side)) for i in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[..., None]), -1) * 2 - 1
    return Entry(
        f"crop_and_resize {len(boxes)} boxes to {side}x{side}",
        shape,
        lambda x: tfops.crop_and_resize(x, boxes, indices, side, data_format="NCHW"),
        lambda tf, x: tf.image.crop_and_resize(x, *theirs, (side, side)),
        lambda x: F.grid_sample(x, grid.view(shape[0], -1, side, 2), align_corners=True),
        planar,
    )


def convolution(layer, shape, plain, tensorflow, detail):
    """`plain` is torch's own convolution with the same result, given a filter in its layout."""
    weight = layer.filter.detach()
    weight = weight.flatten(2).unsqueeze(2) if isinstance(layer, nn.DepthwiseConv2D) else weight
    weight = weight.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last).requires_grad_()
    return Entry(
        f"{type(layer).__name__} {detail}",
        shape,
        lambda x: layer(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
        tensorflow,
        lambda x: plain(x, weight),
        weights=(layer.filter, weight),
    )


def convolutions(n):
    options = {"bias": False}
    for shape, window, stride, depth in [
        ((8 * n, 56, 56, 64), 3, 1, 64),
        ((8 * n, 224, 224, 3), 7, 2, 64),
        ((4 * n, 7, 7, 512), 3, 1, 512),
        ((8 * n, 28, 28, 256), 1, 1, 128),
    ]:
        pads = [(window - stride) // 2, (window - stride + 1) // 2]
        yield convolution(
            nn.Conv2D(shape[3], depth, window, stride, "SAME", **options),
            shape,
            (lambda x, w, p=pads, s=stride: F.conv2d(F.pad(x, p * 2), w, None, s))
            if stride > 1
            else lambda x, w, p=pads: F.conv2d(x, w, padding=p[0]),
            lambda tf, x, w, s=stride: tf.nn.conv2d(x, w, s, "SAME"),
            f"{window}x{window}/{stride} to {depth}",
        )
    yield convolution(
        nn.DepthwiseConv2D(96, 3, 1, "SAME", **options),
        (8 * n, 56, 56, 96),
        lambda x, w: F.conv2d(x, w, padding=1, groups=96),
        lambda tf, x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
        "3x3/1",
    )
    yield convolution(
        nn.Conv2DTranspose(128, 64, 4, 2, "SAME", **options),
        (4 * n, 32, 32, 128),
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1),
        lambda tf, x, w: tf.nn.conv2d_transpose(x, w, (4 * n, 64, 64, 64), 2, "SAME"),
        "4x4/2 to 64",
    )
    yield convolution(
        nn.FusedPadConv2D(64, 64, 3, [[0, 0], [1, 1], [1, 1], [0, 0]], **options),
        (4 * n, 64, 64, 64),
        lambda x, w: F.conv2d(F.pad(x, [1] * 4, "reflect"), w),
        lambda tf, x, w: tf.nn.conv2d(
            tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT"), w, 1, "VALID"
        ),
        "3x3/1 to 64",
    )


def others(n):
    shape, form, margins = (8 * n, 56, 56, 64), {"data_format": "NCHW"}, [[2, 2], [2, 2]]
    yield Entry(
        "max_pool_with_argmax 3x3/2",
        shape,
        lambda x: tfops.max_pool_with_argmax(x, 3, 2, "VALID", **form)[0],
        lambda tf, x: tf.nn.max_pool_with_argmax(x, 3, 2, "VALID")[0],
        lambda x: F.max_pool2d(x, 3, 2, return_indices=True)[0],
    )
    for layer, tensorflow, plain in [
        (
            nn.DepthToSpace(2, **form),
            lambda tf, x: tf.nn.depth_to_space(x, 2),
            torch.nn.PixelShuffle(2),
        ),
        (
            nn.SpaceToDepth(2, **form),
            lambda tf, x: tf.nn.space_to_depth(x, 2),
            torch.nn.PixelUnshuffle(2),
        ),
        (
            nn.SpaceToBatchND([2, 2], margins, **form),
            lambda tf, x: tf.space_to_batch(x, [2, 2], margins),
            None,
        ),
        (
            nn.BatchToSpaceND([2, 2], margins, **form),
            lambda tf, x: tf.batch_to_space(x, [2, 2], margins),
            None,
        ),
        (
            nn.LocalResponseNormalization(**form),
            lambda tf, x: tf.nn.local_response_normalization(x),
            torch.nn.LocalResponseNorm(11, 11, 0.5),
        ),
    ]:
        yield Entry(type(layer).__name__, shape, layer, tensorflow, plain)

    def combine(tf, patches):
        images = tf.zeros((8 * n, 114, 114, 4))
        with tf.GradientTape() as tape:
            tape.watch(images)
            extracted = tf.image.extract_patches(
                images, [1, 4, 4, 1], [1, 2, 2, 1], [1] * 4, "VALID"
            )
        return tape.gradient(extracted, images, patches)

    yield Entry(
        "combine_image_patches 4x4/2",
        shape,
        nn.CombineImagePatches(114, 4, 2, 1, "VALID", reduction="sum", **form),
        combine,
        lambda x: F.fold(x.flatten(2), 114, 4, stride=2),
    )


def entries(n):
    yield from resizes((4 * n, 64, 64, 64), (128, 128))
    yield from resizes((4 * n, 375, 500, 3), (224, 224))
    yield from resizes((2 * n, 65, 65, 21), (257, 257), planar=True)
    yield average((8 * n, 56, 56, 128), 2, 2)
    yield average((8 * n, 35, 35, 192), 3, 1)
    yield average((8 * n, 56, 56, 64), 3, 2, planar=True)
    yield mirror((4 * n, 128, 128, 32), 1)
    yield mirror((4 * n, 256, 256, 3), 4)
    yield mirror((4 * n, 128, 128, 32), 1, planar=True)
    yield crops((2 * n, 38, 50, 256), 50, 14)
    yield crops((4 * n, 480, 640, 3), 4, 112)
    yield crops((2 * n, 38, 50, 256), 50, 7, planar=True)
    yield from convolutions(n)
    yield from others(n)


def tensorflow_calls(entry: Entry, nhwc: Tensor, output: Tensor, backward: bool):
    """Checks `output`, and gives TensorFlow's eager and graph forms."""
    from .cpu_peers import tf

    filters = [tf.Variable(weight.detach().contiguous().numpy()) for weight in entry.weights[:1]]

    def op(x):
        return entry.tensorflow(tf, x, *filters)

    # Compiled, since oneDNN's convolution is very slow on some processors.
    op = tf.function(op, jit_compile=True) if filters else op
    images = tf.constant(nhwc.numpy())
    assert_near(entry, output, torch.from_numpy(op(images).numpy()).movedim(-1, 1))
    inner = range(1, nhwc.ndim - 1)
    to_last, to_first = [0, *(dim + 1 for dim in inner), 1], [0, nhwc.ndim - 1, *inner]

    def forward(x):
        if entry.planar:  # TensorFlow's CPU kernels are NHWC.
            return tf.transpose(op(tf.transpose(x, to_last)), to_first)
        return op(x)

    def both(x, grad):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = forward(x)
        return result, tape.gradient(result, [x, *filters], grad)

    if backward and not entry.has_gradient:
        return []
    images = tf.transpose(images, to_first) if entry.planar else images
    eager, arguments = (both, (images, forward(images))) if backward else (forward, (images,))
    graph = tf.function(eager, autograph=False).get_concrete_function(*arguments)
    return [lambda: eager(*arguments), lambda: graph(*arguments)]


def assert_near(entry: Entry, output: Tensor, expected: Tensor):
    if (output - expected).abs().max() > 1e-5 * expected.abs().max():
        raise AssertionError(f"{entry.name} differs from TensorFlow")


def rows(entry: Entry, device: str, race):
    nhwc = torch.randn(entry.shape, device=device)
    nhwc = nhwc if entry.dtype is None else (nhwc.abs() * 50).to(entry.dtype)
    images = nhwc.movedim(-1, 1)
    images = images.contiguous() if entry.planar else images
    output = entry.ours(images).detach()

    def torch_call(form, backward, weights):
        if not backward:
            return torch.no_grad()(lambda: form(images))
        x, grad = images.detach().requires_grad_(), torch.randn_like(form(images))
        return lambda: torch.autograd.grad(form(x), [x, *weights], grad)

    for backward in (False, True) if entry.dtype is None else (False,):
        passes = [(images.nbytes, output.nbytes), (output.nbytes, images.nbytes)]
        entrants = {
            "ours": [torch_call(entry.ours, backward, entry.weights[:1])],
            "torch": [torch_call(entry.torch, backward, entry.weights[1:])] if entry.torch else [],
            "floor": [floor(passes[: 1 + backward], device)],
        }
        if device == "cpu":
            entrants["TensorFlow"] = tensorflow_calls(entry, nhwc, output, backward)
        name = f"{entry.name}, {'x'.join(map(str, entry.shape))}" + " NCHW" * entry.planar
        yield row(name, "both" if backward else "forward", race(entrants, device))


def suppression_rows(name: str, op: str, tensors, settings, device: str, race):
    ours = functools.partial(getattr(tfops, op), *tensors, *settings)
    entrants = {"ours": [ours], "floor": [floor([(sum(t.nbytes for t in tensors), 0)], device)]}
    if device == "cpu":
        from .cpu_peers import tf

        eager = functools.partial(getattr(tf.image, op), *map(tf.constant, tensors), *settings)
        for pair in zip(*(tf.nest.flatten(call()) for call in (ours, eager)), strict=True):
            assert pair[0].tolist() == pair[1].numpy().tolist(), f"{name} differs from TensorFlow"
        # With its inputs as arguments, so that the result is not folded into a constant.
        graph = tf.function(lambda *x: getattr(tf.image, op)(*x, *settings), autograph=False)
        entrants["TensorFlow"] = [eager, functools.partial(graph, *eager.args[:2])]
    yield row(name, "forward", race(entrants, device))


def row(name: str, passes: str, seconds: dict[str, float]) -> list[str]:
    peers = [seconds.get(peer) for peer in ("TensorFlow", "torch")]
    return [
        name,
        passes,
        *(f"{seconds[entrant] * 1e3:.3g}" for entrant in ("ours", "floor")),
        *("" if peer is None else f"{peer / seconds['ours']:.2f}" for peer in peers),
    ]


def run_once(entrants, device: str) -> dict[str, float]:
    """Stands in for `race`, and times nothing."""
    for call in itertools.chain(*entrants.values()):
        call()
    return dict.fromkeys([name for name, calls in entrants.items() if calls], math.nan)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.porting", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--seed", type=int, default=0, help="for the rows with random shapes")
    parser.add_argument("--check", action="store_true", help="run each row once, without timing")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    batches = GPU_BATCHES if options.device == "cuda" else 1
    with torch.device(options.device):  # Not while timing, since it slows every call.
        made = [*entries(batches), *fresh_entries.entries(options.seed, batches)]
        suppressions = list(fresh_entries.suppressions(options.seed))
    how = options.device, run_once if options.check else race
    chosen = [rows(entry, *how) for entry in made if re.search(options.pattern, entry.name)]
    chosen += [suppression_rows(*s, *how) for s in suppressions if re.search(options.pattern, s[0])]
    header = ["Case", "Pass", "Ours", "Floor", "TensorFlow / ours", "torch / ours"]
    print(table(header, []), end="")
    for cells in itertools.chain(*chosen):
        print(table_row(cells), end="", flush=True)


if __name__ == "__main__":
    main()
