"""Seeded random calls of each op, in NHWC, and a way to make them in any layout on any device."""

import random
from dataclasses import dataclass

import torch

import torch_tfops as tfops

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, torch.int64]
LAYOUTS = ["NHWC", "NCHW", "channels_last"]
GRIDS = [(False, False), (True, False), (False, True)]
METHODS = [
    "bilinear",
    "nearest",
    "bicubic",
    "area",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "mitchellcubic",
]
# Around every vector width, which is what picks a kernel's method.
CHANNELS = [1, 1, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 21, 32, 40, 64, 70]


@dataclass
class Case:
    op: str
    images: torch.Tensor
    arguments: dict
    output: int = 0  # Which one counts, if there are several.

    def __repr__(self):
        shown = {k: list(v.shape) if torch.is_tensor(v) and v.ndim else v for k, v in self.items()}
        return f"{self.op}({self.images.dtype}, {shown})"

    def items(self):
        return [("images", self.images), *self.arguments.items()]

    @property
    def differentiable(self):
        """The names of the tensors that get a gradient."""
        if self.output or not (self.images.is_floating_point() or self.images.is_complex()):
            return []
        return [
            k
            for k, v in self.items()
            if k in ("images", "filter", "bias", "boxes") and torch.is_tensor(v)
        ]

    def call(self, layout="NHWC", **replaced):
        """Calls the op in `layout`, with NHWC tensors going in and coming out."""
        arguments = dict(self.items()) | replaced
        images = arguments.pop("images")
        if layout != "NHWC":
            images = (
                images.movedim(-1, 1).contiguous()
                if layout == "NCHW"
                else images.contiguous().movedim(-1, 1)
            )
            if self.op.startswith("fake_quant_"):  # These know no layouts, and get other strides.
                images, layout = images.movedim(1, -1), "NHWC"
            else:
                arguments = {name: to_nchw(value, images.ndim) for name, value in arguments.items()}
                arguments |= {} if self.op == "mirror_pad" else {"data_format": "channels_first"}
        result = getattr(tfops, self.op)(images, **arguments)
        result = result[self.output] if isinstance(result, tuple) else result
        return result if layout == "NHWC" else result.movedim(1, -1)

    def run(self, layout="NHWC", device="cpu"):
        """The result without gradients and with them, and the gradients for `upstream`."""
        tensors = {k: v.to(device, copy=True) for k, v in self.items() if torch.is_tensor(v)}
        plain = self.call(layout, **tensors).cpu()
        inputs = [tensors[name].requires_grad_() for name in self.differentiable]
        if not inputs:
            return plain, plain, []
        result = self.call(layout, **tensors)
        gradients = torch.autograd.grad(result, inputs, upstream(result).to(device))
        return plain, result.detach().cpu(), [gradient.cpu() for gradient in gradients]


def to_nchw(value, ndim=4):
    """Every list with an entry for each dimension is in the order of the data format."""
    is_whole = isinstance(value, list) and len(value) == ndim
    return [value[0], value[-1], *value[1:-1]] if is_whole else value


def upstream(result):
    """The gradient that every test sends back through a result."""
    return random_tensor(random.Random(0), result.shape, result.dtype)


def random_tensor(rng, shape, dtype):
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    if dtype is torch.bool:
        return torch.rand(shape, generator=generator) < 0.5
    low, high = torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 2)
    return torch.randint(low, high + 1, shape, generator=generator).to(dtype)


def random_images(rng, dtype, longest=24):
    # One in six is large enough for threads and bands.
    longest *= 4 if rng.random() < 1 / 6 else 1
    shape = (rng.randint(1, 3), rng.randint(1, longest), rng.randint(1, longest))
    return random_tensor(rng, (*shape, rng.choice(CHANNELS)), dtype)


def sprinkle(rng, images, values, share):
    for value in values:
        where = random_tensor(rng, images.shape, torch.float32).abs() < share
        images = images.masked_fill(where, value)
    return images


def pair(rng, options):
    first = rng.choice(options)
    return first, first if rng.random() < 0.5 else rng.choice(options)


def patches(seed):
    rng = random.Random(seed)
    others = [torch.complex64, torch.complex128, torch.bool, torch.uint32, torch.uint64]
    images = random_images(rng, rng.choice([*FLOATS * 4, *INTEGERS, *others]), 16)
    ksizes, rates = pair(rng, [1, 2, 3, 3, 4, 5, 7]), pair(rng, [1, 1, 1, 2, 3])
    strides = ksizes if rng.random() < 0.2 else pair(rng, [1, 1, 2, 2, 3, 5])
    fits = all((k - 1) * r < n for k, r, n in zip(ksizes, rates, images.shape[1:3], strict=True))
    arguments = {"ksizes": ksizes, "strides": strides, "rates": rates}
    arguments = {name: [1, *value, 1] for name, value in arguments.items()}
    arguments["padding"] = rng.choice(["SAME", "VALID"]) if fits else "SAME"
    return Case("extract_image_patches", images, arguments)


def pooling(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([*FLOATS * 3, *INTEGERS]))
    if images.is_floating_point() and rng.random() < 0.5:
        lowest = torch.finfo(images.dtype).min
        images = images.round()  # Makes ties, and zeros of both signs.
        images = sprinkle(rng, images, [torch.inf, lowest, -torch.inf], rng.choice([0, 0.05, 1.5]))
    ksize = pair(rng, [1, 2, 2, 3, 3, 3, 4, 5, 7, 13, 16, 17, 40, 70])
    strides = ksize if rng.random() < 0.2 else pair(rng, [1, 1, 2, 2, 3, 4])
    arguments = {"ksize": [1, *ksize, 1], "strides": [1, *strides, 1]}
    arguments["padding"] = rng.choice(["SAME", "VALID", "EXPLICIT"])
    pads = [[rng.randrange(k) * (arguments["padding"] == "EXPLICIT") for _ in "ab"] for k in ksize]
    if any(k > n + sum(p) for k, n, p in zip(ksize, images.shape[1:3], pads, strict=True)):
        arguments["padding"] = "SAME"
    if arguments["padding"] == "EXPLICIT":
        arguments["explicit_paddings"] = [[0, 0], *pads, [0, 0]]
    return Case("max_pool", images, arguments)


def channel_pooling(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([*FLOATS * 3, *INTEGERS]), 8)
    depth = rng.choice([2, 2, 3, 4, 8, 17, 300])
    images = random_tensor(rng, (*images.shape[:3], depth * rng.randint(1, 9)), images.dtype)
    window = [1, 1, 1, depth]
    return Case("max_pool", images, {"ksize": window, "strides": window, "padding": "VALID"})


def target_size(rng, images):
    scales = pair(rng, [1, 2, 2, 3, 0.5, 0.15, rng.uniform(0.2, 3), rng.uniform(0.2, 3)])
    return [max(1, round(n * scale)) for n, scale in zip(images.shape[1:3], scales, strict=True)]


def resize(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([torch.uint8] * 3 + [torch.int32, torch.float32] * 2))
    if images.dtype is torch.int32:
        images = images // rng.choice([2, 1000, 2**28])  # TensorFlow wraps around near the top.
    align_corners, half_pixel_centers = rng.choice([*GRIDS, *GRIDS, (True, True)])
    grid = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    arguments = {"size": target_size(rng, images), "min": -1.0, "max": 2.0, **grid}
    return Case("quantized_resize_bilinear", images, arguments)


def fused(seed):
    rng = random.Random(seed)
    images = random_images(rng, torch.float32, 10)
    size, mode = target_size(rng, images), rng.choice(["REFLECT", "SYMMETRIC"])
    longest = [min(m - (mode == "REFLECT"), rng.choice([1, 4, 30])) for m in size]
    pads = [[rng.randint(0, most) for _ in "ab"] for most in longest]
    taps, depth = pair(rng, [1, 2, 3, 3, 3, 5]), rng.choice([1, 2, 3, 4, 8, 17, 36])
    fits = all(k <= m + sum(p) for k, m, p in zip(taps, size, pads, strict=True))
    align_corners, half_pixel_centers = rng.choice(GRIDS)
    arguments = {
        "size": size,
        "paddings": [[0, 0], *pads, [0, 0]],
        "filter": random_tensor(rng, (*taps, images.shape[3], depth), torch.float32),
        "mode": mode,
        "strides": [1, *pair(rng, [1, 1, 1, 2, 3, 5]), 1],
        "padding": rng.choice(["SAME", "VALID"]) if fits else "SAME",
        "resize_align_corners": align_corners,
        "half_pixel_centers": half_pixel_centers,
        "bias": rng.choice([None, random_tensor(rng, (depth,), torch.float32)]),
    }
    return Case("fused_resize_and_pad_conv2d", images, arguments)


def glimpse(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([torch.float32, *FLOATS, torch.uint8]))
    normalized = rng.random() < 0.5
    offsets = random_tensor(rng, (len(images), 2), torch.float32) * (0.6 if normalized else 8)
    if rng.random() < 0.3:
        offsets = (offsets * 2).round() / 2  # Halves are where truncation shows.
    if rng.random() < 0.1:
        offsets[0, rng.randrange(2)] = rng.choice([torch.nan, torch.inf, -torch.inf, 1e30, -3e9])
    arguments = {
        "size": [rng.randint(1, 2 * n) for n in images.shape[1:3]],
        "offsets": offsets,
        "centered": rng.random() < 0.5,
        "normalized": normalized,
        "noise": "zero",
        "version": rng.choice([1, 2]),
    }
    return Case("extract_glimpse", images, arguments)


def fake_quantized(seed):
    rng = random.Random(seed)
    case = resize(seed)
    low, high = sorted([rng.uniform(-2, 0.5), rng.uniform(-0.5, 2)])
    mode = rng.choice(["MIN_COMBINED", "MIN_FIRST", "SCALED"])
    if mode == "SCALED":
        high = abs(high)  # Otherwise its step is subnormal, which TensorFlow flushes to 0.
    arguments = case.arguments | {"min": low, "max": high, "mode": mode}
    images = random_tensor(rng, case.images.shape, torch.float32)
    return Case("fake_quantized_resize_bilinear", images, arguments)


def other_resize(op, dtypes, grids=GRIDS):
    def generate(seed):
        rng = random.Random(seed)
        images = random_images(rng, rng.choice(dtypes), 16)
        flags = zip(["align_corners", "half_pixel_centers"], rng.choice(grids), strict=False)
        return Case(op, images, {"size": target_size(rng, images), **dict(flags)})

    generate.__name__ = op
    return generate


bilinear = other_resize("resize_bilinear", [torch.float32] * 3 + [torch.uint8, torch.int32])
nearest = other_resize("resize_nearest_neighbor", [*FLOATS, torch.uint8, torch.int64])
bicubic = other_resize("resize_bicubic", [torch.float32] * 3 + [torch.uint8])
area = other_resize("resize_area", [torch.float32] * 3 + [torch.uint8], [[False], [True]])


def mirror(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([*FLOATS, *FLOATS, torch.uint8, torch.int64]), 10)
    mode = rng.choice(["REFLECT", "SYMMETRIC"])
    longest = [min(n - (mode == "REFLECT"), rng.choice([0, 0, 2, 30])) for n in images.shape]
    pads = [[rng.randint(0, most) for _ in "ab"] for most in longest]
    return Case("mirror_pad", images, {"paddings": pads, "mode": mode})


def average(seed):
    case, rng = pooling(seed), random.Random(seed)
    if case.arguments.pop("explicit_paddings", None):
        case.arguments["padding"] = "SAME"
    return Case("avg_pool", random_tensor(rng, case.images.shape, torch.float32), case.arguments)


def argmax(seed):
    case, rng = pooling(seed), random.Random(seed)
    arguments = average(seed).arguments | {"include_batch_in_index": rng.random() < 0.5}
    holes = [torch.nan] if case.images.is_floating_point() else []
    images = sprinkle(rng, case.images, holes, rng.choice([0, 0.2]))
    return Case("max_pool_with_argmax", images, arguments, output=seed % 2)


def convolution(seed, op="conv2d"):
    rng = random.Random(seed)
    images = random_images(rng, torch.float32, 10)
    taps, depth = pair(rng, [1, 2, 3, 3, 4, 5]), images.shape[3]
    # TensorFlow's CPU kernels take either strides or dilations.
    strides, dilations = pair(rng, [1, 2, 2, 3]), (1, 1)
    if rng.random() < 0.3:
        strides, dilations = (1, 1), pair(rng, [2, 3])
    padding = rng.choice(["SAME", "SAME", "VALID", "EXPLICIT"])
    pads = [[rng.randint(0, 4) * (padding == "EXPLICIT") for _ in "ab"] for _ in "yx"]
    sizes = zip(taps, dilations, images.shape[1:3], pads, strict=True)
    if any((k - 1) * d >= n + sum(p) for k, d, n, p in sizes):
        padding = "SAME"
    groups = (
        rng.choice([g for g in (1, 1, 1, 2, 3, depth) if depth % g == 0]) if op == "conv2d" else 1
    )
    shape = (*taps, depth // groups, groups * rng.choice([1, 2, 3, 8]))
    channels = {"conv2d": shape[3], "depthwise_conv2d": depth * shape[3]}.get(op, depth)
    arguments = {
        "filter": random_tensor(rng, shape, torch.float32),
        "strides": [1, *strides, 1],
        "padding": [[0, 0], *pads, [0, 0]] if padding == "EXPLICIT" else padding,
        "dilations": [1, *dilations, 1],
        "bias": rng.choice([None, random_tensor(rng, (channels,), torch.float32)]),
    }
    return Case(op, images, arguments)


def depthwise(seed):
    return convolution(seed, "depthwise_conv2d")


def transposed(seed):
    case = convolution(seed, "conv2d_transpose")
    convolved = tfops.conv2d(case.images, **case.arguments | {"bias": None})
    images = random_tensor(random.Random(seed), convolved.shape, torch.float32)
    return Case(case.op, images, case.arguments | {"output_shape": list(case.images.shape)})


def fused_pad(seed):
    case = fused(seed)
    arguments = {
        k: v
        for k, v in case.arguments.items()
        if k not in ("resize_align_corners", "half_pixel_centers")
    }
    shape = (len(case.images), *arguments.pop("size"), case.images.shape[3])
    return Case(
        "fused_pad_conv2d", random_tensor(random.Random(seed), shape, torch.float32), arguments
    )


def to_depth(seed):
    rng = random.Random(seed)
    block = rng.choice([2, 2, 3, 4])
    shape = (
        rng.randint(1, 3),
        block * rng.randint(1, 5),
        block * rng.randint(1, 5),
        rng.randint(1, 9),
    )
    images = random_tensor(rng, shape, rng.choice([*FLOATS, torch.uint8, torch.int64]))
    return Case("space_to_depth", images, {"block_size": block})


def from_depth(seed):
    case = to_depth(seed)
    return Case("depth_to_space", case.call(), case.arguments)


def to_batch(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([torch.float32, torch.float64, torch.int32]), 8)
    blocks, pads = [rng.randint(1, 4) for _ in range(rng.choice([1, 2, 2]))], []
    for size, block in zip(images.shape[1:], blocks, strict=False):
        before = rng.randint(0, 3)
        pads.append([before, -(size + before) % block])
    return Case("space_to_batch_nd", images, {"block_shape": blocks, "paddings": pads})


def from_batch(seed):
    case = to_batch(seed)
    images = random_tensor(random.Random(seed), case.call().shape, case.images.dtype)
    blocks, crops = case.arguments.values()
    return Case("batch_to_space_nd", images, {"block_shape": blocks, "crops": crops})


def crops(seed):
    rng = random.Random(seed)
    images, count = (
        random_images(rng, rng.choice([torch.float32] * 4 + [torch.uint8]), 12),
        rng.randint(1, 6),
    )
    boxes = random_tensor(rng, (count, 4), torch.float32) * 0.35 + 0.5
    arguments = {
        # Samples exactly on the border have no derivative, so such boxes are no tensor.
        "boxes": tuple(boxes.clamp(0, 1).tolist()) if rng.random() < 0.4 else boxes,
        "box_indices": torch.tensor([rng.randrange(len(images)) for _ in boxes], dtype=torch.int32),
        "crop_size": pair(rng, [1, 2, 3, 7, 14]),
        "method": rng.choice(["bilinear", "bilinear", "nearest"]),
        "extrapolation_value": rng.choice([0.0, -1.5]),
    }
    return Case("crop_and_resize", images, arguments)


def normalization(seed):
    rng = random.Random(seed)
    arguments = {
        "depth_radius": rng.choice([0, 1, 2, 4, 5, 11]),
        "beta": rng.choice([0.5, 0.75, 1, 0.6, 2.5]),
    }
    arguments |= {"bias": rng.uniform(1, 2), "alpha": rng.choice([1e-4, 0.1, 1])}
    return Case("local_response_normalization", random_images(rng, torch.float32, 6), arguments)


def combined(seed):
    case, rng = patches(seed), random.Random(seed)
    images = random_tensor(rng, case.call().shape, rng.choice([torch.float32, torch.float64]))
    options = {"size": case.images.shape[1:3], "reduction": rng.choice(["sum", "mean"])}
    return Case("combine_image_patches", images, case.arguments | options)


def tf_resize(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([torch.float32] * 3 + [torch.uint8]), 16)
    size = target_size(rng, images)
    arguments = {"size": size, "method": METHODS[seed % 8], "antialias": seed % 32 >= 8}
    shares = [m / n for m, n in zip(size, images.shape[1:3], strict=True)]
    keeps_a_pixel = min(shares) * min(images.shape[1:3]) > 1
    arguments["preserve_aspect_ratio"] = keeps_a_pixel and rng.random() < 0.3
    return Case("resize", images, arguments)


def with_pad(seed):
    case, rng = tf_resize(seed), random.Random(seed)
    height, width = case.images.shape[1:3]
    least = 2 * max(height, width) // min(height, width)  # So that the narrow side keeps a pixel.
    arguments = {f"target_{side}": least + rng.randrange(40) for side in ("height", "width")}
    arguments |= {name: case.arguments[name] for name in ("method", "antialias")}
    return Case("resize_with_pad", case.images, arguments)


def crop_or_pad(seed):
    rng = random.Random(seed)
    images = random_images(rng, rng.choice([*FLOATS, torch.uint8, torch.int64]), 12)
    arguments = {f"target_{side}": rng.randint(1, 20) for side in ("height", "width")}
    return Case("resize_with_crop_or_pad", images, arguments)


def central(seed):
    fraction = random.Random(seed).choice([1.0, 0.875, 0.8, 0.6, 0.5, 1 / 3, 0.1, 0.01])
    return Case("central_crop", crop_or_pad(seed).images, {"central_fraction": fraction})


def fake_quant(seed):
    rng = random.Random(seed)
    images = random_images(rng, torch.float32, 8)
    if rng.random() < 0.5:
        images = (images * 16).round() / 16  # Ties, where the steps are as round.

    def ends():
        low, width = rng.uniform(-2, 0.5), rng.uniform(0.1, 3)
        return rng.choice([(low, low + width)] * 4 + [(0.0, 0.0), (-1.0, 0.875), (-3.0, 3.0)])

    form = ["vars", "vars_per_channel", "vars", "vars_per_channel", "args"][seed % 5]
    low, high = ends()
    if form == "vars_per_channel":
        low, high = zip(*(ends() for _ in range(images.shape[3])), strict=True)
    elif form == "args":
        low, high = -abs(low) - 0.25, abs(high)
    arguments = {"min": low, "max": high, "num_bits": rng.choice([2, 4, 4, 8, 8, 16])}
    arguments["narrow_range"] = rng.random() < 0.3
    return Case(f"fake_quant_with_min_max_{form}", images, arguments)


def random_windows(rng, rank, dtype, windows):
    """Signals or volumes; a window and strides, as TensorFlow lists them; and a padding."""
    longest = rng.choice([30, 30, 1500] if rank == 1 else [6, 6, 12])
    lengths = [rng.randint(1, longest) for _ in range(rank)]
    tensor = random_tensor(rng, (rng.randint(1, 3), *lengths, rng.choice(CHANNELS)), dtype)
    window = [rng.choice(windows) for _ in lengths]
    strides = window if rng.random() < 0.3 else [rng.choice([1, 1, 2, 2, 3]) for _ in lengths]
    fits = all(k <= n for k, n in zip(window, lengths, strict=True))
    padding = rng.choice(["SAME", "VALID"]) if fits else "SAME"
    return tensor, [1, *window, 1], [1, *strides, 1], padding


def pooling_along(op, rank, dtypes):
    def generate(seed):
        rng = random.Random(seed)
        windows = [1, 2, 2, 3, 3, 4, 7] + [12, 40, 300] * (rank == 1)
        tensor, *window = random_windows(rng, rank, rng.choice(dtypes), windows)
        if op == "max_pool" and tensor.is_floating_point() and rng.random() < 0.4:
            tensor = tensor.round() + 0  # Ties. Which zero MaxPool3D takes is not defined.
        arguments = dict(zip(["ksize", "strides", "padding"], window, strict=True))
        return Case(f"{op}{rank}d", tensor, arguments)

    generate.__name__ = f"{op}{rank}d"
    return generate


signal_pooling = pooling_along("max_pool", 1, [*FLOATS, torch.float32, torch.uint8, torch.int32])
volume_pooling = pooling_along("max_pool", 3, [torch.float32] * 4 + [torch.bfloat16])
signal_average = pooling_along("avg_pool", 1, [torch.float32, torch.float32, torch.float64])
volume_average = pooling_along("avg_pool", 3, [torch.float32])


def volume_patches(seed):
    rng = random.Random(seed)
    dtype = rng.choice([*FLOATS, torch.float32, torch.uint8, torch.int64])
    tensor, *window = random_windows(rng, 3, dtype, [1, 2, 2, 3, 3, 4])
    arguments = dict(zip(["ksizes", "strides", "padding"], window, strict=True))
    return Case("extract_volume_patches", tensor[..., :17].contiguous(), arguments)


def convolution_along(rank, transposes):
    def generate(seed):
        rng = random.Random(seed)
        tensor, taps, strides, padding = random_windows(rng, rank, torch.float32, [1, 2, 3, 3, 4])
        dilations, depth = [1] * (rank + 2), tensor.shape[-1]
        if rng.random() < 0.3:
            strides, padding = dilations, "SAME"
            dilations = [1, *(rng.randint(1, 3) for _ in range(rank)), 1]
        groups = 1 if transposes else rng.choice([g for g in (1, 1, 2, 3) if depth % g == 0])
        shape = (*taps[1:-1], depth // groups, groups * rng.choice([1, 2, 3, 8]))
        filter = random_tensor(rng, shape, torch.float32)
        bias = random_tensor(rng, (depth if transposes else shape[-1],), torch.float32)
        arguments = {
            "filter": filter,
            "strides": strides,
            "padding": padding,
            "dilations": dilations,
        }
        case = Case(f"conv{rank}d", tensor, arguments)
        if transposes:
            grad = random_tensor(rng, case.call().shape, torch.float32)
            case = Case(f"{case.op}_transpose", grad, arguments | {"output_shape": [*tensor.shape]})
        case.arguments["bias"] = rng.choice([None, bias])
        return case

    generate.__name__ = f"conv{rank}d" + "_transpose" * transposes
    return generate


# Those that must match bit for bit, those that sum on their own, and those that use a convolution.
EXACT = [patches, pooling, resize, glimpse, fake_quantized, bilinear, nearest, mirror, argmax]
EXACT += [channel_pooling, to_depth, from_depth, to_batch, from_batch, crop_or_pad, central]
EXACT += [fake_quant, signal_pooling, volume_pooling, volume_patches]
SUMS = [bicubic, area, average, crops, normalization, combined, tf_resize, with_pad]
SUMS += [signal_average, volume_average]
CONVOLUTIONS = [fused, fused_pad, convolution, depthwise, transposed]
CONVOLUTIONS += [convolution_along(rank, back) for rank in (1, 3) for back in (False, True)]
GENERATORS = [*EXACT, *SUMS, *CONVOLUTIONS]
# The others add only torch's ops, which are the same on every instruction set.
NATIVE = [g for g in GENERATORS if g not in (crop_or_pad, central, with_pad, *CONVOLUTIONS[2:])]
