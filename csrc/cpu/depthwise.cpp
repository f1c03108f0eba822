// The depthwise convolution and its gradients. Nothing is padded: pixels are grouped by the taps
// that their windows have inside the image.
#include <bit>
#include <span>

#include "cpu/epilogue.h"
#include "cpu/parallel.h"
#include "cpu/phases.h"

namespace tfops::TFOPS_ISA {
namespace {

constexpr int kBlockPixels = 8;
constexpr int64_t kBandFloats = 16 << 10;

// A phase, cut into runs of outputs that have the same taps.
struct Runs : Phase {
  struct Run {
    Range outputs, taps;
  };
  std::vector<Run> runs;

  explicit Runs(const Phase& phase) : Phase(phase) {
    const Range interior = axis.taps ? axis.interior() : Range{0, axis.outputs};
    for (int64_t i = 0; i < axis.outputs; i = runs.back().outputs.end) {
      const Range taps = axis.taps_inside(i);
      if (runs.empty() || runs.back().taps.begin != taps.begin ||
          runs.back().taps.end != taps.end) {
        runs.push_back({{i, i}, taps});
      }
      runs.back().outputs.end = interior.contains(i) ? interior.end : i + 1;
    }
  }
};

struct Tap {
  int64_t source, weights;  // From a window's first pixel, and from the filter's start.
};

// Pixels that have the same taps: where their windows start, and their offsets in the result.
struct Block {
  std::span<const Tap> taps;
  int64_t source_ahead, target_ahead;  // From those to what a later block is the first to touch.
  const float* sources[kBlockPixels];
  int64_t targets[kBlockPixels];
};

// The windows over `source`, for a result of `height` by `width` pixels.
class Sweep {
 public:
  const int64_t depth, height, width, lines;  // A line is a row of each phase.

  Sweep(const CorrelationJob& job, const float* source, bool is_adjoint, int64_t tap_pitch)
      : depth(job.depth),
        height(is_adjoint ? job.rows.size : job.rows.outputs),
        width(is_adjoint ? job.columns.size : job.columns.outputs),
        lines(is_adjoint ? ceil_div(height, job.rows.stride) : height),
        source_(source),
        filter_width_(job.columns.taps),
        tap_pitch_(tap_pitch),
        rows_(runs_of(job.rows, is_adjoint)),
        columns_(runs_of(job.columns, is_adjoint)) {}

  int64_t line_floats() const { return rows_.size() * width * depth; }

  // Calls `body(Block, Constant<pixels>)` on some lines of the batch, and `done(image, lines)`
  // after each band of them.
  template <class Body, class Done>
  void for_each_block(Range part, Body body, Done done) const {
    std::vector<Tap> taps;
    const int64_t band_lines = std::max<int64_t>(kBandFloats / line_floats(), kBlockPixels);
    for_each_band(part, lines, band_lines, [&](int64_t image, Range band) {
      for (const Runs& rows : rows_) {
        for (const auto& [ys, row_taps] : rows.runs) {
          const Range inside{std::max(ys.begin, band.begin), std::min(ys.end, band.end)};
          for (const Runs& columns : inside.size() > 0 ? columns_ : std::span<const Runs>()) {
            for (const auto& [xs, column_taps] : columns.runs) {
              list_taps(taps, rows, row_taps, columns, column_taps);
              const Range firsts{row_taps.begin, column_taps.begin};
              for_each_in(image, rows, inside, columns, xs, firsts, taps, body);
            }
          }
        }
      }
      done(image, band);
    });
  }

 private:
  static std::vector<Runs> runs_of(const WindowAxis& axis, bool is_adjoint) {
    const std::vector<Phase> phases = is_adjoint ? adjoint_phases(axis) : std::vector{Phase{axis}};
    return {phases.begin(), phases.end()};
  }

  void list_taps(std::vector<Tap>& taps, const Phase& rows, Range down, const Phase& columns,
                 Range across) const {
    taps.clear();
    for (int64_t a = 0; a < down.size(); ++a) {
      for (int64_t b = 0; b < across.size(); ++b) {
        const int64_t tap =
            rows.tap(down.begin + a) * filter_width_ + columns.tap(across.begin + b);
        const int64_t pixel = a * rows.axis.rate * columns.axis.size + b * columns.axis.rate;
        taps.push_back({pixel * depth, tap * tap_pitch_});
      }
    }
  }

  // `firsts` are the row and the column of the first of `taps`.
  template <class Body>
  void for_each_in(int64_t image, const Phase& rows, Range ys, const Phase& columns, Range xs,
                   Range firsts, std::span<const Tap> taps, Body& body) const {
    const int64_t source_step = taps.empty() ? 0 : columns.axis.stride * depth;
    const int64_t target_step = columns.output_step * depth;
    const int64_t later = std::max<int64_t>(kBlockPixels, 768 / depth);
    Block block{taps, (taps.empty() ? 0 : taps.back().source) + later * source_step,
                later * target_step};
    int count = 0;
    for (int64_t y = ys.begin; y < ys.end; ++y) {
      const int64_t row = image * rows.axis.size + rows.axis.position(y, firsts.begin);
      const int64_t pixel = row * columns.axis.size + columns.axis.position(xs.begin, firsts.end);
      int64_t source = taps.empty() ? 0 : pixel * depth;
      int64_t target =
          ((image * height + rows.output(y)) * width + columns.output(xs.begin)) * depth;
      for (int64_t x = xs.begin; x < xs.end; ++x, source += source_step, target += target_step) {
        block.sources[count] = source_ + source;
        block.targets[count] = target;
        if (++count == kBlockPixels) body(block, Constant<kBlockPixels>{}), count = 0;
      }
    }
    for_each_piece<kBlockPixels>(count, [&](int64_t first, auto pixels) {
      for (int i = 0; i < pixels; ++i) {
        block.sources[i] = block.sources[first + i], block.targets[i] = block.targets[first + i];
      }
      body(block, pixels);
    });
  }

  const float* source_;
  const int64_t filter_width_, tap_pitch_;
  const std::vector<Runs> rows_, columns_;
};

template <int kPixels, class Body>
TFOPS_INLINE void for_each_pixel(Body body) {
#pragma GCC unroll 8
  for (int i = 0; i < kPixels; ++i) body(i);
}

template <int kPixels>
TFOPS_KERNEL void weigh(const Block& block, const float* filter, int64_t depth,
                        const EpilogueWriter& writer) {
  const EpilogueWriter write = writer;
  const float* sources[kPixels];
  for_each_pixel<kPixels>([&](int i) { sources[i] = block.sources[i]; });
  for_each_floats(depth, [&](int64_t c, auto lanes) {
    Floats sums[kPixels];
    for_each_pixel<kPixels>([&](int i) {
      sums[i] = Floats{};
      prefetch(sources[i], block.source_ahead + c);
      write.ask_for(block.targets[i] + block.target_ahead + c);
    });
    for (const Tap tap : block.taps) {
      const Floats weights = load_some(filter + tap.weights + c, lanes);
      const int64_t offset = tap.source + c;
      for_each_pixel<kPixels>([&](int i) {
        sums[i] = multiply_add(load_some(sources[i] + offset, lanes), weights, sums[i]);
      });
    }
    for_each_pixel<kPixels>([&](int i) { write.store(block.targets[i], c, sums[i], lanes); });
  });
}

template <int kPixels>
TFOPS_KERNEL void add_products(const Block& block, const float* grad, int64_t depth, float* sums) {
  const float* sources[kPixels];
  for_each_pixel<kPixels>([&](int i) { sources[i] = block.sources[i]; });
  const std::span<const Tap> taps = block.taps;
  for_each_floats(depth, [&](int64_t c, auto lanes) {
    Floats grads[kPixels];
    for_each_pixel<kPixels>([&](int i) {
      grads[i] = load_some(grad + block.targets[i] + c, lanes);
      prefetch(sources[i], block.source_ahead + c);
      prefetch(grad, block.targets[i] + block.target_ahead + c);
    });
    for (const Tap tap : taps) {
      const int64_t offset = tap.source + c;
      Floats halves[2] = {};
      for_each_pixel<kPixels>([&](int i) {
        halves[i % 2] =
            multiply_add(load_some(sources[i] + offset, lanes), grads[i], halves[i % 2]);
      });
      float* sum = sums + tap.weights + c;
      store(sum, load<kFloats>(sum) + (halves[0] + halves[1]));
    }
  });
}

int64_t line_cost(const Sweep& sweep, const CorrelationJob& job) {
  return sweep.line_floats() * (8 + job.taps());
}

void correlate(const CorrelationJob& job, const Sweep& sweep, const float* filter,
               const Epilogue& epilogue, float* output) {
  const EpilogueWriter write(epilogue, output);
  parallel_flushing(job.count * sweep.lines, line_cost(sweep, job), [&](Range part) {
    sweep.for_each_block(
        part, [&](const Block& block, auto n) { weigh<n>(block, filter, job.depth, write); },
        [&](int64_t image, Range band) {
          const int64_t first = image * sweep.lines, line = sweep.line_floats();
          activate_late(epilogue, output, {(first + band.begin) * line, (first + band.end) * line});
        });
  });
}

}  // namespace

template <>
void run(const Depthwise<Correlate>& job) {
  correlate(job, Sweep(job, job.images, false, job.depth), job.filter, job.epilogue, job.output);
}

template <>
void run(const Depthwise<InputGradient>& job) {
  const std::vector<float> zeros(job.depth + kSpareChannels);
  const Sweep sweep(job, job.grad, true, job.depth);
  correlate(job, sweep, job.filter, {zeros.data(), job.scale, zeros.data()}, job.output);
}

// The lines are summed in slices that do not depend on the number of threads.
template <>
void run(const Depthwise<FilterGradient>& job) {
  constexpr int64_t kMostSlices = 32, kLeastPixels = 256;
  const int64_t pitch = whole_vectors(job.depth), size = job.taps() * pitch;
  const Sweep sweep(job, job.images, false, pitch);
  const int64_t lines = job.count * sweep.lines;
  const int64_t slices = std::bit_floor<uint64_t>(
      std::min({std::max<int64_t>(job.out_pixels() / kLeastPixels, 2), lines, kMostSlices}));
  const Scratch<float> totals(slices * size);
  parallel_flushing(slices, lines / slices * line_cost(sweep, job), [&](Range part) {
    const Scratch<float> sums(size);  // Of one band, which keeps their rounding error small.
    std::fill_n(sums.data(), size, 0.f);
    for (int64_t slice = part.begin; slice < part.end; ++slice) {
      float* total = totals + slice * size;
      std::fill_n(total, size, 0.f);
      sweep.for_each_block(
          {lines * slice / slices, lines * (slice + 1) / slices},
          [&](const Block& block, auto n) { add_products<n>(block, job.grad, job.depth, sums); },
          [&](int64_t, Range) {
            for (int64_t i = 0; i < size; ++i) total[i] += std::exchange(sums[i], 0);
          });
    }
  });
  for (int64_t slice = 1; slice < slices; ++slice) {
    for (int64_t i = 0; i < size; ++i) totals[i] += totals[slice * size + i];
  }
  for (int64_t tap = 0; tap < job.taps(); ++tap) {
    std::copy_n(totals + tap * pitch, job.depth, job.output + tap * job.depth);
  }
}

}  // namespace tfops::TFOPS_ISA
