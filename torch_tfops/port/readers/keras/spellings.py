"""Gives the classes and the config entries of older versions the names that they have today."""

import re
from typing import Any

from .config import Version

_CLASSES = {
    r"(Atrous)?Convolution(\dD)": r"Conv\2",
    r"(Separable|Depthwise)Convolution(\dD)": r"\1Conv\2",
    r"Deconvolution(\dD)|Convolution(\dD)Transpose": r"Conv\1\2Transpose",
    r"(Global)?MaxPool(\dD)": r"\1MaxPooling\2",
    r"(Global)?AvgPool(\dD)": r"\1AveragePooling\2",
    r"(Sync)?BatchNormalization(V\d)?": "BatchNormalization",
    r"Unified(LSTM|GRU)": r"\1",
    r"TimeDistributedDense": "Dense",
    r"Custom>(CustomScaleLayer)": r"\1",
    r"Pipeline": "Sequential",
    r"GroupQueryAttention": "GroupedQueryAttention",
    r"Model": "Functional",
}
_KEYS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
    "U_regularizer": "recurrent_regularizer",
    "W_regularizer": "kernel_regularizer",
    "b_regularizer": "bias_regularizer",
    "output_dim": "units",
}
_IN_EMBEDDING = {"output_dim": "output_dim", "W_regularizer": "embeddings_regularizer"}
_KERNEL_SIZES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_SINCE_TENSORFLOW = re.compile(
    r"\w*Attention|(Layer|Group|Unit)?Normalization|Re(scal|siz)ing|\w+Crop|Random\w+|Identity"
)
_SINCE_KERAS_3 = re.compile(
    r"Adaptive\w+|RMSNormalization|GroupedQueryAttention|\w+Mix|MixUp|RandAugment|Solarization"
    r"|Random(?!(Flip|Rotation|Zoom|Translation|Crop|Contrast|Brightness|Height|Width)$)\w+"
)
_ORDERINGS = {"tf": "channels_last", "th": "channels_first"}


def class_name(name: str) -> str:
    for pattern, replacement in _CLASSES.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(replacement)
    return name


def is_too_new(kind: str, version: Version) -> bool:
    """Whether Keras had no such class yet, so that it is somebody's own of the same name."""
    if version.is_standalone and _SINCE_TENSORFLOW.fullmatch(kind):
        return True
    return version.major < 3 and bool(_SINCE_KERAS_3.fullmatch(kind))


def from_keras_1(kind: str, entries: dict[str, Any]) -> dict[str, Any]:
    keys = _KEYS | (_IN_EMBEDDING if kind == "Embedding" else {})
    config = {keys.get(key, key): value for key, value in entries.items()}
    for sizes in _KERNEL_SIZES:
        if sizes[0] in config:
            config["kernel_size"] = [config.pop(size, None) for size in sizes]
    if (ordering := config.pop("dim_ordering", None)) is not None:
        config["data_format"] = _ORDERINGS.get(ordering, ordering)
    if kind == "ZeroPadding2D" and len(pads := config.get("padding", ())) == 4:
        if isinstance(pads, dict):
            pads = [pads[f"{side}_pad"] for side in ("top", "bottom", "left", "right")]
        config["padding"] = [pads[:2], pads[2:]]
    if config.pop("consume_less", None):  # Each way has a dropout mask for each gate.
        config["implementation"] = 1
    return config
