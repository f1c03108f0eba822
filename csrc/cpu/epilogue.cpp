// Activations, and the passes over [pixels, channels] that batch normalization is made of.
#include "cpu/epilogue.h"

#include <bit>
#include <vector>

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

// Values and gradients are torch's, at kinks and at NaN too.
struct Clamped : Clamp {
  TFOPS_INLINE Floats gradient(Floats grad, Floats x) const {
    return (x <= low) | (x >= high) ? Floats{} : grad;
  }
};

struct Leaky {
  float slope;

  TFOPS_INLINE Floats operator()(Floats x) const { return gradient(x, x); }
  TFOPS_INLINE Floats gradient(Floats grad, Floats x) const { return x > 0 ? grad : grad * slope; }
};

struct Silu {
  TFOPS_INLINE Floats operator()(Floats x) const { return x * sigmoid(x); }

  TFOPS_INLINE Floats gradient(Floats grad, Floats x) const {
    const Floats gate = sigmoid(x);
    return grad * gate * (1 + x * (1 - gate));
  }
};

struct HardSwish {
  TFOPS_INLINE Floats operator()(Floats x) const {
    return x * Clamp(Activation::kRelu6)(x + 3) / 6;
  }

  TFOPS_INLINE Floats gradient(Floats grad, Floats x) const {
    return x <= -3 ? Floats{} : x >= 3 ? grad : grad * (x * (1.f / 3) + 0.5f);
  }
};

template <class Body>
void with_activation(const Epilogue& epilogue, Body body) {
  if (epilogue.activation == Activation::kLeakyRelu) return body(Leaky{epilogue.slope});
  if (epilogue.activation == Activation::kSilu) return body(Silu{});
  if (epilogue.activation == Activation::kHardSwish) return body(HardSwish{});
  body(Clamped{Clamp(epilogue.activation)});
}

template <class Function>
TFOPS_KERNEL void map(float* target, const float* source, int64_t count, const Function function) {
  for_each_floats(count, [&](int64_t i, auto lanes) {
    store_some(target + i, function(load_some(source + i, lanes)), lanes);
  });
}

constexpr int64_t kAtOnce = 4;  // Pixels whose terms are added in registers.

// How far ahead of such pixels to ask for memory.
int64_t lookahead(const ChannelJob& job) {
  return std::max<int64_t>(kAtOnce * job.channels, 768);
}

struct Terms {
  Floats first, second;
};

// Adds `terms_at(offset, channel, lanes)` of some pixels to a row of `sums` for each kind of term.
template <class TermsAt>
TFOPS_KERNEL void add_terms(float* sums, int64_t pitch, Range pixels, int64_t channels,
                            const TermsAt terms_at) {
  for (int64_t first = pixels.begin; first < pixels.end; first += kAtOnce) {
    const int64_t last = std::min(first + kAtOnce, pixels.end);
    for_each_floats(channels, [&](int64_t c, auto lanes) {
      Terms total{};
      for (int64_t pixel = first; pixel < last; ++pixel) {
        const Terms terms = terms_at(pixel * channels + c, c, lanes);
        total = {total.first + terms.first, total.second + terms.second};
      }
      store(sums + c, load<kFloats>(sums + c) + total.first);
      store(sums + pitch + c, load<kFloats>(sums + pitch + c) + total.second);
    });
  }
}

// The same for all pixels, in slices that do not depend on the number of threads. Long sums go on
// in float64. Either result may be null.
template <class TermsAt>
void add_totals(const ChannelJob& job, double* firsts, double* seconds, const TermsAt& terms_at) {
  constexpr int64_t kPixelsInOneSum = 256, kMostSlices = 64;
  const int64_t pitch = whole_vectors(job.channels), bytes = job.pixels * pitch * sizeof(float);
  const int64_t slices = std::bit_floor<uint64_t>(
      std::clamp<int64_t>(std::min(2 * bytes / kBytesPerThread, job.pixels / 16), 1, kMostSlices));
  const Scratch<double> totals(slices * 2 * pitch);
  parallel_flushing(slices, 2 * bytes / slices, [&](Range part) {
    const Scratch<float> sums(2 * pitch);
    for (int64_t slice = part.begin; slice < part.end; ++slice) {
      double* total = totals + slice * 2 * pitch;
      std::fill_n(total, 2 * pitch, 0.);
      const int64_t end = job.pixels * (slice + 1) / slices;
      for (int64_t first = job.pixels * slice / slices; first < end; first += kPixelsInOneSum) {
        std::fill_n(sums.data(), 2 * pitch, 0.f);
        const Range pixels{first, std::min(first + kPixelsInOneSum, end)};
        add_terms(sums, pitch, pixels, job.channels, terms_at);
        for (int64_t i = 0; i < 2 * pitch; ++i) total[i] += sums[i];
      }
    }
  });
  for (int64_t row = 0; row < 2 * slices; ++row) {
    double* result = row % 2 ? seconds : firsts;
    for (int64_t c = 0; result && c < job.channels; ++c) result[c] += totals[row * pitch + c];
  }
}

TFOPS_KERNEL void write_pixels(const ApplyEpilogue job, Range pixels) {
  const EpilogueWriter write(job.epilogue, job.output);
  for (int64_t at = pixels.begin * job.channels; at < pixels.end * job.channels;
       at += job.channels) {
    for_each_floats(job.channels, [&](int64_t c, auto lanes) {
      write(at, c, load_some(job.input + at + c, lanes), lanes);
    });
  }
}

}  // namespace

void activate_late(const Epilogue& epilogue, float* output, Range elements) {
  if (!is_late(epilogue)) return;
  const float* source = epilogue.preactivation ? epilogue.preactivation : output;
  with_activation(epilogue, [&](auto activation) {
    map(output + elements.begin, source + elements.begin, elements.size(), activation);
  });
}

template <>
void run(const ApplyEpilogue& job) {
  const int64_t at_once = ceil_div(4096, job.channels);
  parallel_flushing(job.pixels, 2 * job.channels * sizeof(float), [&](Range part) {
    for_each_band(part, job.pixels, at_once, [&](int64_t, Range pixels) {
      write_pixels(job, pixels);
      activate_late(job.epilogue, job.output,
                    {pixels.begin * job.channels, pixels.end * job.channels});
    });
  });
}

// One pass, around a guess of the mean, so that a large mean does not swamp the variance.
template <>
void run(const Moments& job) {
  const int64_t samples = std::min<int64_t>(job.pixels, 17);
  std::vector<float> guess(job.channels + kSpareChannels);
  for (int64_t i = 0; i < samples; ++i) {
    const float* pixel = job.input + job.pixels * i / samples * job.channels;
    const float share = 1.f / (i + 1);  // A running mean is exact for a constant channel.
    for (int64_t c = 0; c < job.channels; ++c) guess[c] += (pixel[c] - guess[c]) * share;
  }
  for (float& value : guess) value = std::isfinite(value) ? value : 0;
  std::vector<double> sums(job.channels), squares(job.channels);
  add_totals(job, sums.data(), squares.data(),
             [input = job.input, center = guess.data(), ahead = lookahead(job)](
                 int64_t at, int64_t c, auto lanes) {
               prefetch(input, at + ahead);
               const Floats x = load_some(input + at, lanes) - load<kFloats>(center + c);
               return Terms{x, x * x};
             });
  for (int64_t c = 0; c < job.channels; ++c) {
    const double mean = sums[c] / job.pixels;
    job.mean[c] = static_cast<float>(guess[c] + mean);
    job.variance[c] = static_cast<float>(max(squares[c] / job.pixels - mean * mean, 0.));
  }
}

template <>
void run(const EpilogueGradient& job) {
  with_activation(job.epilogue, [&](auto activation) {
    add_totals(
        job, job.of_shift, job.of_scale,
        [=, ahead = lookahead(job)](int64_t at, int64_t c, auto lanes) {
          const auto ask_for = [&](const float* values) {
            if (values) prefetch(values, at + ahead);
          };
          ask_for(job.grad), ask_for(job.kept), ask_for(job.sums);
          ask_for(job.of_preactivation), ask_for(job.of_sums);
          const auto of_channel = [c](const float* vector) { return load<kFloats>(vector + c); };
          const Floats scale = of_channel(job.epilogue.scale);
          const Floats sums = job.sums ? load_some(job.sums + at, lanes) : Floats{};
          const Floats argument = job.kept
                                      ? load_some(job.kept + at, lanes)
                                      : multiply_add(sums, scale, of_channel(job.epilogue.shift));
          const Floats g = activation.gradient(load_some(job.grad + at, lanes), argument);
          const Floats x = job.center ? sums - of_channel(job.center) : sums;
          if (job.of_preactivation) store_some(job.of_preactivation + at, g, lanes);
          if (job.of_sums) {
            const Floats result = job.factor ? multiply_add(x, of_channel(job.factor),
                                                            g * scale + of_channel(job.offset))
                                             : g * scale;
            store_some(job.of_sums + at, result, lanes);
          }
          return Terms{g, g * x};
        });
  });
}

}  // namespace tfops::TFOPS_ISA
