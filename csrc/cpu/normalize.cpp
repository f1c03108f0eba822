// Local response normalization and its gradient, in tiles that stay in cache.
#include "cpu/jobs.h"
#include "cpu/parallel.h"
#include "cpu/power.h"

namespace tfops::TFOPS_ISA {
namespace {

// A tile is some lines of dense elements: pixels, or stretches of planes. In scratch memory it has
// zeros around each pixel's channels, so that every window is whole.
struct Tiling {
  int64_t lines, length, tensor_pitch, pitch, to_next_channel, margin, scratch;

  explicit Tiling(const Normalize& job) {
    if (job.planar) {
      lines = job.channels, tensor_pitch = job.pixels;
      to_next_channel = pitch = length = std::min<int64_t>(job.pixels, 256);
    } else {
      tensor_pitch = length = job.channels, pitch = length + job.radius;
      lines = ceil_div(2048, pitch), to_next_channel = 1;
    }
    margin = job.radius * to_next_channel;
    scratch = lines * pitch + 2 * margin;
  }
};

template <int N>
TFOPS_KERNEL void normalize_tile(const Normalize job, const Tiling tile, int64_t start,
                                 float* scratch) {
  float* squares = scratch + tile.margin;
  // Calls `body` with each vector's place in the tensors and in scratch memory.
  const auto each = [&](auto body) {
    for (int64_t line = 0; line < tile.lines; ++line) {
      for_each_vector<N>(tile.length, [&](int64_t i) {
        body(start + line * tile.tensor_pitch + i, line * tile.pitch + i);
      });
    }
  };
  const auto window_sum = [&](const float* middle) {
    auto sum = load<N>(middle);
    for (int64_t far = tile.to_next_channel; far <= tile.margin; far += tile.to_next_channel) {
      sum += load<N>(middle - far) + load<N>(middle + far);
    }
    return sum;
  };
  const auto input = [&](int64_t at) { return load<N>(job.input + at); };
  const auto norm = [&](int64_t i) { return window_sum(squares + i) * job.alpha + job.bias; };

  each([&](int64_t at, int64_t i) { store(squares + i, input(at) * input(at)); });
  if (!job.grad) {
    return each([&](int64_t at, int64_t i) {
      prefetch_ahead(job.output + at);
      store(job.output + at, input(at) * inverse_power(norm(i), job.beta));
    });
  }
  // The gradient reaches an input directly, and through the norms of its neighbors.
  float *direct = squares + tile.scratch, *through_norm = direct + tile.scratch;
  each([&](int64_t at, int64_t i) {
    const auto base = norm(i), scaled = load<N>(job.grad + at) * inverse_power(base, job.beta);
    store(direct + i, scaled);
    store(through_norm + i, scaled * input(at) / base);
  });
  const float slope = -2 * job.alpha * job.beta;
  each([&](int64_t at, int64_t i) {
    prefetch_ahead(job.output + at);
    store(job.output + at, load<N>(direct + i) + slope * input(at) * window_sum(through_norm + i));
  });
}

}  // namespace

template <>
void run(const Normalize& job) {
  const Tiling whole(job);
  const int64_t pixels = job.planar ? whole.length : whole.lines;
  const int64_t tiles = ceil_div(job.pixels, pixels), floats = (job.grad ? 3 : 1) * whole.scratch;
  parallel_for(job.images * tiles, 4 * floats * sizeof(float), [&](Range part) {
    const Scratch<float> scratch(floats);
    std::fill_n(scratch.data(), floats, 0.f);
    for (int64_t item = part.begin; item < part.end; ++item) {
      const int64_t first = item % tiles * pixels;
      const int64_t start =
          item / tiles * job.pixels * job.channels + first * (job.planar ? 1 : job.channels);
      Tiling tile = whole;
      (job.planar ? tile.length : tile.lines) = std::min(pixels, job.pixels - first);
      with_lanes<kLanes<float>>(
          tile.length, [&](auto lanes) { normalize_tile<lanes>(job, tile, start, scratch); });
    }
  });
}

}  // namespace tfops::TFOPS_ISA
