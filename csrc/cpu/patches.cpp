// Patch extraction, which copies bytes.
#include "cpu/patches.h"

#include <span>

#include "cpu/jobs.h"
#include "cpu/transpose.h"

namespace tfops::TFOPS_ISA {
namespace {

// Copies `patches` neighboring windows, each of `height` rows of `runs`. A run has at least N
// bytes, and if kShort at most 2 N.
template <int N, bool kShort>
TFOPS_KERNEL void copy_windows(uint8_t* target, const uint8_t* source, int64_t patches,
                               int64_t target_step, int64_t source_step, int64_t height,
                               int64_t target_row, int64_t source_row, const Runs runs) {
  const auto copy_run = [&](uint8_t* to, const uint8_t* from) {
    if constexpr (kShort) {
      store(to, load<N>(from));
      store(to + runs.length - N, load<N>(from + runs.length - N));
    } else {
      copy_long(to, from, runs.length);
    }
  };
  specialize<1>(runs.count, [&](auto count) {
    for (int64_t patch = 0; patch < patches; ++patch) {
      uint8_t* to = target + patch * target_step;
      const uint8_t* from = source + patch * source_step;
      for (int64_t a = 0; a < height; ++a) {
        for (int64_t run = 0; run < count; ++run) {
          copy_run(to + a * target_row + run * runs.length,
                   from + a * source_row + run * runs.step);
        }
      }
    }
  });
}

// The same for whole windows whose runs have at most N bytes and start at `offsets`. Each run is
// one move of N bytes, so both tensors must go on for a run's length past the last window.
template <int N>
TFOPS_KERNEL void copy_short_runs(uint8_t* target, const uint8_t* source, int64_t patches,
                                  int64_t source_step, std::span<const int64_t> offsets,
                                  int64_t length) {
  specialize<2, 3, 4, 5, 9>(offsets.size(), [&](auto count) {
    const int64_t* __restrict starts = offsets.data();
    for (int64_t patch = 0; patch < patches; ++patch, source += source_step) {
      prefetch_ahead(target);
      for (int64_t run = 0; run < count; ++run, target += length) {
        store(target, load<N>(source + starts[run]));
      }
    }
  });
}

constexpr WindowAxis kOneSlice{1, 1, 1, 1, 1, 0};

// Extracts one output row at a time, with each patch's values side by side. An image is a volume of
// one slice.
class PackedRows {
 public:
  explicit PackedRows(const ExtractPatches& job, const WindowAxis& slices = kOneSlice)
      : job_(job),
        slices_(slices),
        pixel_(job.channels * job.element_bytes),
        image_row_(job.columns.size * pixel_),
        interior_(job.columns.interior()),
        whole_(job.columns, job.columns.taps, pixel_) {
    if (whole_.length > kVectorBytes || interior_.size() <= job.columns.taps ||
        job.rows.interior().size() == 0 || slices.interior().size() == 0) {
      return;
    }
    for (int64_t d = 0; d < slices.taps; ++d) {
      for (int64_t a = 0; a < job.rows.taps; ++a) {
        const int64_t row = d * job.rows.size + a * job.rows.rate;
        for (int64_t run = 0; run < whole_.count; ++run) {
          short_runs_.push_back(row * image_row_ + run * whole_.step);
        }
      }
    }
  }

  int64_t row_bytes() const {
    return job_.columns.outputs * slices_.taps * job_.rows.taps * job_.columns.taps * pixel_;
  }

  // `part` counts the output rows of all planes.
  void extract(uint8_t* target, Range part) const {
    for_each_band(part, job_.rows.outputs, 1, [&](int64_t plane, Range row) {
      extract_row(target, plane, row.begin);
      target += row_bytes();
    });
  }

 private:
  void extract_row(uint8_t* output, int64_t plane, int64_t oy) const {
    const WindowAxis &rows = job_.rows, &columns = job_.columns;
    const int64_t patch_row = columns.taps * pixel_, patch_slice = rows.taps * patch_row;
    const int64_t patch = slices_.taps * patch_slice;
    const int64_t volume = slices_.outputs == 1 ? plane : plane / slices_.outputs;
    const int64_t oz = plane - volume * slices_.outputs;
    const Range ds = slices_.taps_inside(oz);
    const int64_t slice = volume * slices_.size + slices_.position(oz, ds.begin);
    const Range as = rows.taps_inside(oy);
    for_each_column_group(columns, interior_, [&](Range oxs, Range bs) {
      uint8_t* target = output + oxs.begin * patch;
      const bool is_whole = ds.size() == slices_.taps && as.size() == rows.taps;
      if (!is_whole || bs.size() < columns.taps) {
        std::memset(target, 0, oxs.size() * patch);
      }
      if (ds.size() == 0 || as.size() == 0 || bs.size() == 0) return;
      const uint8_t* source = static_cast<const uint8_t*>(job_.input) +
                              (slice * rows.size + rows.position(oy, as.begin)) * image_row_ +
                              columns.position(oxs.begin, bs.begin) * pixel_;
      if (!short_runs_.empty() && is_whole && oxs.size() > 1) {
        // The windows that are left for the exact copy take the overrun.
        const int64_t patches = oxs.size() - ceil_div(columns.taps, columns.stride);
        with_lanes<kVectorBytes>(2 * whole_.length - 1, [&](auto lanes) {
          copy_short_runs<lanes>(target, source, patches, columns.stride * pixel_, short_runs_,
                                 whole_.length);
        });
        target += patches * patch;
        source += patches * columns.stride * pixel_;
        oxs.begin += patches;
      }
      const Runs runs(columns, bs.size(), pixel_);
      const auto copy = [&](auto function) {
        for (int64_t d = ds.begin; d < ds.end; ++d) {
          function(target + d * patch_slice + as.begin * patch_row + bs.begin * pixel_,
                   source + (d - ds.begin) * rows.size * image_row_, oxs.size(), patch,
                   oxs.size() > 1 ? columns.stride * pixel_ : 0, as.size(), patch_row,
                   as.size() > 1 ? rows.rate * image_row_ : 0, runs);
        }
      };
      if (runs.length > 2 * kVectorBytes) return copy(copy_windows<kVectorBytes, false>);
      with_lanes<kVectorBytes>(runs.length, [&](auto lanes) { copy(copy_windows<lanes, true>); });
    });
  }

  const ExtractPatches job_;
  const WindowAxis slices_;
  const int64_t pixel_, image_row_;
  const Range interior_;
  const Runs whole_;
  std::vector<int64_t> short_runs_;
};

void extract_packed(const ExtractPatches& job, const WindowAxis& slices) {
  const PackedRows packed(job, slices);
  parallel_for(job.images * slices.outputs * job.rows.outputs, packed.row_bytes(), [&](Range part) {
    packed.extract(static_cast<uint8_t*>(job.output) + part.begin * packed.row_bytes(), part);
  });
}

constexpr int64_t kTransposedBytes = 64 << 10;

// For planes under a long stride, where a tap's pixels would have to be picked one by one: packs
// some rows of patches, and transposes them.
template <class T>
void extract_transposing(const ExtractPatches& job) {
  const PackedRows packed(job);
  const int64_t taps = job.rows.taps * job.columns.taps, width = job.columns.outputs;
  const int64_t image_rows = job.planes * job.rows.outputs;
  const int64_t band_rows = ceil_div(kTransposedBytes, packed.row_bytes());
  parallel_for(job.images * image_rows, 2 * packed.row_bytes(), [&](Range part) {
    const Scratch<T> patches(band_rows * width * taps);
    for_each_band(part, image_rows, band_rows, [&](int64_t image, Range band) {
      const int64_t first = image * image_rows, count = band.size() * width;
      packed.extract(reinterpret_cast<uint8_t*>(patches.data()),
                     {first + band.begin, first + band.end});
      T* target = static_cast<T*>(job.output) + (first * taps + band.begin) * width;
      with_lanes<std::min(kLanes<T>, 8)>(std::min(taps, count), [&](auto lanes) {
        transpose_block<lanes>(target, patches.data(), taps, count, image_rows * width, taps);
      });
    });
  });
}

// `count` things that are so many bytes apart on each side of a copy.
struct Repeat {
  int64_t count, target_step, source_step;
};

// Copies rows of `count` pixels, of which the source has one in every `stride`.
template <int kBytes>
TFOPS_KERNEL void copy_strided(uint8_t* target, const uint8_t* source, const Repeat planes,
                               const Repeat rows, int64_t count, int64_t stride) {
  const auto each_row = [&](auto body) {
    for (int64_t plane = 0; plane < planes.count; ++plane) {
      for (int64_t row = 0; row < rows.count; ++row) {
        body(target + plane * planes.target_step + row * rows.target_step,
             source + plane * planes.source_step + row * rows.source_step);
      }
    }
  };
  if (stride == 1) {
    return with_lanes<kVectorBytes>(count * kBytes, [&](auto lanes) {
      each_row([&](uint8_t* to, const uint8_t* from) {
        for_each_vector<lanes>(count * kBytes,
                               [&](int64_t i) { store(to + i, load<lanes>(from + i)); });
      });
    });
  }
  if constexpr (kBytes <= 8) {
    if (stride == 2 && count * kBytes >= 16) {
      return with_lanes<kVectorBytes, 16>(count * kBytes, [&](auto bytes) {
        constexpr int N = bytes / kBytes;
        using Pixels = Vec<SignedOf<kBytes>, N>;
        each_row([&](uint8_t* to, const uint8_t* from) {
          for_each_vector<N>(count, [&](int64_t i) {
            const auto low = Pixels(load<bytes>(from + 2 * i * kBytes));
            const auto high = Pixels(load<bytes>(from + (2 * i + N - 1) * kBytes));
            store(to + i * kBytes, Vec<uint8_t, bytes>(every_other(low, high)));
          });
        });
      });
    }
  }
  // Whole steps of a few pixels leave a short row no remainder to loop over.
  with_lanes<8>(count, [&](auto lanes) {
    each_row([&](uint8_t* to, const uint8_t* from) {
      for_each_vector<lanes>(count, [&](int64_t first) {
        for (int k = 0; k < lanes; ++k) {
          std::memcpy(to + (first + k) * kBytes, from + (first + k) * stride * kBytes, kBytes);
        }
      });
    });
  });
}

// Small planes go in groups, which are neighbors in the result too.
template <int kBytes>
void extract_planar(const ExtractPatches& job) {
  constexpr int64_t kBandBytes = 24 << 10, kGroupBytes = 48 << 10;
  const WindowAxis &rows = job.rows, &columns = job.columns;
  const int64_t image_row = columns.size * kBytes, output_row = columns.outputs * kBytes;
  const int64_t image_plane = rows.size * image_row, output_plane = rows.outputs * output_row;
  const std::vector<Range> inside_rows = outputs_inside(rows), inside = outputs_inside(columns);
  const int64_t band_rows = std::max<int64_t>(16, kBandBytes / std::max(image_row, output_row));
  // Of each plane, a row of taps reads only one row in every `stride`.
  const int64_t group = std::clamp<int64_t>(kGroupBytes / image_row / rows.outputs, 1, job.planes);
  const int64_t groups = ceil_div(job.planes, group);
  const int64_t cost = group * rows.taps * columns.taps * output_row;
  parallel_for(job.images * groups * rows.outputs, cost, [&](Range part) {
    for_each_band(part, rows.outputs, band_rows, [&](int64_t index, Range band) {
      const int64_t first = index % groups * group, plane = index / groups * job.planes + first;
      const Repeat planes{std::min(group, job.planes - first), output_plane, image_plane};
      uint8_t* target = static_cast<uint8_t*>(job.output) +
                        tap_plane(job, plane, 0, 0) * output_plane + band.begin * output_row;
      for (int64_t a = 0; a < rows.taps; ++a) {
        const Range oys =
            Range{inside_rows[a].begin - band.begin, inside_rows[a].end - band.begin}.clipped(
                band.size());
        for (int64_t b = 0; b < columns.taps; ++b) {
          uint8_t* tap = target + (a * columns.taps + b) * job.planes * output_plane;
          const Range oxs = inside[b];
          if (oys.size() < band.size() || oxs.size() < columns.outputs) {
            const int64_t together = band.size() == rows.outputs ? planes.count : 1;
            for (int64_t i = 0; i < planes.count; i += together) {
              std::memset(tap + i * output_plane, 0, together * band.size() * output_row);
            }
          }
          if (oys.size() == 0 || oxs.size() == 0) continue;
          const int64_t y = plane * rows.size + rows.position(band.begin + oys.begin, a);
          copy_strided<kBytes>(
              tap + oys.begin * output_row + oxs.begin * kBytes,
              static_cast<const uint8_t*>(job.input) + y * image_row +
                  columns.position(oxs.begin, b) * kBytes,
              planes, {oys.size(), output_row, oys.size() > 1 ? rows.stride * image_row : 0},
              oxs.size(), columns.stride);
        }
      }
    });
  });
}

}  // namespace

template <>
void run(const ExtractVolumePatches& job) {
  extract_packed(job, job.slices);
}

template <>
void run(const ExtractPatches& job) {
  if (!job.planar) return extract_packed(job, kOneSlice);
  const int64_t taps = job.rows.taps * job.columns.taps;
  if (job.columns.stride > 2 && job.columns.rate == 1 && job.columns.taps > 2 &&
      taps * job.columns.outputs <= kTransposedBytes) {
    if (job.element_bytes == 4) return extract_transposing<int32_t>(job);
    if (job.element_bytes == 2) return extract_transposing<int16_t>(job);
  }
  with_lanes<16>(job.element_bytes, [&](auto bytes) { extract_planar<bytes>(job); });
}

}  // namespace tfops::TFOPS_ISA
