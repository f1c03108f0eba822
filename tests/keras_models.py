"""Keras architectures with random weights, saved frozen and as SavedModels."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def unet(side=None, width=16):
    def block(x, depth):
        for _ in range(2):
            x = layers.Conv2D(depth, 3, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    images = keras.Input((side, side, 3), name="image")
    first = block(layers.Rescaling(1 / 255)(images), width)
    second = block(layers.MaxPooling2D()(first), 2 * width)
    x = block(layers.MaxPooling2D()(second), 4 * width)
    x = layers.Conv2DTranspose(2 * width, 3, 2, "same")(x)
    x = block(layers.Concatenate()([x, second]), 2 * width)
    x = layers.UpSampling2D(interpolation="bilinear")(x)
    x = block(layers.Concatenate()([x, first]), width)
    return keras.Model(images, layers.Conv2D(2, 1)(x))


class Patches(layers.Layer):
    def __init__(self, side, width):
        super().__init__()
        self.project = layers.Dense(width)
        self.positions = self.add_weight((1, (side // 16) ** 2, width), name="positions")

    def call(self, images):
        window = [1, 16, 16, 1]
        patches = tf.image.extract_patches(images, window, window, [1] * 4, "VALID")
        return self.project(tf.reshape(patches, (tf.shape(images)[0], -1, 768))) + self.positions


def vit(side=224, width=192, depth=6):
    images = keras.Input((side, side, 3), name="image")
    x = Patches(side, width)(layers.Rescaling(1 / 255)(images))
    for _ in range(depth):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(3, width // 3, dropout=0.1)(y, y)
        y = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(width)(y)
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def every_layer():
    images = keras.Input((12, 12, 3), name="image")
    x = layers.Rescaling(1 / 255)(images)
    for layer in (
        layers.Conv2D(8, 3, padding="same", dilation_rate=2, activation="tanh"),
        layers.PReLU(shared_axes=[1, 2]),
        layers.GroupNormalization(-1),
        layers.SeparableConv2D(8, 3),
        layers.GroupNormalization(2),
        layers.DepthwiseConv2D(3, padding="same", dilation_rate=2),
        layers.Conv2DTranspose(4, 3, 2, "same"),
        layers.LayerNormalization(),
        layers.Reshape((-1, 4)),
        layers.Conv1D(6, 3, 2, "same"),
        layers.BatchNormalization(),
        layers.Dense(5, "gelu"),
        layers.Flatten(),
        layers.Dense(3),
    ):
        x = layer(x)
    return keras.Model(images, x)


def application(name):
    return lambda: getattr(keras.applications, name)(weights=None, classifier_activation=None)


FULL_SIZE = {
    **{name: application(name) for name in ("MobileNetV2", "EfficientNetB0", "ResNet50")},
    "U-Net": unet,
    "ViT": vit,
}


def images(side, count=2):
    return np.random.default_rng(0).uniform(0, 255, (count, side, side, 3)).astype("float32")


def build(make, side):
    """Left as they start, the statistics would do nothing and the signal would die out."""
    keras.utils.set_random_seed(0)
    model = make()
    for weight in model.trainable_weights:
        if weight.ndim == 1 or not weight.numpy().any():
            weight.assign_add(np.random.normal(0, 0.1, weight.shape))
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(images(side, 4), training=True)
    return model


def in_float64(model):
    def widen(layer):
        return type(layer).from_config(layer.get_config() | {"dtype": "float64"})

    wide = keras.models.clone_model(model, clone_function=widen)
    wide.set_weights(model.get_weights())
    return wide


def freeze(model, folder):
    spec = tf.TensorSpec(model.input_shape, name="image")
    function = tf.function(lambda image: model(image, training=False)).get_concrete_function(spec)
    graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (folder / "frozen.pb").write_bytes(graph.SerializeToString())
    return folder / "frozen.pb"
