#include "ops/backend.h"

namespace tfops {
namespace {

struct Pooling {
  Images input;
  WindowAxis rows, columns;

  Pooling(const Tensor& tensor, const Ints& row_fields, const Ints& column_fields, int64_t layout)
      : input(Images::from(tensor, layout)),
        rows(pool_axis(row_fields)),
        columns(pool_axis(column_fields)) {}

  ScalarType winner_type() const {
    return has_byte_winners(rows, columns) ? ScalarType::Byte : ScalarType::Long;
  }

  Images pooled(std::optional<ScalarType> dtype = {}) const {
    input.check_size(rows.size, columns.size);
    return input.make(rows.outputs, columns.outputs, input.channels, dtype);
  }

  Images read_winners(const Tensor& tensor) const {
    check(tensor.device() == input.tensor.device(), "tensors are on different devices");
    const Images winners = Images::from(tensor, static_cast<int64_t>(input.layout));
    check(tensor.scalar_type() == winner_type() && winners.count == input.count &&
              winners.channels == input.channels,
          "the winners do not match the images");
    winners.check_size(rows.outputs, columns.outputs);
    return winners;
  }

  template <class Job>
  Tensor run(Images output, const void* winners) const {
    if (!is_trivial(input, output)) {
      launch(Job{{input.job(output, input.channels, rows, columns), const_cast<void*>(winners)}},
             output.tensor);
    }
    return output.tensor;
  }
};

Tensor max_pool(const Tensor& input, const Ints& rows, const Ints& columns, int64_t layout) {
  const Pooling pooling(input, rows, columns, layout);
  pooling.input.check_dtype<PoolTypes>();
  return pooling.run<MaxPool>(pooling.pooled(), nullptr);
}

std::tuple<Tensor, Tensor> max_pool_with_winners(const Tensor& input, const Ints& rows,
                                                 const Ints& columns, int64_t layout) {
  const Pooling pooling(input, rows, columns, layout);
  pooling.input.check_dtype<FloatTypes>();
  const Tensor winners = pooling.pooled(pooling.winner_type()).tensor;
  return {pooling.run<MaxPool>(pooling.pooled(), winners.mutable_data_ptr()), winners};
}

std::tuple<Tensor, Tensor, Tensor> max_pool_with_argmax(const Tensor& input, const Ints& rows,
                                                        const Ints& columns, int64_t layout) {
  const Pooling pooling(input, rows, columns, layout);
  const auto [values, winners] = max_pool_with_winners(pooling.input.tensor, rows, columns, layout);
  const Images output = Images::from(values, layout), argmax = pooling.pooled(ScalarType::Long);
  if (!output.empty()) {
    const auto job = pooling.input.job(output, output.channels, pooling.rows, pooling.columns);
    launch(
        LocateWinners{{job, winners.mutable_data_ptr()}, argmax.tensor.mutable_data_ptr<int64_t>()},
        values);
  }
  return {values, winners, argmax.tensor};
}

Tensor gather_winners(const Tensor& input, const Tensor& winners, const Ints& rows,
                      const Ints& columns, int64_t layout) {
  const Pooling pooling(input, rows, columns, layout);
  pooling.input.check_dtype<FloatTypes>();
  const Images taps = pooling.read_winners(winners);
  return pooling.run<GatherWinners>(pooling.pooled(), taps.tensor.const_data_ptr());
}

Tensor scatter_winners(const Tensor& grad, const Tensor& winners, const Ints& rows,
                       const Ints& columns, int64_t layout) {
  const Pooling pooling(grad, rows, columns, layout);
  const Images& pooled = pooling.input;
  pooled.check_dtype<FloatTypes>();
  pooled.check_size(pooling.rows.outputs, pooling.columns.outputs);
  const Images taps = pooling.read_winners(winners);
  return pooling.run<ScatterWinners>(
      pooled.make(pooling.rows.size, pooling.columns.size, pooled.channels),
      taps.tensor.const_data_ptr());
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("max_pool", TORCH_BOX(&max_pool));
  m.impl("max_pool_with_winners", TORCH_BOX(&max_pool_with_winners));
  m.impl("max_pool_with_argmax", TORCH_BOX(&max_pool_with_argmax));
  m.impl("gather_winners", TORCH_BOX(&gather_winners));
  m.impl("scatter_winners", TORCH_BOX(&scatter_winners));
}

}  // namespace tfops
