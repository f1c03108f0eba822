// Glimpses: a copy of the rectangle that two planes share, with zeros or noise around it.
#include <numeric>
#include <vector>

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

TFOPS_KERNEL void copy_rows(uint8_t* target, const uint8_t* source, int64_t rows, int64_t bytes,
                            int64_t target_row, int64_t source_row) {
  with_lanes<kVectorBytes>(bytes, [&](auto lanes) {
    for (int64_t row = 0; row < rows; ++row) {
      uint8_t* to = target + row * target_row;
      const uint8_t* from = source + row * source_row;
      for_each_vector<lanes>(bytes, [&](int64_t i) { store(to + i, load<lanes>(from + i)); });
    }
  });
}

// Copies what is shared, and with `clear` writes zeros around it.
void copy_overlaps(const GlimpseJob& job, bool adjoint, bool clear) {
  constexpr int64_t kBandBytes = 32 << 10;
  const int64_t pixel = job.channels * job.element_bytes;
  const int64_t height = adjoint ? job.rows.size : job.rows.outputs;
  const int64_t target_row = (adjoint ? job.columns.size : job.columns.outputs) * pixel;
  parallel_for(job.all_planes() * height, target_row + 64, [&](Range part) {
    for_each_band(part, height, ceil_div(kBandBytes, target_row), [&](int64_t plane, Range band) {
      const float* offset = job.offsets + 2 * (plane / job.planes);
      const Overlap ys(job.rows, offset[0], adjoint), xs(job.columns, offset[1], adjoint);
      const Range rows =
          Range{ys.shared.begin - band.begin, ys.shared.end - band.begin}.clipped(band.size());
      uint8_t* target =
          static_cast<uint8_t*>(job.output) + (plane * height + band.begin) * target_row;
      if (clear && (rows.size() < band.size() || !xs.is_whole())) {
        std::memset(target, 0, band.size() * target_row);
      }
      if (rows.size() == 0 || xs.shared.size() == 0) return;
      const int64_t y = plane * ys.source_size + band.begin + rows.begin + ys.shift;
      copy_rows(target + rows.begin * target_row + xs.shared.begin * pixel,
                static_cast<const uint8_t*>(job.input) +
                    (y * xs.source_size + xs.shared.begin + xs.shift) * pixel,
                rows.size(), xs.shared.size() * pixel, target_row, xs.source_size * pixel);
    });
  });
}

// Only the least and the greatest of `count` values.
template <class T>
TFOPS_KERNEL Statistics extremes(const T* values, int64_t count) {
  using Real = Wide<T>;
  constexpr int N = kLanes<Real>, kChains = 4;
  Vec<Real> low[kChains], high[kChains];
  std::fill_n(low, kChains, splat<N>(kInfinity<Real>));
  std::fill_n(high, kChains, splat<N>(-kInfinity<Real>));
  int64_t i = 0;
  for (; i + kChains * N <= count; i += kChains * N) {
    for (int chain = 0; chain < kChains; ++chain) {
      const auto v = load_as<Real, N>(values + i + chain * N);
      low[chain] = min(low[chain], v);
      high[chain] = max(high[chain], v);
    }
  }
  const auto lows = min(min(low[0], low[1]), min(low[2], low[3]));
  const auto highs = max(max(high[0], high[1]), max(high[2], high[3]));
  Statistics result;
  for (int lane = 0; lane < N; ++lane) result.merge({0, 0, 0, lows[lane], highs[lane]});
  for (; i < count; ++i) result.add(static_cast<Real>(values[i]));
  return result;
}

// The statistics of each channel of a plane. Vectors run along the plane; after `period` values
// each lane is back at the same channel.
template <class T>
TFOPS_KERNEL void measure_channels(Statistics* result, const T* values, int64_t count,
                                   int64_t channels) {
  constexpr int N = kLanes<double>;
  constexpr int64_t kBlockValues = 8192;
  if (count == 0) return;
  for (int64_t c = 0; c < channels; ++c) result[c].pivot = static_cast<Wide<T>>(values[c]);
  const int64_t period = std::lcm<int64_t>(channels, N), whole = count / period * period;
  const int64_t block = period * std::max<int64_t>(64, kBlockValues / period);
  for (int64_t first = 0; first < whole; first += block) {
    for (int64_t phase = 0; phase < period; phase += N) {
      Vec<double> pivot, sum{}, squares{}, low = splat<N>(kInfinity<double>), high = -low;
      Statistics* of_lane[N];
      for (int lane = 0; lane < N; ++lane) {
        of_lane[lane] = result + (phase + lane) % channels;
        pivot[lane] = of_lane[lane]->pivot;
      }
      for (int64_t i = first + phase; i < std::min(whole, first + block); i += period) {
        const auto v = load_as<double, N>(values + i);
        sum += v - pivot;
        squares += (v - pivot) * (v - pivot);
        low = min(low, v);
        high = max(high, v);
      }
      for (int lane = 0; lane < N; ++lane) {
        of_lane[lane]->merge({0, sum[lane], squares[lane], low[lane], high[lane]});
      }
    }
  }
  for (int64_t i = whole; i < count; ++i) result[i % channels].add(static_cast<Wide<T>>(values[i]));
}

// Fills `count` elements. Element `i` takes `fills[i]` and the draw at `first + i * step`.
template <class T>
TFOPS_KERNEL void draw_run(T* target, int64_t count, const Fill<Wide<T>>* fills, Noise noise,
                           const Draws draws, uint32_t first, uint32_t step) {
  constexpr int N = kLanes<float>;
  for (int64_t i = 0; i < count; i += N, first += N * step) {
    Wide<T> values[N];
    if (noise == Noise::kUniform) {
      const auto fill = fills[0];
      for (int k = 0; k < N; ++k) values[k] = fill(draws.uniform(first + k * step));
    } else {
      for (int k = 0; k < N; ++k) values[k] = fills[i + k](draws.gaussian(first + k * step));
    }
    convert_run(target + i, values, std::min<int64_t>(N, count - i));
  }
}

// Writes noise wherever one image's glimpse overhangs it.
template <class T>
void fill_image(const ExtractGlimpse& job, int64_t image) {
  const Overlap ys(job.rows, job.offsets[2 * image]);
  const Overlap xs(job.columns, job.offsets[2 * image + 1]);
  const int64_t channels = job.channels, pixels = job.rows.size * job.columns.size;
  const int64_t row = job.columns.outputs * channels;
  const T* input = static_cast<const T*>(job.input) + image * job.planes * pixels * channels;
  const bool uniform = job.noise == Noise::kUniform;
  std::vector<Fill<Wide<T>>> fills(uniform ? 1 : row + kLanes<float>);
  if (uniform) {
    fills[0] = extremes(input, job.planes * pixels * channels).template fill<Wide<T>>(job.noise, 1);
  }
  for (int64_t plane = 0; plane < job.planes; ++plane) {
    if (!uniform) {
      std::vector<Statistics> statistics(channels);
      measure_channels(statistics.data(), input + plane * pixels * channels, pixels * channels,
                       channels);
      for (int64_t i = 0; i < row; ++i) {
        fills[i] =
            i < channels ? statistics[i].fill<Wide<T>>(job.noise, pixels) : fills[i - channels];
      }
    }
    T* output = static_cast<T*>(job.output) + (image * job.planes + plane) * job.rows.outputs * row;
    // Draws are numbered in NHWC order, so that a seed gives the same noise in every layout.
    const auto draw = [&](int64_t y, Range part) {
      const int64_t at = y * row + part.begin * channels;
      draw_run(output + at, part.size() * channels, fills.data(), job.noise,
               Draws(job.seeds[image]), at * job.planes + plane, job.planes);
    };
    for (int64_t y = 0; y < job.rows.outputs; ++y) {
      const Range shared = ys.shared.contains(y) ? xs.shared : Range{0, 0};
      draw(y, {0, shared.begin});
      draw(y, {shared.end, job.columns.outputs});
    }
  }
}

}  // namespace

template <>
void run(const ExtractGlimpse& job) {
  copy_overlaps(job, false, job.noise == Noise::kZero);
  if (job.noise == Noise::kZero) return;
  // Noise needs a pass over the whole image, so only images that their glimpse overhangs get it.
  std::vector<int64_t> overhung;
  for (int64_t image = 0; image < job.images; ++image) {
    if (job.overhangs(image)) overhung.push_back(image);
  }
  const int64_t pixels = job.rows.size * job.columns.size + job.rows.outputs * job.columns.outputs;
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    parallel_for(overhung.size(), pixels * job.planes * job.channels * sizeof(T), [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) fill_image<T>(job, overhung[i]);
    });
  });
}

template <>
void run(const PlaceGlimpse& job) {
  copy_overlaps(job, true, true);
}

}  // namespace tfops::TFOPS_ISA
