// The other resizes, average pooling and mirror padding: one linear map with different weights.
#include "ops/backend.h"
#include "ops/resample.h"

namespace tfops {
namespace {

// Parses an InterpolateAxis of torch_tfops/ops/_interpolate.py.
ResampleAxis interpolate_axis(const Ints& fields) {
  // Programs that were stored before the filters came have no `antialias`.
  check(within(fields.size(), 10, 11), "an interpolation axis has 11 fields");
  const int64_t size = fields[0], outputs = fields[1], method = fields[2];
  check(method >= 0, "unknown method");
  const bool align_corners = fields[3], half_pixel_centers = fields[4];
  const int64_t taps = fields[5], stride = fields[6], pad = fields[7];
  const bool mirrors = fields[8], symmetric = fields[9],
             antialias = fields.size() > 10 && fields[10];
  const int64_t shape = method - static_cast<int64_t>(Method::kFilter);  // Each has a number.
  check(within(size, 0, kMaxLength) && within(outputs, 0, kMaxLength) &&
            Filter::Shape{shape} <= Filter::Shape::kLanczos5 &&
            !(align_corners && half_pixel_centers),
        "an interpolation axis is out of range");
  Sampler sampler{{size, mirrors ? size : outputs, align_corners, half_pixel_centers},
                  shape < 0 ? Method{method} : Method::kFilter};
  if (shape >= 0) sampler.filter = Filter::between(size, outputs, Filter::Shape{shape}, antialias);
  if (sampler.method == Method::kAverage) {
    sampler.window = pool_axis({size, sampler.outputs, taps, stride, 1, pad});
  }
  check(!mirrors || sampler.method == Method::kNearest, "only an axis that copies can be mirrored");
  if (!mirrors) return ResampleAxis::resize_only(sampler);
  const int64_t longest = std::max<int64_t>(symmetric ? size : size - 1, 0);
  check(within(pad, 0, longest) && within(outputs - size - pad, 0, longest),
        "a pad is longer than the mirror");
  return {sampler, symmetric, pad, outputs - size - pad, 1, 1, -pad, outputs, {0, size}};
}

Tensor interpolate(const Tensor& tensor, const Ints& row_fields, const Ints& column_fields,
                   int64_t layout) {
  const ResampleAxis rows = interpolate_axis(row_fields), columns = interpolate_axis(column_fields);
  const Images input = Images::from(tensor, layout);
  input.check_size(rows.resize.size, columns.resize.size);
  Images output = input.make(rows.outputs, columns.outputs, input.channels);
  if (is_trivial(input, output)) return output.tensor;
  if (rows.resize.method == Method::kNearest && columns.resize.method == Method::kNearest) {
    launch(Pick{input.job(output, input.channels, rows, columns)}, output.tensor);
  } else {
    input.check_dtype<FloatTypes>();
    resample_into(output, input, rows, columns, false);
  }
  return output.tensor;
}

Tensor interpolate_adjoint(const Tensor& tensor, const Ints& row_fields, const Ints& column_fields,
                           int64_t layout) {
  const ResampleAxis rows = interpolate_axis(row_fields), columns = interpolate_axis(column_fields);
  const Images grad = Images::from(tensor, layout);
  grad.check_size(rows.outputs, columns.outputs);
  Images output = grad.make(rows.resize.size, columns.resize.size, grad.channels);
  if (!is_trivial(grad, output)) resample_into(output, grad, rows, columns, true);
  return output.tensor;
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("interpolate", TORCH_BOX(&interpolate));
  m.impl("interpolate_adjoint", TORCH_BOX(&interpolate_adjoint));
}

}  // namespace tfops
