// Scale, shift, residual and activation, for the kernels that apply them as they store their sums.
#pragma once

#include "cpu/floats.h"
#include "cpu/layer_jobs.h"
#include "cpu/power.h"

namespace tfops::TFOPS_ISA {

// ReLU and ReLU6 are done at once. Any other activation would crowd a kernel's registers, and is
// left to `activate_late`, while the values are still in cache.
inline bool is_late(const Epilogue& epilogue) {
  return epilogue.activation > Activation::kRelu6 || epilogue.preactivation;
}

TFOPS_INLINE Floats sigmoid(Floats x) {
  const Floats exponent = x * -1.44269504f, most = splat<kFloats>(126.f);
  return exponent > most ? Floats{} : 1 / (1 + power_of_two(min(max(-most, exponent), most)));
}

// NaN stands for no bound, since nothing compares with it.
struct Clamp {
  float low = std::numeric_limits<float>::quiet_NaN(), high = low;

  explicit Clamp(Activation activation) {
    if (activation == Activation::kRelu || activation == Activation::kRelu6) low = 0;
    if (activation == Activation::kRelu6) high = 6;
  }

  TFOPS_INLINE Floats operator()(Floats v) const {
    return min(max(v, splat<kFloats>(low)), splat<kFloats>(high));
  }
};

class EpilogueWriter {
 public:
  EpilogueWriter(const Epilogue& epilogue, float* output, int64_t ahead = 512)
      : ahead_(ahead),
        bias_(epilogue.bias),
        scale_(epilogue.scale),
        shift_(epilogue.shift),
        residual_(epilogue.residual),
        target_(epilogue.preactivation ? epilogue.preactivation : output),
        clamp_(is_late(epilogue) ? Activation::kNone : epilogue.activation) {}

  // Writes `count` of `sums`, which start at `channel` of the pixel at that offset.
  TFOPS_INLINE void store(int64_t pixel, int64_t channel, Floats sums, int64_t count) const {
    Floats v = multiply_add(sums + load<kFloats>(bias_ + channel), load<kFloats>(scale_ + channel),
                            load<kFloats>(shift_ + channel));
    if (residual_) v += load_some(residual_ + pixel + channel, count);
    store_some(target_ + pixel + channel, clamp_(v), count);
  }

  TFOPS_INLINE void ask_for(int64_t offset) const {
    prefetch(target_, offset);
    if (residual_) prefetch(residual_, offset);
  }

  // `store`, for results that are written in order.
  TFOPS_INLINE void operator()(int64_t pixel, int64_t channel, Floats sums, int64_t count) const {
    ask_for(pixel + channel + ahead_);
    store(pixel, channel, sums, count);
  }

 private:
  int64_t ahead_;
  const float *bias_, *scale_, *shift_, *residual_;
  float* target_;
  Clamp clamp_;
};

// Finishes those elements of `output`, if the epilogue is late.
void activate_late(const Epilogue& epilogue, float* output, Range elements);

}  // namespace tfops::TFOPS_ISA
