// Resampling in which each output is a copy of one pixel. Items are at [plane, y, x, unit].
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

template <class Unit, class Index>
struct PickPixel {
  const Unit* input;
  ResampleAxis rows, columns;
  Index depth;

  TFOPS_SHARED Unit operator()(const Index (&at)[4], Index) const {
    const Index y = at[0] * Index(rows.resize.size) + Index(rows.only_source(at[1]));
    return input[(y * Index(columns.resize.size) + Index(columns.only_source(at[2]))) * depth +
                 at[3]];
  }
};

template <class Unit>
void pick(const Pick& job, const Context& context) {
  const ResampleAxis &rows = job.rows, &columns = job.columns;
  const int64_t depth = job.channels * job.element_bytes / sizeof(Unit);
  const int64_t pixels =
      std::max(rows.resize.size * columns.resize.size, rows.outputs * columns.outputs);
  with_index({job.all_planes() * pixels * depth}, [&]<class Index>() {
    write_tensor<Index, kCopyBytes>(
        context, packs<Unit>(job.output), {job.all_planes(), rows.outputs, columns.outputs, depth},
        PickPixel<Unit, Index>{packs<const Unit>(job.input), rows, columns, Index(depth)});
  });
}

}  // namespace

template <>
void run(const Pick& job, const Context& context) {
  with_unit(job.channels * job.element_bytes, job.input,
            [&]<class Unit>() { pick<Unit>(job, context); });
}

}  // namespace tfops::cuda
