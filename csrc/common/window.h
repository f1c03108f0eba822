// Index arithmetic of a sliding window along one axis.
#pragma once

#include "common/types.h"

namespace tfops {

// Tap `a` of output `i` reads position `i * stride - pad + a * rate` of `size` positions.
struct WindowAxis {
  int64_t size, outputs, taps, stride, rate, pad;

  TFOPS_SHARED int64_t position(int64_t output, int64_t tap = 0) const {
    return output * stride - pad + tap * rate;
  }

  // The taps of `output` that read one of `positions`.
  TFOPS_SHARED Range taps_in(int64_t output, Range positions) const {
    const int64_t first = position(output);
    return Range{ceil_div(positions.begin - first, rate), ceil_div(positions.end - first, rate)}
        .clipped(taps);
  }

  TFOPS_SHARED Range taps_inside(int64_t output) const { return taps_in(output, {0, size}); }

  // The outputs whose `tap` reads one of `positions`.
  TFOPS_SHARED Range outputs_in(int64_t tap, Range positions) const {
    const int64_t first = position(0, tap);
    return Range{ceil_div(positions.begin - first, stride), ceil_div(positions.end - first, stride)}
        .clipped(outputs);
  }

  // The outputs whose windows overlap `positions`.
  TFOPS_SHARED Range outputs_over(Range positions) const {
    return outputs_in(0, {positions.begin - (taps - 1) * rate, positions.end});
  }

  // The outputs whose windows need no padding.
  TFOPS_SHARED Range interior() const { return outputs_in(0, {0, size - (taps - 1) * rate}); }

  // The positions under the window of `output`, when `rate` is 1.
  TFOPS_SHARED Range covered(int64_t output) const {
    return Range{position(output), position(output) + taps}.clipped(size);
  }
};

// Pooling remembers each output's winning tap as `tap row * columns.taps + tap column`:
// in a uint8 for windows of up to this many taps, and in an int64 beyond.
constexpr int64_t kMaxByteTaps = 256;

inline bool has_byte_winners(const WindowAxis& rows, const WindowAxis& columns) {
  return rows.taps * columns.taps <= kMaxByteTaps;
}

}  // namespace tfops
