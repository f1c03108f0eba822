// Resampling in which each output is a copy of one pixel. Tiles are at [y, x, pack].
#include "cuda/tiles.h"

namespace tfops::cuda {
namespace {

template <class Unit, class Tile>
struct PickPixel {
  using Index = typename Tile::Index;

  Planes<Unit, Tile> input;
  ResampleAxis rows, columns;
  Index depth;

  TFOPS_SHARED auto operator()(const Tile& tile, const Index (&at)[3], Index) const {
    const auto y = Index(rows.only_source(at[0])), x = Index(columns.only_source(at[1]));
    return input.load(tile, (y * Index(columns.resize.size) + x) * depth + at[2]);
  }
};

template <class Unit>
void pick(const Pick& job, const Context& context) {
  const ResampleAxis &rows = job.rows, &columns = job.columns;
  const int64_t pixels = rows.resize.size * columns.resize.size;
  const Extent extent{job.all_planes(), std::max(pixels, rows.outputs * columns.outputs),
                      job.channels * job.element_bytes / int64_t{sizeof(Unit)}};
  with_tile<Unit>(extent, {job.input}, [&]<class Tile>() {
    const int64_t depth = extent.channels / Tile::kChannels;
    write_tiles<Unit, Tile>(
        context, job.output, job.all_planes(), {rows.outputs, columns.outputs, depth},
        PickPixel<Unit, Tile>{
            {job.input, pixels * depth}, rows, columns, typename Tile::Index(depth)});
  });
}

}  // namespace

template <>
void run(const Pick& job, const Context& context) {
  with_unit<uint32_t>(job.channels * job.element_bytes, job.input,
                      [&]<class Unit>() { pick<Unit>(job, context); });
}

}  // namespace tfops::cuda
