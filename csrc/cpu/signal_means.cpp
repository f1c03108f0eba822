// Average pooling of signals with few channels, and its adjoint. The window is summed at every
// position, whatever the stride, since then vectors can run along the signal.
#include "cpu/jobs.h"
#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

constexpr int64_t kPieceValues = 2048;

// May write up to a vector past `count`.
template <class T>
TFOPS_KERNEL void add_runs(T* target, const T* first, const T* second, int64_t count) {
  constexpr int N = kLanes<T>;
  for (int64_t i = 0; i < count; i += N)
    store(target + i, load<N>(first + i) + load<N>(second + i));
}

// The sums of `taps` neighbors at the first `count` positions, from sums of 1, 2, 4 and so on.
template <class T>
const T* window_sums(const T* values, T* spare, T* sums, int64_t count, int64_t taps,
                     int64_t channels) {
  const T* total = nullptr;
  for (int64_t width = 1, done = 0;; width *= 2) {
    if (taps & width) {
      const T* part = values + done * channels;
      if (total) add_runs(sums, total, part, count * channels);
      if (!total && taps == width) return part;
      if (!total) std::copy_n(part, count * channels, sums);
      total = sums;
      if ((done += width) == taps) return total;
    }
    add_runs(spare, values, values + width * channels, (count + taps - 2 * width) * channels);
    values = spare;
  }
}

// Copies each window's channels, divided by the number of positions that it covers.
template <class T>
TFOPS_KERNEL void copy_shares(T* target, int64_t target_step, const T* source, int64_t source_step,
                              const WindowAxis axis, Range windows, int64_t channels) {
  const Range whole = axis.interior();
  for (int64_t first = windows.begin, end; first < windows.end; first = end) {
    end = whole.contains(first) ? std::min(whole.end, windows.end) : first + 1;
    const T share = T{1} / static_cast<T>(axis.covered(first).size());
    const int64_t from = first - windows.begin, to = end - windows.begin;
    if (target_step == channels && source_step == channels) {
      for (int64_t i = from * channels; i < to * channels; ++i) target[i] = source[i] * share;
      continue;
    }
    specialize<1, 2, 8>(channels, [&](auto depth) {
      for (int64_t i = from; i < to; ++i) {
        for (int64_t c = 0; c < depth; ++c) {
          target[i * target_step + c] = source[i * source_step + c] * share;
        }
      }
    });
  }
}

template <class T>
void pool(const SignalMeans& job) {
  const WindowAxis axis = job.axes[2];
  const int64_t channels = job.channels, step = axis.stride * channels;
  const int64_t most = std::max(kPieceValues / channels, 4 * axis.taps);  // Positions in a piece.
  const int64_t sources = job.adjoint ? axis.outputs : axis.size;
  const int64_t entries = job.adjoint ? axis.size : axis.outputs;
  const int64_t at_once = job.adjoint ? most : ceil_div(most, axis.stride);
  const int64_t cost = (sources / entries + 1) * channels * sizeof(T);
  parallel_for(job.volumes * entries, cost, [&](Range part) {
    const int64_t room = (most + axis.taps) * channels + 2 * kLanes<T>;
    std::vector<T> buffers(3 * room);
    T *const values = buffers.data(), *const spare = values + room, *const sums = spare + room;
    for_each_band(part, entries, at_once, [&](int64_t signal, Range band) {
      const T* source = static_cast<const T*>(job.input) + signal * sources * channels;
      T* target = static_cast<T*>(job.output) + (signal * entries + band.begin) * channels;
      if (job.adjoint) {
        // Each window's share is put at its start, and then summed over the positions before.
        const Range windows = axis.outputs_over(band);
        std::fill_n(values, (band.size() + axis.taps) * channels, T{});
        if (windows.size() > 0) {
          const int64_t first = axis.position(windows.begin) - band.begin + axis.taps - 1;
          copy_shares(values + first * channels, step, source + windows.begin * channels, channels,
                      axis, windows, channels);
        }
        const T* found = window_sums(values, spare, sums, band.size(), axis.taps, channels);
        std::copy_n(found, band.size() * channels, target);
      } else {
        const int64_t first = axis.position(band.begin),
                      count = (band.size() - 1) * axis.stride + 1;
        const int64_t length = count + axis.taps - 1;
        const Range inside = Range{-first, axis.size - first}.clipped(length);
        const bool in_place = first >= 0 && first + length + kLanes<T> <= axis.size;
        if (!in_place) {
          std::fill_n(values, length * channels, T{});
          std::copy_n(source + (first + inside.begin) * channels, inside.size() * channels,
                      values + inside.begin * channels);
        }
        const T* window = in_place ? source + first * channels : values;
        const T* found = window_sums(window, spare, sums, count, axis.taps, channels);
        copy_shares(target, channels, found, step, axis, band, channels);
      }
    });
  });
}

}  // namespace

template <>
void run(const SignalMeans& job) {
  Types<float, double>::dispatch(job.dtype, [&]<class T>() { pool<T>(job); });
}

}  // namespace tfops::TFOPS_ISA
