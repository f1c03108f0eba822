// Resampling in which each output is a copy of one pixel: nearest neighbors and mirror padding.
#include <span>
#include <vector>

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

// What makes up an output row: pixels picked one by one, around a part of the input row kept whole.
struct RowRecipe {
  std::vector<int64_t> left, right;  // Offsets in bytes.
  int64_t kept_bytes;
};

// A pixel has at least N bytes.
template <int N, class Bytes>
TFOPS_KERNEL void pick_rows(const Pick& job, const RowRecipe& recipe, Bytes pixel,
                            const int64_t* sources, Range part) {
  const int64_t input_row = job.columns.resize.size * pixel,
                output_row = job.columns.outputs * pixel;
  const std::span<const int64_t> left = recipe.left, right = recipe.right;
  const int64_t kept_bytes = recipe.kept_bytes;
  uint8_t* target = static_cast<uint8_t*>(job.output) + part.begin * output_row;
  for_each_band(part, job.rows.outputs, job.rows.outputs, [&](int64_t plane, Range band) {
    const uint8_t* input =
        static_cast<const uint8_t*>(job.input) + plane * job.rows.resize.size * input_row;
    for (int64_t y = band.begin; y < band.end; ++y) {
      const uint8_t* row = input + sources[y] * input_row;
      const auto append = [&](const uint8_t* bytes, int64_t count) {
        count < kVectorBytes ? void(std::copy_n(bytes, count, target))
                             : copy_long(target, bytes, count);
        target += count;
      };
      const auto pick = [&](std::span<const int64_t> offsets) {
        for (const int64_t offset : offsets) {
          if constexpr (N == kVectorBytes) {
            copy_long(target, row + offset, pixel);
          } else {
            for_each_vector<N>(pixel,
                               [&](int64_t i) { store(target + i, load<N>(row + offset + i)); });
          }
          target += pixel;
        }
      };
      if (y > band.begin && sources[y] == sources[y - 1]) {
        append(target - output_row, output_row);
      } else {
        pick(left);
        append(row, kept_bytes);
        pick(right);
      }
    }
  });
}

}  // namespace

template <>
void run(const Pick& job) {
  const ResampleAxis &rows = job.rows, &columns = job.columns;
  const int64_t pixel = job.channels * job.element_bytes;
  // Without a resize, the whole input row lies between the two mirrors.
  const Range kept = columns.resize.is_identity()
                         ? Range{columns.before, columns.outputs - columns.after}
                         : Range{0, 0};
  const auto sources = [](const ResampleAxis& axis, Range outputs, int64_t step) {
    std::vector<int64_t> found(outputs.size());
    for (int64_t i = 0; i < outputs.size(); ++i)
      found[i] = axis.only_source(outputs.begin + i) * step;
    return found;
  };
  const RowRecipe recipe{sources(columns, {0, kept.begin}, pixel),
                         sources(columns, {kept.end, columns.outputs}, pixel), kept.size() * pixel};
  const std::vector<int64_t> source_rows = sources(rows, {0, rows.outputs}, 1);
  parallel_for(job.all_planes() * rows.outputs, 2 * columns.outputs * pixel, [&](Range part) {
    with_lanes<kVectorBytes>(pixel, [&](auto lanes) {
      specialize<lanes>(pixel, [&](auto bytes) {
        pick_rows<lanes>(job, recipe, bytes, source_rows.data(), part);
      });
    });
  });
}

}  // namespace tfops::TFOPS_ISA
