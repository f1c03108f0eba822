// The rearrangements. torch_tfops/ops/_blocks.py explains the arguments.
#include "cpu/jobs.h"
#include "ops/backend.h"

namespace tfops {
namespace {

int64_t elements_of(const Ints& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    check(within(size, 1, kMaxLength), "a size is out of range");
    count = checked_product(count, size);
  }
  return count;
}

// Takes into the runs whatever follows them in both tensors, and leaves at least one axis.
void lengthen_runs(BlockCopy& job) {
  for (;; job.axes.pop_back()) {
    BlockCopy::Axis& axis = job.axes.back();
    if (axis.blocks * axis.block != axis.size) return;
    if (axis.step_in_block == job.run_bytes) {
      job.run_bytes *= std::exchange(axis.block, 1);
      axis.size = axis.blocks;
    }
    // Longer ones gain nothing, and could leave threads too few lines to share.
    const bool is_long = job.run_bytes >= 4096;
    if (axis.block > 1 || axis.block_step != job.run_bytes || is_long || job.axes.size() == 1) {
      return;
    }
    job.run_bytes *= axis.size;
  }
}

template <bool kToBlocks>
Tensor copy_blocks(const Tensor& tensor, const Ints& sizes, const Ints& split, const Ints& pads,
                   const Ints& order, const Ints& shape) {
  const size_t rank = sizes.size();
  check(rank > 0 && split.size() == 2 * rank && pads.size() == rank && order.size() == 2 * rank,
        "the blocks' fields do not match");
  check(elements_of(split) == elements_of(shape) && elements_of(sizes) > 0 &&
            std::ranges::equal(tensor.sizes(), kToBlocks ? sizes : shape),
        "the tensor does not match its blocks");
  const auto bytes = static_cast<int64_t>(tensor.element_size());
  Ints steps(2 * rank);
  int64_t step = bytes;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    check(within(*dim, 0, 2 * rank - 1) && steps[*dim] == 0, "the order is no permutation");
    steps[*dim] = std::exchange(step, checked_product(step, split[*dim]));
  }
  BlockCopy job{nullptr, nullptr, {}, bytes, kToBlocks};
  for (size_t i = 0; i < rank; ++i) {
    const int64_t blocks = split[2 * i], block = split[2 * i + 1];
    check(within(pads[i], 0, blocks * block - sizes[i]), "the blocks do not cover the tensor");
    job.axes.push_back({sizes[i], block, pads[i], blocks, steps[2 * i], steps[2 * i + 1]});
  }
  lengthen_runs(job);
  const Tensor input = packed(tensor);
  const Tensor output = allocate(input, input.scalar_type(), kToBlocks ? shape : sizes);
  job.input = input.const_data_ptr(), job.output = output.mutable_data_ptr();
  run_on_cpu(job);
  return output;
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("to_blocks", TORCH_BOX(&copy_blocks<true>));
  m.impl("from_blocks", TORCH_BOX(&copy_blocks<false>));
}

}  // namespace tfops
