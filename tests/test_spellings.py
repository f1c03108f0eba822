"""A line of TensorFlow, or the arguments of a Keras layer, with only the prefix changed."""

import inspect
import pickle

import keras
import numpy as np
import oracle
import pytest
import tensorflow as tf
import torch
from compare import assert_near

import torch_tfops as tfops

v1, raw = tf.compat.v1, tf.raw_ops
RNG = np.random.default_rng(0)
X, W = (
    RNG.normal(size=(2, 6, 8, 4)).astype("float32"),
    RNG.normal(size=(3, 3, 4, 4)).astype("float32"),
)
FOUR, ONES, PADS = [1, 2, 2, 1], [1] * 4, [[0, 0], [1, 1], [2, 0], [0, 0]]
WINDOW = {"ksize": FOUR, "strides": FOUR, "padding": "SAME", "name": "pool"}

# Each of TensorFlow's functions, under the name that it has there.
LINES = [
    (tf.nn, "max_pool", (X, 2, 2, "SAME", None, "pool"), {}),
    (tf.nn, "max_pool2d", (X, 2, 2, "SAME", "NHWC"), {}),
    (v1.nn, "max_pool", (), {"value": X, **WINDOW}),
    (v1.nn, "avg_pool", (), {"value": X, **WINDOW}),
    (tf.nn, "avg_pool2d", (X, 3, 2, "SAME", "NHWC"), {}),
    (tf.nn, "max_pool_with_argmax", (X, 2, 2, "SAME", "NHWC", tf.int64, True), {}),
    (v1.nn, "max_pool_with_argmax", (X,), {**WINDOW, "Targmax": np.int64}),
    (tf.nn, "conv2d", (X,), {"filters": W, "strides": 1, "padding": "SAME", "dilations": None}),
    (tf.nn, "conv2d", (X, W, 1, "SAME", "NHWC", 2, "conv"), {}),
    (v1.nn, "conv2d", (X, W, ONES, "SAME"), {"use_cudnn_on_gpu": False}),
    (tf.nn, "depthwise_conv2d", (X, W, ONES, "SAME", None, [2, 2]), {}),
    (v1.nn, "depthwise_conv2d", (X, W, ONES, "SAME"), {"rate": [2, 2]}),
    (tf.nn, "conv2d_transpose", (X,), {"filters": W, "output_shape": [2, 12, 16, 4], "strides": 2}),
    (
        v1.nn,
        "conv2d_transpose",
        (),
        {"value": X, "filter": W, "output_shape": X.shape, "strides": 1},
    ),
    (tf.nn, "lrn", (X, 2, 1.5, 0.1, 0.75, "norm"), {}),
    (tf.nn, "depth_to_space", (X, 2, "NHWC", "up"), {}),
    (tf.nn, "space_to_depth", (X, 2, "NHWC"), {}),
    (tf, "space_to_batch", (X, [2, 2], [[0, 0], [1, 1]], "split"), {}),
    (tf, "batch_to_space", (X, [2, 1], [[0, 0], [1, 1]]), {"name": "join"}),
    (
        tf.image,
        "extract_patches",
        (X,),
        {"sizes": FOUR, "strides": FOUR, "rates": ONES, "padding": "VALID"},
    ),
    (tf.image, "extract_glimpse", (X, [3, 3], [[0, 0.9], [0.2, 0]], True, True, "zero", "eye"), {}),
    (v1.image, "extract_glimpse", (X, [2, 2], [[0, 0.0], [0, 0]], True, True, True), {}),
    (tf.image, "crop_and_resize", (X, [[0, 0, 2, 0.7]], [1], [3, 3], "nearest", 2.0), {}),
    (v1.image, "crop_and_resize", (X, [[0, 0, 1, 0.7]]), {"box_ind": [1], "crop_size": [3, 3]}),
    (v1.image, "resize_bilinear", (X, [5, 5], False, None, True), {}),
    (v1.image, "resize_nearest_neighbor", (X, [5, 5], True), {}),
    (v1.image, "resize_bicubic", (X, [5, 5], True, "cubic"), {}),
    (v1.image, "resize_area", (X, [5, 5], True, "area"), {}),
    (
        tf.quantization,
        "quantize",
        (X, -1.0, 2.0, tf.qint8, "SCALED", "HALF_TO_EVEN", None, True),
        {},
    ),
    (
        tf.quantization,
        "quantize",
        (X, -1.0, 2.0, tf.quint8),
        {"axis": None, "ensure_minimum_range": 0.01},
    ),
]


@pytest.mark.parametrize(("module", "name", "args", "kwargs"), LINES, ids=[l[1] for l in LINES])  # noqa: E741
def test_a_line_works_as_typed(module, name, args, kwargs):
    def call(function, convert):
        def given(value):
            return convert(value) if isinstance(value, np.ndarray) else value

        results = function(*map(given, args), **{k: given(v) for k, v in kwargs.items()})
        return list(results) if isinstance(results, tuple) else [results]

    pairs = call(getattr(tfops, name), torch.tensor), call(getattr(module, name), tf.constant)
    for ours, theirs in zip(*pairs, strict=True):
        assert_near(ours.double(), oracle.to_torch(theirs).double())


@pytest.mark.parametrize(
    "name", [n for n in tfops.__all__ if hasattr(getattr(tfops, n), "aliases")]
)
def test_arguments_come_in_tensorflow_s_order(name):
    function, homes = getattr(tfops, name), (tf.nn, tf.image, tf.quantization, tf, v1.image)
    found = [getattr(home, name) for home in homes if hasattr(home, name)]
    ours = [n for n, p in inspect.signature(function).parameters.items() if p.kind < p.KEYWORD_ONLY]
    for theirs in found[:1]:
        names = [function.aliases.get(n, n) for n in inspect.signature(theirs).parameters]
        assert list(dict.fromkeys(names)) == ours
    assert pickle.loads(pickle.dumps(function)) is function


def test_two_names_for_one_argument_are_refused():
    with pytest.raises(TypeError, match="value is another name for input"):
        tfops.max_pool(input=torch.tensor(X), value=torch.tensor(X), **WINDOW)


LAYERS = [
    ("MaxPool", (), {}),
    ("MaxPool", (2,), {}),
    ("MaxPool", (3, 2, "same", "channels_last"), {"name": "pool"}),
    ("AvgPool", (), {"pool_size": (3, 2), "padding": "same", "data_format": None}),
    ("Conv2D", (6, 3), {}),
    ("Conv2D", (6, (3, 2), (2, 1)), {"activation": "relu", "use_bias": False}),
    ("Conv2D", (6, 3, 2, "same"), {"groups": 2, "kernel_regularizer": None}),
    ("Conv2D", (), {"filters": 6, "kernel_size": 2, "dilation_rate": 2, "dtype": "float32"}),
    ("Conv2D", (6,), {"kernel_size": 1, "input_shape": (6, 8, 4), "trainable": False}),
    ("DepthwiseConv2D", (3,), {"depth_multiplier": 2, "depthwise_initializer": "he_normal"}),
    ("DepthwiseConv2D", ((3, 3), 2, "same"), {}),
    ("Conv2DTranspose", (3, 3), {"strides": 2, "padding": "same", "activation": "tanh"}),
    *(
        ("Conv2DTranspose", (3, (3, 4), (2, 3), padding), {"output_padding": (1, 2)})
        for padding in ("same", "valid")
    ),
    *(
        ("Conv2D", (6, 1), {"activation": name})
        for name in ["linear", *tfops.nn._keras.ACTIVATIONS]
        if not name.startswith("keras")  # Those names are ours.
    ),
]


@pytest.mark.parametrize(("name", "args", "kwargs"), LAYERS)
@pytest.mark.filterwarnings("ignore:.*input_shape")
def test_a_layer_takes_keras_s_arguments(name, args, kwargs):
    theirs = getattr(keras.layers, name + "2D" * name.endswith("Pool"))(*args, **kwargs)
    theirs.build(X.shape)
    theirs.set_weights([RNG.normal(size=weights.shape) for weights in theirs.weights])
    ours, built_by_call = (getattr(tfops.nn, name)(*args, **kwargs) for _ in range(2))
    weights = zip(["filter", "bias"], map(torch.tensor, theirs.get_weights()), strict=False)
    ours.load_state_dict(dict(weights))
    assert_near(ours(torch.tensor(X)).detach(), oracle.to_torch(theirs(X)))
    with torch.inference_mode():
        built_by_call(torch.tensor(X))
    assert repr(built_by_call) == repr(ours)
    assert built_by_call(torch.tensor(X)).requires_grad == bool(theirs.trainable_weights)


@pytest.mark.parametrize("name", [*tfops.nn._keras._INITIALIZERS, "HeNormal"])
@pytest.mark.parametrize("cls", [tfops.nn.Conv2D, tfops.nn.Conv2DTranspose])
def test_initializers_draw_as_keras_s_do(name, cls):
    torch.manual_seed(0)
    keras.utils.set_random_seed(0)
    ours = cls(48, 80, (3, 5), kernel_initializer=name).filter.detach().numpy()
    theirs = np.array(keras.initializers.get(name)(ours.shape))
    shares = [0.002, 0.1, 0.3, 0.7, 0.9, 0.998]
    assert np.quantile(ours, shares) == pytest.approx(np.quantile(theirs, shares), rel=0.06)


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (torch.nn.init.kaiming_normal_, 1 / 12),
        (torch.nn.init.orthogonal_, 1 / 288**0.5),
        (lambda weight: weight.normal_(0, 3), 3),
        (keras.initializers.HeNormal(), 1 / 12),
        (lambda shape, dtype=None: np.ones(shape) * RNG.normal(size=shape), 1),
    ],
)
def test_an_initializer_may_be_torch_s_or_keras_s(initializer, deviation):
    layer = tfops.nn.Conv2D(32, 64, 3, kernel_initializer=initializer)
    assert layer.filter.std().item() == pytest.approx(deviation, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"activation": "hard_sigmoid"}, "Keras 3"),
        ({"activation": "rleu"}, "activation must be one of"),
        ({"kernel_initializer": "kaiming"}, "kernel_initializer must be one of"),
        ({"kernel_regularizer": "l2"}, "add a penalty to the loss"),
        ({"dtype": "int32"}, "dtype must be one of"),
    ],
)
def test_what_a_layer_cannot_follow_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfops.nn.Conv2D(4, 8, 3, **arguments)
