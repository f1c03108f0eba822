"""Whole Lite models, from TensorFlow's converter and of our own making."""

import copy
import functools
import pickle
import subprocess
import sys

import lite_cases as cases
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from graphs import as_tuple, written_out
from lite_files import Graph

import torch_tfops as tfops
from torch_tfops import port
from torch_tfops.port._compare import relative_error
from torch_tfops.port.converters.node import CONVERTERS

layers = tf_keras.layers
MODES = ("float", "float16", "sparse", "dynamic", "int8", "uint8", "int16")


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, "f4")


@functools.cache
def classifier():
    tf_keras.utils.set_random_seed(0)
    ones = {"bias_initializer": "random_normal"}
    image = layers.Input((12, 12, 3))
    x = layers.Conv2D(48, 3, 2, "same", activation=tf.nn.relu6, name="stem", **ones)(image)
    x = x + layers.DepthwiseConv2D(5, padding="same", activation="relu", name="mix", **ones)(x)
    x = layers.AveragePooling2D()(layers.Conv2D(32, 1, name="project", **ones)(x))
    logits = layers.Dense(8, name="head", **ones)(layers.Flatten()(x))
    model = tf_keras.Model(image, logits, name="net")
    for name in ("project", "head"):
        kernel = model.get_layer(name).kernel
        kernel.assign(
            kernel * np.repeat(uniform(*kernel.shape[:-1], 1) < 0.2, kernel.shape[-1], -1)
        )
    return model


def convert(model, mode="float"):
    """For a batch of 1."""
    shape = (1, *model.input_shape[1:])
    function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec(shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], model)
    if mode != "float":
        name = "EXPERIMENTAL_SPARSITY" if mode == "sparse" else "DEFAULT"
        converter.optimizations = [getattr(tf.lite.Optimize, name)]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if "int" in mode:
        converter.representative_dataset = lambda: ([uniform(*shape, seed=n)] for n in range(8))
        converter.inference_input_type = converter.inference_output_type = getattr(tf, mode)
    if mode == "int16":
        ops = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [ops]
    return converter.convert()


def saved(folder, content):
    (path := folder / "model.tflite").write_bytes(content)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return functools.cache(
        lambda mode: saved(tmp_path_factory.mktemp(mode), convert(classifier(), mode))
    )


class Oracle:
    """The interpreter, for a model with one input and one output, in real numbers."""

    def __init__(self, path):
        self.runner = Interpreter(str(path)).get_signature_runner()
        ((self.name, self.input),) = self.runner.get_input_details().items()
        (output,) = self.runner.get_output_details().values()
        self.step, self.zero = output["quantization"]

    def own(self, x):
        (scale, zero), dtype = self.input["quantization"], self.input["dtype"]
        if not scale:
            return x
        codes = np.round(x * (1 / np.float32(scale))) + zero
        return codes.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def __call__(self, x):
        (y,) = self.runner(**{self.name: self.own(x)}).values()
        return torch.from_numpy((y.astype("f4") - self.zero) * np.float32(self.step or 1))


@pytest.mark.parametrize("mode", MODES)
def test_a_classifier_matches_trains_and_is_written_out(mode, files, tmp_path):
    model, oracle, x = port.load(files(mode)), Oracle(files(mode)), uniform(3, 12, 12, 3)
    result, expected = model(oracle.own(x)), torch.cat([oracle(item[None]) for item in x])
    if mode == "int16":  # Each layer may be a step off.
        assert ((result - expected) / oracle.step).abs().max() < 4.5
    else:
        assert relative_error(result.detach(), expected) < 1e-5
    assert torch.equal(model(x), result)
    assert torch.equal(written_out(model, tmp_path)(x), result)
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), result)
    assert port.compare(files(mode), {"x": x}).first_difference is None

    optimizer, losses = torch.optim.Adam(model.train().parameters(), 3e-3), []
    for _ in range(12):
        optimizer.zero_grad()
        losses.append(torch.nn.functional.cross_entropy(model(x), torch.tensor([1, 1, 1])))
        losses[-1].backward()
        assert len(losses) > 1 or all(p.grad.any() for p in model.parameters())
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]


# The converter drops the name of a sparse last layer.
@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "sparse"])
def test_layers_have_tensorflows_names_shapes_and_values(mode, files):
    model = port.load(files(mode))
    kinds = {"stem": "Conv2D", "mix": "DepthwiseConv2D", "project": "Conv2D", "head": "Dense"}
    keys = [f"net.{name}.{role}" for name in kinds for role in ("kernel", "bias")]
    assert [key for key, _ in model.named_parameters()] == keys
    for name, kind in kinds.items():
        layer, (kernel, bias) = getattr(model.net, name), classifier().get_layer(name).get_weights()
        assert isinstance(layer, getattr(tfops.nn, kind))
        assert layer.activation == {"stem": "relu6", "mix": "relu"}.get(name)
        assert layer.kernel.dtype is torch.float32
        assert relative_error(layer.kernel.detach(), torch.from_numpy(kernel)) < 0.01
        assert relative_error(layer.bias.detach(), torch.from_numpy(bias)) < 0.01


@pytest.mark.parametrize(("mode", "tolerance"), [("float", 1e-5), ("dynamic", 0.1), ("int8", 0.2)])
def test_gradients_are_those_of_the_float_model(mode, tolerance, files):
    model, keras, x = port.load(files(mode)), classifier(), uniform(4, 12, 12, 3)
    model(x).sum().backward()
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(keras(x))
    for ours, theirs in zip(model.parameters(), tape.gradient(total, keras.weights), strict=True):
        assert relative_error(ours.grad, torch.from_numpy(theirs.numpy())) < tolerance


def test_a_clipped_value_has_no_gradient():
    x = torch.tensor([-9.0, -0.33, 0.52, 9.0], requires_grad=True)
    port.runtime.lite_round(x, 0.01, 3, torch.int8).sum().backward()
    assert x.grad.tolist() == [0, 1, 1, 0]


def test_a_quantized_input_takes_only_its_own_codes_or_reals(files):
    model, x = port.load(files("int8")), uniform(1, 12, 12, 3)
    codes = Oracle(files("int8")).own(x)
    assert port.inspect(files("int8")).inputs == [("x", "int8", [1, 12, 12, 3])]
    for same in (codes.tolist(), torch.from_numpy(codes).int(), x.astype("f8"), x.tolist()):
        assert torch.equal(model(same), model(codes))
    for other in (codes.astype("u1"), codes.astype("i8") + 128, codes > 0):
        with pytest.raises(TypeError, match=r"must be torch\.int8 codes, or the floats"):
            model(other)


@pytest.mark.parametrize("mode", ["float", "int8"])
def test_cuts_layouts_and_freezing(mode, files):
    path, x = files(mode), torch.from_numpy(uniform(2, 12, 12, 3))
    expected = port.load(path)(x)
    features = port.load(path, outputs="net.project", frozen="net/stem")
    assert "net.stem.kernel" in dict(features.named_buffers())
    assert torch.equal(port.load(path, inputs="net/project")(features(x)), expected)
    assert torch.equal(port.load(path, data_format="NCHW")(x.permute(0, 3, 1, 2)), expected)
    found = port.compare(path, {"net/project": features(x)})
    assert (found.first_difference, found.tensors_compared > 2) == (None, True)
    # Every tensor is found by the name that the file has for it.
    details = Interpreter(str(path)).get_tensor_details()
    (name,) = (d["name"] for d in details if list(d["shape"]) == [1, 6, 6, 32])
    assert torch.equal(port.load(path, outputs=name)(x), features(x))


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_a_quantized_model_works_with_torchs_tools(mode, files):
    model, x = port.load(files(mode)), torch.from_numpy(uniform(2, 12, 12, 3))
    expected = model(x)
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(x), expected)
    assert torch.equal(torch.export.export(model, (x,)).module()(x), expected)
    for dtype in (torch.float64, torch.float16):
        result = copy.deepcopy(model).to(dtype)(x)
        assert result.dtype is dtype
        assert relative_error(result.detach(), expected.detach()) < 0.05


def test_a_larger_image_is_not_taken_for_more_items(files):
    with pytest.raises(RuntimeError, match="invalid for input of size"):
        port.load(files("float"))(uniform(1, 24, 24, 3))


@pytest.mark.parametrize("shape", [[1, 12], [1, -1]])
def test_a_batch_that_is_declared_free(shape, tmp_path):
    """It is freed from a reshape that could only fail. One that works keeps its meaning."""
    graph = Graph()
    x = graph.input(1, 3, 4, extras={"shapeSignature": [-1, 3, 4]})
    path = graph.gives(graph.op("RESHAPE", x, shape)).declare_shapes().save(tmp_path)
    assert port.load(path)(uniform(2, 3, 4)).shape == ((1, 24) if -1 in shape else (2, 12))
    assert port.compare(path, {x.name: uniform(2, 3, 4)}).first_difference is None


@pytest.mark.parametrize(("kind", "mode"), [("LSTM", "float"), ("LSTM", "int8"), ("GRU", "float")])
def test_a_recurrent_model(kind, mode, tmp_path):
    tf_keras.utils.set_random_seed(0)
    recurrent = getattr(layers, kind)(6, return_sequences=True)
    path = saved(tmp_path, convert(tf_keras.Sequential([layers.Input((5, 4)), recurrent]), mode))
    model, oracle = port.load(path), Oracle(path)
    source, first = written_out(model, tmp_path), model(uniform(1, 5, 4))
    model.reset_state()
    for seed in range(3):  # The fused LSTM keeps its state.
        result, expected = model(x := uniform(1, 5, 4, seed=seed)), oracle(x)
        assert (result - expected).abs().max() < (2.5 * oracle.step or 1e-6)
        assert torch.equal(source(x), result)
    model.reset_state()
    assert torch.equal(model(uniform(1, 5, 4)), first)
    result.sum().backward()
    assert len(gradients := [p.grad for p in model.parameters()]) >= 2
    assert all(gradient.any() for gradient in gradients)


class Counter(tf.Module):
    def __init__(self):
        self.total = tf.Variable([[1.0, 2.0]])

    @tf.function(input_signature=[tf.TensorSpec([1, 2]), tf.TensorSpec([])])
    def add(self, values, factor):
        before = self.total.read_value()
        self.total.assign(before + values * factor)
        return {"before": before + 0.5, "after": self.total * 2}

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def scale(self, x):
        return {"y": tf.math.erf(x) * self.total}


def test_signatures_state_and_tensorflows_own_ops(tmp_path):
    counter = Counter()
    tf.saved_model.save(counter, tmp_path, {"add": counter.add, "scale": counter.scale})
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    converter.target_spec.supported_ops = [
        tf.lite.OpsSet.TFLITE_BUILTINS,
        tf.lite.OpsSet.SELECT_TF_OPS,
    ]
    path, x = saved(tmp_path, converter.convert()), uniform(3, 2)
    assert b"FlexErf" in path.read_bytes()
    with pytest.raises(port.PortError, match=r"signatures: \['add', 'scale'\]"):
        port.load(path)
    expected = torch.from_numpy(counter.scale(x)["y"].numpy())
    assert relative_error(port.load(path, signature="scale")(x), expected) < 1e-6
    model = port.load(path, signature="add")
    assert (model.input_names, model.output_names) == (["factor", "values"], ["after", "before"])
    for values in x[:, None]:
        expected = counter.add(values, 3.0)
        for name, result in zip(model.output_names, model(values=values, factor=3), strict=True):
            assert relative_error(result, torch.from_numpy(expected[name].numpy())) < 1e-6


def test_part_of_a_streaming_model_still_streams(tmp_path):
    graph = cases.built(cases.streaming)
    path = graph.save(tmp_path)
    whole, part = port.load(path), port.load(path, outputs="head")
    for _ in range(4):
        assert torch.equal(part(*(x := graph.draw())).tanh(), whole(*x))


@pytest.mark.parametrize(
    "name",
    [
        *("Convolution2DTransposeBias", "DYNAMIC_UPDATE_SLICE", "IF", "PRELU", "READ_VARIABLE"),
        *("TFLite_Detection_PostProcess", "UNIDIRECTIONAL_SEQUENCE_LSTM all", "WHILE with state"),
        *("HARD_SWISH int8", "L2_NORMALIZATION", "GELU tanh", "RESHAPE and back"),
    ],
)
def test_source_compare_and_gradients_of_lites_own_ops(name, tmp_path):
    graph = cases.built(cases.CASES[name.removesuffix(" int8")])
    path = (graph.quantize("int8") if "int8" in name else graph).save(tmp_path)
    model, arrays = port.load(path), graph.draw()
    source = written_out(model, tmp_path)
    reals = [t.reals(array) for t, array in zip(graph.inputs, arrays, strict=True)]
    inputs = [torch.tensor(array, requires_grad=True) for array in reals]
    results = as_tuple(model(*inputs))
    assert all(map(torch.equal, as_tuple(source(*arrays)), results))
    sum(result.square().sum() for result in results).backward()
    assert all(x.grad.any() for x in inputs)
    found = port.compare(path, dict(zip(model.input_names, arrays, strict=True)))
    assert found.first_difference is None
    assert max(found.output_errors.values()) < 1e-5


def test_a_quantized_detector_with_many_equal_scores(tmp_path):
    graph = Graph()
    graph.gives(cases.detection(graph, anchors=200))
    encodings, scores, anchors = graph.operators[0][1]
    for tensor, scale, zero in ((encodings, 0.02, 120), (scores, 0.02, 0), (anchors, 0.004, 0)):
        tensor.dtype, tensor.scale, tensor.zero_point = "uint8", scale, zero
    anchors.data = anchors.codes(anchors.data)
    arrays = graph.draw()
    # Files of the old converter declare no shapes for the results.
    results = port.load(graph.save(tmp_path))(*arrays)
    for ours, theirs in zip(results, graph.run(graph.interpreter(), arrays), strict=True):
        assert relative_error(ours, theirs) < 1e-6
    twice = port.load(graph.save(tmp_path))(*(array.repeat(2, 0) for array in arrays))
    assert all(torch.equal(both[1:], one) for both, one in zip(twice, results, strict=True))


@pytest.fixture
def converters():
    before = dict(CONVERTERS)
    yield
    CONVERTERS.clear()
    CONVERTERS.update(before)


@pytest.mark.parametrize("mode", ["float", "int8"])
def test_compare_names_the_first_wrong_node(mode, files, converters):
    port.converter("AvgPool", ignored=["padding", "strides", "ksize"])(
        lambda node: node.call(tfops.max_pool, node.tensor(), 2, 2, "VALID")
    )
    found = port.compare(files(mode), {"x": uniform(1, 12, 12, 3)})
    assert "average_pooling2d" in found.first_difference.node


def test_a_custom_op_is_named_and_can_be_supplied(tmp_path, converters):
    graph = Graph()
    options = flexbuffers.Dumps({"gain": 2.5, "axes": [1]})
    path = graph.gives(graph.op("Amplify", graph.input(1, 3), custom=options)).save(tmp_path)
    with pytest.raises(port.UnsupportedError, match="Amplify: it has no converter"):
        port.load(path)
    port.converter("Amplify")(
        lambda node: node.tensor().flip(node.attr("axes")) * node.attr("gain")
    )
    assert port.load(path)([[2.0, 4.0, 6.0]]).tolist() == [[15, 10, 5]]


def test_only_compare_needs_the_interpreter_and_a_missing_package_is_named(files):
    script = f"""
import sys, pytest
sys.modules.update(tensorflow=None, keras=None, ai_edge_litert=None, tflite=None)
import torch
from torch_tfops import port
path, x = {str(files("int8"))!r}, torch.rand(1, 12, 12, 3)
with pytest.raises(ModuleNotFoundError, match="pip install tflite"):
    port.load(path)
del sys.modules["tflite"]
assert port.load(path)(x).shape == (1, 8)
with pytest.raises(ModuleNotFoundError, match="pip install ai-edge-litert"):
    port.compare(path, dict(x=x))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
