// Vectors of float32, for the kernels that take no other type.
#pragma once

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {

using Floats = Vec<float>;
constexpr int kFloats = kLanes<float>;

// While it lives, this thread takes subnormal numbers for zero, as TensorFlow's threads do. Pruned
// channels are full of them, and each would cost tens of cycles.
class FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { _mm_setcsr(before_ | kFlushResults | kFlushOperands); }
  ~FlushSubnormals() { _mm_setcsr(before_); }

 private:
  static constexpr unsigned kFlushResults = 1 << 15, kFlushOperands = 1 << 6;
  const unsigned before_ = _mm_getcsr();
#endif
};

template <class Body>
void parallel_flushing(int64_t count, int64_t item_bytes, const Body& body) {
  parallel_for(count, item_bytes, [&](Range part) {
    [[maybe_unused]] const FlushSubnormals flush;
    body(part);
  });
}

// For an order of reading that the processor cannot foresee. The address need not be valid.
TFOPS_INLINE void prefetch(const float* values, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(values) + offset * sizeof(float);
  __builtin_prefetch(reinterpret_cast<void*>(address));
}

// `a * b + c`, rounded once where the processor can. The compiler has been told not to fuse these.
template <class V>
TFOPS_INLINE V multiply_add(V a, V b, V c) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_fmadd_ps(a, b, c);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 16) return _mm_fmadd_ps(a, b, c);
#endif
  return a * b + c;
}

template <class V>
  requires(!std::is_arithmetic_v<V>)
TFOPS_INLINE V multiply_add(V a, float b, V c) {
  return multiply_add(a, splat<kLanesOf<V>>(b), c);
}

TFOPS_INLINE auto first_lanes(int64_t count) {
#ifdef __AVX512F__
  return (1u << count) - 1;
#elif defined(__AVX2__) && TFOPS_VECTOR_BYTES == 32
  return __m256i(Vec<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count));
#else
  return count;
#endif
}

// The first `count` lanes of a vector, where `count` may be any positive number.
TFOPS_INLINE Floats load_some(const float* source, int64_t count) {
  if (count >= kFloats) return load<kFloats>(source);
#ifdef __AVX512F__
  return _mm512_maskz_loadu_ps(first_lanes(count), source);
#elif defined(__AVX2__) && TFOPS_VECTOR_BYTES == 32
  return _mm256_maskload_ps(source, first_lanes(count));
#else
  float lanes[kFloats] = {};
  convert_run(lanes, source, count);
  return load<kFloats>(lanes);
#endif
}

TFOPS_INLINE void store_some(float* target, Floats values, int64_t count) {
  if (count >= kFloats) return store(target, values);
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(target, first_lanes(count), values);
#else
  float lanes[kFloats];  // AVX2's masked store is slower than this on AMD's processors.
  store(lanes, values);
  convert_run(target, lanes, count);
#endif
}

// Covers `count` floats with calls to `body(first, lanes)`. For whole vectors `lanes` is a
// constant.
template <class Body>
TFOPS_INLINE void for_each_floats(int64_t count, Body&& body) {
  int64_t i = 0;
  for (; i + kFloats <= count; i += kFloats) body(i, Constant<kFloats>{});
  if (i < count) body(i, count % kFloats);
}

inline int64_t whole_vectors(int64_t count) {
  return ceil_div(count, kFloats) * kFloats;
}

}  // namespace tfops::TFOPS_ISA
