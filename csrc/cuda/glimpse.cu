// Glimpses: a copy of the rectangle that two planes share, with zeros or noise around it.
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

// Items are at [image, plane, y, unit of the row].
template <class Unit, class Index>
struct CopyOverlap {
  GlimpseJob job;
  bool adjoint;
  Index depth;

  TFOPS_SHARED Unit operator()(const Index (&at)[4], Index) const {
    const Overlap ys(job.rows, job.offsets[2 * int64_t{at[0]}], adjoint);
    const Overlap xs(job.columns, job.offsets[2 * int64_t{at[0]} + 1], adjoint);
    const BasicRange<Index> shared{Index(xs.shared.begin) * depth, Index(xs.shared.end) * depth};
    if (!ys.shared.contains(at[2]) || !shared.contains(at[3])) return Unit{};
    const Index plane = at[0] * Index(job.planes) + at[1];
    const Index y = plane * Index(ys.source_size) + at[2] + Index(ys.shift);
    return static_cast<const Unit*>(
        job.input)[(y * Index(xs.source_size) + Index(xs.shift)) * depth + at[3]];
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
    with_index({larger_side(job) * depth}, [&]<class Index>() {
      write_tensor<Index, kCopyBytes>(context, packs<Unit>(job.output),
                                      {job.images, job.planes, height, width * depth},
                                      CopyOverlap<Unit, Index>{job, adjoint, Index(depth)});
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

// Items are the glimpses' elements.
template <class T, class Index>
struct DrawNoise {
  ExtractGlimpse job;
  const Fill<Wide<T>>* fills;
  Divisor<Index> planes, height, width, channels;

  TFOPS_SHARED void operator()(Index item) const {
    const Index pixel = channels.divide(item), row = width.divide(pixel);
    const Index plane = height.divide(row), image = planes.divide(plane);
    const Index y = row - plane * height, x = pixel - row * width;
    if (Overlap(job.rows, job.offsets[2 * int64_t{image}]).shared.contains(y) &&
        Overlap(job.columns, job.offsets[2 * int64_t{image} + 1]).shared.contains(x)) {
      return;
    }
    // Draws are numbered in NHWC order, as on the CPU.
    const Index channel = plane - image * planes + item - pixel * channels;
    const auto index = static_cast<uint32_t>((y * width + x) * planes * channels + channel);
    const Draws draws(job.seeds[image]);
    static_cast<T*>(job.output)[item] =
        static_cast<T>(job.noise == Noise::kUniform
                           ? fills[image](draws.uniform(index))
                           : fills[image * planes * channels + channel](draws.gaussian(index)));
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
  const int64_t height = job.rows.outputs, width = job.columns.outputs;
  launch<Index>(context, job.all_planes() * height * width * job.channels,
                DrawNoise<T, Index>{job, fills, job.planes, height, width, job.channels});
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
