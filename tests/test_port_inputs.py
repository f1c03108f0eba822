"""The layout of a loaded model's inputs and outputs, and the shapes that it refuses."""

import pytest
import tensorflow as tf
import torch
from graphs import called_layers, normal, save_graph, written_out

from torch_tfops import port

IMAGES = torch.tensor(normal(2, 5, 7, 3))
PLANAR = IMAGES.permute(0, 3, 1, 2).contiguous()


def convolved(x):
    return tf.nn.conv2d(x, normal(3, 3, 3, 4), 1, "SAME")


def network(x):
    features = convolved(tf.image.resize(tf.pad(x / 2, [[0, 0], [1, 1], [0, 0], [0, 0]]), [6, 8]))
    return tf.nn.relu(features, name="a"), tf.reduce_mean(features, [1, 2], name="b")


def test_channels_first(tmp_path):
    path = save_graph(tmp_path, network, IMAGES.numpy())[0]
    maps, means = port.load(path)(IMAGES)
    model = port.load(path, data_format="channels_first")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="eager")
    for form in (model, written_out(model, tmp_path), compiled):
        torch.testing.assert_close(form(PLANAR), (maps.permute(0, 3, 1, 2), means))
        assert form(PLANAR.numpy())[0].is_contiguous()
    with pytest.raises(ValueError, match="data_format"):
        port.load(path, data_format="CHW")


def test_what_the_graph_has_channels_first_stays_so(tmp_path):
    def planar(x):
        return tf.tanh(tf.transpose(convolved(tf.transpose(x * 2, [0, 2, 3, 1])), [0, 3, 1, 2]))

    path = save_graph(tmp_path, planar, PLANAR.numpy())[0]
    assert torch.equal(port.load(path, data_format="NCHW")(PLANAR), port.load(path)(PLANAR))
    with pytest.raises(ValueError, match="3 or 6 or 12 channels along axis 1"):
        port.load(path)(IMAGES)


@pytest.mark.parametrize(
    ("layout", "input", "message"),
    [
        ("NHWC", PLANAR, r'3 channels along axis -1, got shape \[2, 3, 5, 7\].*data_format="NCHW"'),
        ("NCHW", IMAGES, r'3 channels along axis 1, got shape \[2, 5, 7, 3\].*data_format="NHWC"'),
        ("NHWC", torch.zeros(1, 5, 5, 6), "3 channels"),
        ("NHWC", IMAGES[0], "4 dimensions.*add a batch axis"),
        ("NCHW", PLANAR[None], "4 dimensions"),
    ],
)
def test_an_input_that_cannot_fit_is_refused_by_name(layout, input, message, tmp_path):
    model = port.load(
        save_graph(tmp_path, network, IMAGES.numpy(), known_shapes=True)[0], data_format=layout
    )
    for form in (model, written_out(model, tmp_path)):
        with (
            called_layers(form) as calls,
            pytest.raises(ValueError, match=f"input 'input_0' must have {message}"),
        ):
            form(input)
        assert not calls


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x * 2, [(), (9,), (1, 2, 3, 4, 5)]),
        (lambda x: convolved(x - normal(3)), [(1, 9, 4, 3), (1, 9, 4, 1)]),
        (lambda x: tf.reshape(x, [-1, 3]) @ normal(3, 2), [(6,), (2, 3, 5)]),
        (lambda x: convolved(x[..., :3]), [(1, 4, 4, 4)]),
    ],
)
def test_what_the_graph_can_take_is_taken(function, shapes, tmp_path):
    model = port.load(save_graph(tmp_path, function, IMAGES.numpy(), known_shapes=True)[0])
    for shape in shapes:
        expected = torch.tensor(function(tf.constant(normal(*shape))).numpy())
        torch.testing.assert_close(model(normal(*shape)), expected)
