// What the methods of max pooling share.
#pragma once

#include "cpu/parallel.h"
#include "cpu/pool_order.h"

namespace tfops::TFOPS_ISA {

// One plane of a job.
template <class T, class Winner>
struct Plane {
  const T* input;
  T* output;
  Winner* winners;
  int64_t channels;
  WindowAxis rows, columns;

  Plane(const MaxPool& job, int64_t index)
      : channels(job.channels), rows(job.rows), columns(job.columns) {
    const int64_t first_output = index * rows.outputs * output_row();
    input = static_cast<const T*>(job.input) + index * rows.size * input_row();
    output = static_cast<T*>(job.output) + first_output;
    winners = job.winners ? static_cast<Winner*>(job.winners) + first_output : nullptr;
  }

  int64_t input_row() const { return columns.size * channels; }
  int64_t output_row() const { return columns.outputs * channels; }

  Range input_rows(Range band) const {
    return {rows.covered(band.begin).begin, rows.covered(band.end - 1).end};
  }
};

template <class Body>
void parallel_rows(const MaxPool& job, const Body& body) {
  const int64_t rows_read = std::min(job.rows.taps, job.rows.size);
  parallel_for(job.all_planes() * job.rows.outputs,
               rows_read * job.columns.size * job.channels * job.element_bytes, body);
}

// Whether any of `count` floats has the bits `pattern` once those outside `mask` are cleared.
template <class Bits>
TFOPS_KERNEL bool contains(const void* floats, int64_t count, Bits mask, Bits pattern) {
  Vec<Bits> found{};
  bool found_in_tail = false;
  for_each_piece<kLanes<Bits>>(count, [&](int64_t i, auto lanes) {
    Vec<Bits, lanes> bits;
    std::memcpy(&bits, static_cast<const Bits*>(floats) + i, sizeof(bits));
    if constexpr (lanes == kLanes<Bits>) {
      found |= (bits & mask) == pattern;
    } else {
      found_in_tail |= any((bits & mask) == pattern);
    }
  });
  return found_in_tail || any(found);
}

// Of +0 and -0 the first in its window must win. Methods that lose track of that call this after a
// band. It has work only when the input holds -0, which is rare.
template <class T, class Winner>
void restore_zero_signs(const Plane<T, Winner>& p, Range band) {
  using Bits = SignedOf<sizeof(T)>;
  constexpr Bits kSign = std::numeric_limits<Bits>::min();
  T* output = p.output + band.begin * p.output_row();
  const Range read = p.input_rows(band);
  if (!contains<Bits>(output, band.size() * p.output_row(), ~kSign, 0) ||
      !contains<Bits>(p.input + read.begin * p.input_row(), read.size() * p.input_row(), ~0,
                      kSign)) {
    return;
  }
  const auto first_zero = [&](Range ys, Range xs, int64_t channel) {
    for (int64_t y = ys.begin; y < ys.end; ++y) {
      for (int64_t x = xs.begin; x < xs.end; ++x) {
        const T value = p.input[y * p.input_row() + x * p.channels + channel];
        if (value == T(0)) return value;
      }
    }
    return T(0);
  };
  for (int64_t oy = band.begin; oy < band.end; ++oy) {
    for (int64_t ox = 0; ox < p.columns.outputs; ++ox) {
      for (int64_t c = 0; c < p.channels; ++c, ++output) {
        if (*output == T(0)) *output = first_zero(p.rows.covered(oy), p.columns.covered(ox), c);
      }
    }
  }
}

// Calls `write(i, best)` with the maxima of `height` by `width` taps, for vectors that cover
// `count` elements from `corner` on.
template <int N, class T, class Winner, class Height, class Width, class Write>
TFOPS_INLINE void read_taps(const Plane<T, Winner>& p, const T* corner, int64_t count,
                            Height height, Width width, int64_t first_tap, Write write) {
  using Best = Best<T, Winner, N>;
  const auto block = [&](int64_t i, auto vectors) {
    Best best[vectors];
    for (int v = 0; v < vectors; ++v) best[v] = Best::bottom(first_tap);
    for (int64_t a = 0; a < height; ++a) {
      for (int64_t b = 0; b < width; ++b) {
        const T* tap = corner + a * p.input_row() + b * p.channels + i;
        for (int v = 0; v < vectors; ++v) {
          best[v].update(Best::read(tap + v * N, first_tap + a * p.columns.taps + b));
        }
      }
    }
    for (int v = 0; v < vectors; ++v) write(i + v * N, best[v]);
  };
  if constexpr (std::is_integral_v<Height>) {
    for_each_block<N>(count, block);
  } else {  // The taps are unrolled already.
    for_each_vector<N>(count, [&](int64_t i) { block(i, Constant<1>{}); });
  }
}

}  // namespace tfops::TFOPS_ISA
