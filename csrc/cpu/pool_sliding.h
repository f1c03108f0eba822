// Max pooling in time that does not depend on the window.
#pragma once

#include "cpu/pool_plane.h"

namespace tfops::TFOPS_ISA {

// The maxima of the windows of `outputs` along one line, in at most three steps per position
// whatever the window. `suffix[i]` is the maximum from position `i` up to `split`, and `prefix` the
// maximum from `split` on; every window is one of each.
template <class Best, class Read, class Write>
TFOPS_INLINE void slide(const WindowAxis axis, Range outputs, Best* suffix, Read read,
                        Write write) {
  int64_t base = 0, split = 0, end = 0;
  Best prefix{};
  for (int64_t output = outputs.begin; output < outputs.end; ++output) {
    const Range window = axis.covered(output);
    if (window.begin >= split) {
      base = window.begin;
      split = end = window.end;
      prefix = Best::bottom(0);
      Best rest = prefix;
      for (int64_t i = split - 1; i >= base; --i) {
        Best here = read(i);
        here.update(rest);
        suffix[i - base] = rest = here;
      }
    }
    for (; end < window.end; ++end) prefix.update(read(end));
    Best best = suffix[window.begin - base];
    best.update(prefix);
    write(output, best);
  }
}

// Sliding: N channels from `c` on, along each input row and then down each output column.
template <int N, class T, class Winner>
TFOPS_KERNEL void slide_band(const Plane<T, Winner> p, Range band, int64_t c,
                             Best<T, Winner, N>* suffix, Best<T, Winner, N>* across) {
  using Best = Best<T, Winner, N>;
  // Taps are counted from the image's corner and rebased at the end; both may wrap around.
  using Unsigned = std::make_unsigned_t<typename Best::Tap>;
  const auto shifted = [](Best best, uint64_t by) {
    best.taps = decltype(best.taps)(Vec<Unsigned, N>(best.taps) + static_cast<Unsigned>(by));
    return best;
  };
  const Range read = p.input_rows(band);
  const int64_t width = p.columns.outputs;
  const uint64_t pitch = p.columns.taps;
  for (int64_t y = read.begin; y < read.end; ++y) {
    const T* row = p.input + y * p.input_row() + c;
    slide(
        p.columns, {0, width}, suffix,
        [&](int64_t x) {
          Best best = Best::read(row + x * p.channels, x);
          best.keys = max(Best::bottom(0).keys, best.keys);  // Drops NaN.
          return best;
        },
        [&](int64_t ox, Best best) {
          across[(y - read.begin) * width + ox] = shifted(best, y * pitch - p.columns.position(ox));
        });
  }
  for (int64_t ox = 0; ox < width; ++ox) {
    slide(
        p.rows, band, suffix, [&](int64_t y) { return across[(y - read.begin) * width + ox]; },
        [&](int64_t oy, Best best) {
          shifted(best, -(p.rows.position(oy) * pitch))
              .write(p.output, p.winners, oy * p.output_row() + ox * p.channels + c);
        });
  }
}

template <int N, class T, class Winner>
void pool_sliding(const MaxPool& job) {
  const WindowAxis &rows = job.rows, &columns = job.columns;
  // Bands repeat the rows that they share, so they are several windows tall.
  const int64_t band_rows = std::min(rows.outputs, 6 * ceil_div(rows.taps, rows.stride));
  const int64_t rows_read = std::min(rows.size, (band_rows - 1) * rows.stride + rows.taps);
  parallel_rows(job, [&](Range part) {
    const Scratch<Best<T, Winner, N>> suffix(std::max(rows_read, columns.size));
    const Scratch<Best<T, Winner, N>> across(rows_read * columns.outputs);
    for_each_band(part, rows.outputs, band_rows, [&](int64_t index, Range band) {
      const Plane<T, Winner> plane(job, index);
      for_each_vector<N>(job.channels, [&](int64_t c) {
        slide_band<N>(plane, band, c, suffix.data(), across.data());
      });
      if constexpr (kIs16BitFloat<T>) restore_zero_signs(plane, band);
    });
  });
}

}  // namespace tfops::TFOPS_ISA
