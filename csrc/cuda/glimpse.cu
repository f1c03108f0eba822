// Glimpses: a copy of the rectangle that two planes share, with zeros or noise around it.
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

// A thread finds where its image's glimpse lies once, and then does this many rows of a column.
constexpr int kRows = 16;

// Items are at [image, plane, group of rows, unit of the row].
template <class Unit, class Index>
struct CopyOverlap {
  GlimpseJob job;
  bool adjoint;
  Index depth;
  Divisor<Index> sizes[3];

  TFOPS_SHARED void operator()(Index item) const {
    Index at[3];
    const Index image = split(item, sizes, at), plane = image * sizes[0] + at[0];
    const Overlap ys(job.rows, job.offsets[2 * int64_t{image}], adjoint);
    const Overlap xs(job.columns, job.offsets[2 * int64_t{image} + 1], adjoint);
    const Index top = at[1] * kRows, height = Index(ys.target_size);
    const bool shared = Range{xs.shared.begin * depth, xs.shared.end * depth}.contains(at[2]);
    const BasicRange<Index> copied{Index(ys.shared.begin), shared ? Index(ys.shared.end) : 0};
    const Index source_row = Index(xs.source_size) * depth;
    // Far offsets may overflow `Index`, but then nothing is copied.
    const Index first = shared && copied.size() > 0
                            ? (plane * Index(ys.source_size) + Index(ys.shift)) * source_row +
                                  Index(xs.shift) * depth + at[2]
                            : 0;
    constexpr int kBatch = sizeof(Unit) > 4 ? 4 : kRows;  // Loads in flight.
    TFOPS_UNROLL_BY(1)
    for (Index y = top; y < top + kRows; y += kBatch) {
      Unit units[kBatch] = {};
      TFOPS_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (copied.contains(y + i))
          units[i] = static_cast<const Unit*>(job.input)[first + (y + i) * source_row];
      }
      TFOPS_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (y + i < height)
          static_cast<Unit*>(job.output)[(plane * height + y + i) * sizes[2] + at[2]] = units[i];
      }
    }
  }
};

int64_t larger_side(const GlimpseJob& job) {
  return job.all_planes() *
         std::max(job.rows.size * job.columns.size, job.rows.outputs * job.columns.outputs);
}

void copy_overlaps(const GlimpseJob& job, bool adjoint, const Context& context) {
  const int64_t pixel = job.channels * job.element_bytes;
  const int64_t height = adjoint ? job.rows.size : job.rows.outputs;
  const int64_t width = adjoint ? job.columns.size : job.columns.outputs;
  with_unit(pixel, job.input, [&]<class Unit>() {
    const int64_t depth = pixel / sizeof(Unit);
    const int64_t groups = ceil_div(height, kRows), across = job.rows.outputs * job.columns.size;
    with_index(
        {larger_side(job) * depth, across * depth, job.rows.size * job.columns.outputs * depth},
        [&]<class Index>() {
          launch<Index>(context, job.all_planes() * groups * width * depth,
                        CopyOverlap<Unit, Index>{
                            job, adjoint, Index(depth), {job.planes, groups, width * depth}});
        });
  });
}

// One level of a reduction over [groups, rows, channels], to fewer rows. The first level reads
// pixels, and the others the level before. Images that need no noise are skipped.
template <class Source, class Index>
struct Reduce {
  ExtractGlimpse job;
  const Source* source;
  Statistics* target;
  Index source_length;  // Of a group: its rows times its channels.
  Divisor<Index> target_length, channels, groups_per_image;

  TFOPS_SHARED void operator()(Index item) const {
    const Index group = target_length.divide(item), first = item - group * target_length;
    if (!job.overhangs(groups_per_image.divide(group))) return;
    const Source* values = source + group * source_length;
    Statistics result;
    if constexpr (std::is_same_v<Source, Statistics>) {
      result.pivot = values[first].pivot;
      for (Index i = first; i < source_length; i += target_length) result.merge(values[i]);
    } else if (job.noise == Noise::kUniform) {
      // No sums, which spares small GPUs their slow float64.
      Wide<Source> low = kInfinity<Wide<Source>>, high = -low;
      for (Index i = first; i < source_length; i += target_length) {
        low = std::min(low, static_cast<Wide<Source>>(values[i]));
        high = std::max(high, static_cast<Wide<Source>>(values[i]));
      }
      result.merge({0, 0, 0, low, high});
    } else if (source_length > 0) {
      result.pivot = static_cast<Wide<Source>>(values[first - channels.divide(first) * channels]);
      for (Index i = first; i < source_length; i += target_length) {
        result.add(static_cast<Wide<Source>>(values[i]));
      }
    }
    target[item] = result;
  }
};

template <class Real, class Index>
struct MakeFills {
  ExtractGlimpse job;
  const Statistics* statistics;
  Fill<Real>* fills;
  Divisor<Index> per_image;

  TFOPS_SHARED void operator()(Index item) const {
    if (!job.overhangs(per_image.divide(item))) return;
    fills[item] = statistics[item].template fill<Real>(job.noise, job.rows.size * job.columns.size);
  }
};

// Items are at [image, plane, group of rows, x, channel].
template <class T, class Index>
struct DrawNoise {
  ExtractGlimpse job;
  const Fill<Wide<T>>* fills;
  Divisor<Index> sizes[4];

  TFOPS_SHARED void operator()(Index item) const {
    Index at[4];
    const Index image = split(item, sizes, at), x = at[2], channel = at[0] + at[3];
    const Index height = Index(job.rows.outputs), width = sizes[2], depth = sizes[0] * sizes[3];
    if (!job.overhangs(image)) return;
    const bool uniform = job.noise == Noise::kUniform;
    const bool shared =
        Overlap(job.columns, job.offsets[2 * int64_t{image} + 1]).shared.contains(x);
    const Range copied =
        shared ? Overlap(job.rows, job.offsets[2 * int64_t{image}]).shared : Range{0, 0};
    const Fill<Wide<T>> fill = fills[uniform ? image : image * depth + channel];
    const Draws draws(job.seeds[image]);
    for (Index y = at[1] * kRows; y < std::min<Index>((at[1] + 1) * kRows, height); ++y) {
      if (copied.contains(y)) continue;
      // Draws are numbered in NHWC order, as on the CPU.
      const auto index = static_cast<uint32_t>((y * width + x) * depth + channel);
      const Index pixel = ((image * sizes[0] + at[0]) * height + y) * width + x;
      static_cast<T*>(job.output)[pixel * sizes[3] + at[3]] =
          static_cast<T>(fill(uniform ? draws.uniform(index) : draws.gaussian(index)));
    }
  }
};

template <class T, class Index>
void add_noise(const ExtractGlimpse& job, const Context& context) {
  constexpr int64_t kRowsPerThread = 32;
  // Uniform noise takes its range from a whole image, and gaussian from each channel.
  const bool uniform = job.noise == Noise::kUniform;
  const int64_t groups_per_image = uniform ? 1 : job.planes, channels = uniform ? 1 : job.channels;
  const int64_t groups = job.images * groups_per_image;
  int64_t rows = job.rows.size * job.columns.size * (uniform ? job.planes * job.channels : 1);
  const auto reduce = [&]<class Source>(const Source* source) {
    const int64_t length = rows * channels;
    rows = std::max<int64_t>(ceil_div(rows, kRowsPerThread), 1);
    Statistics* target = context.workspace<Statistics>(groups * rows * channels);
    launch<Index>(context, groups * rows * channels,
                  Reduce<Source, Index>{job, source, target, Index(length), rows * channels,
                                        channels, groups_per_image});
    return target;
  };
  const Statistics* statistics = reduce(static_cast<const T*>(job.input));
  while (rows > 1) statistics = reduce(statistics);

  auto* fills = context.workspace<Fill<Wide<T>>>(groups * channels);
  launch<Index>(context, groups * channels,
                MakeFills<Wide<T>, Index>{job, statistics, fills, groups_per_image * channels});
  const int64_t row_groups = ceil_div(job.rows.outputs, kRows), width = job.columns.outputs;
  launch<Index>(context, job.all_planes() * row_groups * width * job.channels,
                DrawNoise<T, Index>{job, fills, {job.planes, row_groups, width, job.channels}});
}

}  // namespace

template <>
void run(const ExtractGlimpse& job, const Context& context) {
  copy_overlaps(job, false, context);
  if (job.noise == Noise::kZero) return;
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    with_index({larger_side(job) * job.channels},
               [&]<class Index>() { add_noise<T, Index>(job, context); });
  });
}

template <>
void run(const PlaceGlimpse& job, const Context& context) {
  copy_overlaps(job, true, context);
}

}  // namespace tfops::cuda
