"""The built-in converters. Importing them registers them."""

from . import (
    arrays,
    eight_bit,
    elementwise,
    images,
    layers,
    lists,
    plumbing,
    quantization,
    reductions,
    state,
)

# isort: split
from . import sizes, widening  # These add to the converters above.

__all__ = [
    "arrays",
    "eight_bit",
    "elementwise",
    "images",
    "layers",
    "lists",
    "plumbing",
    "quantization",
    "reductions",
    "sizes",
    "state",
    "widening",
]
