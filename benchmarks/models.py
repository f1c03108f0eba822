"""Times ported models beside TensorFlow: loading, inference, and a training step."""

import argparse
import re
import tempfile
import time
from pathlib import Path

import tensorflow as tf
import torch

from tests import keras_models
from torch_tfops import port

from .measure import race
from .report import table

RATE = 1e-12  # Of SGD: small enough that the weights stay sound.


def tensorflow_steps(path: Path, model: port.Model, images: torch.Tensor):
    """Inference on the frozen graph, and training of the same weights as ours."""
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    for node in graph.node:  # Freezing has lost swish's custom gradient, which is its derivative.
        node.attr.pop("_gradient_op_type", None)
    names = [
        name if ":" in name else f"{name}:0" for name in (*model.input_names, *model.output_names)
    ]
    parameters, given = dict(model.named_parameters()), tf.constant(images.numpy())
    variables = {
        node.meta["tensorflow"]: tf.Variable(parameters[node.target].detach().contiguous().numpy())
        for node in model.graph.find_nodes(op="get_attr")
        if node.target in parameters
    }

    def run(x, weights):
        return tf.import_graph_def(graph, {names[0]: x, **weights}, names[1:])[0]

    def train(x):
        weights = {name: variable.read_value() for name, variable in variables.items()}
        loss = tf.reduce_mean(tf.square(run(x, weights)))
        gradients = tf.gradients(loss, list(weights.values()))
        for variable, gradient in zip(variables.values(), gradients, strict=True):
            variable.assign_sub(RATE * gradient)

    infer, step = (tf.function(f, autograph=False) for f in (lambda x: run(x, {}), train))
    return lambda: infer(given), lambda: step(given)


def row(name: str, path: Path, shape: list[int], outputs: str | None, compiled: bool) -> list[str]:
    start = time.perf_counter()
    model = port.load(path, outputs=outputs)
    loading = time.perf_counter() - start
    images = torch.rand(shape) * 255
    images = images.byte() if port.inspect(path).inputs[0].dtype == "uint8" else images
    their_inference, their_step = tensorflow_steps(path, model, images)
    optimizer = torch.optim.SGD(model.parameters(), RATE, foreach=True)

    def step():
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()

    torch.compiler.reset()
    forms = {"eager": model, **({"compiled": torch.compile(model)} if compiled else {})}
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        expected = torch.from_numpy(their_inference().numpy())
        for form in forms.values():
            if (form(images) - expected).norm() > 1e-3 * expected.norm():
                raise AssertionError(f"{name} differs from TensorFlow")
        calls = {key: [lambda form=form: form(images)] for key, form in forms.items()}
        inference = race({**calls, "TensorFlow": [their_inference]})
    training = race({"eager": [step], "TensorFlow": [their_step]})

    def figures(seconds, keys):
        theirs = seconds["TensorFlow"]
        return [
            f"{theirs * 1e3:.3g}",
            *(f"{theirs / seconds[k]:.2f}" if k in seconds else "" for k in keys),
        ]

    size = "x".join(map(str, shape))
    return [
        name,
        size,
        f"{loading:.2f}",
        *figures(inference, ["eager", "compiled"]),
        *figures(training, ["eager"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which of the Keras models")
    parser.add_argument("--batch", type=int, default=2, help="for the Keras models")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--graph",
        action="append",
        default=[],
        metavar="FILE,SHAPE[,OUTPUT]",
        help="a frozen graph too",
    )
    options, rows = parser.parse_args(), []
    for name, make in keras_models.FULL_SIZE.items():
        if re.search(options.pattern, name):
            with tempfile.TemporaryDirectory() as folder:
                path = keras_models.freeze(keras_models.build(make, 224), Path(folder))
                rows.append(
                    row(name, path, [options.batch, 224, 224, 3], None, not options.no_compile)
                )
    for file, shape, *output in (text.split(",") for text in options.graph):
        sizes = [int(size) for size in shape.split("x")]
        rows.append(row(Path(file).stem, Path(file), sizes, output or None, not options.no_compile))
    header = ["Model", "Input", "Load, s", "TensorFlow, ms", "Eager", "Compiled"]
    print(table([*header, "TensorFlow's step, ms", "Eager step"], rows))


if __name__ == "__main__":
    main()
