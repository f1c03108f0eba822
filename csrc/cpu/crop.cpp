// crop_and_resize and its adjoint, with vectors along the channels.
#include <vector>

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

// The column samples of every box.
template <class T>
std::vector<CropSample<Wide<T>>> column_samples(const CropJob& job) {
  std::vector<CropSample<Wide<T>>> samples;
  samples.reserve(job.boxes * job.columns.outputs);
  for (int64_t box = 0; box < job.boxes; ++box) {
    for (int64_t x = 0; x < job.columns.outputs; ++x)
      samples.push_back(job.columns.sample<Wide<T>>(box, x));
  }
  return samples;
}

template <int N, class T>
TFOPS_KERNEL void crop_rows(const Crop& job, const CropSample<Wide<T>>* columns, int64_t plane,
                            Range band) {
  using Real = Wide<T>;
  const int64_t channels = job.channels, width = job.columns.outputs, box = plane / job.planes;
  const int64_t input_row = job.columns.size * channels;
  const T* image =
      static_cast<const T*>(job.input) +
      (job.box_indices[box] * job.planes + plane % job.planes) * job.rows.size * input_row;
  T* target =
      static_cast<T*>(job.output) + (plane * job.rows.outputs + band.begin) * width * channels;
  const T fill = static_cast<T>(static_cast<Real>(job.fill));
  const bool nearest = job.rows.sampling == Sampling::kNearest;
  for (int64_t row = band.begin; row < band.end; ++row) {
    const auto y = job.rows.sample<Real>(box, row);
    const T *top = image + y.low * input_row, *bottom = image + y.high * input_row;
    for (int64_t column = 0; column < width; ++column, target += channels) {
      const auto x = columns[box * width + column];
      const int64_t left = x.low * channels, right = x.high * channels;
      if (!y.inside || !x.inside) {
        std::fill_n(target, channels, fill);
        continue;
      }
      if (nearest) {
        std::memcpy(target, top + left, channels * sizeof(T));
        continue;
      }
      const Real a = y.low_weight * x.low_weight, b = y.low_weight * x.high_weight;
      const Real c = y.high_weight * x.low_weight, d = y.high_weight * x.high_weight;
      for_each_vector<N>(channels, [&](int64_t i) {
        if constexpr (N == kLanes<Real>) prefetch_ahead(target + i);
        store_as(target + i,
                 (load_as<Real, N>(top + left + i) * a + load_as<Real, N>(top + right + i) * b) +
                     (load_as<Real, N>(bottom + left + i) * c +
                      load_as<Real, N>(bottom + right + i) * d));
      });
    }
  }
}

// Adds what one box's crop of one plane owes to a band of its image.
template <class T>
TFOPS_KERNEL void uncrop_box(const CropAdjoint& job, const CropSample<Wide<T>>* columns,
                             int64_t box, const T* grads, Wide<T>* sums, Range band) {
  using Real = Wide<T>;
  const int64_t width = job.columns.outputs;
  specialize<1, 3>(job.channels, [&](auto channels) {
    for (int64_t row = 0; row < job.rows.outputs; ++row, grads += width * channels) {
      const auto y = job.rows.sample<Real>(box, row);
      const bool to_top = band.contains(y.low),
                 to_bottom = y.high != y.low && band.contains(y.high);
      if (!y.inside || !(to_top || to_bottom)) continue;
      const int64_t line = to_top ? y.low : y.high, row_length = job.columns.size * channels;
      Real* target = sums + (line - band.begin) * row_length;
      const Real first = y.weight(line), second = y.high_weight;
      // Each gradient is read once, for up to four pixels.
      specialize<1, 2>(1 + (to_top && to_bottom), [&](auto lines) {
        for (int64_t column = 0; column < width; ++column) {
          const auto x = columns[box * width + column];
          if (!x.inside) continue;
          const Real left = x.weight(x.low), right = x.high_weight;
          const bool between = x.high != x.low;
          for_each_piece<kLanes<Real>>(channels, [&](int64_t c, auto lanes) {
            prefetch_ahead(grads + column * channels + c);
            const auto grad = load_as<Real, lanes>(grads + column * channels + c);
            const auto add = [&](Real* sum, Real down) {
              store(sum, load<lanes>(sum) + grad * (down * left));
              if (between)
                store(sum + channels, load<lanes>(sum + channels) + grad * (down * right));
            };
            add(target + x.low * channels + c, first);
            if (lines == 2) add(target + row_length + x.low * channels + c, second);
          });
        }
      });
    }
  });
}

}  // namespace

template <>
void run(const Crop& job) {
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    const auto columns = column_samples<T>(job);
    const int64_t height = job.rows.outputs;
    parallel_for(job.boxes * job.planes * height,
                 4 * job.columns.outputs * (job.channels + 4) * sizeof(T), [&](Range part) {
                   for_each_band(part, height, height, [&](int64_t plane, Range band) {
                     with_lanes<kLanes<Wide<T>>>(job.channels, [&](auto lanes) {
                       crop_rows<lanes, T>(job, columns.data(), plane, band);
                     });
                   });
                 });
  });
}

template <>
void run(const CropAdjoint& job) {
  std::vector<std::vector<int64_t>> boxes_of(job.images);
  for (int64_t box = 0; box < job.boxes; ++box) boxes_of[job.box_indices[box]].push_back(box);
  const int64_t crop = job.rows.outputs * job.columns.outputs * job.channels;
  FloatTypes::dispatch(job.dtype, [&]<class T>() {
    const auto columns = column_samples<T>(job);
    // Every band looks at every row of its image's boxes, so there are few bands.
    accumulate_bands(static_cast<T*>(job.output), job.all_planes(), job.rows.size,
                     job.columns.size * job.channels, ceil_div(job.rows.size, 8),
                     4 * job.boxes * crop * sizeof(T) / (job.images * job.rows.size),
                     [&](Wide<T>* sums, int64_t plane, Range band) {
                       for (const int64_t box : boxes_of[plane / job.planes]) {
                         const T* grads = static_cast<const T*>(job.input) +
                                          (box * job.planes + plane % job.planes) * crop;
                         uncrop_box(job, columns.data(), box, grads, sums, band);
                       }
                     });
  });
}

}  // namespace tfops::TFOPS_ISA
