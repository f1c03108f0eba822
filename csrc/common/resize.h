// TensorFlow's bilinear grid and blend. Every operation rounds once, so this must be compiled
// without fused multiply-adds.
#pragma once

#include <cmath>

#include "common/types.h"

namespace tfops {

// An output lies `fraction` of the way from input `low` to input `high`.
struct Neighbors {
  int64_t low, high;
  float fraction;
};

struct ResizeAxis {
  int64_t size, outputs;
  bool align_corners, half_pixel_centers;
  float scale;

  ResizeAxis(int64_t size, int64_t outputs, bool align_corners, bool half_pixel_centers)
      : size(size),
        outputs(outputs),
        align_corners(align_corners),
        half_pixel_centers(half_pixel_centers) {
    const int64_t corner = align_corners && size > 1 && outputs > 1;
    scale = static_cast<float>(size - corner) / static_cast<float>(outputs - corner);
  }

  // Where an output lies among the inputs.
  template <class Index>
  TFOPS_SHARED float point(Index output) const {
    const float index = static_cast<float>(output);
    return half_pixel_centers ? (index + 0.5f) * scale - 0.5f : index * scale;
  }

  template <class Index>
  TFOPS_SHARED Neighbors neighbors(Index output) const {
    const float at = point(output), below = floorf(at);
    const Index last = static_cast<Index>(size - 1);
    const auto inside = [last](float x) {
      return std::min(std::max(static_cast<Index>(x), Index{0}), last);
    };
    return {inside(below), inside(ceilf(at)), at - below};
  }
};

// TensorFlow rounds int32 pixels to float32 before it blends them.
template <class T>
using BlendInput = std::conditional_t<std::is_same_v<T, int32_t>, float, Wide<T>>;

// How pixels of type T are blended: `across` a row first, then `down`. Both take scalars or
// vectors of `Value`.
template <class T>
struct Blend {
  using Value = Wide<T>;

  TFOPS_SHARED static Value weight(float fraction) { return fraction; }

  template <class V>
  TFOPS_SHARED static V across(V left, V right, V weight) {
    return left + (right - left) * weight;
  }

  template <class V>
  TFOPS_SHARED static V down(V top, V bottom, V weight) {
    return across(top, bottom, weight);
  }
};

// Integers are blended in fixed point: 7 fractional bits for uint8 and 30 for int32.
template <class T>
  requires std::is_integral_v<T>
struct Blend<T> {
  using Value = std::conditional_t<sizeof(T) == 1, int16_t, int64_t>;
  static constexpr int kBits = sizeof(T) == 1 ? 7 : 30;
  static constexpr Value kOne = Value{1} << kBits;

  TFOPS_SHARED static Value weight(float fraction) {
    return static_cast<Value>(fraction * static_cast<float>(kOne));
  }

  template <class V>
  TFOPS_SHARED static V across(V left, V right, V weight) {
    return left * kOne + (right - left) * weight;
  }

  template <class V>
  TFOPS_SHARED static V down(V top, V bottom, V weight) {
    const V sum = top + (bottom - top) / kOne * weight + static_cast<Value>(kOne / 2);
    if constexpr (std::is_unsigned_v<T>) {
      return sum >> kBits;
    } else {
      // Pixels pass through float32, where the largest round up to 2^31.
      const V largest = V{} + static_cast<Value>(std::numeric_limits<T>::max());
      return sum / kOne < largest ? sum / kOne : largest;
    }
  }
};

}  // namespace tfops
