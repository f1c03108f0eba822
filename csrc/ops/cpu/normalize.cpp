// Local response normalization.
#include "cpu/jobs.h"
#include "ops/backend.h"

namespace tfops {
namespace {

Tensor run(const Tensor& tensor, const Tensor* grad_tensor, int64_t radius, double bias,
           double alpha, double beta, int64_t layout) {
  const Images input = Images::from(tensor, layout);
  input.check_dtype<Types<float>>();
  check(radius >= 0, "the radius is negative");
  std::optional<Images> grad;
  if (grad_tensor) {
    check(grad_tensor->is_cpu() && std::ranges::equal(grad_tensor->sizes(), tensor.sizes()),
          "the gradient does not match the images");
    grad.emplace(Images::from(*grad_tensor, layout)).check_dtype<Types<float>>();
  }
  const Images output = input.make(input.height, input.width, input.channels);
  if (output.empty()) return output.tensor;
  run_on_cpu(Normalize{
      input.tensor.const_data_ptr<float>(), grad ? grad->tensor.const_data_ptr<float>() : nullptr,
      output.tensor.mutable_data_ptr<float>(), input.count, input.height * input.width,
      input.channels, std::min(radius, input.channels - 1), input.planar(),
      static_cast<float>(bias), static_cast<float>(alpha), static_cast<float>(beta)});
  return output.tensor;
}

Tensor normalize(const Tensor& input, int64_t radius, double bias, double alpha, double beta,
                 int64_t layout) {
  return run(input, nullptr, radius, bias, alpha, beta, layout);
}

Tensor normalize_backward(const Tensor& grad, const Tensor& input, int64_t radius, double bias,
                          double alpha, double beta, int64_t layout) {
  check(input.is_cpu(), "tensors are on different devices");
  return run(input, &grad, radius, bias, alpha, beta, layout);
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("normalize", TORCH_BOX(&normalize));
  m.impl("normalize_backward", TORCH_BOX(&normalize_backward));
}

}  // namespace tfops
