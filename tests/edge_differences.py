"""Where loaded models differ from TensorFlow on purpose. docs/differences.md says the same.

A rule gets a `Seen`, and tells which of its elements may differ.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

# These are refused at load, by name.
REFUSED = {("Conv2D", "int32"), ("Conv2DBackpropInput", "int32"), ("MatrixInverse", "float16")}
# TensorFlow's vector code and its scalar code give zeros of different signs. Either will do.
SELF_CONTRADICTING = {"Maximum", "Minimum", "Relu", "Relu6", "Xdivy", "Xlog1py", "Xlogy"}

VALUE, GRADIENT = "value", "gradient"
RULES = []


@dataclass
class Seen:
    """One result or gradient, with the call that gave it. Arrays are in float64."""

    dtype: np.dtype
    attrs: dict
    operands: list
    index: int  # Of the output, or of the operand whose gradient this is.
    result: np.ndarray  # TensorFlow's first output.
    ours: np.ndarray
    theirs: np.ndarray

    @property
    def x(self):
        return self.operands[0]

    @property
    def y(self):
        return self.operands[1]

    def at_an_end(self):
        """Where an operand is the dtype's largest or smallest normal number, of either sign."""
        info = ml_dtypes.finfo(self.dtype)
        ends = [float(info.max), float(info.tiny)]
        return np.isin(np.abs(self.x), ends) | np.isin(np.abs(self.y), ends)


def differs(ops, *kinds):
    def register(rule):
        RULES.extend((op, kind, rule) for op in ops.split() for kind in kinds)
        return rule

    return register


def allowed_to_differ(op, kind, seen):
    allowed = np.False_
    for *subject, rule in RULES:
        if subject == [op, kind]:
            allowed = allowed | rule(seen)
    return allowed


@differs("Abs Acosh Digamma FloorMod Pow Relu Softsign", GRADIENT)
def a_result_of_nan_has_no_derivative(s):
    return np.isnan(s.result)


@differs("Atan2 Pow", GRADIENT)
def tensorflow_multiplies_zero_by_infinity(s):
    """Such as the slope of ``x ** 0`` at 0."""
    return np.isnan(s.theirs) & (s.ours == 0)


@differs("MulNoNan", GRADIENT)
def a_masked_infinity_stays_out_of_the_masks_gradient(s):
    return (s.y == 0) & ~np.isfinite(s.theirs) & (s.ours == 0)


@differs("Xlog1py Xlogy", GRADIENT)
def a_masked_logarithm_stays_out_of_the_masks_gradient(s):
    return (s.x == 0) & ~np.isfinite(s.theirs) & (s.ours == 0)


@differs("Atan2 FloorMod Pow SquaredDifference Xdivy Xlog1py Xlogy", GRADIENT)
def factors_overflow_in_another_order(s):
    return s.at_an_end() & ~(np.isfinite(s.ours) & np.isfinite(s.theirs))


@differs("Pow", GRADIENT)
def tensorflow_flushes_a_subnormal_factor(s):
    return s.y == float(ml_dtypes.finfo(s.dtype).tiny)


@differs("FloorMod", GRADIENT)
def tensorflow_rounds_the_quotient_for_the_gradient_but_not_for_the_value(s):
    """1.5 holds 0.1 only 14 times, and -1 holds infinity -1 times."""
    rounded = (s.x.astype(s.dtype) / s.y.astype(s.dtype)).astype("float64")
    is_whole = (rounded == np.floor(rounded)) | (np.abs(rounded) < ml_dtypes.finfo(s.dtype).tiny)
    return (s.index == 1) & is_whole & (np.fmod(s.x, s.y) != 0)


@differs("ClipByValue", GRADIENT)
def with_crossed_bounds_tensorflow_credits_the_one_that_lost(s):
    return (s.index > 0) & (s.operands[1] > s.operands[2])


@differs("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", GRADIENT)
def an_unset_range_passes_no_gradient_to_what_is_not_finite(s):
    return s.index == 0 and ~np.isfinite(s.x) & (s.operands[1] == 0) & (s.operands[2] == 0)


@differs("Digamma", GRADIENT)
def torch_has_trigamma_to_eight_digits(s):
    return np.isclose(s.ours, s.theirs, rtol=1e-8, atol=0)


@differs("Pow", VALUE, GRADIENT)
def a_constant_exponent_of_one_half_is_a_square_root(s):
    """As TensorFlow makes it in a graph, though not in eager mode. 1.5 has it in its slope."""
    return s.y.ndim == 0 and s.y in (-0.5, 0.5, 1.5) and ((s.x == 0) | (s.x == -np.inf))


@differs("FloorDiv", VALUE)
def tensorflow_flushes_a_subnormal_quotient(s):
    return np.abs(s.x / s.y) < ml_dtypes.finfo(s.dtype).tiny if "float" in s.dtype.name else False


@differs(
    """AvgPool BatchMatMul BatchMatMulV2 BatchMatMulV3 Conv2D Conv2DBackpropInput Einsum MatMul
    FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 Max Min""",
    VALUE,
)
def the_sign_of_a_zero_depends_on_the_order_of_the_terms(s):
    return (s.ours == 0) & (s.theirs == 0)


@differs("Erf", VALUE)
def tensorflows_float64_erf_overflows(s):
    return np.isnan(s.theirs) & (s.ours == np.sign(s.x))


@differs("Erfinv", VALUE)
def tensorflows_float64_erfinv_drops_the_sign_of_zero(s):
    return (s.dtype == "float64") & (s.ours == 0) & (s.x == 0)


@differs("Cast", VALUE)
def floats_saturate_where_tensorflows_answer_depends_on_their_position(s):
    if "float" not in s.dtype.name or not s.attrs["DstT"].is_integer or s.attrs["DstT"].size > 2:
        return False
    ends = s.attrs["DstT"].min, s.attrs["DstT"].max
    return s.ours == np.trunc(np.clip(np.nan_to_num(s.x), *ends))


@differs("Cast", VALUE)
def a_float_beyond_a_wide_unsigned_type_has_no_defined_value(s):
    target = s.attrs["DstT"]
    if "float" not in s.dtype.name or target.name not in ("uint32", "uint64"):
        return False
    return ~((s.x > -1) & (s.x < target.max))


@differs("Dequantize QuantizeV2", VALUE)
def tensorflow_wraps_the_largest_int32(s):
    return s.attrs["T"].size == 4 and np.isclose(s.ours, -s.theirs) & (s.ours > 0)


@differs("CropAndResize FusedResizeAndPadConv2D LRN ResizeBicubic", VALUE, GRADIENT)
def tensorflow_spreads_nan_by_weights_of_zero_and_by_differences(s):
    return _from_extremes(s, s.x) & ~np.isfinite(s.theirs)


@differs("FusedPadConv2D FusedResizeAndPadConv2D", VALUE)
def sums_of_the_largest_floats_overflow_in_another_order(s):
    return np.abs(s.x).max() == float(ml_dtypes.finfo(s.dtype).max)


@differs("Conv2DBackpropInput", VALUE)
def torchs_bfloat16_kernel_spreads_nan_by_weights_of_zero(s):
    return s.dtype.name == "bfloat16" and _from_extremes(s, s.operands[2]) & np.isnan(s.ours)


@differs("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", VALUE, GRADIENT)
def the_variance_of_the_largest_floats_overflows_in_another_place(s):
    is_huge = (np.abs(s.x) == float(ml_dtypes.finfo(s.dtype).max)).any((0, 1, 2))
    return s.attrs["is_training"] and is_huge


@differs("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", GRADIENT)
def moving_statistics_can_be_asked_to_train(s):
    return s.index in (3, 4)


@differs("ExtractGlimpse", GRADIENT)
def tensorflow_has_no_gradient_for_the_images_of_a_glimpse(s):
    return s.index == 0


@differs("MaxPool MaxPoolV2", GRADIENT)
def tensorflow_sends_the_gradient_to_a_nan_that_it_skipped(s):
    return np.isnan(s.x).any((1, 2), keepdims=True)


@differs("MaxPool3D", GRADIENT)
def tensorflow_gives_each_of_tied_maxima_the_whole_gradient(s):
    return len(np.unique(s.x)) < s.x.size


@differs("CropAndResize", GRADIENT)
def nearest_crops_do_not_depend_on_small_moves_of_the_boxes(s):
    return s.index == 1 and s.attrs["method"] == "nearest" and s.ours == 0


@differs("DepthwiseConv2dNative", GRADIENT)
def tensorflow_leaves_the_gradient_of_an_empty_batch_uninitialized(s):
    return s.x.size == 0 and s.ours == 0


def _from_extremes(s, images):
    """Marks what comes from an image with NaN, an infinity or one of the largest floats."""
    is_extreme = ~(np.abs(images) < np.finfo("float16").max).all((1, 2, 3))
    return is_extreme.reshape(-1, *[1] * (s.ours.ndim - 1))
