// Max pooling that reads each window tap by tap.
#pragma once

#include "cpu/pool_plane.h"

namespace tfops::TFOPS_ISA {

// Direct: each window is read tap by tap, with vectors along the channels. The windows of
// `outputs` have `height` by `width` taps inside the image.
template <int N, class T, class Winner, class Count>
TFOPS_KERNEL void pool_windows(const Plane<T, Winner> p, int64_t oy, Range outputs, Count height,
                               Count width) {
  const int64_t y = p.rows.covered(oy).begin, x = p.columns.covered(outputs.begin).begin;
  const int64_t first_tap =
      (y - p.rows.position(oy)) * p.columns.taps + x - p.columns.position(outputs.begin);
  for (int64_t i = 0; i < outputs.size(); ++i) {
    const T* window = p.input + y * p.input_row() + (x + i * p.columns.stride) * p.channels;
    const int64_t at = oy * p.output_row() + (outputs.begin + i) * p.channels;
    read_taps<N>(p, window, p.channels, height, width, first_tap,
                 [&](int64_t c, auto best) { best.write(p.output, p.winners, at + c); });
  }
}

template <int N, class T, class Winner>
void pool_direct(const MaxPool& job) {
  const Range interior = job.columns.interior();
  parallel_rows(job, [&](Range part) {
    for_each_band(part, job.rows.outputs, 1, [&](int64_t index, Range row) {
      const Plane<T, Winner> plane(job, index);
      const int64_t height = job.rows.covered(row.begin).size();
      for (int64_t ox = 0; ox < job.columns.outputs;) {
        const Range alike = interior.contains(ox) ? interior : Range{ox, ox + 1};
        const int64_t width = job.columns.covered(ox).size();
        if (height == width) {
          specialize<2, 3>(width, [&](auto n) { pool_windows<N>(plane, row.begin, alike, n, n); });
        } else {
          pool_windows<N>(plane, row.begin, alike, height, width);
        }
        ox = alike.end;
      }
      if constexpr (kIs16BitFloat<T>) restore_zero_signs(plane, row);
    });
  });
}

// Along: the same with vectors along the row, for kTaps by kTaps windows over narrow pixels. The
// stride is 1, or 2 if there is one channel.
template <int N, int kTaps, class T, class Winner>
TFOPS_KERNEL void pool_along_rows(const Plane<T, Winner> p, Range band, Range interior) {
  const int64_t count = interior.size() * p.channels;
  for (int64_t oy = band.begin; oy < band.end; ++oy) {
    const Range ys = p.rows.covered(oy);
    const T* row = p.input + ys.begin * p.input_row();
    const int64_t row_tap = (ys.begin - p.rows.position(oy)) * kTaps;
    const auto writer = [&](int64_t ox) {
      return [&, at = oy * p.output_row() + ox * p.channels](int64_t i, auto best) {
        best.write(p.output, p.winners, at + i);
      };
    };
    specialize<kTaps>(ys.size(), [&](auto height) {
      const T* corner = row + p.columns.position(interior.begin) * p.channels;
      if (p.columns.stride == 1) {
        return read_taps<N>(p, corner, count, height, Constant<kTaps>{}, row_tap,
                            writer(interior.begin));
      }
      const auto from = [&](int64_t x) {
        Best<T, Winner, N> found;
        read_taps<N>(p, corner + x, N, height, Constant<kTaps>{}, row_tap,
                     [&](int64_t, auto best) { found = best; });
        return found;
      };
      for_each_vector<N>(count, [&](int64_t i) {
        writer(interior.begin)(
            i, Best<T, Winner, N>::every_other_of(from(2 * i), from(2 * i + N - 1)));
      });
    });
    for (const Range edge : {Range{0, interior.begin}, Range{interior.end, p.columns.outputs}}) {
      for (int64_t ox = edge.begin; ox < edge.end; ++ox) {
        const Range xs = p.columns.covered(ox);
        read_taps<1>(p, row + xs.begin * p.channels, p.channels, ys.size(), xs.size(),
                     row_tap + xs.begin - p.columns.position(ox), writer(ox));
      }
    }
  }
}

template <int N, class T, class Winner>
void pool_along(const MaxPool& job) {
  const Range interior = job.columns.interior();
  const int64_t band_rows = kIs16BitFloat<T> ? ceil_div(8192, job.columns.size) : job.rows.outputs;
  parallel_rows(job, [&](Range part) {
    for_each_band(part, job.rows.outputs, band_rows, [&](int64_t index, Range band) {
      const Plane<T, Winner> plane(job, index);
      job.rows.taps == 2 ? pool_along_rows<N, 2>(plane, band, interior)
                         : pool_along_rows<N, 3>(plane, band, interior);
      if constexpr (kIs16BitFloat<T>) restore_zero_signs(plane, band);
    });
  });
}

}  // namespace tfops::TFOPS_ISA
