// Bilinear resize, bit for bit TensorFlow's: each input row that is needed is blended across once,
// and each output row is a blend of two of those.
#include <vector>

#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

template <class T>
using Value = typename Blend<T>::Value;

template <int N, class T>
TFOPS_INLINE Vec<Value<T>, N> load_values(const T* source) {
  return convert<Value<T>>(load_as<BlendInput<T>, N>(source));
}

// Blends a row across with vectors along the channels.
template <class T>
class PixelBlender {
 public:
  explicit PixelBlender(const Resize& job) : channels_(job.channels), pixels_(job.columns.outputs) {
    for (int64_t x = 0; x < job.columns.outputs; ++x) {
      const auto [low, high, fraction] = job.columns.neighbors(x);
      pixels_[x] = {low * channels_, high * channels_, Blend<T>::weight(fraction)};
    }
  }

  TFOPS_KERNEL void operator()(Value<T>* target, const T* row) const {
    const int64_t channels = channels_;
    with_lanes<kLanes<Value<T>>>(channels, [&](auto lanes) {
      for (const auto [left, right, weight] : pixels_) {
        for_each_vector<lanes>(channels, [&](int64_t c) {
          store(target + c,
                Blend<T>::across(load_values<lanes>(row + left + c),
                                 load_values<lanes>(row + right + c), splat<lanes>(weight)));
        });
        target += channels;
      }
    });
  }

 private:
  struct Pixel {
    int64_t left, right;
    Value<T> weight;
  };

  int64_t channels_;
  std::vector<Pixel> pixels_;
};

// Blends a row of narrow pixels across with vectors along the row. Neighboring outputs form a group
// as long as their left inputs fit one window, and their right inputs another. A group then takes
// two loads and two shuffles.
template <class T>
class GroupBlender {
  static constexpr bool kBytes = sizeof(T) == 1;

 public:
  // Byte shuffles work within 16 bytes, which widen to 8 lanes.
  static constexpr int N = kBytes ? 8 : kLanes<Value<T>>, kWindow = kBytes ? 16 : N;

  explicit GroupBlender(const Resize& job) {
    const int64_t last_window = job.columns.size * job.channels - kWindow;
    groups_.reserve(job.columns.outputs * job.channels / N + 1);
    int lane = N;
    for (int64_t x = 0; x < job.columns.outputs; ++x) {
      const auto [low, high, fraction] = job.columns.neighbors(x);
      const int64_t left = low * job.channels, right = high * job.channels;
      for (int64_t c = 0; c < job.channels; ++c, ++lane) {
        if (lane == N || left + c >= groups_.back().left + kWindow ||
            right + c >= groups_.back().right + kWindow) {
          Group& started = groups_.emplace_back();
          started.left = std::min(left, last_window);
          started.right = std::min(right, last_window);
          started.first = x * job.channels + c;
          lane = 0;
        }
        Group& group = groups_.back();
        group.left_lanes[lane] = kZeroHighByte | (left + c - group.left);
        group.right_lanes[lane] = kZeroHighByte | (right + c - group.right);
        group.weights[lane] = Blend<T>::weight(fraction);
      }
    }
  }

  // Writes up to N values past the row's end.
  TFOPS_KERNEL void operator()(Value<T>* target, const T* row) const {
    for (const Group& group : groups_) {
      store(target + group.first,
            Blend<T>::across(pick(row + group.left, group.left_lanes),
                             pick(row + group.right, group.right_lanes), group.weights));
    }
  }

 private:
  using Lanes = Vec<SignedOf<sizeof(Value<T>)>, N>;
  static constexpr int kZeroHighByte = kBytes ? -0x8000 : 0;

  struct Group {
    Lanes left_lanes, right_lanes;
    Vec<Value<T>, N> weights;
    int64_t left, right, first;
  };

  TFOPS_INLINE static Vec<Value<T>, N> pick(const T* window, Lanes lanes) {
    if constexpr (!kBytes) {
      return permute(load_values<N>(window), lanes);
    } else {
#if defined(__AVX2__)
      return Lanes(_mm_shuffle_epi8(__m128i(load<kWindow>(window)), __m128i(lanes)));
#elif defined(__aarch64__)
      return Lanes(permute(load<kWindow>(window), Vec<uint8_t, kWindow>(lanes))) & 0xff;
#else
      Lanes picked;
      for (int lane = 0; lane < N; ++lane) picked[lane] = window[lanes[lane] & (kWindow - 1)];
      return picked;
#endif
    }
  }

  std::vector<Group> groups_;
};

template <class T>
TFOPS_KERNEL void blend_down(T* target, const Value<T>* top, const Value<T>* bottom,
                             Value<T> weight, int64_t count) {
  with_lanes<kLanes<Value<T>>>(count, [&](auto lanes) {
    for_each_vector<lanes>(count, [&](int64_t i) {
      store_as(target + i,
               Blend<T>::down(load<lanes>(top + i), load<lanes>(bottom + i), splat<lanes>(weight)));
    });
  });
}

template <class T, class Blender>
void resize(const Resize& job, const Blender& blend_across) {
  const ResizeAxis& rows = job.rows;
  const int64_t input_row = job.columns.size * job.channels;
  const int64_t output_row = job.columns.outputs * job.channels;
  std::vector<Neighbors> neighbors(rows.outputs);
  for (int64_t y = 0; y < rows.outputs; ++y) neighbors[y] = rows.neighbors(y);
  parallel_for(job.all_planes() * rows.outputs, 2 * output_row * sizeof(Value<T>), [&](Range part) {
    // Neighboring input rows differ in parity, which so names each one's buffer.
    const Scratch<Value<T>> blended[2]{Scratch<Value<T>>(output_row),
                                       Scratch<Value<T>>(output_row)};
    for_each_band(part, rows.outputs, rows.outputs, [&](int64_t plane, Range band) {
      const T* input = static_cast<const T*>(job.input) + plane * rows.size * input_row;
      T* output = static_cast<T*>(job.output) + plane * rows.outputs * output_row;
      int64_t held[2] = {-1, -1};
      const auto blended_row = [&](int64_t y) {
        if (std::exchange(held[y & 1], y) != y) blend_across(blended[y & 1], input + y * input_row);
        return blended[y & 1].data();
      };
      for (int64_t y = band.begin; y < band.end; ++y) {
        const auto [low, high, fraction] = neighbors[y];
        const Value<T>* top = blended_row(low);
        blend_down(output + y * output_row, top, blended_row(high), Blend<T>::weight(fraction),
                   output_row);
      }
    });
  });
}

}  // namespace

template <>
void run(const Resize& job) {
  ResizeTypes::dispatch(job.dtype, [&]<class T>() {
    if (job.channels < GroupBlender<T>::N &&
        job.columns.size * job.channels >= GroupBlender<T>::kWindow) {
      resize<T>(job, GroupBlender<T>(job));
    } else {
      resize<T>(job, PixelBlender<T>(job));
    }
  });
}

}  // namespace tfops::TFOPS_ISA
