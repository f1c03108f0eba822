// Portable vectors. Each kernel file is compiled once per instruction set, into the namespace that
// TFOPS_ISA names and with vectors of TFOPS_VECTOR_BYTES.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <cstring>
#include <utility>

#include "common/types.h"

#define TFOPS_INLINE inline __attribute__((always_inline))
// For a function with a hot loop: it has the registers to itself, and everything it calls inlined.
#define TFOPS_KERNEL __attribute__((noinline, flatten))

namespace tfops::TFOPS_ISA {

constexpr int kVectorBytes = TFOPS_VECTOR_BYTES;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(N * sizeof(T)), aligned(1)));
};

// GCC keeps a vector of one float in memory, so a plain float stands in for it.
template <class T>
  requires std::is_floating_point_v<T>
struct VectorOf<T, 1> {
  using type = T;
  using unaligned = T;
};

template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class V>
TFOPS_INLINE auto lane_of(V v, [[maybe_unused]] int lane) {
  if constexpr (std::is_arithmetic_v<V>) {
    return v;
  } else {
    return v[lane];
  }
}

template <class V>
using ElementOf = decltype(lane_of(std::declval<V>(), 0));

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(ElementOf<V>);

template <int kBytes>
using SignedOf = std::conditional_t<
    kBytes == 1, int8_t,
    std::conditional_t<kBytes == 2, int16_t, std::conditional_t<kBytes == 4, int32_t, int64_t>>>;

template <int N, class T>
TFOPS_INLINE Vec<T, N> load(const T* source) {
  return *reinterpret_cast<const typename VectorOf<T, N>::unaligned*>(source);
}

template <class V>
TFOPS_INLINE void store(ElementOf<V>* target, V v) {
  *reinterpret_cast<typename VectorOf<ElementOf<V>, kLanesOf<V>>::unaligned*>(target) = v;
}

// For a large result that is written in order: asks for the memory that will be written soon, which
// the processor is slower to do for stores than for loads.
TFOPS_INLINE void prefetch_ahead(const void* written) {
  constexpr uintptr_t kDistance = 2048;
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(written) + kDistance), 1);
}

template <int N, class T>
TFOPS_INLINE Vec<T, N> splat(T value) {
  return value - Vec<T, N>{};
}

// Both keep `a` at a tie and when `b` is NaN.
template <class V>
TFOPS_INLINE V max(V a, V b) {
  return b > a ? b : a;
}

template <class V>
TFOPS_INLINE V min(V a, V b) {
  return b < a ? b : a;
}

template <class V>
TFOPS_INLINE bool any(V mask) {
  ElementOf<V> all = 0;
  for (int lane = 0; lane < kLanesOf<V>; ++lane) all |= mask[lane];
  return all != 0;
}

// Every second one of 2 N - 1 neighboring values: `low` has the first N, and `high` the last N.
template <class V>
TFOPS_INLINE V every_other(V low, V high) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(low, high, (2 * kLane + (2 * kLane >= kLanesOf<V>))...);
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Swaps rows and columns of a square of values, by rounds of perfect shuffles.
template <class V, int N>
TFOPS_INLINE void transpose(V (&rows)[N]) {
  const auto zip = []<int... kLane>(V a, V b, auto first, std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, (first.value + kLane / 2 + kLane % 2 * N)...);
  };
  constexpr auto kEach = std::make_integer_sequence<int, N>{};
#pragma GCC unroll 4
  for (int round = 1; round < N; round *= 2) {
    V zipped[N];
    for (int i = 0; i < N / 2; ++i) {
      zipped[2 * i] = zip(rows[i], rows[i + N / 2], Constant<0>{}, kEach);
      zipped[2 * i + 1] = zip(rows[i], rows[i + N / 2], Constant<N / 2>{}, kEach);
    }
    for (int i = 0; i < N; ++i) rows[i] = zipped[i];
  }
}

// Lane `i` of the result is lane `index[i]` of `v`.
template <class V, class Index>
TFOPS_INLINE V permute(V v, Index index) {
#ifdef __clang__
  V result;
  for (int lane = 0; lane < kLanesOf<V>; ++lane) result[lane] = v[index[lane] & (kLanesOf<V> - 1)];
  return result;
#else
  return __builtin_shuffle(v, index);
#endif
}

// Converts lane by lane. The values must fit in `To`.
template <class To, class V>
TFOPS_INLINE Vec<To, kLanesOf<V>> convert(V v) {
  using From = ElementOf<V>;
  using Result = Vec<To, kLanesOf<V>>;
  constexpr bool kIntegers = std::is_integral_v<From> && std::is_integral_v<To>;
  // GCC takes several instructions for each of these.
#ifdef __AVX512F__
  if constexpr (kIntegers && std::is_unsigned_v<From> && sizeof(Result) == 64) {
    if constexpr (sizeof(From) == 1 && sizeof(To) == 2) {
      return Result(_mm512_maskz_cvtepu8_epi16(-1, __m256i(v)));
    } else if constexpr (sizeof(From) == 1 && sizeof(To) == 4) {
      return Result(_mm512_maskz_cvtepu8_epi32(-1, __m128i(v)));
    } else if constexpr (sizeof(From) == 2 && sizeof(To) == 4) {
      return Result(_mm512_maskz_cvtepu16_epi32(-1, __m256i(v)));
    }
  }
  if constexpr (kIntegers && sizeof(V) == 64 && sizeof(From) == 4 && sizeof(To) == 1) {
    return Result(_mm512_maskz_cvtepi32_epi8(-1, __m512i(v)));
  }
#endif
#ifdef __AVX2__
  if constexpr (kIntegers && std::is_unsigned_v<From> && sizeof(V) == 16 && sizeof(Result) == 32) {
    if constexpr (sizeof(From) == 1) return Result(_mm256_cvtepu8_epi16(__m128i(v)));
    if constexpr (sizeof(From) == 2) return Result(_mm256_cvtepu16_epi32(__m128i(v)));
  }
  if constexpr (kIntegers && std::is_same_v<From, uint16_t> && sizeof(V) == 8 && sizeof(To) == 4) {
    return Result(_mm_cvtepu16_epi32(_mm_cvtsi64_si128(int64_t(v))));
  }
  if constexpr (kIntegers && std::is_same_v<To, uint16_t> && sizeof(V) == 16 && sizeof(From) == 4) {
    return Result(_mm_cvtsi128_si64(_mm_packus_epi32(__m128i(v), __m128i(v))));
  }
  if constexpr (kIntegers && std::is_same_v<From, uint8_t> && sizeof(V) == 8 && sizeof(To) == 4) {
    return Result(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(int64_t(v))));
  }
  if constexpr (kIntegers && std::is_unsigned_v<To> && sizeof(V) == 32 && sizeof(From) <= 4 &&
                sizeof(To) < sizeof(From)) {
    const __m128i low = _mm256_castsi256_si128(__m256i(v));
    const __m128i high = _mm256_extracti128_si256(__m256i(v), 1);
    if constexpr (sizeof(From) == 2) {
      return Result(_mm_packus_epi16(low, high));
    } else if constexpr (const __m128i words = _mm_packus_epi32(low, high); sizeof(To) == 2) {
      return Result(words);
    } else {
      const auto bytes = Vec<To, 16>(_mm_packus_epi16(words, words));
      return __builtin_shufflevector(bytes, bytes, 0, 1, 2, 3, 4, 5, 6, 7);
    }
  }
#endif

  if constexpr (kLanesOf<V> == 1) {
    return Result{static_cast<To>(lane_of(v, 0))};
  } else if constexpr (kIntegers && sizeof(To) > 2 * sizeof(From)) {
    // GCC vectorizes only conversions that double or halve the width.
    return convert<To>(__builtin_convertvector(v, Vec<SignedOf<2 * sizeof(From)>, kLanesOf<V>>));
  } else if constexpr (kIntegers && sizeof(From) > 2 * sizeof(To)) {
    return convert<To>(__builtin_convertvector(v, Vec<SignedOf<sizeof(From) / 2>, kLanesOf<V>>));
  } else {
    return __builtin_convertvector(v, Result);
  }
}

// Loads N elements of any type, 16-bit floats included, as `To`.
template <class To, int N, class From>
TFOPS_INLINE Vec<To, N> load_as(const From* source) {
  if constexpr (!kIs16BitFloat<From>) {
    return convert<To>(load<N>(source));
  } else if constexpr (N == 1) {
    return static_cast<float>(*source);
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert<To>(Vec<float, N>(convert<uint32_t>(load<N>(&source->x)) << 16));
  } else {
    [[maybe_unused]] const auto bits = load<N>(&source->x);
#ifdef __AVX512F__
    if constexpr (N == 16) return convert<To>(_mm512_cvtph_ps(__m256i(bits)));
#endif
#ifdef __AVX2__
    if constexpr (N == 8) return convert<To>(_mm256_cvtph_ps(__m128i(bits)));
    if constexpr (N == 4) return convert<To>(_mm_cvtph_ps(_mm_cvtsi64_si128(int64_t(bits))));
#endif
    Vec<To, N> result;
    for (int lane = 0; lane < N; ++lane) result[lane] = static_cast<float>(source[lane]);
    return result;
  }
}

// Stores a vector as elements of any type, rounding to the nearest even for 16-bit floats.
template <class To, class V>
TFOPS_INLINE void store_as(To* target, V v) {
  constexpr int N = kLanesOf<V>;
  if constexpr (!kIs16BitFloat<To>) {
    store(target, convert<To>(v));
  } else if constexpr (N == 1) {
    *target = To(v);
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const auto bits = Vec<uint32_t, N>(v);
    const auto rounded = (bits + 0x7fff + (bits >> 16 & 1)) | Vec<uint32_t, N>(v != v);
    store(&target->x, convert<uint16_t>(rounded >> 16));
  } else {
#ifdef __AVX512F__
    if constexpr (N == 16) return store(&target->x, Vec<uint16_t, N>(_mm512_cvtps_ph(v, 0)));
#endif
#ifdef __AVX2__
    if constexpr (N == 8) return store(&target->x, Vec<uint16_t, N>(_mm256_cvtps_ph(v, 0)));
    if constexpr (N == 4) {
      return store(&target->x, Vec<uint16_t, N>(_mm_cvtsi128_si64(_mm_cvtps_ph(v, 0))));
    }
#endif
    for (int lane = 0; lane < N; ++lane) target[lane] = Half(v[lane]);
  }
}

// Calls `body(Constant<N>)` for the widest N of kMost, kMost / 2, ..., kLeast that `count` fills.
template <int kMost, int kLeast = 1, class Body>
TFOPS_INLINE void with_lanes(int64_t count, Body&& body) {
  if constexpr (kMost > kLeast) {
    if (count < kMost) return with_lanes<kMost / 2, kLeast>(count, body);
  }
  body(Constant<kMost>{});
}

// Covers `count >= N` elements with calls to `body(first)`. The last vector may overlap the one
// before it, so `body` must not read what it writes.
template <int N, class Body>
TFOPS_INLINE void for_each_vector(int64_t count, Body&& body) {
  const int64_t last = count - N;
  for (int64_t i = 0; i < last; i += N) body(i);
  body(last);
}

// The same, with calls to `body(first, Constant<vectors>)` for up to four vectors at a time. That
// shares the cost of a short inner loop among them, and uses whole cache lines.
template <int N, class Body>
TFOPS_INLINE void for_each_block(int64_t count, Body&& body) {
  int64_t i = 0;
  if constexpr (N * sizeof(float) >= kVectorBytes / 2) {
    for (; i + 4 * N <= count; i += 4 * N) body(i, Constant<4>{});
  }
  for (; i < count; i += N) body(std::min(i, count - N), Constant<1>{});
}

// Covers `count` elements exactly once, with calls to `body(first, Constant<lanes>)`.
template <int N, class Body>
TFOPS_INLINE void for_each_piece(int64_t count, Body&& body) {
  int64_t i = 0;
  for (; i + N <= count; i += N) body(i, Constant<N>{});
  const auto rest = [&]<int kWidth>(Constant<kWidth> lanes, auto& next) {
    if (count & kWidth) body(i, lanes), i += kWidth;
    if constexpr (kWidth > 1) next(Constant<kWidth / 2>{}, next);
  };
  if constexpr (N > 1) {
    if (i < count) rest(Constant<N / 2>{}, rest);
  }
}

// Copies `count >= kVectorBytes` bytes into a large result.
TFOPS_INLINE void copy_long(uint8_t* target, const uint8_t* source, int64_t count) {
  constexpr int N = kVectorBytes, kLine = 64;
  int64_t i = 0;
  for (; i + kLine <= count; i += kLine) {
    prefetch_ahead(target + i);
    for (int k = 0; k < kLine; k += N) store(target + i + k, load<N>(source + i + k));
  }
  for (; i < count; i += N) {
    const int64_t at = std::min(i, count - N);
    store(target + at, load<N>(source + at));
  }
}

// Copies `count` elements between T and Wide<T>, in either direction.
template <class To, class From>
TFOPS_INLINE void convert_run(To* target, const From* source, int64_t count) {
  for_each_piece<kLanes<Wide<To>>>(count, [&](int64_t i, auto lanes) {
    store_as(target + i, load_as<Wide<To>, lanes>(source + i));
  });
}

}  // namespace tfops::TFOPS_ISA
