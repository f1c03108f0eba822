// The recurrent part of a GRU. Sequences are [steps, count, channels].
#include "ops/cpu/channels.h"

namespace tfops {
namespace {

// Gives every step's output, and what the gradient needs.
std::tuple<Tensor, Tensor> gru_steps(const Tensor& given, const Tensor& given_states,
                                     const Tensor& given_kernel, const MaybeTensor& given_bias) {
  const Dense inputs(given);
  check(given.dim() == 3 && given.size(2) % 3 == 0, "the inputs must have three gates");
  const int64_t steps = given.size(0), count = given.size(1), units = given.size(2) / 3;
  const Dense states(given_states, std::array{count, units});
  const Dense kernel(given_kernel, std::array{units, 3 * units});
  const MaybeDense bias(given_bias, std::array{3 * units});
  const Tensor outputs = new_floats(given, std::array{steps, count, units});
  const Tensor kept = new_floats(given, std::array{kGruPlanes, steps, count, units});
  run_on_cpu(Gru{{steps, count, units, kernel.data},
                 inputs.data,
                 states.data,
                 bias.data,
                 outputs.mutable_data_ptr<float>(),
                 kept.mutable_data_ptr<float>()});
  return {outputs, kept};
}

// Gives the gradients of the inputs, of the recurrent terms and of the first states.
std::tuple<Tensor, Tensor, Tensor> gru_steps_backward(const Tensor& given, const Tensor& given_kept,
                                                      const Tensor& turned_kernel) {
  const Dense grad(given);
  check(given.dim() == 3, "the gradient must have three dimensions");
  const int64_t steps = given.size(0), count = given.size(1), units = given.size(2);
  const Dense kept(given_kept, std::array{kGruPlanes, steps, count, units});
  const Dense kernel(turned_kernel, std::array{3 * units, units});
  const std::array gates{steps, count, 3 * units};
  const Tensor of_inputs = new_floats(given, gates), of_terms = new_floats(given, gates);
  const Tensor of_states = new_floats(given, std::array{count, units});
  run_on_cpu(GruGradient{{steps, count, units, kernel.data},
                         grad.data,
                         kept.data,
                         of_inputs.mutable_data_ptr<float>(),
                         of_terms.mutable_data_ptr<float>(),
                         of_states.mutable_data_ptr<float>()});
  return {of_inputs, of_terms, of_states};
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("gru_steps", TORCH_BOX(&gru_steps));
  m.impl("gru_steps_backward", TORCH_BOX(&gru_steps_backward));
}

}  // namespace tfops
