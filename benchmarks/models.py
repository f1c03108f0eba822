"""Times ported models beside TensorFlow, ONNX Runtime and the Lite interpreter."""

import argparse
import re
import tempfile
from pathlib import Path
from statistics import geometric_mean

import keras
import torch

from tests import keras_models
from torch_tfops import nn, port

from . import model_peers
from .measure import Call, race
from .report import table, table_row

# Each is a peer's time over our eager time. "Compiled" is our eager time over torch.compile's.
INFERENCE = ["TensorFlow", "ONNX Runtime", "Lite", "Compiled"]
STEPS = ["Step, frozen", "Step, training", "Compiled step"]
RECURRENT = {
    "LSTM": lambda: keras.layers.LSTM(128),
    "GRU": lambda: keras.layers.GRU(128),
    "Bidirectional": lambda: keras.layers.Bidirectional(keras.layers.LSTM(128)),
}


def our_step(model: torch.nn.Module, images: torch.Tensor) -> Call:
    optimizer = torch.optim.SGD(model.parameters(), model_peers.RATE, foreach=True)

    def step():
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()

    return step


def beside(ours: Call, peers: dict[str, Call], unit: str) -> dict[str, float]:
    seconds = race({name: [call] for name, call in {"eager": ours, **peers}.items() if call})
    eager = seconds.pop("eager")
    ratios = {name: eager / s if "Compiled" in name else s / eager for name, s in seconds.items()}
    return {unit: eager * 1e3, **ratios}


def compiled_form(model: torch.nn.Module) -> torch.nn.Module:
    torch.compiler.reset()
    return torch.compile(model, dynamic=False)


def graph_row(
    path: Path, shape: list[int], outputs: str | None, compiles: bool, original=None
) -> dict[str, float]:
    """``original`` is the Keras model, whose own step is then the peer."""
    model = port.load(path, outputs=outputs)
    images = torch.rand(shape) * 255
    images = images.byte() if port.inspect(path).inputs[0].dtype == "uint8" else images
    graph, compiled = model_peers.FrozenGraph(path, model), compiled_form(model)
    peers = {"TensorFlow": graph.inference(images), "ONNX Runtime": graph.onnx_runtime(images)}
    peers |= {"Compiled": lambda: compiled(images)} if compiles else {}
    with torch.no_grad():
        expected = torch.from_numpy(peers["TensorFlow"]().numpy())
        for form in (model, compiled)[: 1 + compiles]:
            if (form(images) - expected).norm() > 1e-3 * expected.norm():
                raise AssertionError(f"{path} differs from TensorFlow")
        row = beside(lambda: model(images), peers, "Inference, ms")

    def their_step(training: bool) -> Call:
        if original is None:
            return graph.step(images, training)
        return model_peers.keras_step(original, images, training)

    peers = {"Step, frozen": their_step(False)}
    peers |= {"Compiled step": our_step(compiled, images)} if compiles else {}
    row |= beside(our_step(model, images), peers, "Step, ms")
    if any(isinstance(layer, nn.BatchNormalization) for layer in model.modules()):
        training = port.load(path, outputs=outputs, train_batch_norm=True).train()
        row |= beside(our_step(training, images), {"Step, training": their_step(True)}, "")
    return row


def lite_row(path: Path, shape: list[int]) -> dict[str, float]:
    model, images = port.load(path), torch.rand(shape)
    with torch.no_grad():
        peers = {"Lite": model_peers.lite_interpreter(path, images)}
        return beside(lambda: model(images), peers, "Inference, ms")


def recurrent_row(make, shape: list[int], folder: Path) -> dict[str, float]:
    original = keras.Sequential([keras.Input(shape[1:]), make(), keras.layers.Dense(10)])
    original.export(folder / "saved", verbose=False)
    sequences = torch.rand(shape)
    peers = {"Step, frozen": model_peers.keras_step(original, sequences, False)}
    return beside(our_step(port.load(folder / "saved"), sequences), peers, "Step, ms")


def rows_of(options: argparse.Namespace, folder: Path):
    compiles = not options.no_compile
    for name, make in keras_models.FULL_SIZE.items():
        if re.search(options.pattern, name):
            original = keras_models.build(make, 224)
            path = keras_models.freeze(original, folder)
            for shape in ([batch, 224, 224, 3] for batch in options.batch):
                yield name, shape, graph_row(path, shape, None, compiles, original)
    for file, size, *output in (text.split(",") for text in options.graph):
        path = Path(file)
        for batch in options.batch if size.startswith("N") else [None]:
            shape = [batch if n == "N" else int(n) for n in size.split("x")]
            if path.suffix == ".tflite":
                yield path.stem, shape, lite_row(path, shape)
            else:
                yield path.stem, shape, graph_row(path, shape, output or None, compiles)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which of the Keras models")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--graph",
        action="append",
        default=[],
        metavar="FILE,SHAPE[,OUTPUT]",
        help="a frozen graph or a .tflite file too. A SHAPE such as Nx96x96x3 takes each batch",
    )
    options, ratios = parser.parse_args(), INFERENCE + STEPS
    columns = ["Inference, ms", *INFERENCE, "Step, ms", *STEPS]
    print(table(["Model", "Input", *columns], []), end="")

    def show(name: str, shape: list[int], row: dict[str, float]) -> None:
        cells = [f"{row[c]:{'.2f' if c in ratios else '.4g'}}" if c in row else "" for c in columns]
        print(table_row([name, "x".join(map(str, shape)), *cells]), end="", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for name, shape, row in rows_of(options, Path(folder)):
            show(name, shape, row)
            rows.append(row)
        found = {column: [row[column] for row in rows if column in row] for column in ratios}
        show("Geometric mean", [], {c: geometric_mean(v) for c, v in found.items() if v})
        for name, make in RECURRENT.items():
            for batch in options.batch if re.search(options.pattern, name) else ():
                shape = [batch, 100, 128]
                show(name, shape, recurrent_row(make, shape, Path(folder)))


if __name__ == "__main__":
    main()
