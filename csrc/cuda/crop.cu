// crop_and_resize and its adjoint. Items are packs at [box or image, plane, y, x, pack].
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

template <class T, int N, class Index>
struct CropPixel {
  Crop job;
  Index depth;

  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[5], Index) const {
    using Real = Wide<T>;
    const auto y = job.rows.sample<Real>(at[0], at[2]), x = job.columns.sample<Real>(at[0], at[3]);
    const int64_t image = job.box_indices[at[0]];
    // Indices in device memory cannot be checked without waiting, so a wrong one is marked.
    const bool valid = Range{0, job.images}.contains(image);
    Sums<T, N> sums;
    if (!valid || !y.inside || !x.inside) {
      TFOPS_UNROLL
      for (int lane = 0; lane < N; ++lane) {
        sums.lanes[lane] =
            valid ? static_cast<Real>(job.fill) : std::numeric_limits<Real>::quiet_NaN();
      }
      return sums.rounded();
    }
    const auto pixel = [&](int64_t row, int64_t column) {
      const Index line =
          (Index(image) * Index(job.planes) + at[1]) * Index(job.rows.size) + Index(row);
      return static_cast<const Pack<T, N>*>(
          job.input)[(line * Index(job.columns.size) + Index(column)) * depth + at[4]];
    };
    if (job.rows.sampling == Sampling::kNearest) return pixel(y.low, x.low);
    sums.add(pixel(y.low, x.low), y.low_weight * x.low_weight);
    sums.add(pixel(y.low, x.high), y.low_weight * x.high_weight);
    sums.add(pixel(y.high, x.low), y.high_weight * x.low_weight);
    sums.add(pixel(y.high, x.high), y.high_weight * x.high_weight);
    return sums.rounded();
  }
};

// Each pixel asks every box for its share, which needs no atomics.
template <class T, int N, class Index>
struct UncropPixel {
  using Real = Wide<T>;

  CropAdjoint job;
  Index depth;

  // A box's positions run one way, so its first and last bound them.
  TFOPS_SHARED static bool misses(const CropAxis& axis, Index box, Index pixel) {
    const Real first = axis.position<Real>(box, 0),
               last = axis.position<Real>(box, axis.outputs - 1);
    return (first < pixel - 1 && last < pixel - 1) || (first > pixel + 1 && last > pixel + 1);
  }

  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[5], Index) const {
    const Index height = Index(job.rows.outputs), width = Index(job.columns.outputs);
    Sums<T, N> sums;
    for (Index box = 0; box < job.boxes; ++box) {
      if (job.box_indices[box] != at[0] || misses(job.rows, box, at[2]) ||
          misses(job.columns, box, at[3]))
        continue;
      for (Index row = 0; row < height; ++row) {
        const Real down = job.rows.sample<Real>(box, row).weight(at[2]);
        const Index line = (box * Index(job.planes) + at[1]) * height + row;
        for (Index column = 0; down != 0 && column < width; ++column) {
          const Real across = job.columns.sample<Real>(box, column).weight(at[3]);
          if (across == 0) continue;
          sums.add(
              static_cast<const Pack<T, N>*>(job.input)[(line * width + column) * depth + at[4]],
              down * across);
        }
      }
    }
    return sums.rounded();
  }
};

template <template <class, int, class> class Kernel, class Job>
void write_images(const Job& job, const Context& context, int64_t count, int64_t height,
                  int64_t width) {
  const int64_t pixels = std::max(job.images * job.rows.size * job.columns.size,
                                  job.boxes * job.rows.outputs * job.columns.outputs);
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    with_pack<T>(job.channels, job.input, [&]<int N>(Constant<N>) {
      const int64_t depth = job.channels / N;
      with_index({pixels * job.planes * depth}, [&]<class Index>() {
        write_tensor<Index, kWordBytes>(context, packs<Pack<T, N>>(job.output),
                                        {count, job.planes, height, width, depth},
                                        Kernel<T, N, Index>{job, Index(depth)});
      });
    });
  });
}

}  // namespace

template <>
void run(const Crop& job, const Context& context) {
  write_images<CropPixel>(job, context, job.boxes, job.rows.outputs, job.columns.outputs);
}

template <>
void run(const CropAdjoint& job, const Context& context) {
  write_images<UncropPixel>(job, context, job.images, job.rows.size, job.columns.size);
}

}  // namespace tfops::cuda
