// How kernels divide images among threads, and into bands of rows that stay in cache.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <memory>
#include <new>

#include "common/jobs.h"
#include "cpu/arena.h"
#include "cpu/simd.h"

namespace tfops::TFOPS_ISA {

// Each kernel file specializes this for its jobs.
template <class Job>
void run(const Job& job);

// Less work than touching this many bytes does not repay waking a thread.
constexpr int64_t kBytesPerThread = 64 << 10;

// Calls `body(Range)` on parts of [0, count) on torch's threads. An item costs about as much as
// touching `item_bytes`.
template <class Body>
void parallel_for(int64_t count, int64_t item_bytes, const Body& body) {
  const int64_t grain = ceil_div(kBytesPerThread, std::max<int64_t>(item_bytes, 1));
  if (count < 2 * grain) return body(Range{0, count});
  const auto call = [](int64_t begin, int64_t end, void* context) {
    (*static_cast<const Body*>(context))(Range{begin, end});
  };
  // Scratch memory is the only thing in a kernel that can fail.
  if (torch_parallel_for(0, count, grain, call, const_cast<Body*>(&body))) throw std::bad_alloc();
}

// Splits `part` of the rows of a stack of planes into calls to `body(plane, Range rows)`.
template <class Body>
TFOPS_INLINE void for_each_band(Range part, int64_t plane_rows, int64_t band_rows, Body&& body) {
  int64_t plane = part.begin / plane_rows, row = part.begin % plane_rows;
  for (int64_t left = part.size(); left > 0;) {
    const int64_t count = std::min({left, band_rows, plane_rows - row});
    body(plane, Range{row, row + count});
    left -= count;
    row += count;
    if (row == plane_rows) row = 0, ++plane;
  }
}

// Uninitialized memory, aligned to a cache line, with room for vectors that run past its end.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : bytes_(count ? allocate(count * sizeof(T) + kLine + kSlack) : Bytes()),
        data_(reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(bytes_.get()) + kLine - 1) &
                                   -kLine)) {}

  operator T*() const { return data_; }
  T* data() const { return data_; }

 private:
  static constexpr uintptr_t kLine = 64, kSlack = 4 * kVectorBytes;

  struct Free {
    int64_t in_arena;  // The size of a block that is from there.
    void operator()(char* data) const {
      in_arena ? arena::give_back(data, in_arena) : delete[] data;
    }
  };
  using Bytes = std::unique_ptr<char[], Free>;

  static Bytes allocate(int64_t size) {
    char* data = static_cast<char*>(arena::take(size));
    return data ? Bytes(data, Free{size}) : Bytes(new char[size], Free{0});
  }

  Bytes bytes_;
  T* data_;
};

// Computes `output` as sums. `add(sums, plane, Range rows)` adds every term of those rows to
// `sums`, which start at zero. A band belongs to one thread, so the result repeats bit for bit.
template <class T, class Add>
void accumulate_bands(T* output, int64_t planes, int64_t plane_rows, int64_t row_length,
                      int64_t least_rows, int64_t row_cost, const Add& add) {
  constexpr int64_t kBandBytes = 64 << 10;
  const int64_t row_bytes = row_length * sizeof(Wide<T>);
  const int64_t band_rows = std::min(plane_rows, std::max(least_rows, kBandBytes / row_bytes));
  parallel_for(planes * plane_rows, row_bytes + row_cost, [&](Range part) {
    const Scratch<Wide<T>> widened(kIs16BitFloat<T> ? band_rows * row_length : 0);
    for_each_band(part, plane_rows, band_rows, [&](int64_t plane, Range rows) {
      T* band = output + (plane * plane_rows + rows.begin) * row_length;
      Wide<T>* sums = kIs16BitFloat<T> ? widened.data() : reinterpret_cast<Wide<T>*>(band);
      std::memset(sums, 0, rows.size() * row_bytes);
      add(sums, plane, rows);
      if constexpr (kIs16BitFloat<T>) convert_run(band, sums, rows.size() * row_length);
    });
  });
}

}  // namespace tfops::TFOPS_ISA
