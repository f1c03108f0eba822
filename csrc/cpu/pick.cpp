// Resampling in which each output is a copy of one pixel: nearest neighbors and mirror padding.
#include <vector>

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

// Copies the pixels that start at each of `offsets`.
TFOPS_KERNEL void pick_pixels(uint8_t* target, const uint8_t* row,
                              const std::vector<int64_t>& offsets, int64_t bytes) {
  with_lanes<kVectorBytes>(bytes, [&](auto lanes) {
    specialize<lanes>(bytes, [&](auto pixel) {
#pragma GCC unroll 4
      for (const int64_t offset : offsets) {
        for_each_vector<lanes>(
            pixel, [&](int64_t i) { store(target + i, load<lanes>(row + offset + i)); });
        target += pixel;
      }
    });
  });
}

}  // namespace

template <>
void run(const Pick& job) {
  const ResampleAxis &rows = job.rows, &columns = job.columns;
  const int64_t pixel = job.channels * job.element_bytes;
  const int64_t input_row = columns.resize.size * pixel, output_row = columns.outputs * pixel;
  // Without a resize, the whole input row lies between the two mirrors.
  const Range kept = columns.resize.is_identity()
                         ? Range{columns.before, columns.outputs - columns.after}
                         : Range{0, 0};
  std::vector<int64_t> left(kept.begin), right(columns.outputs - kept.end);
  for (int64_t x = 0; x < kept.begin; ++x) left[x] = columns.only_source(x) * pixel;
  for (int64_t x = kept.end; x < columns.outputs; ++x)
    right[x - kept.end] = columns.only_source(x) * pixel;

  parallel_for(job.all_planes() * rows.outputs, 2 * output_row, [&](Range part) {
    for_each_band(part, rows.outputs, rows.outputs, [&](int64_t plane, Range band) {
      uint8_t* target =
          static_cast<uint8_t*>(job.output) + (plane * rows.outputs + band.begin) * output_row;
      for (int64_t y = band.begin, previous = -1; y < band.end; ++y, target += output_row) {
        const int64_t source = rows.only_source(y);
        if (std::exchange(previous, source) == source) {
          std::memcpy(target, target - output_row, output_row);
          continue;
        }
        const uint8_t* row = static_cast<const uint8_t*>(job.input) +
                             (plane * rows.resize.size + source) * input_row;
        pick_pixels(target, row, left, pixel);
        std::memcpy(target + kept.begin * pixel, row, kept.size() * pixel);
        pick_pixels(target + kept.end * pixel, row, right, pixel);
      }
    });
  });
}

}  // namespace tfops::TFOPS_ISA
