"""Keras's built-in layers. Importing them registers them."""

from . import (
    activations,
    attention,
    convolution,
    core,
    dropout,
    images,
    merging,
    normalization,
    recurrent,
    reshaping,
    tensorflow_ops,
)

__all__ = [
    "activations",
    "attention",
    "convolution",
    "core",
    "dropout",
    "images",
    "merging",
    "normalization",
    "recurrent",
    "reshaping",
    "tensorflow_ops",
]
