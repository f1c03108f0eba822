// Max pooling, by one of four methods: see `pool` for the rule.
#include "cpu/parallel.h"
#include "cpu/pool_order.h"

namespace tfops::TFOPS_ISA {
namespace {

// One plane of a job.
template <class T, class Winner>
struct Plane {
  const T* input;
  T* output;
  Winner* winners;
  int64_t channels;
  WindowAxis rows, columns;

  Plane(const MaxPool& job, int64_t index)
      : channels(job.channels), rows(job.rows), columns(job.columns) {
    const int64_t first_output = index * rows.outputs * output_row();
    input = static_cast<const T*>(job.input) + index * rows.size * input_row();
    output = static_cast<T*>(job.output) + first_output;
    winners = job.winners ? static_cast<Winner*>(job.winners) + first_output : nullptr;
  }

  int64_t input_row() const { return columns.size * channels; }
  int64_t output_row() const { return columns.outputs * channels; }

  Range input_rows(Range band) const {
    return {rows.covered(band.begin).begin, rows.covered(band.end - 1).end};
  }
};

template <class Body>
void parallel_rows(const MaxPool& job, const Body& body) {
  const int64_t rows_read = std::min(job.rows.taps, job.rows.size);
  parallel_for(job.all_planes() * job.rows.outputs,
               rows_read * job.columns.size * job.channels * job.element_bytes, body);
}

// Whether any of `count` floats has the bits `pattern` once those outside `mask` are cleared.
template <class Bits>
TFOPS_KERNEL bool contains(const void* floats, int64_t count, Bits mask, Bits pattern) {
  Vec<Bits> found{};
  bool found_in_tail = false;
  for_each_piece<kLanes<Bits>>(count, [&](int64_t i, auto lanes) {
    Vec<Bits, lanes> bits;
    std::memcpy(&bits, static_cast<const Bits*>(floats) + i, sizeof(bits));
    if constexpr (lanes == kLanes<Bits>) {
      found |= (bits & mask) == pattern;
    } else {
      found_in_tail |= any((bits & mask) == pattern);
    }
  });
  return found_in_tail || any(found);
}

// Of +0 and -0 the first in its window must win. Methods that lose track of that call this after a
// band. It has work only when the input holds -0, which is rare.
template <class T, class Winner>
void restore_zero_signs(const Plane<T, Winner>& p, Range band) {
  using Bits = SignedOf<sizeof(T)>;
  constexpr Bits kSign = std::numeric_limits<Bits>::min();
  T* output = p.output + band.begin * p.output_row();
  const Range read = p.input_rows(band);
  if (!contains<Bits>(output, band.size() * p.output_row(), ~kSign, 0) ||
      !contains<Bits>(p.input + read.begin * p.input_row(), read.size() * p.input_row(), ~0,
                      kSign)) {
    return;
  }
  const auto first_zero = [&](Range ys, Range xs, int64_t channel) {
    for (int64_t y = ys.begin; y < ys.end; ++y) {
      for (int64_t x = xs.begin; x < xs.end; ++x) {
        const T value = p.input[y * p.input_row() + x * p.channels + channel];
        if (value == T(0)) return value;
      }
    }
    return T(0);
  };
  for (int64_t oy = band.begin; oy < band.end; ++oy) {
    for (int64_t ox = 0; ox < p.columns.outputs; ++ox) {
      for (int64_t c = 0; c < p.channels; ++c, ++output) {
        if (*output == T(0)) *output = first_zero(p.rows.covered(oy), p.columns.covered(ox), c);
      }
    }
  }
}

// Calls `write(i, best)` with the maxima of `height` by `width` taps, for vectors that cover
// `count` elements from `corner` on.
template <int N, class T, class Winner, class Height, class Width, class Write>
TFOPS_INLINE void read_taps(const Plane<T, Winner>& p, const T* corner, int64_t count,
                            Height height, Width width, int64_t first_tap, Write write) {
  using Best = Best<T, Winner, N>;
  const auto block = [&](int64_t i, auto vectors) {
    Best best[vectors];
    for (int v = 0; v < vectors; ++v) best[v] = Best::bottom(first_tap);
    for (int64_t a = 0; a < height; ++a) {
      for (int64_t b = 0; b < width; ++b) {
        const T* tap = corner + a * p.input_row() + b * p.channels + i;
        for (int v = 0; v < vectors; ++v) {
          best[v].update(Best::read(tap + v * N, first_tap + a * p.columns.taps + b));
        }
      }
    }
    for (int v = 0; v < vectors; ++v) write(i + v * N, best[v]);
  };
  if constexpr (std::is_integral_v<Height>) {
    for_each_block<N>(count, block);
  } else {  // The taps are unrolled already.
    for_each_vector<N>(count, [&](int64_t i) { block(i, Constant<1>{}); });
  }
}

// Direct: each window is read tap by tap, with vectors along the channels. The windows of
// `outputs` have `height` by `width` taps inside the image.
template <int N, class T, class Winner, class Count>
TFOPS_KERNEL void pool_windows(const Plane<T, Winner> p, int64_t oy, Range outputs, Count height,
                               Count width) {
  const int64_t y = p.rows.covered(oy).begin, x = p.columns.covered(outputs.begin).begin;
  const int64_t first_tap =
      (y - p.rows.position(oy)) * p.columns.taps + x - p.columns.position(outputs.begin);
  for (int64_t i = 0; i < outputs.size(); ++i) {
    const T* window = p.input + y * p.input_row() + (x + i * p.columns.stride) * p.channels;
    const int64_t at = oy * p.output_row() + (outputs.begin + i) * p.channels;
    read_taps<N>(p, window, p.channels, height, width, first_tap,
                 [&](int64_t c, auto best) { best.write(p.output, p.winners, at + c); });
  }
}

template <int N, class T, class Winner>
void pool_direct(const MaxPool& job) {
  const Range interior = job.columns.interior();
  parallel_rows(job, [&](Range part) {
    for_each_band(part, job.rows.outputs, 1, [&](int64_t index, Range row) {
      const Plane<T, Winner> plane(job, index);
      const int64_t height = job.rows.covered(row.begin).size();
      for (int64_t ox = 0; ox < job.columns.outputs;) {
        const Range alike = interior.contains(ox) ? interior : Range{ox, ox + 1};
        const int64_t width = job.columns.covered(ox).size();
        if (height == width) {
          specialize<2, 3>(width, [&](auto n) { pool_windows<N>(plane, row.begin, alike, n, n); });
        } else {
          pool_windows<N>(plane, row.begin, alike, height, width);
        }
        ox = alike.end;
      }
      if constexpr (kIs16BitFloat<T>) restore_zero_signs(plane, row);
    });
  });
}

// Along: the same with vectors along the row, for kTaps by kTaps windows over narrow pixels. The
// stride is 1, or 2 if there is one channel.
template <int N, int kTaps, class T, class Winner>
TFOPS_KERNEL void pool_along_rows(const Plane<T, Winner> p, Range band, Range interior) {
  const int64_t count = interior.size() * p.channels;
  for (int64_t oy = band.begin; oy < band.end; ++oy) {
    const Range ys = p.rows.covered(oy);
    const T* row = p.input + ys.begin * p.input_row();
    const int64_t row_tap = (ys.begin - p.rows.position(oy)) * kTaps;
    const auto writer = [&](int64_t ox) {
      return [&, at = oy * p.output_row() + ox * p.channels](int64_t i, auto best) {
        best.write(p.output, p.winners, at + i);
      };
    };
    specialize<kTaps>(ys.size(), [&](auto height) {
      const T* corner = row + p.columns.position(interior.begin) * p.channels;
      if (p.columns.stride == 1) {
        return read_taps<N>(p, corner, count, height, Constant<kTaps>{}, row_tap,
                            writer(interior.begin));
      }
      const auto from = [&](int64_t x) {
        Best<T, Winner, N> found;
        read_taps<N>(p, corner + x, N, height, Constant<kTaps>{}, row_tap,
                     [&](int64_t, auto best) { found = best; });
        return found;
      };
      for_each_vector<N>(count, [&](int64_t i) {
        writer(interior.begin)(
            i, Best<T, Winner, N>::every_other_of(from(2 * i), from(2 * i + N - 1)));
      });
    });
    for (const Range edge : {Range{0, interior.begin}, Range{interior.end, p.columns.outputs}}) {
      for (int64_t ox = edge.begin; ox < edge.end; ++ox) {
        const Range xs = p.columns.covered(ox);
        read_taps<1>(p, row + xs.begin * p.channels, p.channels, ys.size(), xs.size(),
                     row_tap + xs.begin - p.columns.position(ox), writer(ox));
      }
    }
  }
}

template <int N, class T, class Winner>
void pool_along(const MaxPool& job) {
  const Range interior = job.columns.interior();
  const int64_t band_rows = kIs16BitFloat<T> ? ceil_div(8192, job.columns.size) : job.rows.outputs;
  parallel_rows(job, [&](Range part) {
    for_each_band(part, job.rows.outputs, band_rows, [&](int64_t index, Range band) {
      const Plane<T, Winner> plane(job, index);
      job.rows.taps == 2 ? pool_along_rows<N, 2>(plane, band, interior)
                         : pool_along_rows<N, 3>(plane, band, interior);
      if constexpr (kIs16BitFloat<T>) restore_zero_signs(plane, band);
    });
  });
}

// The maxima of the windows of `outputs` along one line, in at most three steps per position
// whatever the window. `suffix[i]` is the maximum from position `i` up to `split`, and `prefix` the
// maximum from `split` on; every window is one of each.
template <class Best, class Read, class Write>
TFOPS_INLINE void slide(const WindowAxis axis, Range outputs, Best* suffix, Read read,
                        Write write) {
  int64_t base = 0, split = 0, end = 0;
  Best prefix{};
  for (int64_t output = outputs.begin; output < outputs.end; ++output) {
    const Range window = axis.covered(output);
    if (window.begin >= split) {
      base = window.begin;
      split = end = window.end;
      prefix = Best::bottom(0);
      Best rest = prefix;
      for (int64_t i = split - 1; i >= base; --i) {
        Best here = read(i);
        here.update(rest);
        suffix[i - base] = rest = here;
      }
    }
    for (; end < window.end; ++end) prefix.update(read(end));
    Best best = suffix[window.begin - base];
    best.update(prefix);
    write(output, best);
  }
}

// Sliding: N channels from `c` on, along each input row and then down each output column.
template <int N, class T, class Winner>
TFOPS_KERNEL void slide_band(const Plane<T, Winner> p, Range band, int64_t c,
                             Best<T, Winner, N>* suffix, Best<T, Winner, N>* across) {
  using Best = Best<T, Winner, N>;
  // Taps are counted from the image's corner and rebased at the end; both may wrap around.
  using Unsigned = std::make_unsigned_t<typename Best::Tap>;
  const auto shifted = [](Best best, uint64_t by) {
    best.taps = decltype(best.taps)(Vec<Unsigned, N>(best.taps) + static_cast<Unsigned>(by));
    return best;
  };
  const Range read = p.input_rows(band);
  const int64_t width = p.columns.outputs;
  const uint64_t pitch = p.columns.taps;
  for (int64_t y = read.begin; y < read.end; ++y) {
    const T* row = p.input + y * p.input_row() + c;
    slide(
        p.columns, {0, width}, suffix,
        [&](int64_t x) {
          Best best = Best::read(row + x * p.channels, x);
          best.keys = max(Best::bottom(0).keys, best.keys);  // Drops NaN.
          return best;
        },
        [&](int64_t ox, Best best) {
          across[(y - read.begin) * width + ox] = shifted(best, y * pitch - p.columns.position(ox));
        });
  }
  for (int64_t ox = 0; ox < width; ++ox) {
    slide(
        p.rows, band, suffix, [&](int64_t y) { return across[(y - read.begin) * width + ox]; },
        [&](int64_t oy, Best best) {
          shifted(best, -(p.rows.position(oy) * pitch))
              .write(p.output, p.winners, oy * p.output_row() + ox * p.channels + c);
        });
  }
}

template <int N, class T, class Winner>
void pool_sliding(const MaxPool& job) {
  const WindowAxis &rows = job.rows, &columns = job.columns;
  // Bands repeat the rows that they share, so they are several windows tall.
  const int64_t band_rows = std::min(rows.outputs, 6 * ceil_div(rows.taps, rows.stride));
  const int64_t rows_read = std::min(rows.size, (band_rows - 1) * rows.stride + rows.taps);
  parallel_rows(job, [&](Range part) {
    const Scratch<Best<T, Winner, N>> suffix(std::max(rows_read, columns.size));
    const Scratch<Best<T, Winner, N>> across(rows_read * columns.outputs);
    for_each_band(part, rows.outputs, band_rows, [&](int64_t index, Range band) {
      const Plane<T, Winner> plane(job, index);
      for_each_vector<N>(job.channels, [&](int64_t c) {
        slide_band<N>(plane, band, c, suffix.data(), across.data());
      });
      if constexpr (kIs16BitFloat<T>) restore_zero_signs(plane, band);
    });
  });
}

// Flat: vectors run along whole rows, first down the windows' columns and then across them.
template <class T, class Winner>
class FlatPool {
  template <int N>
  using Best = Best<T, Winner, N>;
  using Key = typename Best<1>::Key;
  using Tap = typename Best<1>::Tap;
  static constexpr bool kTracks = Best<1>::kTracks;
  static constexpr int kWide = kLanes<Key>;

  struct Buffer {
    Key* keys;
    Tap* taps;

    template <int N>
    TFOPS_INLINE Best<N> get(int64_t i, int64_t tap_shift = 0) const {
      if constexpr (!kTracks) return {load<N>(keys + i), Vec<Tap, N>{}};
      return {load<N>(keys + i), load<N>(taps + i) + static_cast<Tap>(tap_shift)};
    }

    template <int N>
    TFOPS_INLINE void put(int64_t i, const Best<N>& best) const {
      store(keys + i, best.keys);
      if constexpr (kTracks) store(taps + i, best.taps);
    }
  };

  // Each row of `columns` is padded, and holds the maxima down one output row's windows.
  template <int N, class Count>
  TFOPS_KERNEL static void down(const Plane<T, Winner> p, Range band, Count height, Buffer columns,
                                int64_t at, int64_t pitch) {
    for (int64_t oy = band.begin; oy < band.end; ++oy, at += pitch) {
      const int64_t y = std::max<int64_t>(p.rows.position(oy), 0);
      const int64_t first_tap = (y - p.rows.position(oy)) * p.columns.taps;
      const T* row = p.input + y * p.input_row();
      read_taps<N>(p, row, p.input_row(), height, Constant<1>{}, first_tap,
                   [&](int64_t i, auto best) { columns.put(at + i, best); });
    }
  }

  // The maximum of `width` columns, each of which `column(b)` gives.
  template <class Count, class Column>
  TFOPS_INLINE static auto merge(Count width, Column column) {
    auto best = column(0);
    for (int64_t b = 1; b < width; ++b) {
      const auto next = column(b);
      const auto greatest = max(best.keys, next.keys);
      if constexpr (kTracks) {
        // A later column wins a tie if its value is in an earlier row.
        best.taps = min(best.taps | ((best.keys != greatest) & kNoTap),
                        next.taps | ((next.keys != greatest) & kNoTap));
      }
      best.keys = greatest;
    }
    return best;
  }

  // Vectors run past the end of each row, into a part of `result` that is written later.
  template <class Count>
  TFOPS_KERNEL static void across(const Plane<T, Winner> p, int64_t rows, Count width,
                                  Buffer columns, int64_t pitch, Buffer result) {
    const int64_t length = p.output_row(), channels = p.channels, stride = p.columns.stride;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t from = row * pitch, to = row * length;
      const auto window = [&]<int N>(Constant<N>, int64_t i) {
        return merge(
            width, [&](int64_t b) { return columns.template get<N>(from + i + b * channels, b); });
      };
      if (stride == 1) {
        for (int64_t i = 0; i < length; i += kWide)
          result.put(to + i, window(Constant<kWide>{}, i));
      } else if (stride == 2 && channels == 1) {
        for (int64_t i = 0; i < length; i += kWide) {
          const auto low = window(Constant<kWide>{}, 2 * i);
          const auto high = window(Constant<kWide>{}, 2 * i + kWide - 1);
          result.put(to + i, Best<kWide>::every_other_of(low, high));
        }
      } else {
        const auto each_pixel = [&](auto lanes) {
          for (int64_t i = 0; i < length; i += channels) {
            result.put(to + i, window(lanes, i * stride));
          }
        };
        with_lanes<kPixelBytes / sizeof(Key), 16 / sizeof(Key)>(2 * channels - 1, each_pixel);
      }
    }
  }

  TFOPS_KERNEL static void finish(const Plane<T, Winner> p, Range band, Buffer result) {
    const int64_t at = band.begin * p.output_row();
    for_each_piece<kWide>(band.size() * p.output_row(), [&](int64_t i, auto lanes) {
      result.template get<lanes>(i).write(p.output, p.winners, at + i);
    });
  }

  static constexpr Tap kNoTap = kTracks ? 0x1000 : 0;  // Later than any real tap.

 public:
  // Pixels must be narrower than this.
  static constexpr int kPixelBytes = std::min(kVectorBytes, 32);

  static void pool(const MaxPool& job) {
    constexpr int64_t kBandBytes = 8 << 10;
    const WindowAxis &rows = job.rows, &columns = job.columns;
    const int64_t pitch = (columns.pad + columns.size + columns.taps - 1) * job.channels;
    const int64_t band_rows =
        std::clamp<int64_t>(kBandBytes / (pitch * sizeof(Key)), 1, rows.outputs);
    const int64_t padded = band_rows * pitch + 2 * kWide;
    const int64_t results = band_rows * columns.outputs * job.channels;
    const Range interior = rows.interior();
    parallel_rows(job, [&](Range part) {
      const Scratch<Key> keys(padded + results);
      const Scratch<Tap> taps(kTracks ? padded + results : 0);
      std::fill_n(keys.data(), padded, Order<T>::kBottom);
      if constexpr (kTracks) std::fill_n(taps.data(), padded, kNoTap);
      const Buffer maxima{keys, taps}, result{keys + padded, kTracks ? taps + padded : nullptr};
      for_each_band(part, rows.outputs, band_rows, [&](int64_t index, Range band) {
        const Plane<T, Winner> plane(job, index);
        for (int64_t oy = band.begin; oy < band.end;) {
          const Range alike{oy, interior.contains(oy) ? std::min(interior.end, band.end) : oy + 1};
          const int64_t at = (oy - band.begin) * pitch + columns.pad * job.channels;
          const int64_t height = rows.covered(oy).size();
          with_lanes<kWide>(plane.input_row(), [&](auto lanes) {
            const auto pass = [&](auto n) { down<lanes>(plane, alike, n, maxima, at, pitch); };
            if constexpr (lanes * sizeof(Key) >= 16) {
              specialize<2, 3>(height, pass);
            } else {
              pass(height);
            }
          });
          oy = alike.end;
        }
        specialize<2, 3>(columns.taps,
                         [&](auto n) { across(plane, band.size(), n, maxima, pitch, result); });
        finish(plane, band, result);
        if constexpr (kIsFloat<T>) restore_zero_signs(plane, band);
      });
    });
  }
};

template <class T, class Winner>
void pool(const MaxPool& job) {
  constexpr int kMost = kLanes<T>, kLeast = FlatPool<T, Winner>::kPixelBytes / sizeof(T);
  // Up to this many windows over each pixel, reading it once for each of them is the quickest way.
  constexpr int64_t kMaxDirectOverlap = 12;
  const WindowAxis &rows = job.rows, &columns = job.columns;
  if constexpr (kIsFloat<T> && sizeof(Winner) == 1) {
    const int64_t run = columns.interior().size() * job.channels;
    const bool small_square = rows.taps == columns.taps && (rows.taps == 2 || rows.taps == 3);
    if (small_square && job.channels < kLeast && run * sizeof(T) >= 16 &&
        (columns.stride == 1 || (columns.stride == 2 && job.channels == 1))) {
      return with_lanes<kMost, 16 / sizeof(T)>(
          run, [&](auto lanes) { pool_along<lanes, T, Winner>(job); });
    }
  }
  if (job.channels >= kLeast) {
    with_lanes<kMost, kLeast>(job.channels, [&](auto lanes) {
      const bool direct = rows.overlap() * columns.overlap() <= kMaxDirectOverlap;
      direct ? pool_direct<lanes, T, Winner>(job) : pool_sliding<lanes, T, Winner>(job);
    });
  } else if (sizeof(Winner) == 1 && rows.overlap() + columns.overlap() <= 64 &&
             columns.taps <= std::max(kMaxByteTaps, columns.size)) {
    if constexpr (sizeof(Winner) == 1) FlatPool<T, Winner>::pool(job);
  } else {
    pool_sliding<1, T, Winner>(job);
  }
}

}  // namespace

template <>
void run(const MaxPool& job) {
  if (!job.winners) {
    PoolTypes::dispatch(job.dtype, [&]<class T>() { pool<T, NoWinner>(job); });
  } else {
    FloatTypes::dispatch(job.dtype, [&]<class T>() {
      has_byte_winners(job.rows, job.columns) ? pool<T, uint8_t>(job) : pool<T, int64_t>(job);
    });
  }
}

}  // namespace tfops::TFOPS_ISA
