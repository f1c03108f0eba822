"""The ways in which Lite files store things, and files that are unsupported or damaged."""

import subprocess
import sys
import zipfile
from pathlib import Path

import lite_cases as cases
import numpy as np
import pytest
import torch
from lite_files import Graph, packed, quantize_kernel

from torch_tfops import port
from torch_tfops.port._compare import relative_error


def assert_matches(graph, path):
    model, arrays = port.load(path), graph.draw()
    (expected,) = graph.run(graph.interpreter(path.read_bytes()), arrays)
    assert relative_error(model(*arrays).detach(), expected) < 1e-5
    found = port.compare(path, dict(zip(model.input_names, arrays, strict=True)))
    assert max(found.output_errors.values()) < 1e-5
    return model


@pytest.mark.parametrize("is_blocked", [False, True])
def test_sparse_weights(is_blocked, tmp_path):
    graph = cases.sparse(is_blocked)
    (kernel,) = assert_matches(graph, graph.save(tmp_path)).parameters()
    assert kernel.count_nonzero() == (12 if is_blocked else 3)


def test_four_bit_weights(tmp_path):
    graph = cases.built(lambda g: cases.dense(g, g.input(1, 32), 32, 4))
    kernel = quantize_kernel(graph.operators[0][1][1], 0, limit=7)
    low, high = (kernel.data.view("u1").reshape(-1, 2) & 15).T
    kernel.dtype, kernel.data = "int4", low | high << 4
    assert_matches(graph, graph.save(tmp_path))


def test_weights_that_were_quantized_in_training(tmp_path):
    graph = Graph()
    codes = graph.op("QUANTIZE", graph.weights(5, 8), to=graph.tensor("int8", scale=0.005))
    inputs = graph.input(1, 8), graph.op("DEQUANTIZE", codes, to="float32"), None
    graph.gives(graph.op("FULLY_CONNECTED", *inputs, table="FullyConnected")).declare_shapes()
    assert [p.shape for p in assert_matches(graph, graph.save(tmp_path)).parameters()] == [(8, 5)]


def test_weights_after_the_flatbuffer(tmp_path):
    graph = cases.built(cases.conv)
    model, start, rest = graph.model(), 4096, b""
    for buffer in model.buffers[1:]:
        buffer.offset, buffer.size = start + len(rest), len(buffer.data)
        rest, buffer.data = rest + buffer.data.tobytes(), None
    (path := tmp_path / "large.tflite").write_bytes(packed(model).ljust(start, b"\0") + rest)
    assert_matches(graph, path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(port.PortError, match=r"truncated or corrupt.*beyond its end"):
        port.load(path)


def test_appended_labels_and_any_name(tmp_path):
    graph = cases.built(cases.conv)
    with zipfile.ZipFile(path := graph.save(tmp_path), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert_matches(graph, path := path.rename(tmp_path / "MODEL.BIN"))
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.write(path, "detect.tflite")
        archive.writestr("labels.txt", "cat\ndog\n")
    assert len(port.load(tmp_path / "download.zip").state_dict()) == 2


@pytest.mark.parametrize(
    ("kernel", "result", "key"),
    [
        ("conv2d_1/Kernel", "conv2d_1", "conv2d_1"),
        ("Net/Conv2d_0/weights_quant/FakeQuantWithMinMaxVars", "Net/Net/Relu6", "Net.Conv2d_0"),
        ("m/bn/FusedBatchNormV3;m/conv2d_9/Conv2D;m/stem/Conv2D1", "m/act/Relu", "m.stem"),
        ("arith.constant3", "m/conv1d/Relu;m/conv1d/convolution1", "m.conv1d"),
        ("tfl.pseudo_qconst", "StatefulPartitionedCall:0", "conv2d"),
        ("import os\n", '" + exit("', "exit__"),
    ],
)
def test_a_layer_gets_the_name_that_it_had(kernel, result, key, tmp_path):
    graph = cases.built(lambda g: cases.conv(g, name=kernel, fusedActivationFunction=cases.RELU))
    graph.outputs[0].name = result
    model = port.load(graph.save(tmp_path))
    assert (list(model.state_dict()), model.output_names) == (
        [f"{key}.kernel", f"{key}.bias"],
        [result],
    )
    assert model.get_submodule(key).activation == "relu"


def test_kernels_stay_shared_and_merged_biases_do_not(tmp_path):
    graph = Graph()
    x, shared, other, bias = (
        graph.input(1, 4),
        *map(graph.weights, (4, 4), (4, 4)),
        graph.weights(4),
    )
    for kernel in (shared, other, shared):
        x = graph.op("FULLY_CONNECTED", x, kernel, bias, table="FullyConnected")
    model = assert_matches(graph.gives(x).declare_shapes(), graph.save(tmp_path))
    assert [p.ndim for p in model.parameters()] == [2, 1, 2, 1]


@pytest.mark.parametrize("kind", ["IF", "WHILE"])
def test_weights_that_a_subgraph_is_given_train(kind, tmp_path):
    graph = Graph()
    first, second = Graph(graph), Graph(graph)
    (a, _), (x, kernel) = ((part.input(1, 4), part.input(4, 4)) for part in (first, second))
    product = second.op("FULLY_CONNECTED", x, kernel, None, table="FullyConnected")
    inputs = graph.input(1, 4), graph.weights(4, 4)
    if kind == "IF":
        first.gives(first.op("NEG", a))
        second.gives(product)
        graph.gives(
            graph.op("IF", False, *inputs, to="float32", thenSubgraphIndex=1, elseSubgraphIndex=2)
        )
    else:
        first.gives(
            first.op(
                "GREATER",
                first.op("SUM", first.op("ABS", a), [0, 1], table="Reducer"),
                0.1,
                to="bool",
            )
        )
        second.gives([second.op("MUL", product, 0.3), kernel])
        graph.gives(
            graph.op(
                "WHILE", *inputs, to=["float32"] * 2, condSubgraphIndex=1, bodySubgraphIndex=2
            )[0]
        )
    model = assert_matches(graph, graph.save(tmp_path))
    model(*graph.draw()).sum().backward()
    assert [bool(p.grad.any()) for p in model.parameters()] == [True]


def test_tensors_without_names_or_with_one_name(tmp_path):
    graph = Graph()
    first, second = graph.input(1, 2), graph.input(1, 2)
    graph.gives([graph.op("SUB", first, second), first, graph.constant([7.0])]).declare_shapes()
    for name in ("", "x:1"):
        for tensor in graph.tensors:
            tensor.name = name
        results = port.load(graph.save(tmp_path))([[5.0, 5.0]], [[1.0, 2.0]])
        assert [result.tolist() for result in results] == [[[4, 3]], [[5, 5]], [7]]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (cases.unary("SVDF"), "SVDF: it has no converter"),
        (cases.unary("STABLEHLO_CBRT"), "STABLEHLO_CBRT: it has no converter"),
        (cases.unary("RESHAPE", [1], to="string"), "RESHAPE: tensors of type string"),
        (lambda g: cases.conv(g, fusedActivationFunction=cases.TANH), "fused activation TANH"),
        (lambda g: cases.dense(g, g.input(1, 16), 16, weightsFormat=1), "shuffled weights"),
        (lambda g: cases.lstm(g, (1, 3), kernelType=1), "LSTM: only the full kernel"),
        (lambda g: cases.dense(g, g.input(1, 4, dtype="int8"), 4), "for plain int8"),
        (lambda g: g.op("ABS", g.input(2, dtype="int8", scale=0.1)), "have no scale"),
        (
            lambda g: g.op("QUANTIZE", g.input(2), to=g.tensor("int8", scale=np.ones(2))),
            "a scale for each channel",
        ),
        (
            lambda g: g.op("READ_VARIABLE", g.op("VAR_HANDLE", to="resource"), to="float32"),
            "VAR_HANDLE: its first value is not a constant",
        ),
        (
            lambda g: (g.op("HASHTABLE_IMPORT", x := g.input(2), to=[]), g.op("NEG", x))[1],
            "HASHTABLE_IMPORT: it has no converter",
        ),
    ],
)
def test_what_is_unsupported_is_named(case, message, tmp_path):
    graph = Graph()
    path = graph.gives(case(graph)).save(tmp_path)
    with pytest.raises(port.UnsupportedError, match=message):
        port.load(path)
    assert port.inspect(path).unsupported


def short_data(graph):
    graph.tensors[1].data = graph.tensors[1].data[:1]


def huge_shape(graph):
    graph.tensors[1].shape = 6, 2**20, 2**20, 4


def missing_tensor(graph):
    graph.tensors[1].data = None


def bad_scale(graph):
    graph.quantize("int8").outputs[0].scale = np.nan


def recursion(graph):
    graph.op("WHILE", graph.inputs[0], condSubgraphIndex=0, bodySubgraphIndex=0)


def doubling(graph):
    for index in range(1, 40):
        options = {"thenSubgraphIndex": index, "elseSubgraphIndex": index}
        graph.op("IF", True, to=[], **options)
        graph = Graph(graph.main)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (short_data, "data of the tensor 't0_1' do not fit its shape"),
        (huge_shape, "its weights would take 2 GiB more"),
        (missing_tensor, "'t0_1' is used before anything computes it"),
        (bad_scale, "'t0_3' has invalid scales"),
        (recursion, "its subgraphs call themselves"),
        (doubling, "over 1,000,000 nodes"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    damage(graph := cases.built(cases.conv))
    with pytest.raises(port.PortError, match=f"corrupt TensorFlow Lite file: .*{message}"):
        port.load(graph.save(tmp_path))


def test_a_file_that_ends_early_is_refused_or_whole(tmp_path):
    graph = cases.built(cases.conv)
    path, arrays = graph.save(tmp_path), graph.draw()
    content, expected = path.read_bytes(), port.load(path)(*arrays)
    for length in range(len(content)):
        path.write_bytes(content[:length])
        try:
            model = port.load(path)
        except port.PortError:
            continue
        assert len(content) - length < 16  # Only padding is lost.
        assert torch.equal(model(*arrays), expected)


@pytest.mark.parametrize("count", [1_000, pytest.param(60_000, marks=pytest.mark.long)])
def test_damaged_files_load_or_are_refused_within_caps(count):
    script = Path(__file__).with_name("lite_fuzz.py")
    result = subprocess.run([sys.executable, script, str(count)], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
