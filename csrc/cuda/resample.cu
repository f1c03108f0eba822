// The sparse linear map of common/resample.h and its adjoint, both as gathers. A small kernel first
// writes each axis's tables on the device, so nothing is copied from the host.
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

template <class Real, class Index>
struct Table {
  // The outputs that may read one tap of one pixel.
  struct Readers {
    BasicRange<Index> outputs[3];
  };

  Index pixels, taps, outputs, widest;
  // For each tap of each output: its pixels, and room for the weights of `widest` of them.
  BasicRange<Index>* sources;
  Real* weights;
  Readers* readers;  // Only for the adjoint.

  Table(const ResampleAxis& axis, bool adjoint, const Context& context)
      : pixels(Index(axis.held.size())),
        taps(Index(axis.taps)),
        outputs(Index(axis.outputs)),
        widest(Index(axis.resize.widest())),
        sources(context.workspace<BasicRange<Index>>(outputs * taps)),
        weights(context.workspace<Real>(outputs * taps * widest)),
        readers(adjoint ? context.workspace<Readers>(pixels * taps) : nullptr) {}

  int64_t entries() const { return std::max(outputs, readers ? pixels : 0) * taps; }

  TFOPS_SHARED void write_entry(const ResampleAxis& axis, Index entry) const {
    const Index index = entry / taps, tap = entry % taps;
    if (index < outputs) {
      BasicRange<Index> found{0, 0};
      Real* own = weights + entry * widest;
      for (Index i = 0; i < widest; ++i) own[i] = 0;
      axis.for_each_source<Real>(index, tap, [&](int64_t pixel, Real weight) {
        found = {found.size() > 0 ? found.begin : Index(pixel), Index(pixel + 1)};
        own[found.size() - 1] += weight;
      });
      sources[entry] = found;
    }
    if (readers && index < pixels) {
      Range found[3];
      axis.readers(index, tap, found);
      TFOPS_UNROLL
      for (int i = 0; i < 3; ++i) {
        readers[entry].outputs[i] = {Index(found[i].begin), Index(found[i].end)};
      }
    }
  }

  // Calls `term(pixel, tap, weight)`.
  template <class Term>
  TFOPS_SHARED void for_each_source(Index output, Term&& term) const {
    for (Index tap = 0; tap < taps; ++tap) {
      const Index entry = output * taps + tap;
      const BasicRange<Index> found = sources[entry];
      for (Index i = 0; i < found.size(); ++i) {
        if (const Real weight = weights[entry * widest + i]; weight != 0)
          term(found.begin + i, tap, weight);
      }
    }
  }

  // Calls `term(output, weight)`.
  template <class Term>
  TFOPS_SHARED void for_each_reader(Index pixel, Index tap, Term&& term) const {
    for (int i = 0; i < 3; ++i) {
      const BasicRange<Index> range = readers[pixel * taps + tap].outputs[i];
      for (Index output = range.begin; output < range.end; ++output) {
        const Index entry = output * taps + tap;
        if (!sources[entry].contains(pixel)) continue;
        const Real weight = weights[entry * widest + pixel - sources[entry].begin];
        if (weight != 0) term(output, weight);
      }
    }
  }
};

template <class Real, class Index>
struct WriteTables {
  ResampleAxis row_axis, column_axis;
  Table<Real, Index> rows, columns;

  TFOPS_SHARED void operator()(Index entry) const {
    rows.write_entry(row_axis, entry);
    columns.write_entry(column_axis, entry);
  }
};

template <class T, int N, class Index>
struct Terms {
  using Real = Wide<T>;

  const Pack<T, N>* input;
  Table<Real, Index> rows, columns;
  Index depth;

  // The map, at [plane, y, x, pack].
  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[4], Index) const {
    const Index pixel = rows.taps * columns.taps * depth;
    Sums<T, N> sums;
    rows.for_each_source(at[1], [&](Index y, Index a, Real down) {
      const Index row =
          (at[0] * rows.pixels + y) * columns.pixels * pixel + a * columns.taps * depth + at[3];
      columns.for_each_source(at[2], [&](Index x, Index b, Real across) {
        sums.add(input[row + x * pixel + b * depth], down * across);
      });
    });
    return sums.rounded();
  }

  // The adjoint, at [plane, y, x, tap row, tap column, pack].
  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[6], Index) const {
    Sums<T, N> sums;
    rows.for_each_reader(at[1], at[3], [&](Index oy, Real down) {
      const Index row = (at[0] * rows.outputs + oy) * columns.outputs * depth + at[5];
      columns.for_each_reader(at[2], at[4], [&](Index ox, Real across) {
        sums.add(input[row + ox * depth], down * across);
      });
    });
    return sums.rounded();
  }
};

template <class T, int N>
void resample_packs(const ImageJob<ResampleAxis>& job, bool adjoint, const Context& context) {
  const ResampleAxis &ys = job.rows, &xs = job.columns;
  const int64_t depth = job.channels / N, planes = job.all_planes();
  const int64_t values =
      std::max(ys.held.size() * ys.taps * xs.held.size() * xs.taps, ys.outputs * xs.outputs);
  with_index({planes * values * depth, ys.outputs * ys.taps * ys.resize.widest(),
              xs.outputs * xs.taps * xs.resize.widest()},
             [&]<class Index>() {
               const Table<Wide<T>, Index> rows(ys, adjoint, context),
                   columns(xs, adjoint, context);
               launch<Index>(context, std::max(rows.entries(), columns.entries()),
                             WriteTables<Wide<T>, Index>{ys, xs, rows, columns});
               const Terms<T, N, Index> terms{packs<const Pack<T, N>>(job.input), rows, columns,
                                              Index(depth)};
               const auto output = packs<Pack<T, N>>(job.output);
               if (adjoint) {
                 write_tensor<Index, kWordBytes>(
                     context, output,
                     {planes, ys.held.size(), xs.held.size(), ys.taps, xs.taps, depth}, terms);
               } else {
                 write_tensor<Index, kWordBytes>(context, output,
                                                 {planes, ys.outputs, xs.outputs, depth}, terms);
               }
             });
}

void resample(const ImageJob<ResampleAxis>& job, bool adjoint, const Context& context) {
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    with_pack<T>(job.channels, job.input,
                 [&](auto n) { resample_packs<T, decltype(n)::value>(job, adjoint, context); });
  });
}

}  // namespace

template <>
void run(const Resample& job, const Context& context) {
  resample(job, false, context);
}

template <>
void run(const ResampleAdjoint& job, const Context& context) {
  resample(job, true, context);
}

}  // namespace tfops::cuda
