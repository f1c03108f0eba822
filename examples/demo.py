"""Runs the five ops on a photograph, trains a small model through them, and draws the results."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import skimage.data
import torch
from PIL import Image, ImageOps
from torch import Tensor

import torch_tfops as tfops

SIDE = 256
MIRROR = [[0, 0], [1, 1], [1, 1], [0, 0]]


def load_photo(path: Path | None) -> Tensor:
    """A square uint8 NHWC batch of one."""
    image = (
        ImageOps.exif_transpose(Image.open(path))
        if path
        else Image.fromarray(skimage.data.chelsea())
    )
    return torch.from_numpy(np.array(ImageOps.fit(image.convert("RGB"), (SIDE, SIDE))))[None]


def run_ops(codes: Tensor) -> dict[str, Tensor]:
    photo = tfops.dequantize(codes, 0.0, 1.0)

    patches = tfops.extract_image_patches(photo, 48, 40, 1, "VALID")
    tiles = torch.nn.functional.pad(
        patches[0].unflatten(2, (48, 48, 3)), (0, 0, 2, 2, 2, 2), value=1
    )

    sharpen = torch.tensor([[0.0, -3, 0], [-3, 13, -3], [0, -3, 0]])[..., None, None] * torch.eye(3)
    resized = tfops.quantized_resize_bilinear(codes, (40, 56), 0.0, 1.0, half_pixel_centers=True)
    return {
        "Photograph": photo,
        "ExtractImagePatches, 48x48 every 40": tiles.transpose(1, 2)
        .flatten(2, 3)
        .flatten(0, 1)[None],
        "MaxPool, 7x7 every 4": tfops.max_pool(photo, 7, 4, "SAME"),
        "FusedResizeAndPadConv2D, 2x and sharpen": tfops.fused_resize_and_pad_conv2d(
            photo, 2 * SIDE, MIRROR, sharpen, "REFLECT", 1, "VALID"
        ),
        "QuantizedResizeBilinear, to 40x56": tfops.dequantize(*resized),
        "ExtractGlimpse, past the corner": tfops.extract_glimpse(photo, 160, [[-0.6, 0.6]]),
    }


class Autoencoder(torch.nn.Module):
    """Squeezes a glimpse to an eighth of its side and restores it, through all five ops."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(3))
        self.patches = tfops.nn.ExtractImagePatches(2, 2, 1, "VALID")
        self.embed = torch.nn.Linear(12, 32)
        self.pool = tfops.nn.MaxPool(2, 2, "SAME")
        self.shrink = tfops.nn.FakeQuantizedResizeBilinear(None, 0.0, 2.0, half_pixel_centers=True)
        self.grow = tfops.nn.FusedResizeAndPadConv2D(
            32, 3, 3, paddings=MIRROR, half_pixel_centers=True
        )

    def forward(self, photos: Tensor, offsets: Tensor, side: int) -> Tensor:
        x = tfops.extract_glimpse(photos * self.gain, side, offsets)
        x = self.shrink(x, side // 2)
        return self.grow(self.pool(self.embed(self.patches(x))), side)


def train(photo: Tensor, steps: int) -> tuple[Tensor, list[float]]:
    """The trained model's view of the whole photograph, and the loss at each step."""
    model, photos, losses = Autoencoder(), photo.expand(8, -1, -1, -1), []
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for step in range(steps):
        offsets = torch.rand(len(photos), 2) * 1.4 - 0.7
        target = tfops.extract_glimpse(photos, 64, offsets)
        loss = (model(photos, offsets, 64) - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % 50 == 0 or step == steps - 1:
            print(f"step {step:3}: loss {losses[-1]:.4f}")
    return model(photo, torch.zeros(1, 2), SIDE).detach(), losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's cat")
    parser.add_argument("--output", type=Path, default=Path("demo.png"))
    options = parser.parse_args()
    try:
        codes = load_photo(options.photo)
    except OSError as error:
        parser.error(f"cannot read the photograph: {error}")

    torch.manual_seed(0)
    print(tfops.backend_info())
    pictures = run_ops(codes)
    pictures["A model trained through all five"], losses = train(pictures["Photograph"], 200)

    figure, grid = plt.subplots(2, 4, figsize=(14, 7), layout="constrained")
    *panels, curve = grid.flat
    for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture[0].clamp(0, 1))
        panel.set_title(title, fontsize=10)
        panel.set_axis_off()
    curve.semilogy(losses)
    curve.set(xlabel="step", ylabel="its mean squared error")
    figure.savefig(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
