// Simulated quantization, with one range or one for each position of the last axis.
#include "cpu/jobs.h"
#include "ops/backend.h"

namespace tfops {
namespace {

Tensor packed_floats(const Tensor& tensor) {
  check(tensor.is_cpu() && tensor.scalar_type() == ScalarType::Float && tensor.numel() > 0,
        "an argument must be float32 and not empty");
  return packed(tensor);
}

struct Operands {
  Tensor input, min, max, output;

  Operands(const Tensor& tensor, const Tensor& low, const Tensor& high)
      : input(packed_floats(tensor)),
        min(packed_floats(low)),
        max(packed_floats(high)),
        output(allocate(input, ScalarType::Float, input.sizes())) {
    check(min.numel() == max.numel() && input.numel() % min.numel() == 0,
          "the range does not match the input");
  }

  FakeQuantJob job(int64_t first, int64_t last) const {
    check(0 <= first && first < last, "there are no levels");
    return {input.const_data_ptr<float>(),
            min.const_data_ptr<float>(),
            max.const_data_ptr<float>(),
            output.mutable_data_ptr<float>(),
            input.numel(),
            min.numel(),
            static_cast<float>(first),
            static_cast<float>(last)};
  }
};

Tensor fake_quant(const Tensor& input, const Tensor& min, const Tensor& max, int64_t first,
                  int64_t last, bool divides) {
  const Operands operands(input, min, max);
  run_on_cpu(FakeQuant{operands.job(first, last), divides});
  return operands.output;
}

std::tuple<Tensor, Tensor, Tensor> fake_quant_backward(const Tensor& given_grad,
                                                       const Tensor& input, const Tensor& min,
                                                       const Tensor& max, int64_t first,
                                                       int64_t last, bool) {
  const Operands operands(input, min, max);
  const Tensor grad = packed_floats(given_grad);
  check(grad.numel() == input.numel(), "the gradient does not match the input");
  const Tensor of_min = allocate(min, ScalarType::Float, min.sizes());
  const Tensor of_max = allocate(max, ScalarType::Float, max.sizes());
  run_on_cpu(FakeQuantGradient{operands.job(first, last), grad.const_data_ptr<float>(),
                               of_min.mutable_data_ptr<float>(), of_max.mutable_data_ptr<float>()});
  return {operands.output, of_min, of_max};
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("fake_quant", TORCH_BOX(&fake_quant));
  m.impl("fake_quant_backward", TORCH_BOX(&fake_quant_backward));
}

}  // namespace tfops
