// Resizing, mirror padding and a filter's taps along one axis, as one sparse linear map.
#pragma once

#include "common/sampler.h"

namespace tfops {

// Every input pixel holds `taps` values. Output `i` is the sum over taps `a` of value `a`, resized
// and mirrored, at position `start + i * stride + a`. Positions count from the first resized pixel,
// and those beyond the mirrored border are zero. With one tap this is a plain resize and pad.
struct ResampleAxis {
  Sampler resize;
  bool symmetric;  // Whether the mirror repeats the edge pixel.
  int64_t before, after;
  int64_t taps, stride, start, outputs;
  Range held;  // The input pixels that the tensor holds, so that images can be taken in bands.

  static ResampleAxis resize_only(const Sampler& resize) {
    return {resize, false, 0, 0, 1, 1, 0, resize.outputs, {0, resize.size}};
  }

  TFOPS_SHARED Range padded() const { return {-before, resize.outputs + after}; }

  // The resized pixel that shows at a position within `padded()`.
  TFOPS_SHARED int64_t mirror(int64_t position) const {
    if (position < 0) return -position - symmetric;
    return position < resize.outputs ? position : 2 * resize.outputs - 2 + symmetric - position;
  }

  // Calls `term(pixel, weight)` for the held pixels behind one tap of one output.
  template <class Weight, class Term>
  TFOPS_SHARED void for_each_source(int64_t output, int64_t tap, Term&& term) const {
    const int64_t position = start + output * stride + tap;
    if (!padded().contains(position)) return;
    resize.for_each_weight<Weight>(mirror(position), [&](int64_t pixel, Weight weight) {
      if (held.contains(pixel)) term(pixel - held.begin, weight);
    });
  }

  // For an axis that only copies: the pixel behind an output.
  TFOPS_SHARED int64_t only_source(int64_t output) const {
    return resize.support(mirror(start + output)).begin;
  }

  // The inverse: ranges of outputs that between them hold every output whose `tap` reads the held
  // pixel. They read it through the first mirror, directly, and through the last mirror.
  TFOPS_SHARED void readers(int64_t pixel, int64_t tap, Range (&ranges)[3]) const {
    const auto first_resized = [&](auto reaches) {
      Range open{0, resize.outputs};
      while (open.size() > 0) {
        const int64_t middle = open.begin + open.size() / 2;
        open = reaches(resize.support(middle)) ? Range{open.begin, middle}
                                               : Range{middle + 1, open.end};
      }
      return open.begin;
    };
    const int64_t begin = first_resized([&](Range r) { return r.end > pixel + held.begin; });
    const int64_t end = first_resized([&](Range r) { return r.begin > pixel + held.begin; });
    const int64_t axes[2] = {1 - symmetric, 2 * resize.outputs - 1 + symmetric};
    const Range positions[3] = {
        {std::max(axes[0] - end, -before), std::min<int64_t>(axes[0] - begin, 0)},
        {begin, end},
        {std::max(axes[1] - end, resize.outputs), std::min(axes[1] - begin, padded().end)}};
    for (int i = 0; i < 3; ++i) {
      ranges[i] = Range{ceil_div(positions[i].begin - start - tap, stride),
                        ceil_div(positions[i].end - start - tap, stride)}
                      .clipped(outputs);
    }
  }

  // A range of input pixels, never empty, that covers all that the outputs read.
  Range sources() const {
    const int64_t last_pixel = resize.outputs - 1;
    const int64_t first = std::clamp(start, -before, last_pixel + after);
    const int64_t last =
        std::clamp(start + (outputs - 1) * stride + taps - 1, first, last_pixel + after);
    const int64_t lowest = std::min(std::max<int64_t>(first, 0), mirror(last));
    const int64_t highest = std::max(std::min(last, last_pixel), mirror(first));
    return {resize.support(lowest).begin, resize.support(highest).end};
  }
};

}  // namespace tfops
