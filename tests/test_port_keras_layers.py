"""Every Keras layer against Keras 3 and tf_keras. A family is one model with an output for each."""

from importlib import import_module

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from keras_files import FORMATS, assert_close, check, check_source, randomize, sample, save

from torch_tfops import port
from torch_tfops.port.readers.keras.calls import LAYERS
from torch_tfops.port.readers.keras.layers.images import not_in_evaluation

FIRST = {"data_format": "channels_first"}
IDS = np.array([[3, 1, 4, 0, 0], [0, 2, 0, 5, 6], [1, 2, 3, 4, 5]], "int32")
OTHER_IDS = IDS[::-1].copy()


def core(K, L, signal=(3, 6, 4), rows=(3, 5), ids=IDS):
    R = K.regularizers
    yield L.Dense(3, "relu", kernel_regularizer=R.L2(0.1), bias_regularizer=R.L1(0.2))(rows)
    yield L.Dense(3, use_bias=False, activity_regularizer=R.L1L2(0.1, 0.2))(signal)
    yield L.Dense(3, trainable=False, kernel_regularizer="l2")(rows)
    yield L.Dense(2, L.LeakyReLU(0.1))(rows)
    yield L.EinsumDense("abc,cde->abde", (None, 2, 3), "tanh", "de")(signal)
    yield L.EinsumDense("abc,bcd->ad", (5,))(signal)
    yield L.Embedding(7, 3, embeddings_regularizer="l1")(ids)
    yield L.ActivityRegularization(0.1, 0.3)(rows)
    yield L.Identity()(rows)
    yield L.Masking(0.5)(signal)
    yield L.Dense(3)(L.Rescaling(0.5, -1)(rows))
    yield L.Rescaling([1.0, 2.0, 3.0, 4.0])(signal)
    convnext = import_module(f"{K.__name__}.src.applications.convnext")
    yield convnext.LayerScale(0.1, 4)(signal)
    yield convnext.StochasticDepth(0.0)(signal)
    inception = import_module(f"{K.__name__}.src.applications.inception_resnet_v2")
    yield inception.CustomScaleLayer(0.2)([signal, L.Dense(4)(signal)])


def activations(K, L, signal=(3, 6, 4)):
    x = L.Rescaling(4.0)(signal)
    names = "elu exponential gelu hard_sigmoid linear mish relu selu sigmoid softmax softplus"
    names += " softsign swish tanh"
    if K is keras:
        names += " celu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6"
        names += " soft_shrink squareplus tanh_shrink glu sparse_plus sparse_sigmoid"
    else:
        yield L.ThresholdedReLU(0.7)(x)
        yield from (L.Activation(f)(x) for f in (tf.nn.relu6, tf.nn.leaky_relu, tf.nn.softmax))
    for name in names.split():
        yield L.Activation(name)(signal if name == "exponential" else x)
        yield L.Dense(4, name)(signal)
    for options in ((), (6.0,), (2.0, 0.1), (None, 0.1), (3.0, 0.2, 0.5)):
        yield L.ReLU(*options)(x)
    for layer in (L.LeakyReLU(), L.ELU(), L.ELU(0.3), L.PReLU(), L.PReLU(shared_axes=[1])):
        yield layer(x)
    yield from (L.Softmax(axis)(x) for axis in (-1, 1, [1, 2]))


def convolutions(K, L, signal=(2, 9, 4), image=(2, 7, 8, 4), volume=(2, 4, 5, 6, 2)):
    for rank, x in enumerate((signal, image, volume), 1):
        conv, transpose = (getattr(L, f"Conv{rank}D{end}") for end in ("", "Transpose"))
        yield conv(3, 3, strides=2, padding="same", activation="relu")(x)
        yield conv(4, 2, use_bias=False, activation="selu")(x)
        yield transpose(3, 3, strides=2, padding="same", activation="tanh")(x)
        yield transpose(2, 2, strides=3, use_bias=False)(x)
        for kind in ("Max", "Average"):
            yield getattr(L, f"{kind}Pooling{rank}D")(2)(x)
            yield getattr(L, f"{kind}Pooling{rank}D")(3, 2, "same")(x)
            yield getattr(L, f"Global{kind}Pooling{rank}D")()(x)
            yield getattr(L, f"Global{kind}Pooling{rank}D")(keepdims=True, **FIRST)(x)
            if K is keras:
                yield getattr(L, f"Adaptive{kind}Pooling{rank}D")(4 if rank == 1 else 3)(x)
        if rank < 3:
            depthwise, separable = (
                getattr(L, f"{k}Conv{rank}D") for k in ("Depthwise", "Separable")
            )
            yield conv(3, 3, dilation_rate=2, padding="same", kernel_regularizer="l2")(x)
            yield depthwise(3, 2, "same", 2, activation="relu", depthwise_regularizer="l2")(x)
            yield depthwise(2, use_bias=False)(x)
            yield separable(5, 3, 2, "same", depth_multiplier=2, pointwise_regularizer="l1")(x)
            yield separable(3, 2, activation="sigmoid", use_bias=False)(x)
    yield L.Conv1D(3, 3, padding="causal", dilation_rate=2)(signal)
    yield L.Conv2D(3, (1, 3), (2, 1))(image)
    yield L.Conv2DTranspose(2, 3, 2, "same", output_padding=1)(image)
    yield L.Conv1DTranspose(2, 3, 3, output_padding=2)(signal)
    if K is tf_keras:
        yield L.Conv2DTranspose(2, 3, 2, "same", output_padding=0)(image)


def normalizations(K, L, rows=(6, 4), signal=(3, 5, 4), image=(3, 4, 5, 6), volume=(2, 2, 3, 3, 2)):
    yield from (L.BatchNormalization(momentum=0.7)(x) for x in (rows, signal, image, volume))
    yield L.BatchNormalization(1, scale=False, epsilon=0.1, momentum=0.5)(signal)
    yield L.BatchNormalization(center=False, gamma_regularizer="l2")(image)
    yield L.BatchNormalization(center=False, scale=False)(rows)
    yield L.BatchNormalization(trainable=False)(image)
    if K is tf_keras:  # Keras 3 would leave the mode changed for the layers that run later.
        yield L.BatchNormalization()(image, training=False)
    yield L.LayerNormalization()(signal)
    yield L.LayerNormalization([1, 3], epsilon=0.1)(image)
    yield L.LayerNormalization(center=False, scale=False)(signal)
    yield L.GroupNormalization(3)(image)
    yield L.GroupNormalization(-1, center=False)(signal)
    yield L.GroupNormalization(2, center=False, scale=False)(image)
    yield L.UnitNormalization([1, 2])(image)
    yield L.Normalization(mean=[1.0, 2.0, 3.0, 4.0], variance=[4.0, 3.0, 2.0, 1.0])(rows)
    yield L.Normalization(None, mean=1.0, variance=3.0, invert=True)(signal)
    if K is keras:
        yield L.RMSNormalization()(signal)
        yield L.LayerNormalization(rms_scaling=True)(signal)


def merges(K, L, a=(3, 5, 4), b=(3, 5, 4), row=(3, 4)):
    for kind in (L.Add, L.Multiply, L.Average, L.Maximum, L.Minimum):
        yield kind()([a, b, row])
    yield L.Subtract()([a, b])
    yield from (L.Concatenate(axis)([a, b, a]) for axis in (-1, 1))
    yield L.Dot(1)([a, b])
    yield L.Dot((2, 1), normalize=True)([a, row])
    yield L.Dot(-1)([row, L.Dense(4)(row)])


def reshaping(K, L, row=(2, 4), signal=(2, 6, 3), image=(2, 5, 6, 3), volume=(2, 4, 4, 5, 2)):
    yield from (L.Flatten()(image), L.Flatten(**FIRST)(image), L.Flatten()(row))
    yield from (L.Reshape((-1, 9))(image), L.Permute((3, 1, 2))(image), L.RepeatVector(3)(row))
    for rank, x in enumerate((signal, image, volume), 1):
        margins = (1, 2) if rank == 1 else ((1, 0), (0, 2), (1, 1))[:rank]
        for kind in ("ZeroPadding", "Cropping"):
            yield from (getattr(L, f"{kind}{rank}D")(amount)(x) for amount in (1, margins))
        yield getattr(L, f"UpSampling{rank}D")(3 if rank == 1 else (2, 3, 1)[:rank])(x)
    yield from (L.ZeroPadding2D((1, 2), **FIRST)(image), L.Cropping2D((1, 0), **FIRST)(image))
    yield from (L.UpSampling2D(**FIRST)(image), L.UpSampling3D(**FIRST)(volume))
    yield from (L.UpSampling2D(interpolation=m)(image) for m in ("bilinear", "bicubic", "lanczos3"))


def images(K, L, image=(2, 7, 9, 3)):
    yield from (L.Resizing(4, 11, m)(image) for m in ("bilinear", "nearest", "bicubic"))
    yield L.Resizing(5, 4, crop_to_aspect_ratio=True)(image)
    yield from (L.CenterCrop(4, 6)(image), L.CenterCrop(9, 9)(image))
    if K is keras:
        yield L.Resizing(5, 4, pad_to_aspect_ratio=True, fill_value=0.5)(image)
        yield L.Resizing(3, 4, antialias=True)(image)
    else:
        yield from (L.RandomHeight((0.5, 0.5))(image), L.RandomWidth((-0.3, -0.3))(image))
    # A range of one number makes the draw known.
    yield L.RandomRotation((0.1, 0.1))(image)
    yield L.RandomZoom((0.3, 0.3), fill_mode="constant", fill_value=2.0)(image)
    yield L.RandomZoom((-0.2, -0.2), (0.3, 0.3), "nearest", "nearest")(image)
    yield L.RandomTranslation((0.2, 0.2), (-0.3, -0.3), "wrap")(image)
    yield L.RandomBrightness((0.2, 0.2), (-1.0, 1.0))(image)
    yield L.RandomContrast(1e-6)(image)
    yield L.RandomCrop(7, 9)(image)


def recurrent(K, L, signal=(3, 4, 3), state=(3, 2), video=(2, 3, 4, 5, 2)):
    for kind, count in ((L.SimpleRNN, 1), (L.GRU, 1), (L.LSTM, 2)):
        yield kind(2, recurrent_regularizer="l2")(signal)
        layer = kind(2, return_sequences=True, return_state=True, go_backwards=True, use_bias=False)
        yield from layer(signal, initial_state=[state] * count)
        yield layer(signal)[0]
    yield L.LSTM(2, "relu", "hard_sigmoid")(signal)
    yield L.GRU(2, reset_after=False)(signal)
    for mode in ("concat", "sum", "mul", "ave"):
        yield L.Bidirectional(L.GRU(2, return_sequences=mode != "sum"), mode)(signal)
    yield from L.Bidirectional(L.LSTM(2, return_state=True), None)(
        signal, initial_state=[state] * 4
    )
    yield L.Bidirectional(L.LSTM(2), backward_layer=L.GRU(2, go_backwards=True))(signal)
    yield L.RNN(L.GRUCell(2))(signal)
    yield L.RNN([L.LSTMCell(3), L.SimpleRNNCell(2)], go_backwards=True)(signal)
    yield L.TimeDistributed(L.Dense(2))(signal)
    yield L.TimeDistributed(K.Sequential([L.Conv2D(2, 2), L.Flatten(), L.Dense(2)]))(video)
    yield L.ConvLSTM2D(2, 3, padding="same", return_sequences=True)(video)
    yield from L.ConvLSTM2D(2, 2, 2, return_state=True, go_backwards=True)(video)
    yield L.ConvLSTM1D(2, 2)(L.Reshape((3, 4, 10))(video))
    yield L.ConvLSTM3D(1, 2)(L.Reshape((3, 2, 2, 5, 2))(video))
    if K is tf_keras:
        yield L.GRU(2, time_major=True, return_sequences=True)(signal)


def attention(K, L, query=(2, 4, 6), value=(2, 5, 6), image=(2, 3, 4, 5)):
    yield L.Attention()([query, value])
    yield from L.Attention(True, "concat")([query, value, value], return_attention_scores=True)
    yield L.Attention(use_scale=True)([query, query], use_causal_mask=True)
    yield L.AdditiveAttention()([query, value])
    yield L.MultiHeadAttention(2, 3, kernel_regularizer="l2")(query, value)
    layer = L.MultiHeadAttention(2, 3, 4, use_bias=False, output_shape=(2, 3))
    yield from layer(query, query, query, use_causal_mask=True, return_attention_scores=True)
    yield L.MultiHeadAttention(2, 2)(query=image, value=image)
    yield L.MultiHeadAttention(2, 2, attention_axes=[2])(image, image)
    if K is keras:
        yield L.GroupQueryAttention(3, 4, 2)(query, value)


def masks(K, L, ids=IDS, others=OTHER_IDS, plain=(3, 5, 4)):
    x, y = (L.Embedding(7, 4, mask_zero=True)(each) for each in (ids, others))
    pooled = L.GlobalAveragePooling1D()
    yield from (pooled(x), L.LSTM(2)(L.Dropout(0.0)(L.Dense(3)(x))))
    yield L.GRU(2)(L.SimpleRNN(2, return_sequences=True)(x))
    yield L.LSTM(2, return_sequences=True, go_backwards=True)(x)
    yield (both := L.Bidirectional(L.LSTM(2, return_sequences=True))(x))
    yield from (pooled(both), pooled(L.TimeDistributed(L.Dense(2))(x)), pooled(L.Conv1D(2, 1)(x)))
    yield L.RNN([L.GRUCell(2), L.GRUCell(2)], go_backwards=True)(x)
    for kind in (L.Add, L.Multiply, L.Concatenate):
        for other in (y, plain):
            yield from (joined := kind()([x, other]), pooled(joined))
    yield pooled(L.Concatenate(1)([x, y]))
    yield pooled(L.LayerNormalization()(L.MultiHeadAttention(2, 2)(x, y)))
    yield L.MultiHeadAttention(2, 2)(x, y, return_attention_scores=True)[0]
    yield from (L.Attention()([x, y]), L.AdditiveAttention()([plain, y]))
    yield L.BatchNormalization(momentum=0.5)(x)
    yield pooled(L.Masking()(L.ReLU(threshold=0.8)(plain)))
    yield pooled(K.Sequential([L.Dense(2)])(x))


def functions(K, L, x=(2, 4, 6, 4), y=(2, 4, 6, 4)):
    yield from (x + y, 2 - x, x * np.arange(4, dtype="float32"), x / 3, -x, abs(x) ** 1.5)
    yield from (x[:, 0], x[:, 1:, ::2], x[:, None, ::-1], x @ np.ones((4, 2), "float32"))
    if K is keras:
        O = keras.ops  # noqa: E741
        yield from (x[..., -1], O.mean(x, 1), O.sum(x, (1, 2), True), O.max(x, -1), O.std(x, 1))
        yield from (O.concatenate([x, y], 1), O.stack([x, y], 1), O.reshape(x, (-1, 24, 4)))
        yield from (O.transpose(x, (0, 2, 1, 3)), O.expand_dims(x, 1), O.squeeze(x[:, :1], 1))
        yield from (*O.split(x, 2, -1), *O.split(x, [1], 2), O.clip(x, -0.5, 0.5), O.flip(x, 1))
        yield from (O.where(x > y, x, 0.5), O.cast(O.argmax(x, 1), "float32"), O.maximum(x, y))
        yield from (O.softmax(x, 1), O.relu(x), O.gelu(x), O.silu(x), O.hard_sigmoid(x), O.exp(x))
        yield from (O.leaky_relu(x, 0.1), O.normalize(x), O.swapaxes(x, 1, 2), O.repeat(x, 2, 1))
        yield from (O.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "reflect"), O.tile(x, (1, 2, 1, 1)))
        yield from (O.einsum("bhwc,bhwd->bcd", x, y), O.image.resize(x, (3, 9)), O.cumsum(x, 1))
        yield from (O.take(x, [2, 0], 1), O.ones_like(x), O.roll(x, 1, 2), O.log_softmax(x))
        yield from (keras.activations.relu(x, max_value=1.0), keras.activations.tanh(x))
        return
    sizes = tf.shape(x)
    yield from (tf.reduce_mean(x, 1), tf.reduce_sum(x, [1, 2], True), tf.math.reduce_std(x, -1))
    yield from (tf.concat([x, y], 1), tf.stack([x, y], 1), tf.reshape(x, [sizes[0], -1, 4]))
    yield from (tf.transpose(x, [0, 2, 1, 3]), tf.expand_dims(x, 1), tf.squeeze(x[:, :1], [1]))
    yield from (*tf.split(x, 2, -1), *tf.split(x, [1, -1], 2), *tf.unstack(x, axis=1))
    yield from (tf.clip_by_value(x, -0.5, 0.5), tf.where(x > y, x, 0.5), tf.maximum(x, y))
    yield from (tf.cast(tf.argmax(x, 1), "float32"), tf.nn.softmax(x, 1), tf.nn.relu6(x))
    yield from (tf.nn.silu(x), tf.nn.gelu(x, True), tf.nn.leaky_relu(x, 0.1), tf.sigmoid(x))
    yield from (tf.math.l2_normalize(x, -1), tf.norm(x, axis=1), tf.tile(x, [1, 2, 1, 1]))
    yield from (tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], m) for m in ("CONSTANT", "reflect"))
    yield from (tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2), tf.reverse(x, [1]))
    yield from (tf.image.resize(x, (3, 9)), tf.image.resize(x, sizes[1:3] * 2, "nearest"))
    yield from (tf.compat.v1.image.resize_bilinear(x, (5, 5), True), tf.gather(x, [2, 0], axis=1))
    yield from (tf.matmul(x, y, transpose_b=True), tf.add_n([x, y]), tf.ones_like(x))
    yield tf.nn.bias_add(x[:, :, :, ::-1], [-1.0, 2.0, 3.0, 4.0])


def dropouts(K, L, signal=(3, 5, 4), image=(2, 3, 3, 2), volume=(2, 2, 2, 2, 2)):
    """With rates that are too small to drop anything, training takes its own path, but is known."""
    tiny = 1e-9
    for kind in (L.Dropout, L.AlphaDropout, L.GaussianNoise, L.SpatialDropout1D):
        yield kind(tiny)(signal)
    yield from (L.GaussianDropout(1e-14)(signal), L.Dropout(tiny, (None, 1, None))(signal))
    yield from (L.SpatialDropout2D(tiny)(image), L.SpatialDropout3D(tiny)(volume))
    if K is tf_keras:
        yield L.Dropout(0.9)(signal, training=False)
    masked = L.Masking()(L.ReLU(threshold=0.8)(signal))
    for kind in (L.SimpleRNN, L.GRU, L.LSTM):
        yield kind(2, dropout=tiny)(signal)
        yield from kind(2, recurrent_dropout=tiny, return_state=True, go_backwards=True)(masked)
    yield L.GRU(2, reset_after=False, recurrent_dropout=tiny, return_sequences=True)(masked)
    yield L.ConvLSTM1D(2, 2, dropout=tiny, recurrent_dropout=tiny)(image)
    yield L.MultiHeadAttention(2, 2, dropout=tiny)(signal, signal)
    yield L.Attention(True, dropout=tiny)([signal, signal])


FAMILIES = [core, activations, convolutions, normalizations, merges, reshaping, images]
FAMILIES += [recurrent, attention, masks, functions, dropouts]


def build(family, K):
    arrays = [
        sample(*given, seed=seed) if isinstance(given, tuple) else given
        for seed, given in enumerate(family.__defaults__)
    ]
    inputs = [K.Input(array.shape[1:], dtype=array.dtype.name) for array in arrays]
    outputs = list(family(K, K.layers, *inputs))
    return randomize(K.Model(inputs if len(inputs) > 1 else inputs[0], outputs)), arrays


@pytest.mark.parametrize(
    ("family", "format"),
    [
        pytest.param(
            family, format, marks=[] if format in ("3.keras", "2.h5") else pytest.mark.long
        )
        for family in FAMILIES
        for format in FORMATS
        if (family, format) != (images, "3.h5")  # Keras cannot write that.
    ],
)
def test_layers_match_keras(family, format, tmp_path):
    model, inputs = build(family, FORMATS[format])
    ported = port.load(save(model, tmp_path, format))
    check(model, ported, inputs)
    if format == "2.h5" or family is functions:
        check_source(ported, tmp_path, inputs)


@pytest.mark.long
def test_the_families_have_every_layer_that_keras_has():
    models = [build(family, K)[0] for family in FAMILIES for K in (keras, tf_keras)]
    tested = {type(layer).__name__ for model in models for layer in model.layers}
    elsewhere = {"RandomFlip", "Layer"}
    known = {
        name for name in LAYERS if hasattr(keras.layers, name) or hasattr(tf_keras.layers, name)
    }
    untrained = {name for name in known if LAYERS[name].build is not_in_evaluation}
    assert known - tested - untrained == elsewhere


def test_augmentations_that_are_not_ported_do_nothing_in_evaluation(tmp_path):
    x, L = keras.Input((8, 8, 3)), keras.layers
    needs = {"RandomHue": [0.2], "RandomSaturation": [0.2], "RandomSharpness": [0.2]}
    needs |= {"RandomPosterization": [3], "RandomColorDegeneration": [0.2]}
    names = [name for name, found in LAYERS.items() if found.build is not_in_evaluation]
    model = keras.Model(x, [getattr(L, name)(*needs.get(name, ()))(x) for name in names])
    check(model, port.load(save(model, tmp_path, "3.keras")), [sample(2, 8, 8, 3)], trains=False)


@pytest.mark.parametrize("format", ["3.keras", "2.h5"])
def test_a_random_crop_is_a_window_of_the_images(format, tmp_path):
    K, images = FORMATS[format], np.arange(42, dtype="float32").reshape(1, 6, 7, 1)
    model = K.Sequential([K.Input((6, 7, 1)), K.layers.RandomCrop(5, 4)])
    check(model, ported := port.load(save(model, tmp_path, format)), [images], trains=False)
    torch.manual_seed(0)
    crops = [ported.train()(images).numpy() for _ in range(100)]
    assert {crop.min() for crop in crops} == {*images[0, :2, :4].ravel()}
    assert all(np.array_equal(crop - crop.min(), images[:, :5, :4]) for crop in crops)


def test_channels_first_and_groups(tmp_path):
    """TensorFlow runs these on a CPU only with XLA."""
    L, x = keras.layers, keras.Input((4, 7, 8))
    layers = [L.Conv2D(6, 3, 2, "same", groups=2, **FIRST), L.BatchNormalization(1)]
    layers += [L.DepthwiseConv2D(2, **FIRST), L.SeparableConv2D(3, 1, **FIRST)]
    layers += [L.Conv2DTranspose(2, 3, 2, **FIRST), L.MaxPooling2D(**FIRST), L.Reshape((2, -1))]
    layers += [
        L.Conv1D(3, 2, **FIRST),
        L.DepthwiseConv1D(2, **FIRST),
        L.AveragePooling1D(2, **FIRST),
    ]
    model = randomize(keras.Sequential([x, *layers, L.Conv1DTranspose(2, 2, **FIRST)]))
    path, images = save(model, tmp_path, "3.keras"), sample(2, 4, 7, 8)
    expected = tf.function(model, jit_compile=True)(images)
    for data_format in ("NHWC", "NCHW"):  # It has its channels first already.
        assert_close(port.load(path, data_format=data_format)(images), expected)


RANDOM = {
    "dropout": lambda L: L.Dropout(0.3),
    "spatial": lambda L: L.SpatialDropout2D(0.3),
    "alpha": lambda L: L.AlphaDropout(0.3),
    "multiplied": lambda L: L.GaussianDropout(0.3),
    "added": lambda L: L.GaussianNoise(0.3),
    "flip": lambda L: L.RandomFlip(),
    "mirror": lambda L: L.RandomFlip("horizontal"),
    "rotation": lambda L: L.RandomRotation(0.1),
    "zoom": lambda L: L.RandomZoom(0.4),
    "translation": lambda L: L.RandomTranslation(0.2, (0, 0.4)),
    "brightness": lambda L: L.RandomBrightness(0.2, (0, 4)),
    "lstm": lambda L: L.TimeDistributed(L.LSTM(2, dropout=0.3, recurrent_dropout=0.4)),
    "gru": lambda L: L.TimeDistributed(L.GRU(2, dropout=0.5)),
}


@pytest.mark.parametrize("format", ["3.keras", "2.h5"])
def test_random_layers_have_the_distributions_of_keras(format, tmp_path):
    K = FORMATS[format]
    K.utils.set_random_seed(0)
    torch.manual_seed(0)
    x = K.Input((3, 4, 2))
    layers = {name: make(K.layers) for name, make in RANDOM.items()}
    if K is keras:
        layers["contrast"] = K.layers.RandomContrast((0.2, 0.6))
    model = randomize(K.Model(x, [layer(x) for layer in layers.values()]))
    ported, images = port.load(save(model, tmp_path, format)), np.abs(sample(1, 3, 4, 2))
    check(model, ported, [images], trains=False)
    many = images.repeat(6000, 0)
    results = zip(layers, ported.train()(many), model(many, training=True), strict=True)
    for name, *pair in results:
        ours, theirs = (np.reshape(y, (6000, -1)) for y in (pair[0].detach().numpy(), pair[1]))
        assert theirs.std(0).max() > 0.01, name
        assert_close(ours.mean(0), theirs.mean(0), name, 0.05)
        assert_close(np.cov(ours.T), np.cov(theirs.T), name, 0.15)
