"""What ported models call where TensorFlow's op is not simply one of torch's.

Written-out models import this, so it needs nothing but torch, and its names are stable.
"""

from torch import fx

from . import (
    _bits,
    _colors,
    _control,
    _detection,
    _diagonals,
    _eight_bit,
    _fused,
    _keras_images,
    _keras_layers,
    _keras_recurrent,
    _linalg,
    _lite,
    _lite_rounding,
    _penalties,
    _random,
    _scatter,
    _scores,
    _sequences,
    _signals,
    _special,
    _warps,
)
from ._arrays import (
    band_part,
    cumsum,
    cumulate,
    gather,
    gather_nd,
    index,
    linspace,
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
    unravel_index,
    unstack,
)
from ._bits import *  # noqa: F403
from ._colors import *  # noqa: F403
from ._control import *  # noqa: F403
from ._detection import *  # noqa: F403
from ._diagonals import *  # noqa: F403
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
from ._fused import *  # noqa: F403
from ._inputs import as_input
from ._keras_images import *  # noqa: F403
from ._keras_layers import *  # noqa: F403
from ._keras_recurrent import *  # noqa: F403
from ._linalg import *  # noqa: F403
from ._lite import *  # noqa: F403
from ._lite_rounding import *  # noqa: F403
from ._math import argmax, argmin, batch_norm, batch_statistics, bias_add, fake_quant, reduce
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
from ._penalties import *  # noqa: F403
from ._random import *  # noqa: F403
from ._scatter import *  # noqa: F403
from ._scores import *  # noqa: F403
from ._sequences import *  # noqa: F403
from ._signals import *  # noqa: F403
from ._sizes import each, join, larger, pick, smaller
from ._special import *  # noqa: F403
from ._warps import *  # noqa: F403

__all__ = [
    "add_buffer",
    "add_parameter",
    "argmax",
    "argmin",
    "as_input",
    "band_part",
    "batch_norm",
    "batch_statistics",
    "bias_add",
    "channels_first",
    "check",
    "clip",
    "cumsum",
    "cumulate",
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
    "linspace",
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
    "unravel_index",
    "unstack",
    "xdivy",
    "xlogy",
]
__all__ += _control.__all__
__all__ += _eight_bit.__all__
__all__ += _bits.__all__
__all__ += _colors.__all__
__all__ += _detection.__all__
__all__ += _diagonals.__all__
__all__ += _fused.__all__
__all__ += _linalg.__all__
__all__ += _lite.__all__
__all__ += _lite_rounding.__all__
__all__ += _random.__all__
__all__ += _scatter.__all__
__all__ += _scores.__all__
__all__ += _sequences.__all__
__all__ += _signals.__all__
__all__ += _special.__all__
__all__ += _warps.__all__
__all__ += _keras_images.__all__
__all__ += _keras_layers.__all__
__all__ += _keras_recurrent.__all__
__all__ += _penalties.__all__

# These branch on their arguments, so `symbolic_trace` of written-out source records them whole.
for _name in __all__:
    if not isinstance(globals()[_name], type):
        fx.wrap(_name)
