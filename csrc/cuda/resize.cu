// Bilinear resize, bit for bit TensorFlow's. Tiles are at [y, x, pack].
#include "cuda/tiles.h"

namespace tfops::cuda {
namespace {

template <class T, class Tile>
struct Bilinear {
  using Index = typename Tile::Index;
  // uint8 is blended in 16 bits, which a GPU keeps in a word anyway.
  using Value = std::conditional_t<sizeof(T) == 1, int32_t, typename Blend<T>::Value>;

  Planes<T, Tile> input;
  ResizeAxis rows, columns;
  Index depth;

  TFOPS_SHARED auto operator()(const Tile& tile, const Index (&at)[3], Index) const {
    const Neighbors y = rows.neighbors(at[0]), x = columns.neighbors(at[1]);
    const auto pixel = [&](int64_t row, int64_t column) {
      return input.load(tile, (Index(row) * Index(columns.size) + Index(column)) * depth + at[2]);
    };
    const auto a = pixel(y.low, x.low), b = pixel(y.low, x.high);
    const auto c = pixel(y.high, x.low), d = pixel(y.high, x.high);
    const Value across = Blend<T>::weight(x.fraction), down = Blend<T>::weight(y.fraction);
    const auto value = [](T v) { return static_cast<Value>(static_cast<BlendInput<T>>(v)); };
    Pack<T, Tile::kLanes> result;
    TFOPS_UNROLL
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      const Value top = Blend<T>::across(value(a[lane]), value(b[lane]), across);
      const Value bottom = Blend<T>::across(value(c[lane]), value(d[lane]), across);
      result[lane] = static_cast<T>(Blend<T>::down(top, bottom, down));
    }
    return result;
  }
};

}  // namespace

template <>
void run(const Resize& job, const Context& context) {
  const ResizeAxis &rows = job.rows, &columns = job.columns;
  const int64_t pixels = rows.size * columns.size;
  const Extent extent{job.all_planes(), std::max(pixels, rows.outputs * columns.outputs),
                      job.channels};
  ResizeTypes::dispatch(job.dtype, [&]<class T>() {
    with_tile<T>(extent, {job.input}, [&]<class Tile>() {
      const int64_t depth = job.channels / Tile::kChannels;
      write_tiles<T, Tile>(
          context, job.output, job.all_planes(), {rows.outputs, columns.outputs, depth},
          Bilinear<T, Tile>{
              {job.input, pixels * depth}, rows, columns, typename Tile::Index(depth)});
    });
  });
}

}  // namespace tfops::cuda
