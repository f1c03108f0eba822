// The arithmetic of TensorFlow's QuantizeV2 and Dequantize, step for step in float32.
#pragma once

#include <cmath>

#include "common/types.h"

namespace tfops {

enum class QuantizeMode : int64_t { kMinCombined, kMinFirst, kScaled };

// One end of a range: a value known on the host, or one that is only in device memory.
struct Bound {
  float value;
  const float* on_device;

  TFOPS_SHARED float get() const { return on_device ? *on_device : value; }
};

struct Quantization {
  Bound min, max;
  QuantizeMode mode;
  bool narrow_range, half_to_even;
};

template <class Code>
struct CodeRange {
  static constexpr float kLowest = static_cast<float>(std::numeric_limits<Code>::min());
  static constexpr float kHighest = static_cast<float>(std::numeric_limits<Code>::max());
  static constexpr double kSteps =
      static_cast<double>(std::numeric_limits<Code>::max()) - std::numeric_limits<Code>::min();
};

// Every mode is `round((clamp(x) - shift) * scale + inner) + outer`.
template <class Code>
class Quantizer : CodeRange<Code> {
  using CodeRange<Code>::kLowest, CodeRange<Code>::kHighest, CodeRange<Code>::kSteps;

 public:
  float min, max;  // The range that the codes stand for.

  TFOPS_SHARED explicit Quantizer(const Quantization& q) : half_to_even_(q.half_to_even) {
    const float given_min = q.min.get(), given_max = q.max.get();
    const float least_width = std::max(1.f, std::max(fabsf(given_min), fabsf(given_max))) * 0.01f;
    min = std::min(given_min, 0.f);
    max = std::max(0.f, std::max(given_max, min + least_width));
    scale_ = static_cast<float>(kSteps / (max - min));
    if (q.mode == QuantizeMode::kScaled) {
      const float lowest = kLowest + q.narrow_range, unused = std::numeric_limits<float>::max();
      scale_ =
          std::min(lowest * min > 0 ? lowest / min : unused, max > 0 ? kHighest / max : unused);
      min = lowest / scale_;
      max = kHighest / scale_;
    }
    if (q.mode == QuantizeMode::kMinFirst) {
      outer_ = kLowest - roundf(min * scale_);
      ceiling_ = std::min(+kHighest, kBelowInt32Limit);
    } else {
      low_ = min;
      high_ = max;
    }
    if (q.mode == QuantizeMode::kMinCombined) {
      shift_ = min;
      inner_ = kLowest;
      nudge_ = std::is_unsigned_v<Code> ? 0.5f : nudge_;
    }
    // A range in device memory cannot be checked without waiting for it, so it is marked instead.
    if (!(given_min <= given_max)) min = max = std::numeric_limits<float>::quiet_NaN();
  }

  TFOPS_SHARED Code operator()(float x) const {
    const float y = (std::min(std::max(low_, x), high_) - shift_) * scale_ + inner_;
    const float rounded = half_to_even_ ? nearbyintf(y) : truncf(y + copysignf(nudge_, y));
    const float code = std::min(std::max(+kLowest, rounded + outer_), ceiling_);
    if constexpr (sizeof(Code) == 4) {
      if (code > kBelowInt32Limit) return std::numeric_limits<Code>::max();
    }
    return static_cast<Code>(static_cast<int32_t>(code));
  }

 private:
  static constexpr float kBelowInt32Limit = 2147483520.f;

  bool half_to_even_;
  float low_ = -kInfinity<float>, high_ = kInfinity<float>, ceiling_ = kHighest;
  float shift_ = 0, scale_, inner_ = 0, outer_ = 0;
  float nudge_ = 0.49999997f;  // Adding this and truncating takes halves away from zero.
};

// Every mode is `(code - shift) * step + base`.
template <class Code>
class Dequantizer : CodeRange<Code> {
  using CodeRange<Code>::kLowest, CodeRange<Code>::kHighest, CodeRange<Code>::kSteps;

 public:
  TFOPS_SHARED explicit Dequantizer(const Quantization& q) {
    const float min = q.min.get(), max = q.max.get();
    if (q.mode == QuantizeMode::kMinCombined) {
      shift_ = kLowest;
      step_ = (max - min) / static_cast<float>(kSteps);
      base_ = min;
    } else if (q.mode == QuantizeMode::kMinFirst) {
      step_ = static_cast<float>((max - min) / kSteps);
      base_ = (min == max ? min : roundf(min / step_) * step_) - kLowest * step_;
    } else {
      step_ = max / kHighest;
      if (std::is_signed_v<Code>) step_ = std::max(min / (kLowest + q.narrow_range), step_);
    }
  }

  TFOPS_SHARED float operator()(Code code) const {
    return (static_cast<float>(code) - shift_) * step_ + base_;
  }

 private:
  float shift_ = 0, step_, base_ = -0.f;  // Adding -0 changes nothing, not even a zero's sign.
};

}  // namespace tfops
