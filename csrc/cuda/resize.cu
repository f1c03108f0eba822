// Bilinear resize, bit for bit TensorFlow's. Items are packs of channels, at [plane, y, x, pack].
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

template <class T, int N, class Index>
struct Bilinear {
  // uint8 is blended in 16 bits, which a GPU keeps in a word anyway.
  using Value = std::conditional_t<sizeof(T) == 1, int32_t, typename Blend<T>::Value>;

  const Pack<T, N>* input;
  ResizeAxis rows, columns;
  Index depth;

  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[4], Index) const {
    const Neighbors y = rows.neighbors(at[1]), x = columns.neighbors(at[2]);
    const auto pixel = [&](int64_t row, int64_t column) {
      const Index line = at[0] * Index(rows.size) + Index(row);
      return input[(line * Index(columns.size) + Index(column)) * depth + at[3]];
    };
    const Pack<T, N> a = pixel(y.low, x.low), b = pixel(y.low, x.high);
    const Pack<T, N> c = pixel(y.high, x.low), d = pixel(y.high, x.high);
    const Value across = Blend<T>::weight(x.fraction), down = Blend<T>::weight(y.fraction);
    const auto value = [](T v) { return static_cast<Value>(static_cast<BlendInput<T>>(v)); };
    Pack<T, N> result;
    TFOPS_UNROLL
    for (int lane = 0; lane < N; ++lane) {
      const Value top = Blend<T>::across(value(a[lane]), value(b[lane]), across);
      const Value bottom = Blend<T>::across(value(c[lane]), value(d[lane]), across);
      result[lane] = static_cast<T>(Blend<T>::down(top, bottom, down));
    }
    return result;
  }
};

template <class T, int N>
void resize(const Resize& job, const Context& context) {
  const ResizeAxis &rows = job.rows, &columns = job.columns;
  const int64_t depth = job.channels / N;
  const int64_t pixels = std::max(rows.size * columns.size, rows.outputs * columns.outputs);
  with_index({job.all_planes() * pixels * depth}, [&]<class Index>() {
    write_tensor<Index, kWordBytes>(
        context, packs<Pack<T, N>>(job.output),
        {job.all_planes(), rows.outputs, columns.outputs, depth},
        Bilinear<T, N, Index>{packs<const Pack<T, N>>(job.input), rows, columns, Index(depth)});
  });
}

}  // namespace

template <>
void run(const Resize& job, const Context& context) {
  ResizeTypes::dispatch(job.dtype, [&]<class T>() {
    with_pack<T>(job.channels, job.input,
                 [&](auto n) { resize<T, decltype(n)::value>(job, context); });
  });
}

}  // namespace tfops::cuda
