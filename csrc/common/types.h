// Element types, and the step from a run-time value to a template argument.
#pragma once

#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

// Marks code that the CPU and CUDA kernels share.
#define TFOPS_SHARED C10_HOST_DEVICE inline __attribute__((always_inline))

namespace tfops {

using torch::headeronly::BFloat16;
using torch::headeronly::Half;
using torch::headeronly::ScalarType;

template <class T>
constexpr bool kIs16BitFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T> || kIs16BitFloat<T>;

// The type that arithmetic on T runs in: 16-bit floats are widened, and rounded once at the end.
template <class T>
using Wide = std::conditional_t<kIs16BitFloat<T>, float, T>;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

template <class... T>
struct Types {
  static bool contain(ScalarType dtype) {
    return ((dtype == torch::headeronly::CppTypeToScalarType<T>::value) || ...);
  }

  // Calls `body.operator()<T>()` for the T that `dtype` names.
  template <class Body>
  static void dispatch(ScalarType dtype, Body&& body) {
    ((Types<T>::contain(dtype) ? body.template operator()<T>() : void()), ...);
  }

  template <class... More>
  using With = Types<T..., More...>;
};

using FloatTypes = Types<float, double, Half, BFloat16>;
using PoolTypes = FloatTypes::With<int8_t, uint8_t, int16_t, uint16_t, int32_t, int64_t>;
using ResizeTypes = FloatTypes::With<uint8_t, int32_t>;
using QuantizedTypes = Types<uint8_t, int8_t, int32_t>;

// Hands `value` to `body` as a compile-time constant if it is a listed one, and as it is otherwise.
template <int... kCommon, class Body>
inline void specialize(int64_t value, Body&& body) {
  if (!((value == kCommon && (body(Constant<kCommon>{}), true)) || ...)) body(value);
}

// The integers from `begin` up to, but not including, `end`.
template <class Index>
struct BasicRange {
  Index begin, end;

  TFOPS_SHARED Index size() const { return end - begin; }
  TFOPS_SHARED bool contains(Index i) const { return begin <= i && i < end; }

  // The part of this range inside [0, limit).
  TFOPS_SHARED BasicRange clipped(Index limit) const {
    const Index first = std::min(std::max(begin, Index{0}), limit);
    return {first, std::min(std::max(end, first), limit)};
  }
};

using Range = BasicRange<int64_t>;

// Rounds up for either sign of `a`; `b` is positive.
TFOPS_SHARED int64_t ceil_div(int64_t a, int64_t b) {
  if (b == 1) return a;
  return a > 0 ? (a - 1) / b + 1 : a / b;
}

}  // namespace tfops
