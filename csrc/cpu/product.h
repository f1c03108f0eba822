// A matrix product whose left side is read in place, through tables of offsets. That is what a
// convolution needs and a BLAS lacks: the windows are never copied out.
#pragma once

#include <span>

#include "cpu/floats.h"
#include "cpu/layer_jobs.h"
#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {

// The sums of this many rows and vectors of columns just fill the registers.
constexpr int kBlockRows = 6, kPanelVectors = kVectorBytes == 64 ? 4 : 2;
constexpr int kPanelWidth = kPanelVectors * kFloats;
// A longer sum is taken in parts, which keeps its rounding error small.
constexpr int64_t kTermsInOneSum = 96;

// Row `i` of this matrix is `length` values from `data + rows[i] + run`, for each of `runs`.
struct Windows {
  const float* data;
  std::span<const int64_t> rows, runs;
  int64_t length;
};

// How the right side is stored: in panels of columns, each of them dense, and padded to vectors.
struct Panels {
  int64_t depth, columns;

  Panels(int64_t depth, int64_t used_columns)
      : depth(depth), columns(whole_vectors(used_columns)) {}

  int64_t size() const { return depth * columns; }
  int64_t width(int64_t first) const { return std::min<int64_t>(kPanelWidth, columns - first); }

  int64_t offset(int64_t row, int64_t column) const {
    const int64_t first = column / kPanelWidth * kPanelWidth;
    return first * depth + row * width(first) + column - first;
  }
};

// Copies the first `count` columns of a matrix whose rows are `pitch` apart.
TFOPS_KERNEL inline void pack(float* target, const Panels panels, const float* source,
                              int64_t pitch, int64_t count) {
  const int64_t ahead = ceil_div(1024, count);
  for (int64_t k = 0; k < panels.depth; ++k) {
    for (int64_t o = 0; o < panels.columns; o += kFloats) {
      prefetch(source, (k + ahead) * pitch + o);
      store(target + panels.offset(k, o), load_some(source + k * pitch + o, count - o));
    }
  }
}

template <int kVectors, bool kScattered, class Finish>
TFOPS_KERNEL void multiply_panel(const Windows left, const float* panel, int64_t first_column,
                                 const Finish finish) {
  const int64_t count = left.rows.size(), depth = left.runs.size() * left.length;
  const auto for_each_sum = [](auto body) {
#pragma GCC unroll 6
    for (int r = 0; r < kBlockRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) body(r, v);
    }
  };
  for (int64_t first = 0; first < count; first += kBlockRows) {
    const float* rows[kBlockRows];
    for (int r = 0; r < kBlockRows; ++r) {
      rows[r] = left.data + left.rows[std::min(first + r, count - 1)];
    }
    const float* right = panel;
    const int64_t* run = left.runs.data();
    int64_t k = 0, run_end = 0;
    Floats totals[kBlockRows][kVectors];
    for (int64_t done = 0;;) {
      const int64_t terms = std::min(depth - done, kTermsInOneSum);
      Floats sums[kBlockRows][kVectors];
      for_each_sum([&](int r, int v) { sums[r][v] = Floats{}; });
      for (int64_t term = 0; term < terms; ++term, ++k, right += kVectors * kFloats) {
        if (kScattered || __builtin_expect(k == run_end, 0)) k = *run++, run_end = k + left.length;
        for_each_sum([&](int r, int v) {
          sums[r][v] = multiply_add(load<kFloats>(right + v * kFloats), rows[r][k], sums[r][v]);
        });
      }
      if (done > 0) for_each_sum([&](int r, int v) { sums[r][v] += totals[r][v]; });
      if ((done += terms) == depth) {
        for_each_sum([&](int r, int v) {
          if (first + r < count) finish(first + r, first_column + v * kFloats, sums[r][v]);
        });
        break;
      }
      for_each_sum([&](int r, int v) { totals[r][v] = sums[r][v]; });
    }
  }
}

// Calls `finish(row, column, vector)` with every part of the product. `kScattered` says that
// the runs have a length of 1.
template <bool kScattered = false, class Finish>
void multiply(const Windows& left, const float* right, const Panels& panels, const Finish& finish) {
  for (int64_t first = 0; first < panels.columns; first += kPanelWidth) {
    const auto with_vectors = [&]<int kVectors>(Constant<kVectors>, auto& fewer) {
      if constexpr (kVectors > 1) {
        if (panels.width(first) < kVectors * kFloats) return fewer(Constant<kVectors - 1>{}, fewer);
      }
      multiply_panel<kVectors, kScattered>(left, right + first * panels.depth, first, finish);
    };
    with_vectors(Constant<kPanelVectors>{}, with_vectors);
  }
}

// Fills `count` floats with zeros, but those in `copied` with the ones from `source + first` on.
TFOPS_INLINE void copy_between_zeros(float* target, const float* source, int64_t first,
                                     Range copied, int64_t count) {
  const auto clear = [&](Range range) {
    for_each_floats(range.size(), [&](int64_t i, auto lanes) {
      store_some(target + range.begin + i, Floats{}, lanes);
    });
  };
  clear({0, copied.begin});
  for_each_floats(copied.size(), [&](int64_t i, auto lanes) {
    store_some(target + copied.begin + i, load_some(source + (first + copied.begin + i), lanes),
               lanes);
  });
  clear({copied.end, count});
}

}  // namespace tfops::TFOPS_ISA
