"""Builds TensorFlow graphs, and holds a ported model to their values and gradients."""

import contextlib
import runpy
import subprocess
import sys

import numpy as np
import tensorflow as tf
import torch

from torch_tfops import port
from torch_tfops.port.converters.node import CONVERTERS

v1 = tf.compat.v1


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), "float32")


def save_graph(folder, function, *inputs, known_shapes=False):
    """Gives the file, the graph, its placeholders and its outputs. Only ranks are declared."""
    with tf.Graph().as_default() as graph:
        placeholders = [
            v1.placeholder(x.dtype, x.shape if known_shapes else [None] * x.ndim, f"input_{i}")
            for i, x in enumerate(inputs)
        ]
        outputs = tf.nest.flatten(function(*placeholders))
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))
    return folder / "graph.pb", graph, placeholders, outputs


def written_out(model, folder):
    port.write_source(model, folder / "ported.py", overwrite=True)
    return runpy.run_path(str(folder / "ported.py"))["Model"]()


def assert_tidy(source, most_lines=1000):
    lines = source.read_text().splitlines()
    assert len(lines) <= most_lines
    assert max(map(len, lines)) <= 120
    linted = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", source],
        capture_output=True,
        text=True,
    )
    assert linted.returncode == 0, linted.stdout + linted.stderr


@contextlib.contextmanager
def called_layers(model):
    """Gives the inputs and the output of each submodule that is called meanwhile."""
    calls = {}
    hooks = [
        module.register_forward_hook(lambda layer, *seen: calls.__setitem__(layer, seen))
        for module in model.modules()
        if module is not model
    ]
    yield calls
    for hook in hooks:
        hook.remove()


def relative_error(actual, expected):
    actual, expected = (np.asarray(x, "float64") for x in (actual, expected))
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_graph(folder, function, *inputs, gradients=True, known_shapes=False):
    """Checks values, dtypes, the inputs' gradients and the written-out source. Gives the model."""
    path, graph, placeholders, outputs = save_graph(
        folder, function, *inputs, known_shapes=known_shapes
    )
    model = port.load(path, [x.name for x in placeholders], [y.name for y in outputs])
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    results = as_tuple(model(*tensors))
    with v1.Session(graph=graph) as session:
        feeds = dict(zip(placeholders, inputs, strict=True))
        for ours, theirs in zip(results, session.run(outputs, feeds), strict=True):
            theirs = np.asarray(theirs)
            theirs = theirs.view(theirs.dtype[0]) if theirs.dtype.names else theirs
            torch.testing.assert_close(ours, torch.tensor(theirs), equal_nan=True)
        if gradients:
            _check_gradients(session, feeds, outputs, tensors, results)
    again = as_tuple(written_out(model, folder)(*tensors))
    torch.testing.assert_close(again, results, rtol=0, atol=0, equal_nan=True)
    return model


def _check_gradients(session, feeds, outputs, tensors, results):
    pairs = [(y, r) for y, r in zip(outputs, results, strict=True) if r.is_floating_point()]
    if not pairs:
        return
    weights = [normal(*result.shape, seed=1) for _, result in pairs]
    loss = sum(
        (result * torch.tensor(w)).sum() for (_, result), w in zip(pairs, weights, strict=True)
    )
    if loss.requires_grad:
        loss.backward()
    with session.graph.as_default():
        total = sum(
            tf.reduce_sum(tf.cast(y, "float32") * w)
            for (y, _), w in zip(pairs, weights, strict=True)
        )
        for placeholder, tensor in zip(feeds, tensors, strict=True):
            if tensor.requires_grad:
                (gradient,) = tf.gradients(total, placeholder, unconnected_gradients="zero")
                gradient = tf.convert_to_tensor(gradient)
                with v1.Session() as fresh:  # A TF2 loop gets more outputs for its gradient.
                    expected = fresh.run(gradient, feeds)
                ours = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
                torch.testing.assert_close(ours, torch.tensor(expected), rtol=1e-4, atol=2e-5)


def converters_tested_together():
    """Those that make sense only with others, and so are tested in files of their own."""
    homes = {
        op: converter.convert.__module__.rpartition(".")[2] for op, converter in CONVERTERS.items()
    }
    return {
        op
        for op, home in homes.items()
        if home in ("declared", "eight_bit", "lists", "lite", "state")
    }
