// The rearrangements: one pass along the lines of the padded tensor, which copies bytes.
#include "cpu/jobs.h"
#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

// Copies `count` runs of `bytes >= N`.
template <int N, class Bytes>
TFOPS_KERNEL void copy_runs(uint8_t* target, int64_t target_step, const uint8_t* source,
                            int64_t source_step, int64_t count, Bytes bytes) {
  for (int64_t run = 0; run < count; ++run) {
    uint8_t* to = target + run * target_step;
    const uint8_t* from = source + run * source_step;
    if constexpr (N == kVectorBytes) {
      copy_long(to, from, bytes);
    } else {
      for_each_vector<N>(bytes, [&](int64_t i) { store(to + i, load<N>(from + i)); });
    }
  }
}

void zero_runs(uint8_t* target, int64_t step, Range runs, int64_t bytes) {
  if (runs.size() <= 0 || bytes <= 0) return;
  if (step == bytes) return void(std::memset(target + runs.begin * step, 0, runs.size() * bytes));
  for (int64_t run = runs.begin; run < runs.end; ++run) std::memset(target + run * step, 0, bytes);
}

// Where a line starts in both tensors, in bytes.
struct Line {
  int64_t dense = 0, in_blocks = 0;
  bool is_padding = false;

  Line(const BlockCopy& job, int64_t index) {
    int64_t step = job.axes.back().size * job.run_bytes;
    for (auto axis = job.axes.rbegin() + 1; axis != job.axes.rend(); ++axis) {
      const int64_t padded = axis->blocks * axis->block, at = index % padded;
      is_padding |= !Range{0, axis->size}.contains(at - axis->pad);
      if (!is_padding) dense += (at - axis->pad) * step;
      in_blocks += at / axis->block * axis->block_step + at % axis->block * axis->step_in_block;
      index /= padded;
      step *= axis->size;
    }
  }
};

// Each position within a block in turn, since those lie evenly in both tensors.
template <int N, class Bytes>
void copy_line(const BlockCopy& job, const Line line, Bytes bytes) {
  const BlockCopy::Axis axis = job.axes.back();
  const auto* input = static_cast<const uint8_t*>(job.input);
  auto* output = static_cast<uint8_t*>(job.output);
  const WindowAxis window{axis.size, axis.blocks, axis.block, axis.block, 1, axis.pad};
  for (int64_t phase = 0; phase < axis.block; ++phase) {
    const Range held = line.is_padding ? Range{0, 0} : window.outputs_in(phase, {0, axis.size});
    const int64_t start = line.in_blocks + phase * axis.step_in_block;
    if (job.to_blocks && held.size() < axis.blocks) {
      zero_runs(output + start, axis.block_step, {0, held.begin}, bytes);
      if (held.end < axis.blocks) {
        zero_runs(output + start, axis.block_step, {held.end, axis.blocks}, bytes);
      }
    }
    if (held.size() == 0) continue;
    const int64_t dense = line.dense + window.position(held.begin, phase) * bytes;
    const int64_t blocked = start + held.begin * axis.block_step, step = axis.block * bytes;
    if (job.to_blocks) {
      copy_runs<N>(output + blocked, axis.block_step, input + dense, step, held.size(), bytes);
    } else {
      copy_runs<N>(output + dense, step, input + blocked, axis.block_step, held.size(), bytes);
    }
  }
}

}  // namespace

template <>
void run(const BlockCopy& job) {
  int64_t positions = 1;
  for (const BlockCopy::Axis& axis : job.axes) positions *= axis.blocks * axis.block;
  const int64_t length = job.axes.back().blocks * job.axes.back().block;
  parallel_for(positions / length, 2 * length * job.run_bytes, [&](Range part) {
    with_lanes<kVectorBytes>(job.run_bytes, [&](auto lanes) {
      specialize<lanes>(job.run_bytes, [&](auto bytes) {
        for (int64_t i = part.begin; i < part.end; ++i) copy_line<lanes>(job, {job, i}, bytes);
      });
    });
  });
}

}  // namespace tfops::TFOPS_ISA
