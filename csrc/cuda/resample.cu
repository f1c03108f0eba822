// The sparse linear map of common/resample.h and its adjoint, as one gather over tables of terms. A
// small kernel first writes those on the device, so nothing is copied from the host.
#include "cuda/tiles.h"

namespace tfops::cuda {
namespace {

template <class Real, class Index>
struct alignas(2 * std::max(sizeof(Real), sizeof(Index))) Term {
  Index offset;
  Real weight;
};

// No pixel is read by more outputs through one tap. Each mirror can repeat its readers, and the
// last term allows for float32's rounding on very long axes.
int64_t most_readers(const ResampleAxis& axis) {
  const Sampler& resize = axis.resize;
  const int64_t resized =
      resize.method == Method::kAverage ? resize.window.overlap()
      : resize.is_identity()
          ? 1
          : static_cast<int64_t>((resize.widest() + 1) / resize.scale) + 2 + (resize.outputs >> 20);
  return std::min(axis.outputs, resized * (1 + (axis.before > 0) + (axis.after > 0)));
}

// The size of one axis's table: the result has `pixels * taps` entries along it.
struct TableShape {
  int64_t pixels, taps, most_terms;

  TableShape(const ResampleAxis& axis, bool adjoint)
      : pixels(adjoint ? axis.held.size() : axis.outputs),
        taps(adjoint ? axis.taps : 1),
        most_terms(adjoint ? most_readers(axis) : axis.taps * axis.resize.widest()) {}

  int64_t size() const { return pixels * taps * most_terms; }
};

template <class Real, class Index>
struct Table {
  Index entries;
  Index* counts;
  Term<Real, Index>* terms;  // [most terms, entries], so that neighbors read neighboring memory.

  Table(const TableShape& shape, const Context& context)
      : entries(Index(shape.pixels * shape.taps)),
        counts(context.workspace<Index>(entries)),
        terms(context.workspace<Term<Real, Index>>(shape.size())) {}
};

struct WriteNormalizers {
  Sampler resize;
  float* normalizers;

  TFOPS_SHARED void operator()(int64_t output) const {
    const Range pixels = resize.support(output);
    float sum = 0;
    for (int64_t i = pixels.begin; i < pixels.end; ++i) sum += resize.filter.weight(output, i);
    normalizers[output] = Filter::normalizer(sum);
  }
};

// For each output of a filter, the factor of its weights. Null for the other methods.
const float* normalizers_of(const Sampler& resize, const Context& context) {
  if (resize.method != Method::kFilter) return nullptr;
  float* normalizers = context.workspace<float>(resize.outputs);
  launch<int64_t>(context, resize.outputs, WriteNormalizers{resize, normalizers});
  return normalizers;
}

template <class Real, class Index>
struct TableWriter {
  Table<Real, Index> table;
  ResampleAxis axis;
  int64_t most_terms, pixel_step, tap_step;  // The steps are the source's.
  const float* normalizers;

  TFOPS_SHARED void write(Index entry, bool adjoint) const {
    Index count = 0;
    const auto add = [&](int64_t offset, Real weight) {
      assert(count < most_terms);
      table.terms[count++ * table.entries + entry] = {Index(offset), weight};
    };
    if (normalizers) {  // The axis only resizes.
      Range sources[3] = {};
      if (adjoint) {
        axis.readers(entry, 0, sources);
      } else {
        sources[1] = axis.resize.support(entry);
      }
      for (int64_t source = sources[1].begin; source < sources[1].end; ++source) {
        const int64_t output = adjoint ? source : entry, pixel = adjoint ? entry : source;
        const float weight = axis.resize.filter.weight(output, pixel) * normalizers[output];
        if (weight != 0) add(source * pixel_step, weight);
      }
    } else if (adjoint) {
      const int64_t pixel = entry / Index(axis.taps), tap = entry % Index(axis.taps);
      Range readers[3];
      axis.readers(pixel, tap, readers);
      TFOPS_UNROLL
      for (int i = 0; i < 3; ++i) {
        for (int64_t output = readers[i].begin; output < readers[i].end; ++output) {
          Real total = 0;
          axis.for_each_source<Real>(
              output, tap, [&](int64_t read, Real weight) { total += read == pixel ? weight : 0; });
          if (total != 0) add(output * pixel_step, total);
        }
      }
    } else {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        axis.for_each_source<Real>(entry, tap, [&](int64_t pixel, Real weight) {
          add(pixel * pixel_step + tap * tap_step, weight);
        });
      }
    }
    table.counts[entry] = count;
  }
};

template <class Real, class Index>
struct WriteTables {
  TableWriter<Real, Index> rows, columns;
  bool adjoint;

  TFOPS_SHARED void operator()(Index item) const {
    const bool is_row = item < rows.table.entries;
    (is_row ? rows : columns).write(is_row ? item : item - rows.table.entries, adjoint);
  }
};

// Tiles are at [y, x, tap row, tap column, pack]. Only the adjoint's result has more than one tap.
template <class T, class Tile>
struct SumTerms {
  using Index = typename Tile::Index;

  Planes<T, Tile> input;
  Table<Wide<T>, Index> rows, columns;
  Index row_taps, column_taps;

  TFOPS_SHARED auto operator()(const Tile& tile, const Index (&at)[5], Index) const {
    const Index y = at[0] * row_taps + at[2], x = at[1] * column_taps + at[3];
    const Index row_terms = rows.counts[y], column_terms = columns.counts[x];
    Sums<T, Tile::kLanes> sums;
    TFOPS_UNROLL_BY(1)
    for (Index i = 0; i < row_terms; ++i) {
      const auto down = rows.terms[i * rows.entries + y];
      TFOPS_UNROLL_BY(2)
      for (Index j = 0; j < column_terms; ++j) {
        const auto across = columns.terms[j * columns.entries + x];
        sums.add(input.load(tile, down.offset + across.offset + at[4]),
                 down.weight * across.weight);
      }
    }
    return sums.rounded();
  }
};

void resample(const ImageJob<ResampleAxis>& job, bool adjoint, const Context& context) {
  const TableShape ys(job.rows, adjoint), xs(job.columns, adjoint);
  const TableShape source_ys(job.rows, !adjoint), source_xs(job.columns, !adjoint);
  const int64_t source_taps = source_ys.taps * source_xs.taps;
  const int64_t source_pixels = source_ys.pixels * source_xs.pixels * source_taps;
  const Extent extent{job.all_planes(),
                      std::max(source_pixels, ys.pixels * ys.taps * xs.pixels * xs.taps),
                      job.channels, ys.size() + xs.size()};
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    with_tile<T>(extent, {job.input}, [&]<class Tile>() {
      using Index = typename Tile::Index;
      const int64_t depth = job.channels / Tile::kChannels, pixel = source_taps * depth;
      const Table<Wide<T>, Index> rows(ys, context), columns(xs, context);
      launch<Index>(context, rows.entries + columns.entries,
                    WriteTables<Wide<T>, Index>{
                        {rows, job.rows, ys.most_terms, source_xs.pixels * pixel,
                         source_xs.taps * depth, normalizers_of(job.rows.resize, context)},
                        {columns, job.columns, xs.most_terms, pixel, depth,
                         normalizers_of(job.columns.resize, context)},
                        adjoint});
      write_tiles<T, Tile>(
          context, job.output, job.all_planes(), {ys.pixels, xs.pixels, ys.taps, xs.taps, depth},
          SumTerms<T, Tile>{
              {job.input, source_pixels * depth}, rows, columns, Index(ys.taps), Index(xs.taps)});
    });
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
