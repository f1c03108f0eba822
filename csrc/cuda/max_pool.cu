// Max pooling and its derivatives. Tiles are at [y, x, pack].
#include "cuda/tiles.h"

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

  TFOPS_SHARED Index output_at(Index y, Index x, Index c) const {
    return (y * columns.outputs + x) * depth + c;
  }
};

// One pass over whole windows, or one of two passes that take the axes in turn.
template <class T, class Winner, class Tile, class Index = typename Tile::Index>
struct Pool : Geometry<Index> {
  using Geometry<Index>::rows, Geometry<Index>::columns;
  using Tap = std::conditional_t<sizeof(Winner) == 8, int64_t, int32_t>;
  static constexpr int N = Tile::kLanes;
  static constexpr Wide<T> kLowest = std::numeric_limits<Wide<T>>::lowest();
  static constexpr Wide<T> kBottom = kIsFloat<T> ? -kInfinity<Wide<T>> : kLowest;

  Planes<T, Tile> input;
  Planes<Winner, Tile> winners;
  Planes<Winner, Tile> column_winners;  // In the second of two passes, those of the first.
  Tap taps_per_row;
  Wide<T> least;  // The last pass never returns less than T's lowest finite value.

  TFOPS_SHARED Pack<T, N> operator()(const Tile& tile, const Index (&at)[3], Index offset) const {
    const auto ys = rows.covered(at[0]), xs = columns.covered(at[1]);
    const Index top = rows.position(at[0]), left = columns.position(at[1]);
    Wide<T> best[N];
    Tap taps[N];
    TFOPS_UNROLL
    for (int lane = 0; lane < N; ++lane) {
      best[lane] = kBottom;
      taps[lane] = Tap(ys.begin - top) * columns.taps + (xs.begin - left);
    }
    TFOPS_UNROLL_BY(1)
    for (Index y = ys.begin; y < ys.end; ++y) {
      TFOPS_UNROLL_BY(1)
      for (Index x = xs.begin; x < xs.end; ++x) {
        const Pack<T, N> values = input.load(tile, this->input_at(0, y, x, at[2]));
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
        if (column_winners.data) {
          const Index row = this->input_at(0, top + Index(taps[lane]), at[1], at[2]);
          taps[lane] = taps[lane] * taps_per_row + column_winners.load(tile, row, lane);
        }
        won[lane] = static_cast<Winner>(taps[lane]);
      }
      winners.store(tile, offset, won);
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
template <class T, class Winner, class Tile, class Index = typename Tile::Index>
struct Collect : Geometry<Index> {
  using Geometry<Index>::rows, Geometry<Index>::columns;
  using Tap = std::conditional_t<sizeof(Winner) == 8, int64_t, int32_t>;
  static constexpr int N = Tile::kLanes;

  Planes<T, Tile> grads;
  Planes<Winner, Tile> winners;

  TFOPS_SHARED Pack<T, N> operator()(const Tile& tile, const Index (&at)[3], Index) const {
    const auto oys = rows.over(at[0]), oxs = columns.over(at[1]);
    Sums<T, N> sums;
    TFOPS_UNROLL_BY(1)
    for (Index oy = oys.begin; oy < oys.end; ++oy) {
      const Tap row_tap = Tap(at[0] - rows.position(oy)) * columns.taps;
      TFOPS_UNROLL_BY(1)
      for (Index ox = oxs.begin; ox < oxs.end; ++ox) {
        const Tap tap = row_tap + at[1] - columns.position(ox);
        const Index window = this->output_at(oy, ox, at[2]);
        const Pack<Winner, N> won = winners.load(tile, window);
        const Pack<T, N> grad = grads.load(tile, window);
        TFOPS_UNROLL
        for (int lane = 0; lane < N; ++lane) {
          if (won[lane] == tap) sums.lanes[lane] += static_cast<Wide<T>>(grad[lane]);
        }
      }
    }
    return sums.rounded();
  }
};

// Items are elements, at [plane, y, x, channel].
template <class T, class Winner, class Index>
struct Gather : Geometry<Index> {
  using Geometry<Index>::rows, Geometry<Index>::columns;
  using Tap = std::conditional_t<sizeof(Winner) == 8, int64_t, Index>;

  const T* input;
  Winner* winners;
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

// Items are the indices. It also rewrites the item's own value and winner.
template <class T, class Winner, class Index>
struct Locate : Gather<T, Winner, Index> {
  using Geometry<Index>::rows, Geometry<Index>::columns;
  using Tap = typename Gather<T, Winner, Index>::Tap;

  T* output;
  Divisor<Index> planes;

  TFOPS_SHARED int64_t operator()(const Index (&at)[4], Index flat) const {
    Index y = rows.covered(at[1]).begin, x = columns.covered(at[2]).begin;
    const auto first = static_cast<Wide<T>>(this->input[this->input_at(at[0], y, x, at[3])]);
    if (first != first) {
      this->winners[flat] = static_cast<Winner>(Tap(y - rows.position(at[1])) * columns.taps + x -
                                                columns.position(at[2]));
    } else {
      const Tap tap = this->winners[flat], a = this->taps_per_row.divide(tap);
      y = rows.position(at[1], Index(a));
      x = columns.position(at[2], Index(tap - a * this->taps_per_row));
    }
    output[flat] = this->input[this->input_at(at[0], y, x, at[3])];
    return (this->input_at(0, y, x, at[3]) - planes.divide(at[0])) * int64_t{planes} + at[0];
  }
};

Extent extent_of(const PoolJob& job) {
  const auto longer = [](const WindowAxis& axis) { return std::max(axis.size, axis.outputs); };
  return {job.all_planes(), longer(job.rows) * longer(job.columns), job.channels,
          std::max(reach(job.rows), reach(job.columns))};
}

template <class Body>
void with_pool_index(const PoolJob& job, Body&& body) {
  const Extent extent = extent_of(job);
  with_index({extent.planes * extent.pixels * extent.channels, extent.reach}, body);
}

// Tiles of int64 winners would take too many registers.
template <class T, class Winner, class Body>
void with_pool_tile(const PoolJob& job, Body&& body) {
  with_tile<T, sizeof(Winner) == 1>(extent_of(job), {job.input, job.winners}, body);
}

template <class Body>
void with_winner(const PoolJob& job, Body&& body) {
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    if (has_byte_winners(job.rows, job.columns)) return body.template operator()<T, uint8_t>();
    body.template operator()<T, int64_t>();
  });
}

template <class T, class Winner, class Tile>
void pool_tiles(const MaxPool& job, const Context& context) {
  using Kernel = Pool<T, Winner, Tile>;
  const WindowAxis &rows = job.rows, &columns = job.columns;
  const int64_t depth = job.channels / Tile::kChannels;
  const auto pass = [&](const WindowAxis& ys, const WindowAxis& xs, const void* input, void* output,
                        void* winners, const void* column_winners, Wide<T> least) {
    const int64_t read = ys.size * xs.size * depth, written = ys.outputs * xs.outputs * depth;
    write_tiles<T, Tile>(context, output, job.all_planes(), {ys.outputs, xs.outputs, depth},
                         Kernel{{ys, xs, typename Tile::Index(depth)},
                                {input, read},
                                {winners, written},
                                {column_winners, read},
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
  const int64_t count = job.all_planes() * rows.size * columns.outputs * job.channels;
  T* across = context.workspace<T>(count);
  Winner* taps = job.winners ? context.workspace<Winner>(count) : nullptr;
  pass(unchanged(rows.size), columns, job.input, across, taps, nullptr, Kernel::kBottom);
  pass(rows, unchanged(columns.outputs), across, job.output, job.winners, taps, lowest);
}

template <class T, class Winner>
void pool(const MaxPool& job, const Context& context) {
  with_pool_tile<T, Winner>(job, [&]<class Tile>() { pool_tiles<T, Winner, Tile>(job, context); });
}

template <class T, class Winner>
void collect(const ScatterWinners& job, const Context& context) {
  with_pool_tile<T, Winner>(job, [&]<class Tile>() {
    const int64_t depth = job.channels / Tile::kChannels;
    const int64_t pooled = job.rows.outputs * job.columns.outputs * depth;
    write_tiles<T, Tile>(
        context, job.output, job.all_planes(), {job.rows.size, job.columns.size, depth},
        Collect<T, Winner, Tile>{{job.rows, job.columns, typename Tile::Index(depth)},
                                 {job.input, pooled},
                                 {job.winners, pooled}});
  });
}

template <class T, class Winner, class Index>
Gather<T, Winner, Index> gatherer(const PoolJob& job) {
  return {{job.rows, job.columns, Index(job.channels)},
          packs<const T>(job.input),
          packs<Winner>(job.winners),
          job.columns.taps};
}

template <class Index, class Item, class Value>
void write_pooled(const PoolJob& job, const Context& context, Item* output, const Value& value) {
  write_tensor<Index, kWordBytes>(
      context, output, {job.all_planes(), job.rows.outputs, job.columns.outputs, job.channels},
      value);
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
  with_winner(job, [&]<class T, class Winner>() {
    with_pool_index(job, [&]<class Index>() {
      write_pooled<Index>(job, context, packs<T>(job.output), gatherer<T, Winner, Index>(job));
    });
  });
}

template <>
void run(const LocateWinners& job, const Context& context) {
  with_winner(job, [&]<class T, class Winner>() {
    with_pool_index(job, [&]<class Index>() {
      write_pooled<Index>(job, context, job.argmax,
                          Locate<T, Winner, Index>{gatherer<T, Winner, Index>(job),
                                                   packs<T>(job.output), job.planes});
    });
  });
}

}  // namespace tfops::cuda
