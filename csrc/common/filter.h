// The kernels of TensorFlow's ScaleAndTranslate, which tf.image.resize uses to antialias.
#pragma once

#include <cmath>

#include "common/types.h"

namespace tfops {

// Along one axis. All arithmetic is float32, as in TensorFlow.
struct Filter {
  // As in torch_tfops/ops/_filters.py.
  enum class Shape : int64_t { kTriangle, kKeys, kMitchell, kGaussian, kLanczos3, kLanczos5 };

  Shape shape = Shape::kTriangle;
  float step = 1;     // Between outputs, in pixels.
  float stretch = 1;  // To antialias, the kernel widens as the image shrinks.

  static Filter between(int64_t size, int64_t outputs, Shape shape, bool antialias) {
    const float step = 1 / (static_cast<float>(outputs) / static_cast<float>(size));
    return {shape, step, antialias && step > 1 ? step : 1};
  }

  TFOPS_SHARED float center(int64_t output) const { return (output + 0.5f) * step; }

  // How many pixels from the center the weights end.
  TFOPS_SHARED float reach() const { return radius() * stretch; }

  // To be multiplied by the `normalizer` of the sum of the output's weights.
  TFOPS_SHARED float weight(int64_t output, int64_t pixel) const {
    constexpr float kPi = 3.14159265f;
    const float x = fabsf((pixel + 0.5f - center(output)) * (1 / stretch));
    if (x >= radius()) return 0;
    switch (shape) {
      case Shape::kTriangle:
        return 1 - x;
      case Shape::kKeys:
        return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : ((2.5f - 0.5f * x) * x - 4) * x + 2;
      case Shape::kMitchell:
        return x < 1 ? (7.f / 6 * x - 2) * x * x + 8.f / 9
                     : ((2 - 7.f / 18 * x) * x - 10.f / 3) * x + 16.f / 9;
      case Shape::kGaussian:
        return expf(-2 * x * x);
      default:
        if (x <= 1e-3f) return 1;
        return radius() * sinf(kPi * x) * sinf(kPi * x / radius()) / (kPi * kPi * x * x);
    }
  }

  TFOPS_SHARED static float normalizer(float sum) { return fabsf(sum) < 1e-35f ? 0 : 1 / sum; }

 private:
  TFOPS_SHARED float radius() const {
    if (shape >= Shape::kLanczos3) return shape == Shape::kLanczos3 ? 3 : 5;
    return shape == Shape::kTriangle ? 1 : shape == Shape::kGaussian ? 1.5f : 2;
  }
};

}  // namespace tfops
