// The direct convolution and its gradients. They have no set-up to speak of, and take the filter as
// TensorFlow stores it.
#include <bit>

#include "cpu/epilogue.h"
#include "cpu/phases.h"
#include "cpu/windows.h"

namespace tfops::TFOPS_ISA {
namespace {

// The result's channels are taken in groups whose weights stay in cache.
constexpr int64_t kGroupBytes = 256 << 10;

// For some input channels of one tap: calls `put(output channel, input channel, weights)` with the
// scaled weights of a vector of input channels.
template <class Put>
TFOPS_KERNEL void turn(const InputGradient& job, int64_t tap, Range channels, const Put put) {
  const int64_t pitch = job.out_depth;
  for (int64_t c = channels.begin; c < channels.end; c += kFloats) {
    const float* source = job.filter + (tap * job.depth + c) * pitch;
    const int64_t last = channels.end - c - 1;
    for_each_floats(pitch, [&](int64_t o, auto lanes) {
      Floats rows[kFloats];
      const Floats scale = load<kFloats>(job.scale + o);
      for (int64_t i = 0; i < kFloats; ++i) {
        prefetch(source, (kFloats + i) * pitch + o);
        rows[i] = load_some(source + std::min(i, last) * pitch + o, lanes) * scale;
      }
      transpose(rows);
      for (int64_t i = 0; i < lanes; ++i) put(o + i, c, rows[i]);
    });
  }
}

struct Sizes {
  int64_t depth, pixels, group, groups;

  explicit Sizes(const CorrelationJob& job)
      : depth(job.taps() * job.depth), pixels(job.out_pixels()) {
    const int64_t panels = ceil_div(job.out_depth, kPanelWidth);
    // Threads had better share out a filter that is larger than the images, and each pack a part.
    const int64_t values = job.pixels() * job.depth;
    const bool is_mostly_filter = depth * job.out_depth > values && values * 4 <= 2 * kGroupBytes;
    const int64_t most = is_mostly_filter ? 1 : kGroupBytes / 4 / kPanelWidth / depth;
    groups = ceil_div(panels, std::max<int64_t>(most, 1));
    group = std::min(job.out_depth, ceil_div(panels, groups) * kPanelWidth);
    groups = ceil_div(job.out_depth, group);
  }
};

// `pack_filter(target, panels, channels)` gives the weights of some of the result's channels, and
// `place(piece)` the offsets in the result of a piece's first two pixels.
template <class Pack, class Place>
void correlate(const CorrelationJob& job, const Epilogue& epilogue, float* output,
               const Pack& pack_filter, const Place& place) {
  const WindowReader reader(job);
  const Sizes sizes(job);
  const int64_t length = (job.columns.rate == 1 ? job.columns.taps : 1) * job.depth;
  const std::vector<int64_t> runs = reader.tap_offsets(length);
  const int64_t blocks = ceil_div(sizes.pixels, kBlockRows), pitch = job.out_depth;
  const int64_t cost = kBlockRows * sizes.group * (4 + sizes.depth / 2);
  parallel_flushing(sizes.groups * blocks, cost, [&](Range part) {
    const Scratch<float> packed(Panels(sizes.depth, sizes.group).size());
    const Scratch<float> strips(reader.scratch_floats());
    for_each_band(part, blocks, blocks, [&](int64_t index, Range band) {
      const int64_t first = index * sizes.group, end = std::min(first + sizes.group, pitch);
      const Panels panels(sizes.depth, end - first);
      pack_filter(packed, panels, Range{first, end});
      const Range pixels{band.begin * kBlockRows, std::min(band.end * kBlockRows, sizes.pixels)};
      reader.for_each_chunk(pixels, strips, [&](Range chunk, const float* data, auto corners) {
        int64_t targets[kChunkPixels], count = 0;
        for_each_piece_of(job, chunk, [&](const Piece& piece) {
          const auto [start, next] = place(piece);
          for (int64_t i = 0; i < piece.columns.size(); ++i) {
            targets[count++] = start + i * (next - start);
          }
        });
        multiply({data, corners, runs, length}, packed, panels,
                 [=,
                  write = EpilogueWriter(epilogue, output,
                                         pitch * std::max<int64_t>(kBlockRows, 512 / pitch)),
                  targets = &targets[0]](int64_t i, int64_t o, Floats sums) {
                   write(targets[i], first + o, sums, end - first - o);
                 });
        const int64_t step = sizes.groups == 1 ? count : 1;
        for (int64_t i = 0; is_late(epilogue) && i < count; i += step) {
          activate_late(epilogue, output, {targets[i] + first, targets[i + step - 1] + end});
        }
      });
    });
  });
}

// The job of one phase, which reads the gradient.
CorrelationJob turned(const InputGradient& job, const Phase& z, const Phase& y, const Phase& x) {
  return {job.grad, job.count, job.out_depth, job.depth, z.axis, y.axis, x.axis};
}

void run_phase(const InputGradient& job, const Epilogue& plain, const Phase& z, const Phase& y,
               const Phase& x) {
  const CorrelationJob own = turned(job, z, y, x);
  const auto pack_turned = [&](float* target, const Panels& panels, Range channels) {
    for (int64_t i = 0; i < own.taps(); ++i) {
      const int64_t row = i / x.axis.taps;
      const int64_t tap =
          (z.tap(row / y.axis.taps) * job.rows.taps + y.tap(row % y.axis.taps)) * job.columns.taps +
          x.tap(i % x.axis.taps);
      turn(job, tap, channels, [=, first = i * job.out_depth](int64_t o, int64_t c, Floats v) {
        store(target + panels.offset(first + o, c - channels.begin), v);
      });
    }
  };
  correlate(own, plain, job.output, pack_turned, [&](const Piece& piece) {
    const int64_t plane = piece.image * job.slices.size + z.output(piece.slice);
    const int64_t row = plane * job.rows.size + y.output(piece.row);
    const int64_t pixel = row * job.columns.size + x.output(piece.columns.begin);
    return Range{pixel * job.depth, (pixel + x.output_step) * job.depth};
  });
}

// An epilogue that changes nothing.
struct Plain : Epilogue {
  std::vector<float> ones, zeros;

  explicit Plain(int64_t channels) : ones(channels + kSpareChannels, 1), zeros(ones.size()) {
    scale = ones.data(), bias = shift = zeros.data();
  }
};

}  // namespace

template <>
void run(const Correlate& job) {
  const auto pack_plain = [&](float* target, const Panels& panels, Range channels) {
    pack(target, panels, job.filter + channels.begin, job.out_depth, channels.size());
  };
  correlate(job, job.epilogue, job.output, pack_plain, [&](const Piece& piece) {
    const int64_t row =
        (piece.image * job.slices.outputs + piece.slice) * job.rows.outputs + piece.row;
    const int64_t first = (row * job.columns.outputs + piece.columns.begin) * job.out_depth;
    return Range{first, first + job.out_depth};
  });
}

template <>
void run(const InputGradient& job) {
  const std::array phases{adjoint_phases(job.slices), adjoint_phases(job.rows),
                          adjoint_phases(job.columns)};
  const auto has_taps = [](const Phase& phase) { return phase.axis.taps > 0; };
  if (!std::ranges::all_of(phases,
                           [&](auto& some) { return std::ranges::all_of(some, has_taps); })) {
    parallel_flushing(job.pixels() * job.depth, sizeof(float),
                      [&](Range part) { std::fill_n(job.output + part.begin, part.size(), 0.f); });
  }
  const Plain plain(job.depth);
  for (const Phase& z : phases[0]) {
    for (const Phase& y : phases[1]) {
      for (const Phase& x : phases[2]) {
        if (has_taps(z) && has_taps(y) && has_taps(x)) run_phase(job, plain, z, y, x);
      }
    }
  }
}

template <>
void run(const Tiled<InputGradient>& job) {
  const int64_t taps = job.taps(), size = job.depth * job.out_depth;
  const Scratch<float> filter(taps * size);
  const int64_t vectors = ceil_div(job.depth, kFloats);
  parallel_flushing(taps * vectors, 8 * kFloats * job.out_depth, [&](Range part) {
    for_each_band(part, vectors, vectors, [&](int64_t tap, Range band) {
      const Range channels = Range{band.begin * kFloats, band.end * kFloats}.clipped(job.depth);
      turn(job, tap, channels,
           [depth = job.depth, target = filter + (taps - 1 - tap) * size](int64_t o, int64_t c,
                                                                          Floats v) {
             store_some(target + o * depth + c, v, depth - c);
           });
    });
  });
  const Plain plain(job.depth);
  const auto only = [](const WindowAxis& axis) { return adjoint_phases(axis)[0]; };
  const CorrelationJob own = turned(job, only(job.slices), only(job.rows), only(job.columns));
  run(Tiled<Correlate>{{own, filter, plain, job.output}, job.is_finite});
}

// The pixels are summed in slices that do not depend on the number of threads.
template <>
void run(const FilterGradient& job) {
  constexpr int64_t kMostSlices = 32, kSliceBytes = 2 << 20;
  const WindowReader reader(job);
  const Sizes sizes(job);
  const std::vector<int64_t> rows = reader.tap_offsets(1);
  const int64_t pitch = job.out_depth, filter_size = sizes.depth * pitch;
  const int64_t chunks = ceil_div(sizes.pixels, kChunkPixels);
  const int64_t slices = std::clamp<int64_t>(
      std::bit_floor<uint64_t>(std::min(chunks / 4, kSliceBytes / 4 / filter_size)), 1,
      kMostSlices);
  const Scratch<float> others((slices - 1) * filter_size);
  const int64_t blocks = ceil_div(sizes.depth, kBlockRows);
  const int64_t cost = sizes.pixels / slices * sizes.group * kBlockRows / 2;
  parallel_flushing(slices * sizes.groups * blocks, cost, [&](Range part) {
    const Scratch<float> packed(Panels(kChunkPixels, sizes.group).size());
    const Scratch<float> strips(reader.scratch_floats());
    for_each_band(part, blocks, blocks, [&](int64_t item, Range band) {
      const int64_t slice = item / sizes.groups, first = item % sizes.groups * sizes.group;
      const int64_t count = std::min(sizes.group, pitch - first);
      const Range pixels{sizes.pixels * slice / slices, sizes.pixels * (slice + 1) / slices};
      const Range ks = Range{band.begin * kBlockRows, band.end * kBlockRows}.clipped(sizes.depth);
      float* output = slice == 0 ? job.output : others + (slice - 1) * filter_size;
      output += ks.begin * pitch + first;
      reader.for_each_chunk(pixels, strips, [&](Range chunk, const float* data, auto corners) {
        const Panels panels(chunk.size(), count);
        pack(packed, panels, job.grad + chunk.begin * pitch + first, pitch, count);
        multiply<true>(
            {data, std::span(rows).subspan(ks.begin, ks.size()), corners, 1}, packed, panels,
            [=, starts = chunk.begin == pixels.begin](int64_t k, int64_t o, Floats sums) {
              float* sum = output + k * pitch + o;
              prefetch(sum, kBlockRows * pitch);
              store_some(sum, starts ? sums : sums + load_some(sum, count - o), count - o);
            });
      });
    });
  });
  parallel_flushing(slices > 1 ? filter_size : 0, slices * sizeof(float), [&](Range part) {
    for (int64_t slice = 1; slice < slices; ++slice) {
      const float* terms = others + (slice - 1) * filter_size;
      for (int64_t i = part.begin; i < part.end; ++i) job.output[i] += terms[i];
    }
  });
}

}  // namespace tfops::TFOPS_ISA
