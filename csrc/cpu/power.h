// Powers of vectors of floats.
#pragma once

#include <cmath>

#include "cpu/simd.h"

namespace tfops::TFOPS_ISA {

template <class V, class Function>
TFOPS_INLINE V lane_by_lane(V v, Function function) {
  if constexpr (std::is_arithmetic_v<V>) {
    return function(v);
  } else {
    for (int lane = 0; lane < kLanesOf<V>; ++lane) v[lane] = function(v[lane]);
    return v;
  }
}

template <class V>
TFOPS_INLINE V square_root(V v) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_maskz_sqrt_ps(-1, v);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_sqrt_ps(v);
#endif
  return lane_by_lane(v, [](float x) { return std::sqrt(x); });
}

// For positive normal numbers. Splits each into 2^exponent * m with m in [0.75, 1.5), and sums the
// series of log(m).
template <class V>
TFOPS_INLINE V binary_logarithm(V v) {
  using Bits = Vec<int32_t, kLanesOf<V>>;
  const Bits exponent = (Bits(v) - 0x3f400000) >> 23;
  const V m = V(Bits(v) - exponent * (1 << 23)), r = (m - 1) / (m + 1), r2 = r * r;
  const V series = 1 + r2 * (1.f / 3 + r2 * (1.f / 5 + r2 * (1.f / 7 + r2 * (1.f / 9))));
  return convert<float>(exponent) + r * series * 2.88539008f;
}

// For exponents of at most 126 in size.
template <class V>
TFOPS_INLINE V power_of_two(V v) {
  using Bits = Vec<int32_t, kLanesOf<V>>;
  const Bits biased = convert<int32_t>(v + 127.5f);  // The nearest whole exponent, as it is stored.
  const V x = (v - convert<float>(biased - 127)) * 0.69314718f;
  const V tail = 1.f / 6 + x * (1.f / 24 + x * (1.f / 120 + x * (1.f / 720)));
  return (1 + x * (1 + x * (0.5f + x * tail))) * V(biased * (1 << 23));
}

// `v` to the power of `-beta`, within a few millionths.
template <class V>
TFOPS_INLINE V inverse_power(V v, float beta) {
  if (beta == 1) return 1 / v;
  if (beta == 0.5f || beta == 0.75f) {
    const V root = square_root(v);
    return 1 / (beta == 0.5f ? root : root * square_root(root));
  }
  if constexpr (!std::is_arithmetic_v<V>) {
    const auto is_plain = (v > 1e-30f) & (v < 1e30f);
    const V exponent = binary_logarithm(is_plain ? v : V{} + 1) * -beta;
    if (!any(~(is_plain & (exponent > -24) & (exponent < 24)))) return power_of_two(exponent);
  }
  return lane_by_lane(v, [beta](float x) { return std::pow(x, -beta); });
}

}  // namespace tfops::TFOPS_ISA
