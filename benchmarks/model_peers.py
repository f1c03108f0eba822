"""The runtimes that a ported model is timed beside."""

from collections.abc import Callable
from pathlib import Path

import keras
import onnxruntime
import tensorflow as tf
import tf2onnx
import torch
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph

from torch_tfops import port

from .measure import Call

RATE = 1e-12  # Of SGD: small enough that the weights stay sound.


def sgd_step(forward: Callable, variables: list, images: torch.Tensor) -> Call:
    @tf.function(autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(forward(x)))
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            if gradient is not None:
                variable.assign_sub(RATE * gradient)

    given = tf.constant(images.numpy())
    return lambda: step(given)


def keras_step(model, images: torch.Tensor, training: bool) -> Call:
    variables = [variable.value for variable in model.trainable_variables]
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0  # The frozen graph that we load has none.
    return sgd_step(lambda x: model(x, training=training), variables, images)


def _parameters_by_tensor(model: port.Model) -> dict[str, torch.Tensor]:
    found = {}
    for module in model.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            for role, name in node.meta.get("weights", {}).items():
                found[name] = getattr(module.get_submodule(node.target), role)
            if node.op == "get_attr" and "tensorflow" in node.meta:
                holder, _, name = node.target.rpartition(".")
                found[node.meta["tensorflow"]] = getattr(module.get_submodule(holder), name)
    return {name: weight for name, weight in found.items() if weight.requires_grad}


class FrozenGraph:
    def __init__(self, path: Path, model: port.Model) -> None:
        self.graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
        for node in self.graph.node:  # Freezing has lost swish's gradient, which is its derivative.
            node.attr.pop("_gradient_op_type", None)
        names = (*model.input_names, *model.output_names)
        self.input, self.output = (name if ":" in name else f"{name}:0" for name in names)
        self.weights = _parameters_by_tensor(model)

    def _run(self, graph, x, weights):
        return tf.import_graph_def(graph, {self.input: x, **weights}, [self.output])[0]

    def inference(self, images: torch.Tensor) -> Call:
        infer = tf.function(lambda x: self._run(self.graph, x, {}), autograph=False)
        given = tf.constant(images.numpy())
        return lambda: infer(given)

    def step(self, images: torch.Tensor, training: bool) -> Call:
        """Trains the same weights as ours. It is spared the update of the moving statistics."""
        graph = tf.compat.v1.GraphDef.FromString(self.graph.SerializeToString())
        for node in graph.node:
            if training and node.op.startswith("FusedBatchNorm"):
                node.attr["is_training"].b = True
        variables = {name: tf.Variable(w.detach().numpy()) for name, w in self.weights.items()}

        @tf.function(autograph=False)
        def step(x):
            weights = {name: variable.read_value() for name, variable in variables.items()}
            loss = tf.reduce_mean(tf.square(self._run(graph, x, weights)))
            gradients = tf.gradients(loss, list(weights.values()))
            for variable, gradient in zip(variables.values(), gradients, strict=True):
                variable.assign_sub(RATE * gradient)

        given = tf.constant(images.numpy())
        return lambda: step(given)

    def onnx_runtime(self, images: torch.Tensor) -> Call | None:
        """None if tf2onnx cannot convert the graph, as with Keras's GELU."""
        converted, _ = tf2onnx.convert.from_graph_def(
            self.graph,
            input_names=[self.input],
            output_names=[self.output],
            shape_override={self.input: list(images.shape)},
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its threads spin within a call, but leave the cores to the next entrant afterwards.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = onnxruntime.InferenceSession(converted.SerializeToString(), options)
        except InvalidGraph:
            return None
        return lambda: session.run(None, {self.input: images.numpy()})[0]


def lite_interpreter(path: Path, images: torch.Tensor) -> Call:
    interpreter = Interpreter(str(path), num_threads=torch.get_num_threads())
    interpreter.allocate_tensors()
    (input,), output = interpreter.get_input_details(), interpreter.get_output_details()[0]
    given = images.numpy().astype(input["dtype"])

    def infer():
        interpreter.set_tensor(input["index"], given)
        interpreter.invoke()
        return interpreter.get_tensor(output["index"])

    return infer
