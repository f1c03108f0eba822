// Where a glimpse starts, and the noise that fills it beyond the image.
#pragma once

#include <cmath>
#include <cstring>

#include "common/types.h"

namespace tfops {

struct GlimpseAxis {
  int64_t size, outputs;
  bool centered, normalized, version1;

  // The image position of the glimpse's first pixel. The order of the float32 steps is
  // TensorFlow's.
  TFOPS_SHARED int64_t origin(float offset) const {
    const float image = static_cast<float>(size);
    const bool offset_is_center = version1 || (centered && normalized);
    if (normalized) offset *= image;
    if (centered) offset = (offset_is_center ? offset / 2 : offset) + image / 2;
    if (offset_is_center) offset -= static_cast<float>(outputs) / 2;
    // NaN fails this test too, and lands outside the image like any far offset.
    return fabsf(offset) < 0x1p60f ? static_cast<int64_t>(offset) : size;
  }
};

// Along one axis, the target's pixels `shared` come from the source's, `shift` further on. The
// target is the glimpse, or for the adjoint the image.
struct Overlap {
  int64_t target_size, source_size, shift;
  Range shared;

  TFOPS_SHARED Overlap(const GlimpseAxis& axis, float offset, bool adjoint = false)
      : target_size(adjoint ? axis.size : axis.outputs),
        source_size(adjoint ? axis.outputs : axis.size),
        shift(adjoint ? -axis.origin(offset) : axis.origin(offset)),
        shared(Range{-shift, source_size - shift}.clipped(target_size)) {}

  TFOPS_SHARED bool is_whole() const { return shared.size() == target_size; }
};

enum class Noise : int64_t { kZero, kUniform, kGaussian };

// Noise is `center + draw * spread`, clamped to the values that the image holds.
template <class Real>
struct Fill {
  Real center, spread, low, high;

  TFOPS_SHARED Real operator()(float draw) const {
    return std::min(std::max(center + draw * spread, low), high);
  }
};

// Statistics of some pixels. The sums are of differences from `pivot`, which is one of the pixels,
// so that a large mean costs the variance no precision.
struct Statistics {
  double pivot = 0, sum = 0, squares = 0;
  double low = kInfinity<double>, high = -kInfinity<double>;

  TFOPS_SHARED void add(double value) {
    const double difference = value - pivot;
    merge({pivot, difference, difference * difference, value, value});
  }

  TFOPS_SHARED void merge(const Statistics& other) {
    sum += other.sum;
    squares += other.squares;
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }

  template <class Real>
  TFOPS_SHARED Fill<Real> fill(Noise noise, int64_t count) const {
    const double mean = sum / count;
    const bool uniform = noise == Noise::kUniform;
    const double center = uniform ? low : pivot + mean;
    const double spread = uniform ? high - low : sqrt(std::max(squares / count - mean * mean, 0.0));
    return {Real(center), Real(spread), Real(low), Real(high)};
  }
};

// Random numbers as a function of a seed and an index, so that any thread can make any of them.
// All of it is branch-free arithmetic that the compiler can vectorize.
class Draws {
 public:
  TFOPS_SHARED explicit Draws(int64_t seed) : seed_(static_cast<uint64_t>(seed)) {}

  // In [0, 1).
  TFOPS_SHARED float uniform(uint32_t index) const { return unit(bits(index)); }

  // Standard normal, by the Box-Muller transform.
  TFOPS_SHARED float gaussian(uint32_t index) const {
    const uint32_t first = bits(index);
    const float radius = sqrtf(-2 * logarithm(1 - unit(first)));
    return radius * sine((unit(scramble(first + index)) - 0.5f) * 3.14159265f);
  }

 private:
  // The finalizer of MurmurHash3.
  TFOPS_SHARED static uint32_t scramble(uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
  }

  TFOPS_SHARED uint32_t bits(uint32_t index) const {
    return scramble(scramble(index + static_cast<uint32_t>(seed_)) ^
                    static_cast<uint32_t>(seed_ >> 32));
  }

  TFOPS_SHARED static float unit(uint32_t bits) {
    return static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24f;
  }

  // Splits x into 2^exponent * m with m in [0.75, 1.5), then sums the series of log(m).
  TFOPS_SHARED static float logarithm(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof(x));
    const int32_t exponent = (bits - 0x3f400000) >> 23;
    bits -= exponent * (1 << 23);
    memcpy(&x, &bits, sizeof(x));
    const float r = (x - 1) / (x + 1), r2 = r * r;
    return exponent * 0.69314718f + r * (2 + r2 * (2.f / 3 + r2 * (2.f / 5 + r2 * (2.f / 7))));
  }

  // The Taylor series, good to 4e-6 for |x| <= pi / 2.
  TFOPS_SHARED static float sine(float x) {
    const float x2 = x * x;
    return x * (1 - x2 * (1.f / 6 - x2 * (1.f / 120 - x2 * (1.f / 5040 - x2 * (1.f / 362880)))));
  }

  uint64_t seed_;
};

}  // namespace tfops
