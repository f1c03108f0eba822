"""Ports a Keras classifier, gives it a new head, fine-tunes it, and shows where it looks.

The data is scikit-learn's copy of the UCI handwritten digits (E. Alpaydin and C. Kaynak), each
placed at random on a larger canvas. TensorFlow only makes the file to start from: a network that
knows the digits 0 to 4. In PyTorch it then learns 5 to 9.
"""

import argparse
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor
from tqdm import trange

import torch_tfops as tfops
from torch_tfops import port

CANVAS, BATCH, HELD_OUT = 20, 32, 150


def digits(wanted: range) -> tuple[Tensor, Tensor]:
    """Images as torchvision gives them, with the channels first, and labels from 0."""
    data = load_digits()
    images, labels = torch.tensor(data.images).float()[:, None] / 16, torch.tensor(data.target)
    chosen = (labels >= wanted.start) & (labels < wanted.stop)
    corners = torch.randint(CANVAS - 8 + 1, (int(chosen.sum()), 2)).tolist()
    placed = [
        F.pad(image, (left, CANVAS - 8 - left, top, CANVAS - 8 - top))
        for image, (top, left) in zip(images[chosen], corners, strict=True)
    ]
    return torch.stack(placed), labels[chosen] - wanted.start


def export_from_keras(folder: str) -> None:
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((CANVAS, CANVAS, 1), name="image")])
    for index, (filters, strides) in enumerate([(16, 1), (32, 2), (64, 1)], 1):
        model.add(layers.Conv2D(filters, 3, strides, "same", name=f"conv{index}"))
        model.add(layers.BatchNormalization(momentum=0.9, name=f"norm{index}"))
        model.add(layers.ReLU())
    model.add(layers.GlobalMaxPooling2D())
    model.add(layers.Dense(5, name="head"))
    images, labels = digits(range(5))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images.permute(0, 2, 3, 1).numpy(), labels.numpy(), BATCH, epochs=5, verbose=0)
    model.export(folder, verbose=False)


def fine_tune(model: torch.nn.Module, images: Tensor, labels: Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    model.train()
    for _ in (progress := trange(steps, desc="Fine-tuning")):
        batch = torch.randint(len(images), (BATCH,))
        loss = F.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    model.eval()


def grad_cam(model: torch.nn.Module, layer: torch.nn.Module, images: Tensor) -> Tensor:
    """Weighs each of a layer's maps by how much it raises the winning class's score."""
    seen = []
    with layer.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        scores = model(images)
    (maps,) = seen  # Inside the model the channels are last.
    (gradients,) = torch.autograd.grad(scores.amax(1).sum(), maps)
    heat = (gradients.mean((1, 2), keepdim=True) * maps.relu()).sum(3, keepdim=True).relu()
    return tfops.resize(heat.detach(), images.shape[2:]).squeeze(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--output", type=Path, default=Path("grad_cam.png"))
    options = parser.parse_args()
    torch.manual_seed(0)

    with tempfile.TemporaryDirectory() as folder:
        export_from_keras(folder)
        print(report := port.inspect(folder))
        model = port.load(
            folder, data_format="NCHW", train_batch_norm=True, batch_norm_momentum=0.9
        )
    *_, last_norm, head = (layer.name for layer in report.layers)
    model.set_submodule(head, torch.nn.Linear(model.get_submodule(head).in_channels, 5))

    images, labels = digits(range(5, 10))
    fine_tune(model, images[HELD_OUT:], labels[HELD_OUT:], options.steps)
    guesses = model(images[:HELD_OUT]).argmax(1)
    print(f"Accuracy on unseen digits: {(guesses == labels[:HELD_OUT]).float().mean():.1%}")

    heat = grad_cam(model, model.get_submodule(last_norm), images[:8])
    figure, axes = plt.subplots(1, 8, figsize=(12, 2), layout="constrained")
    for axis, image, shown, guess in zip(axes, images, heat, guesses, strict=False):
        axis.imshow(image[0], cmap="gray")
        axis.imshow(shown, cmap="inferno", alpha=0.5)
        axis.set(title=f"{guess + 5}", xticks=[], yticks=[])
    figure.savefig(options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
