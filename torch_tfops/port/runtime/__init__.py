"""What ported models call where TensorFlow's op is not simply one of torch's.

Written-out models import this, so it needs nothing but torch, and its names are stable.
"""

from torch import fx

from . import _control, _eight_bit
from ._arrays import (
    band_part,
    cumsum,
    gather,
    gather_nd,
    index,
    one_hot,
    pad,
    range_of,
    reshape,
    roll,
    select,
    slice_by_size,
    slice_key,
    split,
    squeeze,
    top_k,
    unstack,
)
from ._control import *  # noqa: F403
from ._eight_bit import *  # noqa: F403
from ._elementwise import (
    clip,
    div_no_nan,
    divide_integers,
    equal,
    maximum,
    minimum,
    mul_no_nan,
    not_equal,
    power,
    remainder,
    saturate,
    selu,
    xdivy,
    xlogy,
)
from ._inputs import as_input
from ._math import argmax, argmin, batch_norm, bias_add, fake_quant, reduce
from ._module import (
    add_buffer,
    add_parameter,
    check,
    freeze,
    glorot_uniform,
    load_constants,
    load_weights,
    refuse_gradient,
    refuse_gradients,
    straight_through,
)
from ._outputs import channels_first, output
from ._sizes import each, join, larger, pick, smaller

__all__ = [
    "add_buffer",
    "add_parameter",
    "argmax",
    "argmin",
    "as_input",
    "band_part",
    "batch_norm",
    "bias_add",
    "channels_first",
    "check",
    "clip",
    "cumsum",
    "div_no_nan",
    "divide_integers",
    "each",
    "equal",
    "fake_quant",
    "freeze",
    "gather",
    "gather_nd",
    "glorot_uniform",
    "index",
    "join",
    "larger",
    "load_constants",
    "load_weights",
    "maximum",
    "minimum",
    "mul_no_nan",
    "not_equal",
    "one_hot",
    "output",
    "pad",
    "pick",
    "power",
    "range_of",
    "reduce",
    "refuse_gradient",
    "refuse_gradients",
    "remainder",
    "reshape",
    "roll",
    "saturate",
    "select",
    "selu",
    "slice_by_size",
    "slice_key",
    "smaller",
    "split",
    "squeeze",
    "straight_through",
    "top_k",
    "unstack",
    "xdivy",
    "xlogy",
]
__all__ += _control.__all__
__all__ += _eight_bit.__all__

# These branch on their arguments, so `symbolic_trace` of written-out source records them whole.
for _name in __all__:
    fx.wrap(_name)
