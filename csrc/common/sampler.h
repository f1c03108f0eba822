// The weights with which one axis's input pixels make up each output, for every way to resize.
#pragma once

#include "common/filter.h"
#include "common/resize.h"
#include "common/window.h"

namespace tfops {

// As in torch_tfops/ops/_interpolate.py.
enum class Method : int64_t { kBilinear, kNearest, kBicubic, kArea, kAverage, kFilter };

struct Sampler : ResizeAxis {
  Method method = Method::kBilinear;
  WindowAxis window = {};  // For kAverage.
  Filter filter = {};      // For kFilter.

  // This is exact even where float32 cannot count the pixels.
  TFOPS_SHARED bool is_identity() const { return size == outputs && method < Method::kAverage; }

  // Pixels, at least one, that include all with weight. Both ends rise with the output.
  TFOPS_SHARED Range support(int64_t output) const {
    if (is_identity()) return {output, output + 1};
    switch (method) {
      case Method::kBilinear:
        return {neighbors(output).low, neighbors(output).high + 1};
      case Method::kNearest:
        return from_to(nearest(output), nearest(output));
      case Method::kBicubic:
        return from_to(floorf(point(output)) - 1, floorf(point(output)) + 2);
      case Method::kArea:
        return from_to(floorf(output * scale), ceilf((output + 1) * scale) - 1);
      case Method::kFilter:
        return from_to(ceilf(filter.center(output) - filter.reach() - 0.5f),
                       floorf(filter.center(output) + filter.reach() - 0.5f));
      default:
        return window.covered(output);
    }
  }

  // No support is longer. The last term allows for float32's rounding on very long axes.
  int64_t widest() const {
    if (method == Method::kAverage) return std::min(window.taps, size);
    if (method == Method::kFilter) {
      return std::min(static_cast<int64_t>(2 * filter.reach()) + 3 + (size >> 21), size);
    }
    if (method == Method::kArea) return static_cast<int64_t>(scale) + 3 + (size >> 21);
    return (method == Method::kBicubic ? 4 : 2) + (size >> 21);
  }

  // Calls `term(pixel, weight)`, for some pixels more than once. Pixels without weight are left
  // out, so that an infinity there does not spread. Not for kFilter, whose weights each
  // backend sums only once for each output.
  template <class Weight, class Term>
  TFOPS_SHARED void for_each_weight(int64_t output, Term&& term) const {
    const Range pixels = support(output);
    const auto add = [&](int64_t pixel, Weight weight) {
      if (weight != 0) term(std::min(std::max(pixel, pixels.begin), pixels.end - 1), weight);
    };
    if (is_identity() || method == Method::kNearest) {
      add(pixels.begin, 1);
    } else if (method == Method::kBilinear) {
      const Weight high = pixels.size() > 1 ? neighbors(output).fraction : 0;
      add(pixels.begin, 1 - high);
      add(pixels.end - 1, high);
    } else if (method == Method::kBicubic) {
      for_each_cubic(output, add);
    } else if (method == Method::kArea) {
      // What lies past the image counts as its last pixel.
      const float from = output * scale, to = (output + 1) * scale;
      for (auto i = static_cast<int64_t>(from); i < to; ++i) {
        const bool starts_inside = i<from, ends_inside = i + 1> to;
        const float share =
            starts_inside ? (ends_inside ? scale : i + 1 - from) : (ends_inside ? to - i : 1);
        add(i, Weight{share} / scale);
      }
    } else {
      for (int64_t i = pixels.begin; i < pixels.end; ++i) add(i, Weight{1} / pixels.size());
    }
  }

 private:
  TFOPS_SHARED Range from_to(float first, float last) const {
    const int64_t begin = std::min(std::max<int64_t>(static_cast<int64_t>(first), 0), size - 1);
    return {begin, std::min(std::max(static_cast<int64_t>(last), begin), size - 1) + 1};
  }

  TFOPS_SHARED float nearest(int64_t output) const {
    const float at = (half_pixel_centers ? output + 0.5f : output) * scale;
    return align_corners ? roundf(at) : floorf(at);
  }

  // TensorFlow takes the fraction in steps of 1/1024. On the half-pixel grid it uses Keys's kernel
  // and leaves out taps past the image; otherwise it uses a sharper one and repeats the edge.
  template <class Add>
  TFOPS_SHARED void for_each_cubic(int64_t output, Add&& add) const {
    const float below = floorf(point(output)), a = half_pixel_centers ? -0.5f : -0.75f;
    const float fraction = rintf((point(output) - below) * 1024) / 1024;
    const int64_t first = static_cast<int64_t>(below) - 1;
    const auto weight = [&](int tap) {
      const float x = fabsf(fraction + 1 - tap);
      if (half_pixel_centers && !Range{0, size}.contains(first + tap)) return 0.f;
      return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1
                    : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
    };
    const float total = half_pixel_centers ? weight(0) + weight(1) + weight(2) + weight(3) : 1;
    for (int tap = 0; tap < 4; ++tap) add(first + tap, weight(tap) / total);
  }
};

}  // namespace tfops
