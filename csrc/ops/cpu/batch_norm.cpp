// Batch normalization of the last axis, with a residual and an activation.
#include "ops/cpu/channels.h"

namespace tfops {
namespace {

ChannelJob shape_of(const Dense& input) {
  const int64_t channels = input.tensor.sizes().back();
  return {input.tensor.numel() / channels, channels};
}

std::tuple<Tensor, Tensor> channel_moments(const Tensor& given) {
  const Dense input(given);
  const ChannelJob shape = shape_of(input);
  const auto vector = [&] { return new_floats(given, std::array{shape.channels}); };
  const Tensor mean = vector(), variance = vector();
  run_on_cpu(Moments{shape, input.data, mean.mutable_data_ptr<float>(),
                     variance.mutable_data_ptr<float>()});
  return {mean, variance};
}

Tensor norm_layer(const Tensor& given, const MaybeTensor& given_residual, const MaybeTensor& gamma,
                  const MaybeTensor& beta, const MaybeTensor& mean, const MaybeTensor& variance,
                  double epsilon, int64_t activation, double slope, bool) {
  const Dense input(given);
  const MaybeDense residual(given_residual, given.sizes());
  const ChannelJob shape = shape_of(input);
  const Affine affine(shape.channels, {}, gamma, beta, mean, variance, epsilon);
  const Tensor output = new_floats(given, given.sizes());
  const Epilogue epilogue = affine.epilogue(residual.data, activation, slope);
  run_on_cpu(ApplyEpilogue{shape, input.data, epilogue, output.mutable_data_ptr<float>()});
  return output;
}

// `of_batch` says that the mean and the variance are the input's own, and so pass a gradient to it.
std::vector<Tensor> norm_layer_backward(const Tensor& given_grad, const MaybeTensor& given_kept,
                                        const Tensor& given, const MaybeTensor& gamma,
                                        const MaybeTensor& beta, const MaybeTensor& mean,
                                        const MaybeTensor& variance, double epsilon,
                                        int64_t activation, double slope, bool of_batch,
                                        int64_t wanted) {
  const Dense input(given), grad(given_grad, given.sizes());
  const MaybeDense kept(given_kept, given.sizes());
  const ChannelJob shape = shape_of(input);
  const Affine affine(shape.channels, {}, gamma, beta, mean, variance, epsilon);
  Gradients gradients(given, wanted);
  float* of_input = gradients.add(Gradients::kInput, given.sizes());
  float* of_residual = gradients.add(Gradients::kResidual, given.sizes());
  std::vector<double> of_shift(shape.channels), of_scale(shape.channels);
  const Epilogue epilogue = affine.epilogue(nullptr, activation, slope);
  EpilogueGradient job{
      shape,         grad.data,   epilogue,        kept.data,       input.data,
      affine.center, of_residual, of_shift.data(), of_scale.data(), of_batch ? nullptr : of_input};
  run_on_cpu(job);
  if (of_batch && of_input) {
    std::vector<float> offset(shape.channels + kSpareChannels), factor(offset.size());
    for (int64_t c = 0; c < shape.channels; ++c) {
      const double share = -affine.scale[c] / static_cast<double>(shape.pixels);
      offset[c] = static_cast<float>(share * of_shift[c]);
      factor[c] = static_cast<float>(share * of_scale[c] * affine.inverse[c] * affine.inverse[c]);
    }
    if (of_residual) job.grad = of_residual, job.kept = nullptr, job.epilogue.activation = {};
    job.of_preactivation = nullptr, job.of_shift = job.of_scale = nullptr;
    job.of_sums = of_input, job.offset = offset.data(), job.factor = factor.data();
    run_on_cpu(job);
  }
  affine.add_gradients(gradients, of_shift.data(), of_scale.data());
  return gradients.take();
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("channel_moments", TORCH_BOX(&channel_moments));
  m.impl("norm_layer", TORCH_BOX(&norm_layer));
  m.impl("norm_layer_backward", TORCH_BOX(&norm_layer_backward));
}

}  // namespace tfops
