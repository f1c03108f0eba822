// The CPU's own convolutions, alone or with a frozen norm, a residual and an activation.
#include "ops/cpu/channels.h"

namespace tfops {
namespace {

// As in torch_tfops/ops/_correlation.py.
enum class Method : int64_t { kTorch, kDirect, kTiled, kDepthwise };

constexpr WindowAxis kNoAxis{1, 1, 1, 1, 1, 0};
constexpr size_t kAxisFields = 6;
constexpr int64_t kPartFloats = 256 << 10, kLeastFilterUses = 32;

// The input is [..., *axes, depth] with up to three axes, and the filter [*taps, depth, out_depth].
class Convolution {
 public:
  const Dense filter;
  CorrelationJob job{nullptr, 1, 0, 0, kNoAxis, kNoAxis, kNoAxis};
  Ints out_sizes;

  Convolution(const Tensor& input, const Tensor& given_filter, const Ints& fields, int64_t method)
      : filter(given_filter), is_depthwise_(method == static_cast<int64_t>(Method::kDepthwise)) {
    const auto sizes = Dense::checked(input).sizes(), taps = given_filter.sizes();
    const size_t rank = fields.size() / kAxisFields;
    check(rank <= 3u - is_depthwise_ && fields.size() % kAxisFields == 0 && sizes.size() > rank &&
              taps.size() == rank + 2 && taps[rank] == sizes.back() &&
              (!is_depthwise_ || taps.back() == 1),
          "the filter does not fit the input");
    out_sizes.assign(sizes.begin(), sizes.end());
    job.depth = sizes.back();
    job.out_depth = out_sizes.back() = is_depthwise_ ? job.depth : taps.back();
    job.count = input.numel() / job.depth;
    WindowAxis* const axes[] = {&job.slices, &job.rows, &job.columns};
    for (size_t i = 0; i < rank; ++i) {
      const WindowAxis axis = window_axis(std::span(fields).subspan(i * kAxisFields, kAxisFields));
      int64_t& size = out_sizes[sizes.size() - 1 - rank + i];
      check(axis.size == size && axis.outputs > 0 && axis.taps == taps[i],
            "a window axis does not fit the tensors");
      check(axis.taps * axis.rate <= 1 << 10, "the filter spans too many pixels");
      job.count /= std::exchange(size, axis.outputs);
      is_pointwise_ &= axis.taps == 1 && axis.stride == 1 && axis.outputs == axis.size;
      *axes[3 - rank + i] = axis;
    }
    if (is_pointwise_) {
      const int64_t pixels = job.pixels();
      job.count = 1, job.slices = job.rows = kNoAxis, job.columns = {pixels, pixels, 1, 1, 1, 0};
    }
  }

  // Images, or the pixels of a pointwise convolution.
  int64_t items() const { return is_pointwise_ ? job.columns.size : job.count; }

  CorrelationJob with_items(int64_t count) const {
    CorrelationJob part = job;
    if (is_pointwise_) part.columns.size = part.columns.outputs = count;
    if (!is_pointwise_) part.count = count;
    return part;
  }

  // Tiles give way to direct sums if they meet NaN or infinity.
  template <class Job>
  void run(const Job& work, int64_t index) const {
    const auto method = static_cast<Method>(index);
    check(is_depthwise_ ? method == Method::kDepthwise
                        : method == Method::kDirect || method == Method::kTiled,
          "unknown method");
    if (is_depthwise_) return run_on_cpu(Depthwise<Job>{work});
    bool is_done = false;
    if (method == Method::kTiled) {
      check(job.slices.size * job.slices.taps * job.slices.outputs == 1, "tiles take images");
      for (const WindowAxis& axis : job.axes()) {
        check(axis.stride * axis.rate == 1, "tiles take strides and rates of 1");
      }
      run_on_cpu(Tiled<Job>{work, &is_done});
    }
    if (!is_done) run_on_cpu(work);
  }

 private:
  const bool is_depthwise_;
  bool is_pointwise_ = !is_depthwise_;
};

// The result is written to `room` if that is contiguous.
Tensor correlate(const Tensor& given, const Tensor& filter, const MaybeTensor& bias,
                 const MaybeTensor& room, const Ints& axes, int64_t method) {
  Convolution convolution(given, filter, axes, method);
  const Dense input(given);
  convolution.job.images = input.data;
  const Affine affine(convolution.job.out_depth, bias, {}, {}, {}, {}, 0);
  const Tensor output =
      room ? Dense(*room, convolution.out_sizes).tensor : new_floats(given, convolution.out_sizes);
  convolution.run(Correlate{convolution.job, convolution.filter.data, affine.epilogue(),
                            output.mutable_data_ptr<float>()},
                  method);
  return output;
}

// With `kKeeps`, it also gives the activation's argument.
template <bool kKeeps>
std::conditional_t<kKeeps, std::tuple<Tensor, Tensor>, Tensor> conv_layer(
    const Tensor& given, const MaybeTensor& given_residual, const Tensor& filter,
    const MaybeTensor& bias, const MaybeTensor& gamma, const MaybeTensor& beta,
    const MaybeTensor& mean, const MaybeTensor& variance, double epsilon, int64_t activation,
    double slope, const Ints& axes, int64_t method, int64_t, int64_t) {
  Convolution convolution(given, filter, axes, method);
  const Dense input(given);
  convolution.job.images = input.data;
  const MaybeDense residual(given_residual, convolution.out_sizes);
  const Affine affine(convolution.job.out_depth, bias, gamma, beta, mean, variance, epsilon);
  const Tensor output = new_floats(given, convolution.out_sizes);
  Correlate job{convolution.job, convolution.filter.data,
                affine.epilogue(residual.data, activation, slope),
                output.mutable_data_ptr<float>()};
  if constexpr (kKeeps) {
    const Tensor kept = new_floats(given, convolution.out_sizes);
    job.epilogue.preactivation = kept.mutable_data_ptr<float>();
    convolution.run(job, method);
    return {output, kept};
  } else {
    convolution.run(job, method);
    return output;
  }
}

// The scale rides on the filter, and its gradient follows from the filter's, so the sums before it
// are never needed. `given` is read only for those two gradients.
std::vector<Tensor> conv_layer_backward(const Tensor& given_grad, const MaybeTensor& given_kept,
                                        const Tensor& given, const Tensor& filter,
                                        const MaybeTensor& bias, const MaybeTensor& gamma,
                                        const MaybeTensor& mean, const MaybeTensor& variance,
                                        double epsilon, int64_t activation, double slope,
                                        const Ints& axes, int64_t input_method,
                                        int64_t filter_method, int64_t wanted) {
  Convolution convolution(given, filter, axes, input_method);
  const CorrelationJob& job = convolution.job;
  const Dense grad(given_grad, convolution.out_sizes);
  const MaybeDense kept(given_kept, convolution.out_sizes);
  check((activation != 0) == (kept.data != nullptr), "an activation's gradient needs its argument");
  const Affine affine(job.out_depth, bias, gamma, {}, mean, variance, epsilon);

  Gradients gradients(given, wanted);
  float* of_input = gradients.add(Gradients::kInput, given.sizes());
  float* of_residual = gradients.add(Gradients::kResidual, convolution.out_sizes);
  float* of_filter = gradients.add(Gradients::kFilter, filter.sizes());
  std::vector<Tensor> scratch;
  const auto room_for = [&](int64_t count) {
    return scratch.emplace_back(new_floats(given, std::array{count})).mutable_data_ptr<float>();
  };
  if (!of_filter && gradients.wants(Gradients::kGamma)) of_filter = room_for(filter.numel());
  const MaybeDense input(of_filter ? MaybeTensor(given) : std::nullopt, given.sizes());

  // The items are taken in parts, whose gradient stays in cache between its three uses.
  const int64_t items = convolution.items(), results = given_grad.numel() / items;
  const int64_t part_floats = std::max(kPartFloats, kLeastFilterUses * filter.numel());
  const int64_t at_once =
      ceil_div(items, std::clamp<int64_t>(items * results / part_floats, 1, items));
  float* const of_part = kept.data && !of_residual ? room_for(at_once * results) : nullptr;
  float* const filter_terms = of_filter && at_once < items ? room_for(filter.numel()) : nullptr;
  std::vector<double> of_shift(job.out_depth), of_scale(job.out_depth);
  for (int64_t first = 0; first < items; first += at_once) {
    CorrelationJob part = convolution.with_items(std::min(at_once, items - first));
    const int64_t at = first * results, input_at = first * (given.numel() / items);
    float* of_sums = of_residual ? of_residual + at : of_part;
    if (of_sums || wanted >> Gradients::kBias) {
      run_on_cpu(EpilogueGradient{{part.out_pixels(), job.out_depth},
                                  grad.data + at,
                                  affine.epilogue(nullptr, activation, slope),
                                  kept.data ? kept.data + at : nullptr,
                                  nullptr,
                                  nullptr,
                                  of_sums,
                                  of_shift.data()});
    }
    const float* source = of_sums ? of_sums : grad.data + at;
    if (of_filter) {
      part.images = input.data + input_at;
      convolution.run(FilterGradient{part, source, first ? filter_terms : of_filter},
                      filter_method);
      for (int64_t i = 0, count = first ? filter.numel() : 0; i < count; ++i) {
        of_filter[i] += filter_terms[i];
      }
    }
    if (of_input) {
      const float* weights = convolution.filter.data;
      convolution.run(InputGradient{part, source, weights, affine.scale, of_input + input_at},
                      input_method);
    }
  }
  if (of_filter && (gamma || variance)) {
    run_on_cpu(EpilogueGradient{{filter.numel() / job.out_depth, job.out_depth},
                                of_filter,
                                affine.epilogue(),
                                nullptr,
                                convolution.filter.data,
                                nullptr,
                                nullptr,
                                nullptr,
                                of_scale.data(),
                                of_filter});
    for (int64_t c = 0; c < job.out_depth; ++c) of_scale[c] -= affine.center[c] * of_shift[c];
  }
  affine.add_gradients(gradients, of_shift.data(), of_scale.data());
  return gradients.take();
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("correlate", TORCH_BOX(&correlate));
  m.impl("conv_layer", TORCH_BOX(&conv_layer<false>));
  m.impl("conv_layer_keeping", TORCH_BOX(&conv_layer<true>));
  m.impl("conv_layer_backward", TORCH_BOX(&conv_layer_backward));
}

}  // namespace tfops
