// Index arithmetic of a sliding window along one axis.
#pragma once

#include "common/types.h"

namespace tfops {

// Tap `a` of output `i` reads position `i * stride - pad + a * rate` of `size` positions.
// GPUs use a narrower Index where they can, and a Step that divides quickly.
template <class Index, class Step = Index>
struct BasicWindowAxis {
  using Range = BasicRange<Index>;

  Index size, outputs, taps;
  Step stride, rate;
  Index pad;

  TFOPS_SHARED Index position(Index output, Index tap = 0) const {
    return output * stride - pad + tap * rate;
  }

  // The taps of `output` that read one of `positions`.
  TFOPS_SHARED Range taps_in(Index output, Range positions) const {
    const Index first = position(output);
    return Range{ceil_div(positions.begin - first, rate), ceil_div(positions.end - first, rate)}
        .clipped(taps);
  }

  TFOPS_SHARED Range taps_inside(Index output) const { return taps_in(output, {0, size}); }

  // The outputs whose `tap` reads one of `positions`.
  TFOPS_SHARED Range outputs_in(Index tap, Range positions) const {
    const Index first = position(0, tap);
    return Range{ceil_div(positions.begin - first, stride), ceil_div(positions.end - first, stride)}
        .clipped(outputs);
  }

  // The outputs whose windows overlap `positions`.
  TFOPS_SHARED Range outputs_over(Range positions) const {
    return outputs_in(0, {positions.begin - (taps - 1) * rate, positions.end});
  }

  // The outputs whose windows need no padding.
  TFOPS_SHARED Range interior() const { return outputs_in(0, {0, size - (taps - 1) * rate}); }

  // The most windows that lie over one position, when `rate` is 1.
  Index overlap() const { return std::min(ceil_div(taps, stride), outputs); }

  // The positions under the window of `output`, when `rate` is 1.
  TFOPS_SHARED Range covered(Index output) const {
    return Range{position(output), position(output) + taps}.clipped(size);
  }
};

using WindowAxis = BasicWindowAxis<int64_t>;

// Pooling remembers each output's winning tap as `tap row * columns.taps + tap column`:
// in a uint8 for windows of up to this many taps, and in an int64 beyond.
constexpr int64_t kMaxByteTaps = 256;

inline bool has_byte_winners(const WindowAxis& rows, const WindowAxis& columns) {
  return rows.taps * columns.taps <= kMaxByteTaps;
}

}  // namespace tfops
