"""Trains a classifier that chooses where to look, through ExtractGlimpse.

The data is scikit-learn's copy of the UCI handwritten digits (E. Alpaydin and C. Kaynak), each
placed at random on a larger canvas. The model starts from a view too coarse to read, and then takes
a few glimpses. With TensorFlow's glimpse, offsets have no gradient, so it learns them by REINFORCE;
everything else, including the convolution before the glimpse, learns by backpropagation. With
`--method bilinear`, the offsets do too.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn
from tqdm import trange

import torch_tfops as tfops

CANVAS, GLIMPSE, COARSE, LOOKS = 36, 12, 6, 3
FEATURES, STATE, EXPLORATION = 4, 128, 0.1


def scatter(digits: Tensor) -> Tensor:
    """A glimpse larger than its image puts the image on a canvas."""
    corners = -torch.randint(CANVAS - 8 + 1, (len(digits), 2))
    return tfops.extract_glimpse(
        digits, CANVAS, corners, centered=False, normalized=False, noise="zero", version=2
    )


class Attention(nn.Module):
    def __init__(self, method: str) -> None:
        super().__init__()
        self.stem = tfops.nn.FusedResizeAndPadConv2D(1, FEATURES, 3, CANVAS, padding="SAME")
        self.coarse = tfops.nn.MaxPool(COARSE, COARSE, "VALID")
        self.glimpse = tfops.nn.ExtractGlimpse(GLIMPSE, noise="zero", method=method)
        self.start = nn.Linear((CANVAS // COARSE) ** 2, STATE)
        self.read = nn.Sequential(
            tfops.nn.ExtractImagePatches(5, 1, 1, "VALID"),
            nn.Linear(25 * FEATURES, 64),
            tfops.nn.MaxPool(GLIMPSE - 4, 1, "VALID"),
            nn.ReLU(),
            nn.Flatten(),
        )
        self.remember = nn.GRUCell(64, STATE)
        self.aim = nn.Linear((CANVAS // COARSE) ** 2, 2)
        self.adjust = nn.Linear(STATE, 2)
        self.classify = nn.Linear(STATE, 10)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class scores, the offsets looked at, and for REINFORCE their log-probability."""
        coarse = self.coarse(images).flatten(1)
        coarse = coarse / coarse.sum(1, keepdim=True)
        features, state = self.stem(images), self.start(coarse)
        looks, log_probability = [], 0
        for _ in range(LOOKS):
            mean = 4 * self.aim(coarse) + 0.02 * self.adjust(state.detach())
            policy = torch.distributions.Normal(mean, EXPLORATION)
            if self.glimpse.method == "bilinear":  # The loss reaches `mean` through the glimpse.
                looks.append(policy.rsample() if self.training else mean)
            else:
                looks.append(policy.sample() if self.training else mean.detach())
                log_probability = log_probability + policy.log_prob(looks[-1]).sum(1)
            state = self.remember(self.read(self.glimpse(features, looks[-1])), state)
        return self.classify(state), torch.stack(looks, 1), log_probability


def check_gradient() -> None:
    glimpse = tfops.nn.ExtractGlimpse(4, noise="zero")
    images = torch.rand(2, 6, 6, 2, dtype=torch.float64, requires_grad=True)
    torch.autograd.gradcheck(lambda x: glimpse(x, [[0.1, -0.2], [0.9, 1.0]]), images)
    smooth = tfops.nn.ExtractGlimpse(4, noise="zero", method="bilinear")
    offsets = torch.tensor([[0.1, -0.2], [0.9, 0.7]], dtype=torch.float64, requires_grad=True)
    torch.autograd.gradcheck(smooth, (images, offsets))
    print("gradient check passed")


def train(model: Attention, digits: Tensor, labels: Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for _ in (progress := trange(steps)):
        batch = torch.randint(len(digits), (32,))
        # Each canvas is tried twice, and each try is judged against the other.
        scores, _, log_probability = model(scatter(digits[batch]).repeat(2, 1, 1, 1))
        losses = F.cross_entropy(scores, labels[batch].repeat(2), reduction="none")
        advantage = (losses.roll(len(batch)) - losses).detach()
        optimizer.zero_grad()
        (losses - 0.1 * advantage * log_probability).mean().backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{losses.mean().item():.2f}", refresh=False)


def draw(images: Tensor, corners: Tensor, guesses: Tensor, path: Path) -> None:
    figure, grid = plt.subplots(2, 5, figsize=(11, 5), layout="constrained")
    for panel, image, places, guess in zip(grid.flat, images, corners, guesses, strict=False):
        panel.imshow(image[..., 0], cmap="gray")
        for look, (y, x) in enumerate(places):
            outline = {"fill": False, "color": f"C{look}", "label": f"look {look + 1}"}
            panel.add_patch(plt.Rectangle((x - 0.5, y - 0.5), GLIMPSE, GLIMPSE, **outline))
        panel.set_title(f"reads {guess}")
        panel.set_axis_off()
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=LOOKS)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["nearest", "bilinear"], default="nearest")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--output", type=Path, default=Path("glimpses.png"))
    options = parser.parse_args()
    torch.manual_seed(0)
    check_gradient()

    data = load_digits()
    digits, labels = torch.tensor(data.images / 16).float()[..., None], torch.tensor(data.target)
    model = Attention(options.method)
    train(model, digits[300:], labels[300:], options.steps)
    with torch.no_grad():
        images = scatter(digits[:300])
        scores, looks, _ = model.eval()(images)
    guesses = scores.argmax(1)
    print(f"accuracy on 300 held-out digits: {(guesses == labels[:300]).float().mean():.1%}")
    corners = (looks * CANVAS + CANVAS - GLIMPSE) / 2
    draw(
        images, corners.trunc() if options.method == "nearest" else corners, guesses, options.output
    )
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
