// Where the samples of crop_and_resize fall along one axis.
#pragma once

#include <cmath>

#include "common/types.h"

namespace tfops {

// What is taken at each position: the interpolated value, its derivative, or the nearest pixel.
// As in torch_tfops/ops/crop_and_resize.py.
enum class Sampling : int64_t { kValue, kSlope, kNearest };

template <class Real>
struct CropSample {
  bool inside;
  int64_t low, high;
  Real low_weight, high_weight;

  // The weight of a pixel, if it is one of the two.
  TFOPS_SHARED Real weight(int64_t pixel) const {
    return (pixel == low ? low_weight : 0) + (pixel == high ? high_weight : 0);
  }
};

struct CropAxis {
  int64_t size, outputs;
  Sampling sampling;
  const void* positions;  // [boxes, outputs] in pixels, of the images' type but at least float32.

  template <class Real>
  TFOPS_SHARED Real position(int64_t box, int64_t output) const {
    return static_cast<const Real*>(positions)[box * outputs + output];
  }

  template <class Real>
  TFOPS_SHARED CropSample<Real> sample(int64_t box, int64_t output) const {
    const Real at = position<Real>(box, output);
    if (!(at >= 0 && at <= static_cast<Real>(size - 1))) return {false, 0, 0, 0, 0};
    const auto pixel = [&](Real x) { return std::min(static_cast<int64_t>(x), size - 1); };
    if (sampling == Sampling::kNearest) return {true, pixel(round(at)), pixel(round(at)), 1, 0};
    const Real high = sampling == Sampling::kSlope ? 1 : at - floor(at);
    return {true, pixel(floor(at)), pixel(ceil(at)), (sampling == Sampling::kValue) - high, high};
  }
};

}  // namespace tfops
