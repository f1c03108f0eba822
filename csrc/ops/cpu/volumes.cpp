// Pooling and patches along three axes. Tensors are [volumes, slices, rows, columns, channels].
#include "cpu/jobs.h"
#include "ops/backend.h"

namespace tfops {
namespace {

using Axes = std::array<WindowAxis, 3>;
using Reduction = VolumePool::Reduction;

Ints shape_of(const Tensor& like, const Axes& axes, int64_t WindowAxis::* length) {
  check(like.dim() == 5, "volumes must have 5 dimensions");
  return {like.size(0), axes[0].*length, axes[1].*length, axes[2].*length, like.size(4)};
}

Tensor packed_volumes(const Tensor& tensor, const Axes& axes, int64_t WindowAxis::* length) {
  check(std::ranges::equal(tensor.sizes(), shape_of(tensor, axes, length)),
        "the volumes have the wrong shape");
  check(tensor.numel() > 0, "the volumes are empty");
  return packed(tensor);
}

struct Pooling {
  Axes axes;
  bool adjoint;
  Tensor input;

  Pooling(const Tensor& tensor, const Ints& slices, const Ints& rows, const Ints& columns,
          bool adjoint = false)
      : axes{pool_axis(slices), pool_axis(rows), pool_axis(columns)},
        adjoint(adjoint),
        input(packed_volumes(tensor, axes, adjoint ? &WindowAxis::outputs : &WindowAxis::size)) {
    check(Types<float, double>::contain(input.scalar_type()), "unsupported dtype");
  }

  bool is_narrow_signal() const {
    const auto is_idle = [](const WindowAxis& axis) { return axis.size == 1 && axis.outputs == 1; };
    return is_idle(axes[0]) && is_idle(axes[1]) && input.size(4) <= SignalMeans::kMostChannels &&
           axes[2].taps <= SignalMeans::kMostTaps;
  }

  Tensor result(ScalarType dtype) const {
    return allocate(input, dtype,
                    shape_of(input, axes, adjoint ? &WindowAxis::size : &WindowAxis::outputs));
  }

  Tensor run(Reduction reduction, const void* winners) const {
    const Tensor output = result(input.scalar_type());
    if (output.numel() == 0) return output;
    const VolumePool job{input.scalar_type(),
                         input.const_data_ptr(),
                         output.mutable_data_ptr(),
                         static_cast<uint8_t*>(const_cast<void*>(winners)),
                         input.size(0),
                         input.size(4),
                         axes,
                         reduction,
                         adjoint};
    if (reduction == Reduction::kMean && is_narrow_signal()) {
      run_on_cpu(SignalMeans{job});
    } else {
      check(checked_product(axes[0].taps * axes[1].taps, axes[2].taps) <= kMaxByteTaps,
            "the window is too large");
      run_on_cpu(job);
    }
    return output;
  }
};

Tensor volume_max(const Tensor& input, const Ints& slices, const Ints& rows, const Ints& columns) {
  return Pooling(input, slices, rows, columns).run(Reduction::kMax, nullptr);
}

std::tuple<Tensor, Tensor> volume_max_with_winners(const Tensor& input, const Ints& slices,
                                                   const Ints& rows, const Ints& columns) {
  const Pooling pooling(input, slices, rows, columns);
  const Tensor winners = pooling.result(ScalarType::Byte);
  return {pooling.run(Reduction::kMax, winners.mutable_data_ptr()), winners};
}

// Each window's winning tap, or without winners its mean.
template <bool kAdjoint>
Tensor volume_sum(const Tensor& input, const std::optional<Tensor>& winners, const Ints& slices,
                  const Ints& rows, const Ints& columns) {
  const Pooling pooling(input, slices, rows, columns, kAdjoint);
  if (!winners) return pooling.run(Reduction::kMean, nullptr);
  const Ints n = shape_of(input, pooling.axes, &WindowAxis::outputs);
  const Tensor taps =
      packed_argument(*winners, input, ScalarType::Byte, {n[0], n[1], n[2], n[3], n[4]});
  return pooling.run(Reduction::kWinner, taps.const_data_ptr());
}

Tensor extract_volume_patches(const Tensor& tensor, const Ints& slices, const Ints& rows,
                              const Ints& columns) {
  const Axes axes{window_axis(slices), window_axis(rows), window_axis(columns)};
  const Tensor input = packed_volumes(tensor, axes, &WindowAxis::size);
  Ints shape = shape_of(input, axes, &WindowAxis::outputs);
  for (const WindowAxis& axis : axes) {
    check(axis.rate == 1, "volume patches have no rate");
    shape[4] = checked_product(shape[4], axis.taps);
  }
  const Tensor output = allocate(input, input.scalar_type(), shape);
  if (output.numel() == 0) return output;
  const ImageJob<WindowAxis> job{input.scalar_type(),
                                 static_cast<int64_t>(input.element_size()),
                                 input.const_data_ptr(),
                                 output.mutable_data_ptr(),
                                 input.size(0),
                                 1,
                                 input.size(4),
                                 axes[1],
                                 axes[2]};
  run_on_cpu(ExtractVolumePatches{{{job, false}}, axes[0]});
  return output;
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("volume_max", TORCH_BOX(&volume_max));
  m.impl("volume_max_with_winners", TORCH_BOX(&volume_max_with_winners));
  m.impl("volume_sum", TORCH_BOX(&volume_sum<false>));
  m.impl("volume_sum_adjoint", TORCH_BOX(&volume_sum<true>));
  m.impl("extract_volume_patches", TORCH_BOX(&extract_volume_patches));
}

}  // namespace tfops
