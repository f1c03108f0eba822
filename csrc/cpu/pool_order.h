// How pooling compares values, and a running maximum that can remember its tap.
#pragma once

#include "cpu/simd.h"

namespace tfops::TFOPS_ISA {

// Values are compared as keys. Nothing but NaN is below kBottom, and NaN is never above anything.
template <class T>
struct Order {
  using Key = T;
  static constexpr Key kLowest = std::numeric_limits<T>::lowest();
  static constexpr Key kBottom = kIsFloat<T> ? -kInfinity<T> : kLowest;

  template <int N>
  TFOPS_INLINE static Vec<Key, N> load_keys(const T* source) {
    return load<N>(source);
  }

  template <class V>
  TFOPS_INLINE static void store_keys(T* target, V keys) {
    store(target, keys);
  }
};

// The key of a 16-bit float is its signed magnitude, offset so that positive NaN wraps around to
// the bottom. That doubles the lanes against float32, and loses the sign of zero.
template <class T>
  requires kIs16BitFloat<T>
struct Order<T> {
  using Key = int16_t;
  static constexpr uint16_t kInfinityBits = std::is_same_v<T, Half> ? 0x7c00 : 0x7f80;
  static constexpr uint16_t kOffset = 0x7fff - kInfinityBits;
  static constexpr Key kBottom = kOffset - kInfinityBits;
  static constexpr Key kLowest = kBottom + 1;

  template <int N>
  TFOPS_INLINE static Vec<Key, N> load_keys(const T* source) {
    using Bits = Vec<uint16_t, N>;
    const Bits bits = load<N>(&source->x), magnitude = bits & 0x7fff;
#ifdef __AVX2__
    if constexpr (N == 16) {
      return Vec<Key, N>(Bits(_mm256_sign_epi16(__m256i(magnitude), __m256i(bits))) + kOffset);
    }
#endif
    return Vec<Key, N>((Vec<Key, N>(bits) < 0 ? -magnitude : magnitude) + kOffset);
  }

  template <class V>
  TFOPS_INLINE static void store_keys(T* target, V keys) {
    const V value = keys - static_cast<Key>(kOffset);
    const V bits = (value < 0 ? -value : value) | (value & std::numeric_limits<Key>::min());
    store(&target->x, Vec<uint16_t, kLanesOf<V>>(bits));
  }
};

// Stands for the winners' type when none are wanted.
struct NoWinner {};

// N running maxima of T and, unless Winner is NoWinner, the taps that they came from.
template <class T, class Winner, int N>
struct Best {
  using Key = typename Order<T>::Key;
  // Byte winners travel in lanes as wide as the keys', so that one mask selects both.
  using Tap = std::conditional_t<sizeof(Winner) == 8, int64_t, SignedOf<sizeof(Key)>>;
  static constexpr bool kTracks = !std::is_same_v<Winner, NoWinner>;

  Vec<Key, N> keys;
  Vec<Tap, N> taps;

  TFOPS_INLINE static Best bottom(int64_t tap) {
    return {splat<N>(Order<T>::kBottom), splat<N>(static_cast<Tap>(tap))};
  }

  TFOPS_INLINE static Best read(const T* source, int64_t tap) {
    return {Order<T>::template load_keys<N>(source), splat<N>(static_cast<Tap>(tap))};
  }

  // Takes over the lanes in which `later` is strictly greater.
  TFOPS_INLINE void update(const Best& later) {
    const auto greatest = max(keys, later.keys);
    if constexpr (kTracks) taps = convert<Tap>(greatest == keys) ? taps : later.taps;
    keys = greatest;
  }

  TFOPS_INLINE static Best every_other_of(const Best& low, const Best& high) {
    return {every_other(low.keys, high.keys), every_other(low.taps, high.taps)};
  }

  TFOPS_INLINE void write(T* output, Winner* winners, int64_t at) const {
    // TensorFlow never returns less than the lowest finite value.
    Order<T>::store_keys(output + at, max(keys, splat<N>(Order<T>::kLowest)));
    if constexpr (kTracks) store_as(winners + at, taps);
  }
};

}  // namespace tfops::TFOPS_ISA
