// Simulated quantization and its gradient: elementwise loops that the compiler vectorizes.
#include <cmath>

#include "cpu/jobs.h"
#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

// Each channel's levels, repeated to the length of a line so that few channels fill vectors too.
// A range of (0, 0) is unset, and has infinite ends here.
struct Levels {
  int64_t length;
  std::vector<float> start, end, step, inverse, zero;

  explicit Levels(const FakeQuantJob& job) : length(ceil_div(256, job.channels) * job.channels) {
    for (auto* values : {&start, &end, &step, &inverse, &zero}) values->resize(length);
    for (int64_t c = 0; c < job.channels; ++c) {
      const float min = job.min[c], max = job.max[c], steps = job.last - job.first;
      step[c] = (max - min) / steps, inverse[c] = steps / (max - min);
      // The range moves so that zero is one of its levels.
      const float level = std::round(std::clamp(job.first - min / step[c], job.first, job.last));
      start[c] = (job.first - level) * step[c], end[c] = (job.last - level) * step[c];
      zero[c] = std::floor(0.5f - start[c] * inverse[c]);
      if (min == 0 && max == 0) start[c] = -kInfinity<float>, end[c] = kInfinity<float>;
    }
    for (auto* values : {&start, &end, &step, &inverse, &zero}) {
      for (int64_t i = job.channels; i < length; ++i) (*values)[i] = (*values)[i - job.channels];
    }
  }
};

template <bool kDivides>
TFOPS_KERNEL void round_line(float* __restrict output, const float* __restrict input, int64_t count,
                             const Levels& levels) {
  for (int64_t i = 0; i < count; ++i) {
    const float start = levels.start[i], step = levels.step[i], end = levels.end[i];
    const float shifted = max(min(input[i], end), start) - start;
    const float level = kDivides ? shifted / step : shifted * levels.inverse[i];
    const float value = std::floor(level - levels.zero[i] + 0.5f) * step;
    output[i] = start == -kInfinity<float> ? 0 : value;
  }
}

TFOPS_KERNEL void route_line(float* __restrict output, float* __restrict below,
                             float* __restrict above, const float* input, const float* grad,
                             int64_t count, const Levels& levels) {
  for (int64_t i = 0; i < count; ++i) {
    const float x = input[i], share = grad[i], start = levels.start[i], end = levels.end[i];
    output[i] = (x >= start) & (x <= end) ? share : 0;
    below[i] += x < start ? share : 0;
    above[i] += x > end ? share : 0;
  }
}

}  // namespace

template <>
void run(const FakeQuant& job) {
  const Levels levels(job);
  const int64_t length = levels.length;
  parallel_for(ceil_div(job.count, length), 2 * length * sizeof(float), [&](Range part) {
    for (int64_t at = part.begin * length; at < part.end * length; at += length) {
      const auto round = job.divides ? round_line<true> : round_line<false>;
      round(job.output + at, job.input + at, std::min(length, job.count - at), levels);
    }
  });
}

template <>
void run(const FakeQuantGradient& job) {
  const Levels levels(job);
  // Each group of lines has its own sums, so that they do not depend on the threads.
  const int64_t length = levels.length, group = 128 * length, groups = ceil_div(job.count, group);
  std::vector<float> sums(2 * groups * length);
  float *below = sums.data(), *above = below + groups * length;
  parallel_for(groups, 3 * group * sizeof(float), [&](Range part) {
    const int64_t end = std::min(part.end * group, job.count);
    for (int64_t at = part.begin * group; at < end; at += length) {
      route_line(job.output + at, below + at / group * length, above + at / group * length,
                 job.input + at, job.grad + at, std::min(length, end - at), levels);
    }
  });
  for (const auto& [result, terms] : {std::pair{job.of_min, below}, {job.of_max, above}}) {
    std::vector<double> totals(length);
    for (int64_t at = 0; at < groups * length; at += length) {
      for (int64_t i = 0; i < length; ++i) totals[i] += terms[at + i];
    }
    for (int64_t i = length - 1; i >= job.channels; --i) totals[i - job.channels] += totals[i];
    std::copy_n(totals.begin(), job.channels, result);
  }
}

}  // namespace tfops::TFOPS_ISA
