// The convolution by Winograd's method, and its filter's gradient.
//
// A filter of up to 3 n taps along an axis is n interleaved filters of 3 taps, and a tile is n
// interleaved groups of 4 outputs. Output phase q and filter phase p read pixel phase q + p, so
// 2 n - 1 phases are transformed. What is left at each point is a small direct convolution.
#include <atomic>
#include <numeric>
#include <vector>

#include "cpu/epilogue.h"
#include "cpu/winograd.h"

namespace tfops::TFOPS_ISA {
namespace {

using namespace winograd;

// The points are written together, so they must not lie a multiple of the cache's size apart.
int64_t point_step(int64_t floats) {
  return (ceil_div(floats, 16) | 1) * 16;
}

bool is_all_zero(Floats probe) {
  return !any(probe != 0);
}

// Copies the rectangle of an image that starts at (`top`, `left`), with zeros beyond the image.
void copy_padded(float* target, const CorrelationJob& job, int64_t image, int64_t top, int64_t left,
                 int64_t height, int64_t width) {
  const int64_t depth = job.depth;
  const Range inside = Range{-left, job.columns.size - left}.clipped(width);
  for (int64_t y = top; y < top + height; ++y, target += width * depth) {
    const Range xs = Range{0, job.rows.size}.contains(y) ? inside : Range{0, 0};
    const int64_t first = (image * job.rows.size + y) * job.columns.size + left;
    copy_between_zeros(target, job.images, first * depth, {xs.begin * depth, xs.end * depth},
                       width * depth);
  }
}

class Tiling {
 public:
  const CorrelationJob job;
  const int64_t down, across;  // The n of each axis.
  const int64_t phases, tile_rows, tile_columns, tiles;
  const int64_t run, tile_floats;  // Of a transformed tile: each row, and all, at one point.
  const int64_t depth;             // Of the filter at one point.

  explicit Tiling(const CorrelationJob& job)
      : job(job),
        down(ceil_div(job.rows.taps, kTaps)),
        across(ceil_div(job.columns.taps, kTaps)),
        phases(down * across),
        tile_rows(ceil_div(job.rows.outputs, kOutputs * down)),
        tile_columns(ceil_div(job.columns.outputs, kOutputs * across)),
        tiles(job.count * tile_rows * tile_columns),
        run((2 * across - 1) * job.depth),
        tile_floats((2 * down - 1) * run),
        depth(phases * job.depth) {}

  int64_t patch_floats() const { return (7 * down - 1) * (7 * across - 1) * job.depth; }

  // Where each output phase of `count` transformed tiles starts.
  std::vector<int64_t> phase_offsets(int64_t count) const {
    std::vector<int64_t> offsets;
    for (int64_t row = 0; row < count * phases; ++row) {
      const int64_t phase = row % phases;
      offsets.push_back(row / phases * tile_floats + phase / across * run +
                        phase % across * job.depth);
    }
    return offsets;
  }

  // Where each row of the transformed filter reads, from there, for one row in every `step`.
  std::vector<int64_t> tap_offsets(int64_t step) const {
    std::vector<int64_t> offsets;
    for (int64_t y = 0; y < down; ++y) {
      for (int64_t i = 0; i < across * job.depth; i += step) offsets.push_back(y * run + i);
    }
    return offsets;
  }

  // `patch` is room for a tile that overhangs its image.
  TFOPS_KERNEL void transform_pixels(float* target, int64_t step, int64_t tile,
                                     float* patch) const {
    const auto [image, y, x] = corner(tile);
    const int64_t top = y - job.rows.pad, left = x - job.columns.pad;
    const int64_t height = 7 * down - 1, width = 7 * across - 1;
    const bool is_inside =
        top >= 0 && left >= 0 && top + height <= job.rows.size && left + width <= job.columns.size;
    const int64_t row = (is_inside ? job.columns.size : width) * job.depth;
    if (!is_inside) copy_padded(patch, job, image, top, left, height, width);
    const float* source =
        is_inside ? job.images + (image * job.rows.size + top) * row + left * job.depth : patch;
    const int64_t row_step = down * row, column_step = across * job.depth;
    with_lanes<kFloats>(run, [&](auto lanes) {
      for (int64_t phase = 0; phase < 2 * down - 1; ++phase, source += row, target += run) {
        for_each_vector<lanes>(run, [&](int64_t i) {
          transform(
              FromPixels{},
              [&](int v, int u) {
                return load<lanes>(source + v * row_step + u * column_step + i);
              },
              [&](int v, int u, auto value) { store(target + (v * kSide + u) * step + i, value); });
        });
      }
    });
  }

  // Calls `body(phase, offset, holds)`. Output (v, u) of the phase is at `offset(v, u)` in the
  // result if `holds(v, u)`.
  template <class Body>
  TFOPS_INLINE void for_each_phase(int64_t tile, Body body) const {
    const auto [image, top, left] = corner(tile);
    const int64_t row = job.columns.outputs * job.out_depth;
    const int64_t row_step = down * row, column_step = across * job.out_depth;
    for (int64_t y = top, phase = 0; y < top + down; ++y) {
      for (int64_t x = left; x < left + across; ++x, ++phase) {
        const int64_t first = (image * job.rows.outputs + y) * row + x * job.out_depth;
        const int64_t height = ceil_div(job.rows.outputs - y, down);
        const int64_t width = ceil_div(job.columns.outputs - x, across);
        const auto offset = [=](int v, int u) { return first + v * row_step + u * column_step; };
        if (height >= kOutputs && width >= kOutputs) {
          body(phase, offset, [](int, int) { return true; });
        } else {
          body(phase, offset, [=](int v, int u) { return v < height && u < width; });
        }
      }
    }
  }

  // Calls `body(k, offset)` in parallel. Tap (v, u) behind row `k` of the transformed filter is at
  // `offset(v, u)` in the filter, which is negative if the filter has no such tap.
  template <class Body>
  void for_each_filter_row(Body body) const {
    parallel_flushing(depth, kPoints * job.out_depth * sizeof(float), [&](Range part) {
      for (int64_t k = part.begin; k < part.end; ++k) {
        const int64_t phase = k / job.depth;
        int64_t offsets[kTaps][kTaps];
        for (int v = 0; v < kTaps; ++v) {
          for (int u = 0; u < kTaps; ++u) {
            const int64_t y = v * down + phase / across, x = u * across + phase % across;
            const int64_t row = (y * job.columns.taps + x) * job.depth + k % job.depth;
            offsets[v][u] = y < job.rows.taps && x < job.columns.taps ? row * job.out_depth : -1;
          }
        }
        body(k, offsets);
      }
    });
  }

 private:
  std::array<int64_t, 3> corner(int64_t tile) const {
    return {tile / (tile_rows * tile_columns), tile / tile_columns % tile_rows * kOutputs * down,
            tile % tile_columns * kOutputs * across};
  }
};

TFOPS_KERNEL void transform_taps(float* target, int64_t step, const Panels panels, int64_t k,
                                 const Tiled<Correlate>& job, const int64_t (&taps)[kTaps][kTaps]) {
  for (int64_t o = 0; o < panels.columns; o += kFloats) {
    float* first = target + panels.offset(k, o);
    transform(
        FromTaps{},
        [&](int v, int u) {
          return taps[v][u] < 0 ? Floats{}
                                : load_some(job.filter + taps[v][u] + o, job.out_depth - o);
        },
        [&](int v, int u, Floats value) { store(first + (v * kSide + u) * step, value); });
  }
}

// Gives zeros, unless some output is not finite.
TFOPS_KERNEL Floats write_outputs(const Tiling& tiling, const Tiled<Correlate> job, int64_t tile,
                                  const float* sums, int64_t step, int64_t pitch) {
  const EpilogueWriter write(job.epilogue, job.output);
  Floats probe{};
  tiling.for_each_phase(tile, [&](int64_t phase, auto offset, auto holds) {
    for (int64_t o = 0; o < pitch; o += kFloats) {
      const int64_t left = job.out_depth - o;
      const float* first = sums + phase * pitch + o;
      Floats totals[kOutputs] = {};
      transform(
          ToOutputs{}, [&](int v, int u) { return load<kFloats>(first + (v * kSide + u) * step); },
          [&](int v, int u, Floats value) {
            totals[u] += value;
            if (holds(v, u)) write(offset(v, u), o, value, left);
          });
      probe = multiply_add(totals[0] + totals[1] + (totals[2] + totals[3]), 0, probe);
    }
  });
  return probe;
}

TFOPS_KERNEL void transform_gradient(const Tiling& tiling, const float* grad, int64_t tile,
                                     float* target, int64_t step, const Panels panels,
                                     int64_t first_row) {
  tiling.for_each_phase(tile, [&](int64_t phase, auto offset, auto holds) {
    for (int64_t o = 0; o < panels.columns; o += kFloats) {
      float* first = target + panels.offset(first_row + phase, o);
      const int64_t left = tiling.job.out_depth - o;
      transform(
          FromOutputs{},
          [&](int v, int u) {
            return holds(v, u) ? load_some(grad + offset(v, u) + o, left) : Floats{};
          },
          [&](int v, int u, Floats value) { store(first + (v * kSide + u) * step, value); });
    }
  });
}

// As many tiles as fit in `bytes` once transformed, in whole blocks of the product, or else enough
// to use each transformed weight `least_rows` times.
int64_t tiles_at_once(const Tiling& tiling, int64_t pitch, int64_t bytes, int64_t least_rows) {
  const int64_t each = kPoints * (tiling.tile_floats + tiling.phases * pitch) * sizeof(float);
  const int64_t unit = kBlockRows / std::gcd<int64_t>(kBlockRows, tiling.phases);
  return ceil_div(std::max(bytes / each, ceil_div(least_rows, tiling.phases)), unit) * unit;
}

}  // namespace

template <>
void run(const Tiled<Correlate>& job) {
  const Tiling tiling(job);
  const Panels panels(tiling.depth, job.out_depth);
  const int64_t pitch = panels.columns, filter_step = point_step(panels.size());
  const Scratch<float> filter(kPoints * filter_step);
  tiling.for_each_filter_row([&](int64_t k, const auto& taps) {
    transform_taps(filter, filter_step, panels, k, job, taps);
  });

  const int64_t most = std::min(tiling.tiles, tiles_at_once(tiling, pitch, 192 << 10, 24));
  const int64_t length = tiling.across * job.depth;
  const std::vector<int64_t> rows = tiling.phase_offsets(most), runs = tiling.tap_offsets(length);
  const int64_t pixel_step = point_step(most * tiling.tile_floats);
  const int64_t sum_step = point_step(rows.size() * pitch);
  std::atomic<bool> is_finite = true;
  parallel_flushing(
      tiling.tiles, tiling.phases * pitch * (128 + 8 * tiling.depth), [&](Range part) {
        const Scratch<float> pixels(kPoints * pixel_step), sums(kPoints * sum_step);
        const Scratch<float> patch(tiling.patch_floats());
        Floats probe{};
        for (int64_t first = part.begin; first < part.end; first += most) {
          const int64_t count = std::min(most, part.end - first);
          for (int64_t i = 0; i < count; ++i) {
            tiling.transform_pixels(pixels + i * tiling.tile_floats, pixel_step, first + i, patch);
          }
          for (int point = 0; point < kPoints; ++point) {
            const Windows windows{pixels + point * pixel_step,
                                  std::span(rows).first(count * tiling.phases), runs, length};
            multiply(windows, filter + point * filter_step, panels,
                     [=, target = sums + point * sum_step](int64_t row, int64_t o, Floats value) {
                       store(target + row * pitch + o, value);
                     });
          }
          for (int64_t i = 0; i < count; ++i) {
            probe += write_outputs(tiling, job, first + i, sums + i * tiling.phases * pitch,
                                   sum_step, pitch);
          }
        }
        if (!is_all_zero(probe)) is_finite = false;
      });
  parallel_flushing(is_late(job.epilogue) ? job.out_pixels() * job.out_depth : 0, 2 * sizeof(float),
                    [&](Range part) { activate_late(job.epilogue, job.output, part); });
  *job.is_finite = is_finite;
}

// Threads share out the tiles to transform and then the points to sum, so the order of every sum is
// the same whatever their number.
template <>
void run(const Tiled<FilterGradient>& job) {
  const Tiling tiling(job);
  const int64_t pitch = Panels(0, job.out_depth).columns;
  const int64_t most = std::min(tiling.tiles, tiles_at_once(tiling, pitch, 1 << 20, 96));
  const std::vector<int64_t> rows = tiling.tap_offsets(1), runs = tiling.phase_offsets(most);
  const int64_t pixel_step = point_step(most * tiling.tile_floats);
  const int64_t grad_step = point_step(runs.size() * pitch);
  const int64_t sum_step = point_step(tiling.depth * pitch);
  const Scratch<float> pixels(kPoints * pixel_step), grads(kPoints * grad_step);
  const Scratch<float> sums(kPoints * sum_step);
  for (int64_t first = 0; first < tiling.tiles; first += most) {
    const int64_t count = std::min(most, tiling.tiles - first);
    const Panels panels(count * tiling.phases, job.out_depth);
    parallel_flushing(count, 256 * (tiling.tile_floats + tiling.phases * pitch), [&](Range part) {
      const Scratch<float> patch(tiling.patch_floats());
      for (int64_t i = part.begin; i < part.end; ++i) {
        tiling.transform_pixels(pixels + i * tiling.tile_floats, pixel_step, first + i, patch);
        transform_gradient(tiling, job.grad, first + i, grads, grad_step, panels,
                           i * tiling.phases);
      }
    });
    parallel_flushing(kPoints, panels.size() * tiling.depth, [&](Range part) {
      for (int64_t point = part.begin; point < part.end; ++point) {
        const Windows windows{pixels + point * pixel_step, rows,
                              std::span(runs).first(panels.depth), 1};
        multiply<true>(windows, grads + point * grad_step, panels,
                       [=, target = sums + point * sum_step](int64_t k, int64_t o, Floats value) {
                         float* sum = target + k * pitch + o;
                         store(sum, first == 0 ? value : load<kFloats>(sum) + value);
                       });
      }
    });
  }

  std::atomic<bool> is_finite = true;
  tiling.for_each_filter_row([&](int64_t k, const auto& taps) {
    Floats probe{};
    for (int64_t o = 0; o < pitch; o += kFloats) {
      const float* first = sums + k * pitch + o;
      transform(
          ToTaps{}, [&](int v, int u) { return load<kFloats>(first + (v * kSide + u) * sum_step); },
          [&](int v, int u, Floats value) {
            probe = multiply_add(value, 0, probe);
            if (taps[v][u] >= 0) store_some(job.output + taps[v][u] + o, value, job.out_depth - o);
          });
    }
    if (!is_all_zero(probe)) is_finite = false;
  });
  *job.is_finite = is_finite;
}

}  // namespace tfops::TFOPS_ISA
