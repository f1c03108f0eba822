// Max pooling and its derivatives. Items are packs of channels, at [plane, y, x, pack].
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

struct NoWinner {};

template <class Index>
struct Geometry {
  Window<Index> rows, columns;
  Index depth;  // Packs in a pixel.

  TFOPS_SHARED Index input_at(Index plane, Index y, Index x, Index c) const {
    return ((plane * rows.size + y) * columns.size + x) * depth + c;
  }

  TFOPS_SHARED Index output_at(Index plane, Index y, Index x, Index c) const {
    return ((plane * rows.outputs + y) * columns.outputs + x) * depth + c;
  }
};

// One pass over whole windows, or one of two passes that take the axes in turn.
template <class T, class Winner, int N, class Index>
struct Pool : Geometry<Index> {
  using Geometry<Index>::rows, Geometry<Index>::columns;
  using Tap = std::conditional_t<sizeof(Winner) == 8, int64_t, int32_t>;
  static constexpr Wide<T> kLowest = std::numeric_limits<Wide<T>>::lowest();
  static constexpr Wide<T> kBottom = kIsFloat<T> ? -kInfinity<Wide<T>> : kLowest;

  const Pack<T, N>* input;
  Pack<Winner, N>* winners;
  const Pack<Winner, N>* column_winners;  // In the second of two passes, those of the first.
  Tap taps_per_row;
  Wide<T> least;  // The last pass never returns less than T's lowest finite value.

  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[4], Index flat) const {
    const auto ys = rows.covered(at[1]), xs = columns.covered(at[2]);
    const Index top = rows.position(at[1]), left = columns.position(at[2]);
    Wide<T> best[N];
    Tap taps[N];
    TFOPS_UNROLL
    for (int lane = 0; lane < N; ++lane) {
      best[lane] = kBottom;
      taps[lane] = Tap(ys.begin - top) * columns.taps + (xs.begin - left);
    }
    for (Index y = ys.begin; y < ys.end; ++y) {
      for (Index x = xs.begin; x < xs.end; ++x) {
        const Pack<T, N> values = input[this->input_at(at[0], y, x, at[3])];
        TFOPS_UNROLL
        for (int lane = 0; lane < N; ++lane) {
          const auto value = static_cast<Wide<T>>(values[lane]);
          if (value > best[lane]) {
            best[lane] = value;
            taps[lane] = Tap(y - top) * columns.taps + (x - left);
          }
        }
      }
    }
    if constexpr (!std::is_same_v<Winner, NoWinner>) {
      Pack<Winner, N> won;
      TFOPS_UNROLL
      for (int lane = 0; lane < N; ++lane) {
        if (column_winners) {
          const Index row = this->input_at(at[0], top + Index(taps[lane]), at[2], at[3]);
          taps[lane] = taps[lane] * taps_per_row + column_winners[row][lane];
        }
        won[lane] = static_cast<Winner>(taps[lane]);
      }
      winners[flat] = won;
    }
    Pack<T, N> result;
    TFOPS_UNROLL
    for (int lane = 0; lane < N; ++lane) {
      result[lane] = static_cast<T>(best[lane] > least ? best[lane] : least);
    }
    return result;
  }
};

// Each input pixel asks the windows over it whether it won, in the order of the outputs.
template <class T, class Winner, int N, class Index>
struct Collect : Geometry<Index> {
  using Geometry<Index>::rows, Geometry<Index>::columns;

  const Pack<T, N>* grads;
  const Pack<Winner, N>* winners;

  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[4], Index) const {
    const auto oys = rows.outputs_over({at[1], at[1] + 1});
    const auto oxs = columns.outputs_over({at[2], at[2] + 1});
    Sums<T, N> sums;
    for (Index oy = oys.begin; oy < oys.end; ++oy) {
      const auto row_tap = static_cast<Winner>(at[1] - rows.position(oy)) * columns.taps;
      for (Index ox = oxs.begin; ox < oxs.end; ++ox) {
        const auto tap = static_cast<Winner>(row_tap + at[2] - columns.position(ox));
        const Index window = this->output_at(at[0], oy, ox, at[3]);
        const Pack<Winner, N> won = winners[window];
        bool any = false;
        TFOPS_UNROLL
        for (int lane = 0; lane < N; ++lane) any |= won[lane] == tap;
        if (!any) continue;
        const Pack<T, N> grad = grads[window];
        TFOPS_UNROLL
        for (int lane = 0; lane < N; ++lane) {
          if (won[lane] == tap) sums.lanes[lane] += static_cast<Wide<T>>(grad[lane]);
        }
      }
    }
    return sums.rounded();
  }
};

template <class T, class Winner, class Index>
struct Gather : Geometry<Index> {
  using Geometry<Index>::rows, Geometry<Index>::columns;
  using Tap = std::conditional_t<sizeof(Winner) == 8, int64_t, Index>;

  const T* input;
  const Winner* winners;
  Divisor<Tap> taps_per_row;

  TFOPS_SHARED T operator()(const Index (&at)[4], Index flat) const {
    const Tap tap = winners[flat];
    if (tap < 0 || tap >= Tap(rows.taps) * columns.taps) return T(0);
    const Tap a = taps_per_row.divide(tap);
    const Index y = rows.position(at[1], Index(a));
    const Index x = columns.position(at[2], Index(tap - a * taps_per_row));
    const bool inside = y >= 0 && y < rows.size && x >= 0 && x < columns.size;
    return inside ? input[this->input_at(at[0], y, x, at[3])] : T(0);
  }
};

template <class Body>
void with_pool_index(const PoolJob& job, Body&& body) {
  const auto longer = [](const WindowAxis& axis) { return std::max(axis.size, axis.outputs); };
  with_index({job.all_planes() * longer(job.rows) * longer(job.columns) * job.channels,
              reach(job.rows), reach(job.columns)},
             body);
}

template <class Body>
void with_winner(const PoolJob& job, Body&& body) {
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    if (has_byte_winners(job.rows, job.columns)) return body.template operator()<T, uint8_t>();
    body.template operator()<T, int64_t>();
  });
}

template <class T, class Winner, int N, class Index>
void pool_packs(const MaxPool& job, const Context& context) {
  using Kernel = Pool<T, Winner, N, Index>;
  using Values = Pack<T, N>;
  using Winners = Pack<Winner, N>;
  const WindowAxis &rows = job.rows, &columns = job.columns;
  const int64_t depth = job.channels / N;
  const auto pass = [&](const WindowAxis& ys, const WindowAxis& xs, const void* input, void* output,
                        void* winners, const Winners* column_winners, Wide<T> least) {
    write_tensor<Index, kWordBytes>(context, packs<Values>(output),
                                    {job.all_planes(), ys.outputs, xs.outputs, depth},
                                    Kernel{{ys, xs, Index(depth)},
                                           packs<const Values>(input),
                                           packs<Winners>(winners),
                                           column_winners,
                                           typename Kernel::Tap(columns.taps),
                                           least});
  };
  const auto lowest = static_cast<Wide<T>>(std::numeric_limits<T>::lowest());
  // Beyond this many windows over each pixel, a second pass costs less than rereading it.
  constexpr int64_t kMaxDirectOverlap = 16;
  if (rows.overlap() * columns.overlap() <= kMaxDirectOverlap) {
    return pass(rows, columns, job.input, job.output, job.winners, nullptr, lowest);
  }
  const auto unchanged = [](int64_t size) { return WindowAxis{size, size, 1, 1, 1, 0}; };
  const int64_t count = job.all_planes() * rows.size * columns.outputs * depth;
  Values* across = context.workspace<Values>(count);
  Winners* taps = job.winners ? context.workspace<Winners>(count) : nullptr;
  pass(unchanged(rows.size), columns, job.input, across, taps, nullptr, Kernel::kBottom);
  pass(rows, unchanged(columns.outputs), across, job.output, job.winners, taps, lowest);
}

// Packs of int64 winners would take too many registers.
template <class T, class Winner, class Body>
void with_pool_pack(const PoolJob& job, Body&& body) {
  with_pool_index(job, [&]<class Index>() {
    const auto run_with = [&](auto n) { body.template operator()<decltype(n)::value, Index>(); };
    if constexpr (sizeof(Winner) == 1) {
      if (is_aligned<Pack<uint8_t, 16>>(job.winners)) {
        return with_pack<T>(job.channels, job.input, run_with);
      }
    }
    run_with(Constant<1>{});
  });
}

template <class T, class Winner>
void pool(const MaxPool& job, const Context& context) {
  with_pool_pack<T, Winner>(
      job, [&]<int N, class Index>() { pool_packs<T, Winner, N, Index>(job, context); });
}

template <class T, class Winner>
void collect(const ScatterWinners& job, const Context& context) {
  with_pool_pack<T, Winner>(job, [&]<int N, class Index>() {
    const int64_t depth = job.channels / N;
    write_tensor<Index, kWordBytes>(
        context, packs<Pack<T, N>>(job.output),
        {job.all_planes(), job.rows.size, job.columns.size, depth},
        Collect<T, Winner, N, Index>{{job.rows, job.columns, Index(depth)},
                                     packs<const Pack<T, N>>(job.input),
                                     packs<const Pack<Winner, N>>(job.winners)});
  });
}

template <class T, class Winner>
void gather(const GatherWinners& job, const Context& context) {
  with_pool_index(job, [&]<class Index>() {
    write_tensor<Index, kWordBytes>(
        context, packs<T>(job.output),
        {job.all_planes(), job.rows.outputs, job.columns.outputs, job.channels},
        Gather<T, Winner, Index>{{job.rows, job.columns, Index(job.channels)},
                                 packs<const T>(job.input),
                                 packs<const Winner>(job.winners),
                                 job.columns.taps});
  });
}

}  // namespace

template <>
void run(const MaxPool& job, const Context& context) {
  if (!job.winners) {
    return PoolTypes::dispatch(job.dtype, [&]<class T>() { pool<T, NoWinner>(job, context); });
  }
  with_winner(job, [&]<class T, class Winner>() { pool<T, Winner>(job, context); });
}

template <>
void run(const ScatterWinners& job, const Context& context) {
  with_winner(job, [&]<class T, class Winner>() { collect<T, Winner>(job, context); });
}

template <>
void run(const GatherWinners& job, const Context& context) {
  with_winner(job, [&]<class T, class Winner>() { gather<T, Winner>(job, context); });
}

}  // namespace tfops::cuda
