"""Signals and volumes, beyond the random cases: Keras's layers, edge values and both methods."""

import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from compare import assert_near, assert_same_bits
from hypothesis import given
from hypothesis import strategies as st
from oracle import to_torch
from test_properties import seeded

import torch_tfops as tfops
from torch_tfops import nn

SIGNALS, VOLUMES = (2, 23, 4), (2, 5, 8, 7, 4)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("name", "shape", "arguments", "keywords"),
    [
        ("Conv1D", SIGNALS, (6, 4), {"strides": 2, "groups": 2, "activation": "relu"}),
        ("Conv1D", SIGNALS, (6, 3), {"dilation_rate": 4, "padding": "causal"}),
        ("Conv1DTranspose", SIGNALS, (3, 4), {"strides": 3}),
        ("Conv3D", VOLUMES, (6, (2, 3, 4)), {"strides": (1, 2, 2)}),
        ("Conv3DTranspose", VOLUMES, (3, 3), {"strides": (1, 2, 3), "use_bias": False}),
        ("MaxPool1D", SIGNALS, (), {}),
        ("AvgPool1D", SIGNALS, (3, 2), {}),
        ("MaxPool3D", VOLUMES, (), {"pool_size": (1, 2, 3)}),
        ("AvgPool3D", VOLUMES, (2,), {}),
    ],
)
def test_layers_stand_in_for_keras(name, shape, arguments, keywords, padding):
    x, keywords = torch.randn(shape), {"padding": padding} | keywords
    theirs, ours = (getattr(m, name)(*arguments, **keywords) for m in (tf.keras.layers, nn))
    expected = to_torch(theirs(x.numpy()))
    assert ours(x).shape == expected.shape
    if weights := theirs.get_weights():
        assert [tuple(p.shape) for p in ours.parameters()] == [w.shape for w in weights]
        ours = type(ours).from_tensorflow(*weights, **keywords)
    assert_near(ours(x).detach(), expected)
    assert repr(eval(repr(ours), vars(nn))) == repr(ours)


@pytest.mark.parametrize(
    ("ours", "theirs", "shape"),
    [
        (nn.Conv1D(4, 6, 3), torch.nn.Conv1d(4, 6, 3), SIGNALS),
        (nn.Conv3D(4, 6, (1, 2, 3)), torch.nn.Conv3d(4, 6, (1, 2, 3)), VOLUMES),
        (nn.Conv3DTranspose(4, 6, (1, 2, 3)), torch.nn.ConvTranspose3d(4, 6, (1, 2, 3)), VOLUMES),
    ],
)
def test_weight_is_that_of_torch_s_layer(ours, theirs, shape):
    x = torch.randn(shape)
    ours.weight.data, ours.bias.data = theirs.weight.data, theirs.bias.data
    torch.testing.assert_close(ours(x), theirs(x.movedim(-1, 1)).movedim(1, -1))


def test_conv1d_takes_the_formats_of_images():
    x, filter = torch.randn(2, 3, 9), torch.randn(2, 3, 4)
    expected = tfops.conv1d(x, filter, 2, "SAME", "NCW")
    assert torch.equal(
        tfops.conv1d(x, filters=filter, stride=2, padding="same", data_format="NCHW"), expected
    )


@pytest.mark.parametrize("rank", [2, 3])
def test_a_single_strided_column_of_one_channel(rank):
    """oneDNN's own result is wrong here."""
    x, filter = torch.randn(3, *[4] * (rank - 2), 6, 4, 1), torch.randn(*[3] * rank, 1, 16)
    settings, convolve = ([1] * (rank - 1) + [2], "VALID"), getattr(tfops, f"conv{rank}d")
    # Compiled, since images take the native kernels otherwise.
    compiled = torch.compile(convolve, backend="eager", dynamic=False)
    assert_near(compiled(x, filter, *settings), convolve(x.double(), filter.double(), *settings))


def test_explicit_padding_and_pooling_over_channels():
    x = torch.randn(VOLUMES)
    pads = [[0, 0], [1, 0], [0, 2], [1, 1], [0, 0]]
    padded = F.pad(x, np.ravel(pads[::-1]).tolist(), value=-9)
    assert torch.equal(tfops.max_pool(x, 3, 2, pads), tfops.max_pool(padded, 3, 2, "VALID"))
    signals, pads = x[0, 0], pads[:2] + pads[:1]
    assert torch.equal(
        tfops.max_pool(signals, 3, 2, pads), to_torch(tf.nn.max_pool(signals, 3, 2, pads))
    )
    for tensor in (x, signals):
        window = [1] * (tensor.ndim - 1) + [2]
        pooled = tfops.max_pool(tensor, window, window, "VALID")
        assert torch.equal(pooled, tensor.unflatten(-1, (2, 2)).amax(-1))


@pytest.mark.parametrize("op", [tfops.max_pool, tfops.avg_pool, tfops.extract_volume_patches])
@pytest.mark.parametrize(
    "shape", [(2, 2, 4, 4, 8), (2, 4, 4, 2, 8), (2, 0, 4, 4, 8), (2, 4, 4, 4, 0)]
)
def test_empty_results(op, shape, backend):
    x, padding = torch.ones(shape, requires_grad=True), "SAME" if 0 in shape else "VALID"
    result = op(x, 3, 1, padding)
    assert result.shape[1:4] == tuple(n if 0 in shape else n - 2 for n in shape[1:4])
    assert not torch.autograd.grad(result.sum(), x)[0].any()


@seeded
@given(st.integers(0, 999), *[st.tuples(*[st.integers(1, n)] * 3) for n in (7, 3, 3)])
def test_one_pass_and_two_agree_on_any_values(seed, lengths, window, strides):
    """Under vmap, volumes take the two passes that a GPU takes."""
    values = torch.tensor([torch.nan, -torch.inf, torch.inf, 0.0, -0.0, -1, -1, -2])
    x = values[torch.randint(8, (2, *lengths, 9), generator=torch.Generator().manual_seed(seed))]

    def pool(volumes):
        return tfops.max_pool(volumes, window, strides, "SAME")

    results = pool(x.requires_grad_()), torch.vmap(pool)(x[None])[0]
    assert_same_bits(*(result.detach() for result in results))
    assert not results[0].isnan().any()
    grad = torch.arange(results[0].numel()).view(results[0].shape).float()
    assert torch.equal(*(torch.autograd.grad(result, x, grad)[0] for result in results))


@seeded
@given(st.integers(0, 999), *[st.tuples(*[st.integers(1, n)] * 3) for n in (7, 3, 2)])
def test_a_volume_s_convolution_is_a_product_with_its_patches(seed, lengths, window, strides):
    generator = torch.Generator().manual_seed(seed)
    x, filter = (torch.randn(s, generator=generator) for s in [(2, *lengths, 3), (*window, 3, 5)])
    patches = tfops.extract_volume_patches(x, window, strides, "SAME")
    assert_near(tfops.conv3d(x, filter, strides, "SAME"), patches @ filter.flatten(0, 3))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("channels", "taps", "stride"),
    [(1, 4, 4), (2, 3, 1), (8, 400, 160), (3, 7, 3000), (5, 1000, 3)],
)
def test_means_of_long_narrow_signals(channels, taps, stride, padding, backend):
    x = torch.randn(2, 9001, channels, generator=torch.Generator().manual_seed(0))
    given = tf.constant(x.numpy())
    with tf.GradientTape() as tape:
        tape.watch(given)
        expected = tf.nn.avg_pool1d(given, taps, stride, padding)
    output = tfops.avg_pool(x.requires_grad_(), taps, stride, padding)
    assert_near(output.detach(), to_torch(expected))
    gradient = torch.autograd.grad(output, x, to_torch(expected))[0]
    assert_near(gradient, to_torch(tape.gradient(expected, given, expected)))
