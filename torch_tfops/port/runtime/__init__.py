"""What ported models call where TensorFlow's op is not simply one of torch's.

Written-out models import this, so it needs nothing but torch, and its names are stable.
"""

from ._arrays import (
    band_part,
    cumsum,
    gather,
    gather_nd,
    index,
    one_hot,
    pad,
    range_of,
    select,
    slice_by_size,
    slice_key,
    split,
    squeeze,
    top_k,
    unstack,
)
from ._math import (
    batch_norm,
    bias_add,
    div_no_nan,
    fake_quant,
    maximum,
    minimum,
    mul_no_nan,
    reduce,
    selu,
)
from ._module import add_buffer, add_parameter, as_input, check, refuse_gradient
from ._sizes import each, join, larger, pick, smaller

__all__ = [
    "add_buffer",
    "add_parameter",
    "as_input",
    "band_part",
    "batch_norm",
    "bias_add",
    "check",
    "cumsum",
    "div_no_nan",
    "each",
    "fake_quant",
    "gather",
    "gather_nd",
    "index",
    "join",
    "larger",
    "maximum",
    "minimum",
    "mul_no_nan",
    "one_hot",
    "pad",
    "pick",
    "range_of",
    "reduce",
    "refuse_gradient",
    "select",
    "selu",
    "slice_by_size",
    "slice_key",
    "smaller",
    "split",
    "squeeze",
    "top_k",
    "unstack",
]
