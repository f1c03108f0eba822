"""Eight-bit graphs give TensorFlow's codes, and train through straight-through gradients."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import (
    as_tuple,
    called_layers,
    check_graph,
    normal,
    relative_error,
    save_graph,
    v1,
    written_out,
)

from torch_tfops import port

raw = tf.raw_ops
IMAGES = normal(2, 9, 8, 3)
SHAPE = IMAGES.shape
RANGES = [(-1.0, 1.0), (0.0, 6.0), (-0.37, 9.1), (0.5, 2.0), (-20.0, 0.0), (-3e-4, 1e-4)]


def codes(*shape, bits=8):
    rng = np.random.default_rng(shape)
    if bits == 8:
        return rng.integers(0, 256, shape).astype("uint8")
    return rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape).astype("int32")


def plain(array):
    array = np.asarray(array)
    return array.view(array.dtype[0]) if array.dtype.names else array


def both(folder, function, arrays, ranges):
    """Our results and TensorFlow's, for each list of ends. Integers are fed as codes."""
    types = {"uint8": tf.quint8, "int32": tf.qint32, "int8": tf.qint8, "float32": tf.float32}
    with tf.Graph().as_default() as graph, v1.Session() as session:
        inputs = [v1.placeholder(types[array.dtype.name], array.shape) for array in arrays]
        inputs += [v1.placeholder(tf.float32) for _ in ranges[0]]
        outputs = tf.nest.flatten(function(*inputs))
        (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        model = port.load(folder / "graph.pb", *([t.name for t in ts] for ts in (inputs, outputs)))
        for ends in ranges:
            values = [*arrays, *(np.asarray(end, "float32") for end in ends)]
            theirs = session.run(outputs, dict(zip(inputs, values, strict=True)))
            yield as_tuple(model(*values)), tuple(torch.tensor(plain(x)) for x in theirs)


def assert_exact(folder, function, arrays, ranges):
    for ours, theirs in both(folder, function, arrays, ranges):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def by_position(op, **attrs):
    names = {
        "QuantizedConv2D": "input filter min_input max_input min_filter max_filter",
        "QuantizedMatMul": "a b min_a max_a min_b max_b",
        "QuantizedBiasAdd": "input bias min_input max_input min_bias max_bias",
        "QuantizedAdd": "x y min_x max_x min_y max_y",
        "QuantizedMul": "x y min_x max_x min_y max_y",
        "QuantizedRelu": "features min_features max_features",
        "QuantizedRelu6": "features min_features max_features",
        "QuantizedMaxPool": "input min_input max_input",
        "QuantizedAvgPool": "input min_input max_input",
        "QuantizedReshape": "tensor input_min input_max",
        "QuantizedInstanceNorm": "x x_min x_max",
        "QuantizedResizeBilinear": "images min max",
        "Requantize": "input input_min input_max requested_output_min requested_output_max",
        "QuantizeV2": "input min_range max_range",
        "Dequantize": "input min_range max_range",
    }.get(op, "input input_min input_max")
    return lambda *xs: getattr(raw, op)(**dict(zip(names.split(), xs, strict=True)), **attrs)


def convolution(stride=1, padding="SAME"):
    return by_position("QuantizedConv2D", strides=[1, stride, stride, 1], padding=padding)


def pooling(kind, padding="SAME", size=3):
    window = {"ksize": [1, size, 2, 1], "strides": [1, 2, 1, 1], "padding": padding}
    return by_position(f"Quantized{kind}Pool", **window)


def concatenation(x, y, x_low, x_high, y_low, y_high):
    ends = {"input_mins": [x_low, y_low], "input_maxes": [x_high, y_high]}
    return raw.QuantizedConcat(concat_dim=1, values=[x, y], **ends)


BIAS_ADD = by_position("QuantizedBiasAdd", out_type=tf.qint32)
SHRINK = by_position("QuantizeDownAndShrinkRange", out_type=tf.quint8)
BINARY = {
    **{
        f"conv {size} {stride} {padding}": (
            convolution(stride, padding),
            codes(*SHAPE),
            codes(size, size, 3, 2),
        )
        for size, stride in [(3, 1), (3, 2), (2, 3), (1, 4), (2, 5), (8, 1)]
        for padding in ("SAME", "VALID")
    },
    "conv past 24 bits": (convolution(), codes(1, 3, 3, 400) | 128, codes(3, 3, 400, 2) | 128),
    "matmul past 24 bits": (by_position("QuantizedMatMul"), codes(3, 4000), codes(4000, 2)),
    "matmul transposed": (
        by_position("QuantizedMatMul", transpose_a=True, transpose_b=True),
        codes(5, 3),
        codes(4, 5),
    ),
    "bias": (BIAS_ADD, codes(9, 50), codes(50)),
    **{
        f"{op} {first} {second}": (by_position(f"Quantized{op}"), codes(*first), codes(*second))
        for op in ("Add", "Mul")
        for first, second in [((9, 7),) * 2, ((9, 7), (7,)), ((), (9,)), ((9,), (1,)), ((), ())]
    },
    "concat": (concatenation, codes(9, 30), codes(9, 20)),
    "concat qint32": (concatenation, codes(9, 3, bits=31), codes(9, 2, bits=31)),
}


@pytest.mark.parametrize("name", BINARY)
def test_ops_on_two_tensors(name, tmp_path):
    function, *arrays = BINARY[name]
    assert_exact(tmp_path, function, arrays, [(*x, *y) for x in RANGES for y in RANGES])


UNARY = {
    **{
        f"{op} {dtype.name}": (by_position(op, out_type=dtype), codes(500, bits=8 * dtype.size))
        for op in ("QuantizedRelu", "QuantizedRelu6")
        for dtype in (tf.quint8, tf.qint32)
    },
    **{
        f"{kind} {padding}": (pooling(kind, padding), codes(*SHAPE))
        for kind in ("Avg", "Max")
        for padding in ("SAME", "VALID")
    },
    **{
        f"{name} {bits}": (function, codes(500, bits=bits))
        for name, function in [("range", by_position("RequantizationRange")), ("shrink", SHRINK)]
        for bits in (12, 20, 32)
    },
    "reshape": (by_position("QuantizedReshape", shape=[-1, 6]), codes(*SHAPE)),
    "resize": (by_position("QuantizedResizeBilinear", size=[5, 13]), codes(*SHAPE)),
}


@pytest.mark.parametrize("name", UNARY)
def test_ops_on_one_tensor(name, tmp_path):
    function, array = UNARY[name]
    # With few bits, only a range around zero leaves float32 a range to shrink to.
    ranges = [(-1.0, 1.0), (-731.3, 731.3)] if name[:6] == "shrink" and "32" not in name else RANGES
    assert_exact(tmp_path, function, [array], ranges)


def test_ranges_are_rounded_alike(tmp_path):
    ranges = np.abs(normal(200, 2)) * [-1, 3]
    assert_exact(tmp_path, SHRINK, [codes(50, bits=32)], ranges)


def test_requantize(tmp_path):
    news = [(-1.0, 1.0), (0.0, 6.0), (-0.37, 9.1), (0.0, 0.0)]
    ranges = [(*old, *new) for old in [*RANGES, (-4096.0, 4096.0)] for new in news]
    function = by_position("Requantize", out_type=tf.quint8)
    assert_exact(
        tmp_path, function, [np.append(codes(500, bits=32), codes(99_999, bits=22))], ranges
    )


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"output_range_given": True, "given_y_min": -1.0, "given_y_max": 1.5},
        {"min_separation": 9.0, "variance_epsilon": 0.1},
    ],
)
def test_instance_norm_is_within_a_step(attrs, tmp_path):
    function = by_position("QuantizedInstanceNorm", **attrs)
    for ours, theirs in both(tmp_path, function, [codes(*SHAPE)], RANGES):
        torch.testing.assert_close(ours[0], theirs[0], rtol=0, atol=1)
        assert (ours[0] != theirs[0]).float().mean() < 0.01
        torch.testing.assert_close(ours[1:], theirs[1:])


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8])
@pytest.mark.parametrize(
    ("mode", "narrow"), [("MIN_COMBINED", False), ("SCALED", False), ("SCALED", True)]
)
def test_a_range_for_each_slice(axis, dtype, mode, narrow, tmp_path):
    attrs = {"axis": axis, "mode": mode, "narrow_range": narrow}
    ranges = [tuple(zip(*RANGES[:4], strict=True))]
    quantize = by_position("QuantizeV2", T=dtype, **attrs)
    assert_exact(tmp_path, quantize, [normal(4, 4, 4) * 2], ranges)
    stored = codes(4, 4, 4).view(dtype.name[1:])
    assert_exact(tmp_path, by_position("Dequantize", **attrs), [stored], ranges)


@pytest.mark.parametrize("high", [1e-38, 1e-44, 0.0])
def test_a_range_that_underflows_gives_finite_values(high, tmp_path):
    function = by_position("Dequantize", mode="MIN_FIRST")
    ((ours, _),) = both(tmp_path, function, [codes(50)], [(0.0, high)])
    assert ours[0].abs().max() <= 1.01 * high


@pytest.mark.parametrize("version", ["V2", "V3", "V4"])
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"signed_input": False},
        {"narrow_range": True, "num_bits": 3},
        {"axis": 1},
        {"round_mode": "HALF_UP", "num_bits": 4},
    ],
)
def test_quantize_and_dequantize(version, given, attrs, tmp_path):
    attrs = {"num_bits": 8, "range_given": given, **attrs}
    if given and "axis" in attrs:  # TensorFlow's other versions fail on a given range per slice.
        version = "V3"
    if version == "V3":
        attrs.pop("round_mode", None)
    ends = ([-1.0, 0.0, -0.3], [0.5, 2.0, 0.0]) if "axis" in attrs else (-1.0, 0.875)
    x = np.append(normal(20, 3), np.float32([[0.0625, -0.1875, 0.3125]]), 0)
    function = by_position(f"QuantizeAndDequantize{version}", **attrs)
    assert_exact(tmp_path, function, [x], [ends])
    check_graph(tmp_path, lambda x: function(x, *ends), x)


def test_the_first_quantize_and_dequantize(tmp_path):
    path, graph, _, _ = save_graph(tmp_path, lambda x: tf.identity(x, "y"), IMAGES)
    old = graph.as_graph_def()
    old.versions.producer, old.node[1].op = 21, "QuantizeAndDequantize"
    attrs = old.node[1].attr
    attrs["range_given"].b, attrs["input_min"].f, attrs["input_max"].f = True, -1, 2
    path.write_bytes(old.SerializeToString())
    with tf.Graph().as_default() as graph:
        graph._graph_def_versions = old.versions
        tf.graph_util.import_graph_def(old, name="")
        expected = v1.Session().run("y:0", {"input_0:0": IMAGES})
    torch.testing.assert_close(port.load(path)(IMAGES), torch.tensor(expected), rtol=0, atol=0)


def quantized(x):
    ends = tf.reduce_min(x), tf.reduce_max(x)
    return tf.quantization.quantize(x, *ends, tf.quint8, "MIN_FIRST")


def stored(name, weights):
    with tf.init_scope(), tf.Graph().as_default(), v1.Session() as session:
        values, low, high = session.run(quantized(weights))
    return tf.constant(plain(values), tf.quint8, name=name), tf.constant(low), tf.constant(high)


def apply(function, x, y):
    return function(x[0], y[0], *x[1:], *y[1:])


WEIGHTS = {
    "first.filter": normal(3, 3, 3, 4),
    "first.bias": normal(4),
    "second.gain": normal(8),
    "last.matrix": normal(8, 5),
}


def eight_bit_network(x):
    filter, bias, gain, matrix = WEIGHTS.values()
    with tf.name_scope("first"):
        x = SHRINK(*apply(convolution(), quantized(x), stored("filter", filter)))
        x = apply(BIAS_ADD, x, stored("bias", bias))
        ends = by_position("RequantizationRange")(*x)
        x = by_position("QuantizedRelu")(*by_position("Requantize", out_type=tf.quint8)(*x, *ends))
    with tf.name_scope("second"):
        x = by_position("QuantizedResizeBilinear", size=[18, 16])(*x)
        x = apply(concatenation, pooling("Avg")(*x), pooling("Max", size=1)(*x))
        x = by_position("QuantizedReshape", shape=[-1, 8])(*x)
        y = apply(by_position("QuantizedMul"), x, quantized(tf.constant(gain, name="gain")))
        x = SHRINK(*apply(by_position("QuantizedAdd"), x, SHRINK(*y)))
    with tf.name_scope("last"):
        x = SHRINK(*apply(by_position("QuantizedMatMul"), x, stored("matrix", matrix)))
        return tf.quantization.dequantize(*x, "MIN_FIRST", name="y")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return save_graph(tmp_path_factory.mktemp("eight_bit"), eight_bit_network, IMAGES)[0]


FLOAT_FORMS = {
    "conv": (convolution(2), lambda x, y: tf.nn.conv2d(x, y, 2, "SAME"), SHAPE, (3, 3, 3, 2)),
    "matmul": (by_position("QuantizedMatMul"), tf.matmul, (3, 4), (4, 5)),
    "bias": (BIAS_ADD, tf.add, (3, 4), (4,)),
    "add": (by_position("QuantizedAdd"), tf.add, (3, 4), (4,)),
    "add a scalar": (by_position("QuantizedAdd"), tf.add, (3, 4), ()),
    "mul": (by_position("QuantizedMul"), tf.multiply, (3, 4), (4,)),
    "concat": (concatenation, lambda *xs: tf.concat(xs, 1), (3, 4), (3, 2)),
    "relu": (by_position("QuantizedRelu"), tf.nn.relu, SHAPE),
    "relu6": (by_position("QuantizedRelu6"), tf.nn.relu6, (9,)),
    "max": (pooling("Max"), lambda x: tf.nn.max_pool(x, (3, 2), (2, 1), "SAME"), SHAPE),
    "mean": (pooling("Avg"), lambda x: tf.nn.avg_pool(x, (3, 2), (2, 1), "SAME"), SHAPE),
    "reshape": (by_position("QuantizedReshape", shape=[-1]), lambda x: tf.reshape(x, [-1]), SHAPE),
    "resize": (
        by_position("QuantizedResizeBilinear", size=[5, 13]),
        lambda x: v1.image.resize_bilinear(x, [5, 13]),
        SHAPE,
    ),
    "norm": (
        by_position("QuantizedInstanceNorm"),
        lambda x: tf.nn.batch_normalization(
            x, *tf.nn.moments(x, [1, 2], keepdims=True), None, None, 1e-5
        ),
        SHAPE,
    ),
}


@pytest.mark.parametrize("name", FLOAT_FORMS)
def test_the_gradient_is_that_of_the_float_op_at_the_rounded_inputs(name, tmp_path):
    function, float_form, *shapes = FLOAT_FORMS[name]
    arrays = [normal(*shape) * np.float32(5) for shape in shapes]

    def graph(*inputs):
        operands = list(map(quantized, inputs))
        results = apply(function, *operands) if len(inputs) == 2 else function(*operands[0])
        results = SHRINK(*results) if results[0].dtype == tf.qint32 else results
        return [tf.quantization.dequantize(*x, "MIN_FIRST") for x in (results, *operands)]

    path, _, _, outputs = save_graph(tmp_path, graph, *arrays)
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    result, *rounded = port.load(path, outputs=[y.name for y in outputs])(*leaves)
    result.backward(torch.tensor(weights := normal(*result.shape, seed=1)))
    variables = [tf.Variable(x.detach().numpy()) for x in rounded]
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(float_form(*variables) * weights)
    for leaf, gradient in zip(leaves, tape.gradient(loss, variables), strict=True):
        assert relative_error(leaf.grad, gradient) < 1e-5


def test_gradients_reach_every_weight_in_the_source_too(network, tmp_path):
    model, found = port.load(network), []
    for form in (model, written_out(model, tmp_path)):
        parameters = {key.replace("_", "."): value for key, value in form.named_parameters()}
        assert parameters.keys() == WEIGHTS.keys()
        (result := form(images := torch.tensor(IMAGES, requires_grad=True))).sum().backward()
        found.append([result, images.grad, *(parameters[key].grad for key in WEIGHTS)])
        for key, original in WEIGHTS.items():
            assert relative_error(parameters[key].detach(), original) < 0.01
    assert all(tensor.any() for tensor in found[0])
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_network_is_exact_and_trains(network):
    comparison = port.compare(network, {"input_0": IMAGES}, tolerance=0)
    assert (comparison.first_difference, comparison.output_errors) == (None, {"last/y": 0})
    assert comparison.tensors_compared > 40
    model = port.load(network)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.05), []
    for _ in range(10):
        optimizer.zero_grad()
        (loss := model(IMAGES).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    assert not list(port.load(network, frozen="*").parameters())


def test_cuts_take_and_give_integers(network):
    middle = [f"first/QuantizedRelu:{index}" for index in range(3)]
    front = port.load(network, outputs=[*middle, "first/QuantizedConv2D", "first/filter", "last/y"])
    *cut, sums, filter, y = front(IMAGES)
    assert (cut[0].dtype, sums.dtype, filter.dtype) == (torch.uint8, torch.int32, torch.uint8)
    assert torch.equal(port.load(network, middle)(*cut), y)
    y.sum().backward()
    assert all(parameter.grad.any() for parameter in front.parameters())
    assert port.compare(network, dict(zip(middle, cut, strict=True))).first_difference is None


def test_a_scope_between_floats_is_a_layer(tmp_path):
    def layer(x):
        with tf.name_scope("conv"):
            sums = apply(convolution(), quantized(x), stored("filter", normal(3, 3, 3, 4)))
            return tf.quantization.dequantize(*SHRINK(*sums), "MIN_FIRST")

    model = check_graph(tmp_path, layer, IMAGES, gradients=False)
    with called_layers(model) as calls:
        model(IMAGES)
    assert list(calls) == [model.conv]


@pytest.mark.parametrize("ends", [*RANGES, (1000.0, 1005.0), (3.0, 3.0), (1e6, 1e6 + 1)])
def test_weights_give_their_codes_back(ends, tmp_path):
    every = np.arange(256, dtype="uint8").reshape(1, 256)

    def product(x):
        matrix = tf.constant(every, tf.quint8, name="matrix"), *ends
        return apply(by_position("QuantizedMatMul"), quantized(x), matrix)

    model = port.load(save_graph(tmp_path, product, normal(2, 1))[0], outputs="matrix")
    assert torch.equal(model(), torch.tensor(every))
    assert len(list(model.parameters())) == (ends[0] not in (3.0, 1e6))


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8, tf.qint32])
def test_a_round_trip_has_the_gradient_of_a_clip(mode, dtype, tmp_path):
    def round_trip(x):
        narrow = {"narrow_range": dtype == tf.qint8}
        results = tf.quantization.quantize(x, -2.0, 2.0, dtype, mode, **narrow)
        return tf.quantization.dequantize(*results, mode, **narrow)

    x = torch.tensor([-3.0, 0.3, 2.0, 2.5], requires_grad=True)
    port.load(save_graph(tmp_path, round_trip, normal(4))[0])(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.tensor([0.0, 1, 1, 0]))


def test_a_network_can_be_moved_copied_and_exported(network):
    model, images = port.load(network), torch.tensor(IMAGES)
    expected = model(images)
    assert torch.equal(pickle.loads(pickle.dumps(model))(images), expected)
    assert torch.equal(torch.export.export(model, (images,)).module()(images), expected)
    assert torch.equal(model.double()(images), expected.double())
    assert model.to("meta")(images.to("meta")).shape == expected.shape


def _captured(codes):
    return tf.cond(tf.shape(codes)[0] > 1, lambda: codes[::-1], lambda: codes)


def _carried(codes):
    """TensorFlow's loops carry no quantized type."""
    first = tf.bitcast(codes, tf.uint8) if codes.dtype.is_quantized else codes
    last = tf.while_loop(lambda i, _: i < 3, lambda i, c: (i + 1, tf.transpose(c)), [0, first])[1]
    return tf.bitcast(last, codes.dtype) if codes.dtype.is_quantized else last


MOVES = {
    "reshape": lambda codes: tf.reshape(codes, [-1]),
    "slice and join": lambda codes: tf.concat([codes[1:], codes], 0),
    "split": lambda codes: tf.split(codes, 2)[1],
    "stack": lambda codes: tf.stack([codes, codes]),
    "gather": lambda codes: tf.gather(codes, [2, 2, 0]),
    "branch": _captured,
    "loop": _carried,
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("is_cast", [False, True])
def test_codes_keep_their_gradient_as_they_are_moved(name, is_cast, tmp_path):
    def network(x):
        codes = MOVES[name](tf.quantization.quantize(x, -8.0, 8.0, tf.quint8)[0])
        if is_cast:
            return tf.cast(tf.bitcast(codes, tf.uint8), "float32") * (16 / 255)
        return tf.quantization.dequantize(codes, -8.0, 8.0)

    x = torch.tensor(normal(4, 4), requires_grad=True)
    model = check_graph(tmp_path, network, normal(4, 4), gradients=False)
    with tf.GradientTape() as tape:
        tape.watch(floats := tf.constant(normal(4, 4)))
        moved = MOVES[name](floats)
        loss = tf.reduce_sum(moved * normal(*moved.shape))
    expected = torch.tensor(tf.convert_to_tensor(tape.gradient(loss, floats)).numpy())
    for each in (model, written_out(model, tmp_path)):
        (gradient,) = torch.autograd.grad(each(x), x, torch.tensor(normal(*moved.shape)))
        torch.testing.assert_close(gradient, expected)
