// Quantize and dequantize. One thread derives the map from the range, which may be in device
// memory.
#include "cuda/launch.h"

namespace tfops::cuda {
namespace {

template <class Map>
struct Prepare {
  Quantization quantization;
  Map* map;
  float *output_min, *output_max;

  TFOPS_SHARED void operator()(int32_t) const {
    const Map made(quantization);
    *map = made;
    if constexpr (requires { made.min; }) {
      *output_min = made.min;
      *output_max = made.max;
    }
  }
};

template <class To, class From, class Map, int N>
struct Apply {
  const Map* map;
  const Pack<From, N>* input;
  Pack<To, N>* output;

  TFOPS_SHARED void operator()(int64_t item) const {
    const Map local = *map;
    const Pack<From, N> values = input[item];
    Pack<To, N> results;
    TFOPS_UNROLL
    for (int lane = 0; lane < N; ++lane) results[lane] = local(values[lane]);
    output[item] = results;
  }
};

template <class To, class From, class Map>
void map_all(const CodeJob& job, float* output_min, float* output_max, const Context& context) {
  constexpr int N = 4;  // 16 bytes of floats.
  Map* map = context.workspace<Map>(1);
  launch<int32_t>(context, 1, Prepare<Map>{job.quantization, map, output_min, output_max});
  const int64_t whole = is_aligned<Pack<From, N>>(job.input) ? job.count / N * N : 0;
  if (whole > 0) {
    launch<int64_t>(context, whole / N,
                    Apply<To, From, Map, N>{map, packs<const Pack<From, N>>(job.input),
                                            packs<Pack<To, N>>(job.output)});
  }
  launch<int64_t>(context, job.count - whole,
                  Apply<To, From, Map, 1>{map, packs<const Pack<From, 1>>(job.input) + whole,
                                          packs<Pack<To, 1>>(job.output) + whole});
}

}  // namespace

template <>
void run(const Quantize& job, const Context& context) {
  QuantizedTypes::dispatch(job.dtype, [&]<class Code>() {
    map_all<Code, float, Quantizer<Code>>(job, job.output_min, job.output_max, context);
  });
}

template <>
void run(const Dequantize& job, const Context& context) {
  QuantizedTypes::dispatch(job.dtype, [&]<class Code>() {
    map_all<float, Code, Dequantizer<Code>>(job, nullptr, nullptr, context);
  });
}

}  // namespace tfops::cuda
