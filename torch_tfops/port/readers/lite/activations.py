"""The activations whose eight-bit kernels do not simply round the true value."""

import math

import numpy
import torch

from ...ir import Value
from .grids import grid_attributes
from .model import Array, Grid
from .step import Step, translates

_SMALLEST, _LARGEST = -(2**15), 2**15 - 1


def _eight_bit_grids(step: Step) -> tuple[Grid, Grid] | None:
    old, new = step.tensor().grid, step.result.grid
    if not old or not new or old.dtype != new.dtype or old.dtype.name not in ("int8", "uint8"):
        return None
    grid_attributes(step.tensor())  # It checks them.
    return old, new


def _codes(grid: Grid) -> Array:
    return numpy.arange(256) - 128 * (grid.dtype.name == "int8")


def _tabulated(step: Step, true: Value, old: Grid, new: Grid, steps: Array) -> Value:
    """The kernel's ``steps`` for each of the input's codes. ``true`` gives the gradient."""
    rounded = step.add("LiteRound", true, **(attrs := grid_attributes(step.result)))
    ends = _codes(new)[[0, -1]] - new.zero_point
    reals = torch.from_numpy(steps.clip(*ends)).float() * new.scale
    table = step.builder.literal(f"tables/{step.name.replace('/', '_')}", reals)
    step.is_rounded, first = True, int(_codes(old)[0]) - old.zero_point
    options = {"scale": attrs["scale"], "input_scale": old.scale, "first_step": first}
    return step.add("LiteLookUp", rounded, step.input(), table, **options)


@translates("LEAKY_RELU")
def leaky_relu(step: Step) -> Value:
    true = step.add("LeakyRelu", step.input(), alpha=step.option("alpha"))
    if not (grids := _eight_bit_grids(step)):
        return true
    old, new = grids
    slopes = [old.scale / new.scale * slope for slope in (1, step.option("alpha"))]
    if not all(2**-8 <= abs(slope) < 2**7 for slope in slopes):
        return true
    # The kernel has the slopes in 256ths of a step.
    (above, below), steps = (round(256 * slope) for slope in slopes), _codes(old) - old.zero_point
    return _tabulated(
        step, true, old, new, (steps * numpy.where(steps > 0, above, below) + 128) >> 8
    )


def _fixed_point(number: numpy.float32) -> tuple[int, int]:
    """Fifteen bits after the point, and a power of two."""
    fraction, exponent = math.frexp(number)
    return min(math.floor(fraction * 2**15 + 0.5), _LARGEST), exponent


def _product(values: Array, fraction: int) -> Array:
    return numpy.asarray((values * fraction + 2**14) >> 15)


def _halved(values: Array, times: int) -> Array:
    return numpy.asarray(numpy.copysign(abs(values) / 2**times + 0.5, values), int)


@translates("HARD_SWISH")
def hard_swish(step: Step) -> Value:
    """``x`` times a gate, each of which the kernel has in 16-bit fixed point."""
    true = step.add("LiteHardSwish", step.input())
    if not (grids := _eight_bit_grids(step)):
        return true
    old, new = grids
    if not (2**-16 < old.scale < 2**8 and 2**-16 < old.scale / new.scale < 2**7):
        return true
    fine, fine_scale = (_codes(old) - old.zero_point) << 7, numpy.float32(old.scale / 2**7)
    fraction, power = _fixed_point(fine_scale / numpy.float32(3 / 2**15))
    gate = _product((fine << max(power - 1, 0)).clip(_SMALLEST, _LARGEST), fraction)
    gate = (2 * gate).clip(_SMALLEST, _LARGEST) if power > 0 else _halved(gate, -power)
    fraction, power = _fixed_point(fine_scale / numpy.float32(new.scale))
    gated = numpy.trunc(((gate + 2**15) >> 1) * _product(fine, fraction) / 2**15)
    return _tabulated(step, true, old, new, _halved(gated, -power))
