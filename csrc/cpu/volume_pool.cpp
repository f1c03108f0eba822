// Pooling of signals and volumes whose windows overlap little, and its adjoints, in one pass. Each
// entry of the result reads its terms straight from the source, with vectors along the channels.
#include <span>

#include "cpu/jobs.h"
#include "cpu/parallel.h"
#include "cpu/pool_order.h"

namespace tfops::TFOPS_ISA {
namespace {

using Reduction = VolumePool::Reduction;

template <class T>
struct Term {
  int64_t offset;
  int32_t tap;
  T share;  // Of its window's mean.
};

// One axis, as the result sees it.
struct Axis {
  WindowAxis window;
  bool adjoint;

  int64_t entries() const { return adjoint ? window.size : window.outputs; }
  int64_t sources() const { return adjoint ? window.outputs : window.size; }

  // Entries whose terms are those of the one before, moved on by one position.
  Range steady() const {
    const Range whole = window.interior();
    if (window.stride > 1 || whole.size() == 0) return {0, 0};
    if (!adjoint) return whole;
    return {window.position(whole.begin, window.taps - 1), window.position(whole.end)};
  }

  // Adds the terms of `entry`, within `outer`, which is a term of the axes before this one.
  template <class T>
  void add_terms(std::vector<Term<T>>& terms, int64_t entry, Term<T> outer, int64_t step) const {
    const Range read = adjoint ? window.outputs_over({entry, entry + 1}) : window.covered(entry);
    for (int64_t source = read.begin; source < read.end; ++source) {
      const int64_t pooled = adjoint ? source : entry, position = adjoint ? entry : source;
      const int64_t tap = outer.tap * window.taps + position - window.position(pooled);
      terms.push_back({(outer.offset * sources() + source) * step, static_cast<int32_t>(tap),
                       outer.share / static_cast<T>(window.covered(pooled).size())});
    }
  }
};

// Part of a row of the result, as runs of elements that have the same terms.
template <class T>
struct Tile {
  struct Run {
    int64_t start, length, first_term, terms;
  };
  std::vector<Run> runs;
  std::vector<Term<T>> terms;

  Tile(const Axis& columns, Range entries, int64_t channels) {
    const Range steady = columns.steady();
    for (int64_t x = entries.begin, end; x < entries.end; x = end) {
      end = steady.contains(x) ? std::min(steady.end, entries.end) : x + 1;
      const int64_t first = terms.size();
      columns.add_terms<T>(terms, x, {0, 0, 1}, channels);
      runs.push_back({x * channels, (end - x) * channels, first, std::ssize(terms) - first});
    }
  }
};

// The three ways to fold terms into N lanes. `from` and `to` index the source and the result.
template <class T, int N, class Winner>
struct Maximum {
  Best<T, Winner, N> best = Best<T, Winner, N>::bottom(0);

  void start(int32_t first_tap) { best = best.bottom(first_tap); }
  void add(const VolumePool& job, int64_t from, int64_t, int32_t tap, T) {
    best.update(best.read(static_cast<const T*>(job.input) + from, tap));
  }
  void write(const VolumePool& job, int64_t to) const {
    best.write(static_cast<T*>(job.output), reinterpret_cast<Winner*>(job.winners), to);
  }
};

template <class T, int N>
struct Mean {
  Vec<T, N> sum{};

  void start(int32_t) {}
  void add(const VolumePool& job, int64_t from, int64_t, int32_t, T share) {
    sum += load<N>(static_cast<const T*>(job.input) + from) * share;
  }
  void write(const VolumePool& job, int64_t to) const {
    store(static_cast<T*>(job.output) + to, sum);
  }
};

template <class T, int N>
struct Winning : Mean<T, N> {
  void add(const VolumePool& job, int64_t from, int64_t to, int32_t tap, T) {
    using Tap = SignedOf<sizeof(T)>;
    const auto added = this->sum + load<N>(static_cast<const T*>(job.input) + from);
    const auto won = load_as<Tap, N>(job.winners + (job.adjoint ? from : to)) == Tap{tap};
    if constexpr (N == 1) {
      if (won[0]) this->sum = added;
    } else {
      this->sum = won ? added : this->sum;
    }
  }
};

template <class T, int N>
using Values = Maximum<T, N, NoWinner>;
template <class T, int N>
using WithWinners = Maximum<T, N, uint8_t>;

// `lines` are the source rows behind the result's row, which starts at `row`.
template <class T, template <class, int> class Fold>
TFOPS_KERNEL void pool_tile(const VolumePool job, const Tile<T>& tile,
                            std::span<const Term<T>> lines, int64_t row) {
  const auto width = static_cast<int32_t>(job.axes[2].taps);
  for (const auto run : tile.runs) {
    const std::span<const Term<T>> across(tile.terms.data() + run.first_term, run.terms);
    const int32_t first_tap = job.adjoint ? 0 : lines[0].tap * width + across[0].tap;
    with_lanes<kLanes<T>>(run.length, [&](auto lanes) {
      constexpr int N = lanes;
      for_each_block<N>(run.length, [&](int64_t i, auto vectors) {
        const int64_t to = row + run.start + i;
        Fold<T, N> folds[vectors];
        for (int v = 0; v < vectors; ++v) folds[v].start(first_tap);
        for (const Term<T> y : lines) {
          for (const Term<T> x : across) {
            for (int v = 0; v < vectors; ++v) {
              folds[v].add(job, y.offset + x.offset + i + v * N, to + v * N, y.tap * width + x.tap,
                           y.share * x.share);
            }
          }
        }
        for (int v = 0; v < vectors; ++v) {
          prefetch_ahead(static_cast<T*>(job.output) + to + v * N);
          folds[v].write(job, to + v * N);
        }
      });
    });
  }
}

template <class T, template <class, int> class Fold>
void pool(const VolumePool& job) {
  const Axis slices{job.axes[0], job.adjoint}, rows{job.axes[1], job.adjoint},
      columns{job.axes[2], job.adjoint};
  // Tiles share a long signal among threads, and keep their terms in cache.
  const int64_t width = std::clamp<int64_t>((32 << 10) / job.channels, 16, 512);
  const int64_t tiles = ceil_div(columns.entries(), width);
  const int64_t count = job.volumes * slices.entries() * rows.entries();
  const int64_t read = job.volumes * slices.sources() * rows.sources() * columns.sources();
  const int64_t cost = (read / count + columns.entries()) / tiles * job.channels * sizeof(T);
  parallel_for(tiles * count, cost, [&](Range part) {
    std::vector<Term<T>> planes, lines;
    for_each_band(part, count, count, [&](int64_t index, Range band) {
      const Range entries = Range{index * width, (index + 1) * width}.clipped(columns.entries());
      const Tile<T> tile(columns, entries, job.channels);
      for_each_band(band, rows.entries(), rows.entries(), [&](int64_t plane, Range ys) {
        planes.clear();
        slices.add_terms<T>(planes, plane % slices.entries(), {plane / slices.entries(), 0, 1}, 1);
        for (int64_t y = ys.begin; y < ys.end; ++y) {
          lines.clear();
          for (const Term<T> z : planes) {
            rows.add_terms(lines, y, z, columns.sources() * job.channels);
          }
          const int64_t row = (plane * rows.entries() + y) * columns.entries() * job.channels;
          pool_tile<T, Fold>(job, tile, lines, row);
        }
      });
    });
  });
}

}  // namespace

template <>
void run(const VolumePool& job) {
  Types<float, double>::dispatch(job.dtype, [&]<class T>() {
    if (job.reduction == Reduction::kMean) return pool<T, Mean>(job);
    if (job.reduction == Reduction::kWinner) return pool<T, Winning>(job);
    job.winners ? pool<T, WithWinners>(job) : pool<T, Values>(job);
  });
}

}  // namespace tfops::TFOPS_ISA
