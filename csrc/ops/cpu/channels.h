// What the ops of convolution and normalization layers share.
#pragma once

#include <cmath>

#include "cpu/arena.h"
#include "cpu/layer_jobs.h"
#include "ops/backend.h"

namespace tfops {

using MaybeTensor = std::optional<Tensor>;

// Like `allocate`, but a large one is from the arena, and so its storage cannot be resized.
inline Tensor new_floats(const Tensor& like, std::span<const int64_t> sizes) {
  Ints strides(sizes.size());
  fill_contiguous_strides(sizes, strides.data());
  const int64_t bytes = checked_product(checked_product(sizes[0], strides[0]), sizeof(float));
  void* data = arena::take(bytes);
  if (!data) return allocate(like, ScalarType::Float, sizes);
  const auto give_back = [](void* block, void* size) {
    arena::give_back(block, reinterpret_cast<intptr_t>(size));
  };
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(torch_from_blob(data, sizes.size(), sizes.data(), strides.data(), 0,
                                         aoti_torch_dtype_float32(), aoti_torch_device_type_cpu(),
                                         -1, &handle, aoti_torch_layout_strided(), nullptr, 0,
                                         give_back, reinterpret_cast<void*>(bytes)));
  return Tensor(handle);
}

// A float32 tensor on the CPU that is dense and not empty.
struct Dense {
  Tensor tensor;
  const float* data;

  explicit Dense(const Tensor& given)
      : tensor(packed(checked(given))), data(tensor.const_data_ptr<float>()) {}

  Dense(const Tensor& given, std::span<const int64_t> sizes) : Dense(given) {
    check(std::ranges::equal(given.sizes(), sizes), "an argument has the wrong shape");
  }

  static const Tensor& checked(const Tensor& given) {
    check(given.is_cpu() && given.scalar_type() == ScalarType::Float && given.dim() > 0 &&
              given.numel() > 0,
          "tensors must be float32, on the CPU, and not empty");
    return given;
  }
};

// The same, or nothing, and then its data is null.
struct MaybeDense {
  std::optional<Dense> dense;
  const float* data = nullptr;

  MaybeDense(const MaybeTensor& given, std::span<const int64_t> sizes) {
    if (given) data = dense.emplace(*given, sizes).data;
  }
};

// The gradients that a backward op is asked for, as bits. It gives them in this order.
class Gradients {
 public:
  enum Kind { kInput, kResidual, kFilter, kBias, kGamma, kBeta };

  Gradients(const Tensor& like, int64_t wanted) : like_(like), wanted_(wanted) {}

  bool wants(Kind kind) const { return wanted_ >> kind & 1; }

  // Null if it is not wanted.
  float* add(Kind kind, std::span<const int64_t> sizes) {
    if (!wants(kind)) return nullptr;
    return results_.emplace_back(new_floats(like_, sizes)).mutable_data_ptr<float>();
  }

  std::vector<Tensor> take() { return std::move(results_); }

 private:
  const Tensor& like_;
  int64_t wanted_;
  std::vector<Tensor> results_;
};

// `(sum + bias - mean) / sqrt(variance + epsilon) * gamma + beta` as an epilogue.
class Affine {
 public:
  Affine(int64_t channels, const MaybeTensor& given_bias, const MaybeTensor& gamma,
         const MaybeTensor& beta, const MaybeTensor& mean, const MaybeTensor& variance,
         double epsilon)
      : channels_(channels), pitch_(channels + kSpareChannels), values_(5 * pitch_) {
    const auto apply = [&](float* values, const MaybeTensor& given, auto function) {
      const MaybeDense vector(given, std::array{channels});
      if (!vector.data) return;
      for (int64_t c = 0; c < channels; ++c) values[c] = function(values[c], vector.data[c]);
    };
    std::fill_n(inverse, channels, 1);
    apply(inverse, variance, [least = static_cast<float>(epsilon)](float, float v) {
      return 1 / std::sqrt(v + least);
    });
    std::copy_n(inverse, channels, scale);
    apply(scale, gamma, std::multiplies());
    apply(center, mean, std::plus());
    for (int64_t c = 0; mean && c < channels; ++c) shift[c] = -center[c] * scale[c];
    apply(shift, beta, std::plus());
    apply(bias, given_bias, std::plus());
    for (int64_t c = 0; c < channels; ++c) center[c] -= bias[c];
  }

  Affine(const Affine&) = delete;

  Epilogue epilogue(const float* residual = nullptr, int64_t activation = 0,
                    double slope = 0) const {
    check(within(activation, 0, static_cast<int64_t>(Activation::kHardSwish)),
          "unknown activation");
    return {bias,
            scale,
            shift,
            residual,
            static_cast<Activation>(activation),
            static_cast<float>(slope)};
  }

  // `of_scale` are the totals of the gradient times `sum - center`.
  void add_gradients(Gradients& gradients, const double* of_shift, const double* of_scale) const {
    const auto add = [&](Gradients::Kind kind, auto value) {
      float* target = gradients.add(kind, std::array{channels_});
      for (int64_t c = 0; target && c < channels_; ++c) target[c] = static_cast<float>(value(c));
    };
    add(Gradients::kBias, [&](int64_t c) { return of_shift[c] * scale[c]; });
    add(Gradients::kGamma, [&](int64_t c) { return of_scale[c] * inverse[c]; });
    add(Gradients::kBeta, [&](int64_t c) { return of_shift[c]; });
  }

 private:
  const int64_t channels_, pitch_;
  std::vector<float> values_;

 public:
  float *const bias = values_.data(), *const scale = bias + pitch_, *const shift = scale + pitch_;
  // It is also `(sum - center) * inverse * gamma + beta`.
  float *const inverse = shift + pitch_, *const center = inverse + pitch_;
};

}  // namespace tfops
