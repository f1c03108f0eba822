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

// The adjoint is a gather, which needs no atomics. Small kernels first list what each pixel must
// visit: its image's boxes, and for each of those the samples near it.

// Lists an image's boxes in order, after those of the images before it.
struct ListBoxes {
  const int64_t* box_indices;
  int64_t boxes;
  Range* lists;
  int64_t* listed;

  TFOPS_SHARED void operator()(int64_t image) const {
    Range list{0, 0};
    for (int64_t box = 0; box < boxes; ++box) list.begin += box_indices[box] < image;
    list.end = list.begin;
    // In chunks, so that the loads need not wait for the stores.
    for (int64_t first = 0; first < boxes; first += 32) {
      uint32_t own = 0;
      TFOPS_UNROLL
      for (int i = 0; i < 32; ++i) {
        own |= uint32_t{first + i < boxes && box_indices[first + i] == image} << i;
      }
      for (int i = 0; own != 0; ++i, own >>= 1) {
        if (own & 1) listed[list.end++] = first + i;
      }
    }
    lists[image] = list;
  }
};

template <class Real, class Index>
struct NearbySamples {
  struct alignas(16) Sample {
    Index low, high;
    Real low_weight, high_weight;

    TFOPS_SHARED Real weight(Index pixel) const {
      return (pixel == low ? low_weight : 0) + (pixel == high ? high_weight : 0);
    }
  };

  CropAxis axis;
  Index longer;
  Sample* samples;            // [boxes, outputs]
  BasicRange<Index>* nearby;  // [boxes, pixels]

  NearbySamples(const CropAxis& axis, int64_t boxes, const Context& context)
      : axis(axis),
        longer(Index(std::max(axis.size, axis.outputs))),
        samples(context.workspace<Sample>(boxes * axis.outputs)),
        nearby(context.workspace<BasicRange<Index>>(boxes * axis.size)) {
    launch<Index>(context, boxes * longer, *this);
  }

  TFOPS_SHARED void operator()(Index item) const {
    const Index box = item / longer, i = item % longer, outputs = Index(axis.outputs);
    if (i < outputs) {
      const auto s = axis.sample<Real>(box, i);
      samples[box * outputs + i] = {Index(s.low), Index(s.high), s.low_weight, s.high_weight};
    }
    if (i >= axis.size) return;
    BasicRange<Index> found{outputs, 0};
    for (Index output = 0; output < outputs; ++output) {
      const Real at = axis.position<Real>(box, output);
      if (at >= static_cast<Real>(i - 1) && at <= static_cast<Real>(i + 1)) {
        found = {std::min(found.begin, output), output + 1};
      }
    }
    nearby[box * Index(axis.size) + i] = found;
  }
};

template <class T, int N, class Index>
struct UncropPixel {
  using Real = Wide<T>;

  const Pack<T, N>* grads;
  const Range* lists;
  const int64_t* listed;
  NearbySamples<Real, Index> rows, columns;
  Index planes, depth;

  TFOPS_SHARED Pack<T, N> operator()(const Index (&at)[5], Index) const {
    const Index height = Index(rows.axis.outputs), width = Index(columns.axis.outputs);
    const Index end = Index(lists[at[0]].end);
    Sums<T, N> sums;
    for (Index i = Index(lists[at[0]].begin); i < end; ++i) {
      const auto box = Index(listed[i]);
      const auto ys = rows.nearby[box * Index(rows.axis.size) + at[2]];
      const auto xs = columns.nearby[box * Index(columns.axis.size) + at[3]];
      TFOPS_UNROLL_BY(1)
      for (Index row = ys.begin; row < ys.end && xs.size() > 0; ++row) {
        const Real down = rows.samples[box * height + row].weight(at[2]);
        const Index line = (box * planes + at[1]) * height + row;
        TFOPS_UNROLL_BY(1)
        for (Index column = xs.begin; column < xs.end; ++column) {
          const Real weight = down * columns.samples[box * width + column].weight(at[3]);
          if (weight != 0) sums.add(grads[(line * width + column) * depth + at[4]], weight);
        }
      }
    }
    return sums.rounded();
  }
};

// Calls `body.operator()<T, N, Index>(depth)`.
template <class Body>
void with_crop_types(const CropJob& job, Body&& body) {
  const int64_t pixels = std::max(job.images * job.rows.size * job.columns.size,
                                  job.boxes * job.rows.outputs * job.columns.outputs);
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    with_pack<T>(job.channels, job.input, [&]<int N>(Constant<N>) {
      const int64_t depth = job.channels / N;
      with_index({pixels * job.planes * depth, job.boxes * (job.rows.size + job.columns.size)},
                 [&]<class Index>() { body.template operator()<T, N, Index>(Index(depth)); });
    });
  });
}

}  // namespace

template <>
void run(const Crop& job, const Context& context) {
  with_crop_types(job, [&]<class T, int N, class Index>(Index depth) {
    write_tensor<Index, kWordBytes>(
        context, packs<Pack<T, N>>(job.output),
        {job.boxes, job.planes, job.rows.outputs, job.columns.outputs, depth},
        CropPixel<T, N, Index>{job, depth});
  });
}

template <>
void run(const CropAdjoint& job, const Context& context) {
  const ListBoxes list{job.box_indices, job.boxes, context.workspace<Range>(job.images),
                       context.workspace<int64_t>(job.boxes)};
  launch<int64_t>(context, job.images, list);
  with_crop_types(job, [&]<class T, int N, class Index>(Index depth) {
    write_tensor<Index, kWordBytes>(
        context, packs<Pack<T, N>>(job.output),
        {job.images, job.planes, job.rows.size, job.columns.size, depth},
        UncropPixel<T, N, Index>{packs<const Pack<T, N>>(job.input),
                                 list.lists,
                                 list.listed,
                                 {job.rows, job.boxes, context},
                                 {job.columns, job.boxes, context},
                                 Index(job.planes),
                                 depth});
  });
}

}  // namespace tfops::cuda
