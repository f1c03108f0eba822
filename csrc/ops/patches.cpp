#include "ops/backend.h"

namespace tfops {
namespace {

Tensor extract_patches(const Tensor& tensor, const Ints& row_fields, const Ints& column_fields,
                       int64_t layout) {
  const WindowAxis rows = window_axis(row_fields), columns = window_axis(column_fields);
  const Images input = Images::from(tensor, layout);
  input.check_size(rows.size, columns.size);
  const int64_t depth = checked_product(rows.taps * columns.taps, input.channels);
  Images output = input.make(rows.outputs, columns.outputs, depth);
  if (!is_trivial(input, output)) {
    launch(ExtractPatches{{input.job(output, input.channels, rows, columns), input.planar()}},
           output.tensor);
  }
  return output.tensor;
}

Tensor sum_patches(const Tensor& tensor, const Ints& row_fields, const Ints& column_fields,
                   int64_t layout) {
  const WindowAxis rows = window_axis(row_fields), columns = window_axis(column_fields);
  const Images patches = Images::from(tensor, layout);
  patches.check_size(rows.outputs, columns.outputs);
  const int64_t taps = rows.taps * columns.taps;
  check(patches.channels % taps == 0, "the patches' depth is not a multiple of the window");
  Images output = patches.make(rows.size, columns.size, patches.channels / taps);
  if (!is_trivial(patches, output)) {
    SumPatches job{{patches.job(output, output.channels, rows, columns), patches.planar()}};
    split_complex(job);

    launch(job, output.tensor);
  }
  return output.tensor;
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("extract_patches", TORCH_BOX(&extract_patches));
  m.impl("sum_patches", TORCH_BOX(&sum_patches));
}

}  // namespace tfops
