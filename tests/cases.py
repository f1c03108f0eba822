"""Seeded random calls of each op, in NHWC, and a way to make them in any layout on any device."""

import random
from dataclasses import dataclass

import torch

import torch_tfops as tfops

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, torch.int64]
LAYOUTS = ["NHWC", "NCHW", "channels_last"]
GRIDS = [(False, False), (True, False), (False, True)]
# Around every vector width, which is what picks a kernel's method.
CHANNELS = [1, 1, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 21, 32, 40, 64, 70]


@dataclass
class Case:
    op: str
    images: torch.Tensor
    arguments: dict

    def __repr__(self):
        shown = {k: list(v.shape) if torch.is_tensor(v) and v.ndim else v for k, v in self.items()}
        return f"{self.op}({self.images.dtype}, {shown})"

    def items(self):
        return [("images", self.images), *self.arguments.items()]

    @property
    def differentiable(self):
        """The names of the tensors that get a gradient."""
        if not (self.images.is_floating_point() or self.images.is_complex()):
            return []
        return [k for k, v in self.items() if k in ("images", "filter", "bias") and v is not None]

    def call(self, layout="NHWC", **replaced):
        """Calls the op in `layout`, with NHWC tensors going in and coming out."""
        arguments = dict(self.items()) | replaced
        images = arguments.pop("images")
        if layout != "NHWC":
            arguments = {name: to_nchw(name, value) for name, value in arguments.items()}
            memory = torch.contiguous_format if layout == "NCHW" else torch.channels_last
            images = images.permute(0, 3, 1, 2).contiguous(memory_format=memory)
            arguments["data_format"] = "NCHW"
        result = getattr(tfops, self.op)(images, **arguments)
        result = result[0] if isinstance(result, tuple) else result
        return result if layout == "NHWC" else result.permute(0, 2, 3, 1)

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


def to_nchw(name, value):
    if name in ("ksize", "ksizes", "strides", "rates", "paddings", "explicit_paddings") and value:
        return [value[axis] for axis in (0, 3, 1, 2)]
    return value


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


GENERATORS = [patches, pooling, resize, fused, glimpse, fake_quantized]
