// The sparse linear map of common/resample.h and its adjoint, as one kernel over tables of terms:
// each row of the result is summed down from source rows and then across, or in one pass.
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

template <class Real>
struct Term {
  int64_t offset;
  Real weight;
};

// Where one side of the map keeps tap `tap` of pixel `pixel` along an axis.
struct Spacing {
  int64_t pixels, taps, pixel_step, tap_step;

  int64_t offset(int64_t pixel, int64_t tap) const { return pixel * pixel_step + tap * tap_step; }
};

// The weights of every output's support in turn. Each takes a sine or two, and so is kept.
std::vector<float> filter_weights(const Sampler& resize) {
  std::vector<float> weights;
  for (int64_t output = 0; output < resize.outputs; ++output) {
    const Range pixels = resize.support(output);
    float sum = 0;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      sum += weights.emplace_back(resize.filter.weight(output, pixel));
    }
    for (float& weight : std::span(weights).last(pixels.size())) weight *= Filter::normalizer(sum);
  }
  return weights;
}

// For each pixel and tap of the result along one axis, the terms that sum to it.
template <class Real>
class Table {
 public:
  Table(const ResampleAxis& axis, bool adjoint, const Spacing& source) {
    const bool filters = axis.resize.method == Method::kFilter;  // Then the axis only resizes.
    const std::vector<float> weights = filters ? filter_weights(axis.resize) : std::vector<float>{};
    const auto for_each_term = [&](auto add) {
      const float* next = weights.data();
      for (int64_t output = 0; output < axis.outputs; ++output) {
        for (int64_t tap = 0; tap < axis.taps; ++tap) {
          const auto term = [&](int64_t pixel, Real weight) {
            add(adjoint ? pixel * axis.taps + tap : output,
                Term<Real>{adjoint ? source.offset(output, 0) : source.offset(pixel, tap), weight});
          };
          if (!filters) {
            axis.for_each_source<Real>(output, tap, term);
            continue;
          }
          const Range pixels = axis.resize.support(output);
          for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel, ++next) {
            if (*next != 0) term(pixel, *next);
          }
        }
      }
    };
    // A counting sort, which leaves the terms of entry `i` from starts_[i] to starts_[i + 1].
    starts_.resize((adjoint ? axis.held.size() * axis.taps : axis.outputs) + 2);
    for_each_term([&](int64_t entry, Term<Real>) { ++starts_[entry + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    terms_.resize(starts_.back());
    for_each_term([&](int64_t entry, Term<Real> term) { terms_[starts_[entry + 1]++] = term; });
  }

  // The longest run of entries that only copy the source's pixels, `step` apart and in order.
  Range copies(int64_t step) const {
    Range longest{0, 0}, run{0, 0};
    for (int64_t entry = 0; entry + 2 < static_cast<int64_t>(starts_.size()); ++entry) {
      const auto terms = (*this)[entry];
      if (terms.size() != 1 || terms[0].weight != 1) continue;
      const bool continues = run.size() > 0 && run.end == entry &&
                             terms[0].offset == (*this)[entry - 1][0].offset + step;
      run = {continues ? run.begin : entry, entry + 1};
      if (run.size() > longest.size()) longest = run;
    }
    return longest;
  }

  int64_t terms() const { return terms_.size(); }

  std::span<const Term<Real>> operator[](int64_t entry) const {
    return {terms_.data() + starts_[entry], terms_.data() + starts_[entry + 1]};
  }

 private:
  std::vector<int64_t> starts_;
  std::vector<Term<Real>> terms_;
};

// The weighted sum of `terms`, for kCount vectors of N lanes.
template <int N, int kCount, class To, class From, class Real>
TFOPS_INLINE void sum_vectors(To* target, const From* source, std::span<const Term<Real>> terms) {
  Vec<Real, N> sums[kCount] = {};
  for (const auto [offset, weight] : terms) {
    for (int v = 0; v < kCount; ++v) sums[v] += load_as<Real, N>(source + offset + v * N) * weight;
  }
  for (int v = 0; v < kCount; ++v) store_as(target + v * N, sums[v]);
}

// The same for `count >= N` elements.
template <int N, class To, class From, class Real>
TFOPS_INLINE void sum_run(To* target, const From* source, std::span<const Term<Real>> terms,
                          int64_t count) {
  for_each_block<N>(count, [&](int64_t i, auto vectors) {
    sum_vectors<N, vectors>(target + i, source + i, terms);
  });
}

// Sums source rows, each of `runs` runs that lie `step` apart, into one dense row.
template <class T>
TFOPS_KERNEL void sum_down(Wide<T>* target, const T* source, std::span<const Term<Wide<T>>> terms,
                           int64_t runs, int64_t length, int64_t step) {
  with_lanes<kLanes<Wide<T>>>(length, [&](auto lanes) {
    for (int64_t run = 0; run < runs; ++run) {
      sum_run<lanes>(target + run * length, source + run * step, terms, length);
    }
  });
}

// `source` must be readable for a vector past its end.
template <class T>
TFOPS_KERNEL void sum_across(T* target, const Wide<T>* source, const Table<Wide<T>>& table,
                             const Spacing spacing, int64_t channels, Range copies) {
  if (copies.size() > 0) {
    convert_run(target + copies.begin * channels, source + table[copies.begin][0].offset,
                copies.size() * channels);
  }
  const auto each_entry = [&](auto body) {
    for (const Range pixels : {Range{0, copies.begin}, Range{copies.end, spacing.pixels}}) {
      specialize<1>(spacing.taps, [&](auto taps) {
        for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
          for (int64_t tap = 0; tap < taps; ++tap)
            body(target + spacing.offset(pixel, tap), table[pixel * taps + tap]);
        }
      });
    }
  };
  if (channels == 1)
    return each_entry([&](T* to, auto terms) { sum_vectors<1, 1>(to, source, terms); });
  if (channels == 3) {
    return each_entry([&](T* to, auto terms) {
      T pixel[4];
      sum_vectors<4, 1>(pixel, source, terms);
      std::memcpy(to, pixel, 3 * sizeof(T));
    });
  }
  with_lanes<kLanes<Wide<T>>>(channels, [&](auto lanes) {
    each_entry([&](T* to, auto terms) { sum_run<lanes>(to, source, terms, channels); });
  });
}

// Sums a row of wide pixels straight from the source, over every pair of terms of the two axes.
template <class T>
TFOPS_KERNEL void sum_at_once(T* target, const T* source, std::span<const Term<Wide<T>>> down,
                              const Table<Wide<T>>& across, const Spacing spacing,
                              int64_t channels) {
  using Real = Wide<T>;
  constexpr int N = kLanes<Real>;
  specialize<1, 2>(down.size(), [&](auto rows) {
    for (int64_t pixel = 0, entry = 0; pixel < spacing.pixels; ++pixel) {
      for (int64_t tap = 0; tap < spacing.taps; ++tap) {
        const auto terms = across[entry++];
        T* to = target + spacing.offset(pixel, tap);
        for_each_block<N>(channels, [&](int64_t c, auto vectors) {
          Vec<Real> sums[vectors] = {};
          for (const Term<Real> x : terms) {
            for (int64_t y = 0; y < rows; ++y) {
              const T* from = source + down[y].offset + x.offset + c;
              const Real weight = down[y].weight * x.weight;
              for (int v = 0; v < vectors; ++v) sums[v] += load_as<Real, N>(from + v * N) * weight;
            }
          }
          for (int v = 0; v < vectors; ++v) {
            if (v % 2 == 0) prefetch_ahead(to + c + v * N);
            store_as(to + c + v * N, sums[v]);
          }
        });
      }
    }
  });
}

// Narrow pixels leave most of a vector idle. So N rows are summed across at once, one in each lane.
template <class T>
class RowBatch {
  using Real = Wide<T>;
  static constexpr int N = kLanes<Real>;

 public:
  RowBatch(int64_t source_length, int64_t target_length)
      : pitch_(ceil_div(source_length, N) * N),
        target_length_(target_length),
        rows_(N * pitch_),
        lanes_(N * pitch_),
        sums_(N * target_length) {
    std::fill_n(rows_.data(), N * pitch_, 0);
  }

  bool is_full() const { return count_ == N; }

  // Where to put the source of one more row.
  Real* add(T* target) {
    targets_[count_] = target;
    return rows_ + count_++ * pitch_;
  }

  TFOPS_KERNEL void flush(const Table<Real>& table, int64_t channels) {
    Vec<Real> square[N];
    for (int64_t i = 0; i < pitch_; i += N) {
      for (int row = 0; row < N; ++row) square[row] = load<N>(rows_ + row * pitch_ + i);
      transpose(square);
      for (int k = 0; k < N; ++k) store(lanes_ + (i + k) * N, square[k]);
    }
    specialize<1, 3>(channels, [&](auto count) {
      for (int64_t entry = 0; entry * count < target_length_; ++entry) {
        Real* sums = sums_ + entry * count * N;
        if constexpr (std::is_integral_v<decltype(count)>) {
          sum_run<N>(sums, lanes_.data(), table[entry], count * N);
        } else {
          sum_vectors<N, count>(sums, lanes_.data(), table[entry]);
        }
      }
    });
    for_each_vector<N>(target_length_, [&](int64_t i) {
      for (int k = 0; k < N; ++k) square[k] = load<N>(sums_ + (i + k) * N);
      transpose(square);
      for (int row = 0; row < N; ++row) {
        if (row < count_) store_as(targets_[row] + i, square[row]);
      }
    });
    count_ = 0;
  }

 private:
  int64_t pitch_, target_length_;
  Scratch<Real> rows_, lanes_, sums_;
  T* targets_[N];
  int count_ = 0;
};

// The layout of the tensor on one side of the map.
struct Side {
  Spacing rows, columns;

  Side(int64_t height, int64_t width, int64_t row_taps, int64_t column_taps, int64_t channels) {
    const int64_t pixel = row_taps * column_taps * channels;
    rows = {height, row_taps, width * pixel, column_taps * channels};
    columns = {width, column_taps, pixel, channels};
  }

  int64_t plane() const { return rows.pixels * rows.pixel_step; }
};

template <class T>
void resample(const ImageJob<ResampleAxis>& job, bool adjoint) {
  Side source(job.rows.held.size(), job.columns.held.size(), job.rows.taps, job.columns.taps,
              job.channels);
  Side target(job.rows.outputs, job.columns.outputs, 1, 1, job.channels);
  if (adjoint) std::swap(source, target);

  Spacing summed = source.columns;  // A row that has been summed down has no row taps left.
  summed.pixel_step = summed.taps * job.channels;
  const int64_t length = summed.pixels * summed.pixel_step;
  const int64_t runs = source.rows.taps == 1 ? 1 : summed.pixels;
  constexpr int N = kLanes<Wide<T>>;
  const bool dense = target.columns.pixel_step == job.channels;
  const bool mostly_copies = job.columns.resize.is_identity() && job.columns.taps == 1;
  const bool batched =
      dense && !mostly_copies && 2 * job.channels < N && target.rows.pixel_step >= N;
  if (batched) summed.pixel_step *= N, summed.tap_step *= N;
  const Table<Wide<T>> down(job.rows, adjoint, source.rows);
  Table<Wide<T>> across(job.columns, adjoint, summed);
  const int64_t entries = target.rows.pixels * target.rows.taps;
  // The loads and stores for a row of the result, in pixels, by either method.
  const double depth = static_cast<double>(down.terms()) / entries;
  const double in_two_passes = (depth + 1) * summed.pixels * summed.taps + across.terms();
  const bool at_once = job.channels >= 2 * N && depth * across.terms() <= 1.25 * in_two_passes;
  if (at_once && source.rows.taps > 1) across = {job.columns, adjoint, source.columns};
  const Range copies = dense && mostly_copies ? across.copies(job.channels) : Range{0, 0};

  const int64_t cost = down.terms() * length / entries + across.terms() * (job.channels + 4) +
                       target.plane() / entries;
  parallel_for(job.all_planes() * entries, cost * sizeof(T), [&](Range part) {
    const Scratch<Wide<T>> row(length + 1);
    row[length] = 0;
    std::optional<RowBatch<T>> batch;
    if (batched) batch.emplace(length, target.rows.pixel_step);
    for_each_band(part, entries, entries, [&](int64_t plane, Range band) {
      const T* input = static_cast<const T*>(job.input) + plane * source.plane();
      for (int64_t entry = band.begin; entry < band.end; ++entry) {
        T* output = static_cast<T*>(job.output) + plane * target.plane() +
                    target.rows.offset(entry / target.rows.taps, entry % target.rows.taps);
        if (down[entry].empty() && target.rows.taps == 1) {
          std::fill_n(output, target.rows.pixel_step, T(0));
          continue;
        }
        if (at_once) {
          sum_at_once(output, input, down[entry], across, target.columns, job.channels);
          continue;
        }
        Wide<T>* line = batch ? batch->add(output) : row.data();
        sum_down(line, input, down[entry], runs, length / runs, source.columns.pixel_step);
        if (!batch) {
          sum_across(output, line, across, target.columns, job.channels, copies);
        } else if (batch->is_full()) {
          batch->flush(across, job.channels);
        }
      }
    });
    if (batch) batch->flush(across, job.channels);
  });
}

}  // namespace

template <>
void run(const Resample& job) {
  FloatTypes::dispatch(job.dtype, [&]<class T>() { resample<T>(job, false); });
}

template <>
void run(const ResampleAdjoint& job) {
  FloatTypes::dispatch(job.dtype, [&]<class T>() { resample<T>(job, true); });
}

}  // namespace tfops::TFOPS_ISA
