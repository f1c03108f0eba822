// Quantize and dequantize: elementwise loops that the compiler vectorizes.
#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

template <class To, class From, class Map>
TFOPS_KERNEL void map_run(To* __restrict target, const From* __restrict source, int64_t count,
                          const Map map) {
  for (int64_t i = 0; i < count; ++i) target[i] = map(source[i]);
}

template <class To, class From, class Map>
void map_all(const CodeJob& job, const Map& map) {
  parallel_for(job.count, sizeof(float), [&](Range part) {
    map_run(static_cast<To*>(job.output) + part.begin,
            static_cast<const From*>(job.input) + part.begin, part.size(), map);
  });
}

}  // namespace

template <>
void run(const Quantize& job) {
  QuantizedTypes::dispatch(job.dtype, [&]<class Code>() {
    const Quantizer<Code> quantizer(job.quantization);
    *job.output_min = quantizer.min;
    *job.output_max = quantizer.max;
    map_all<Code, float>(job, quantizer);
  });
}

template <>
void run(const Dequantize& job) {
  QuantizedTypes::dispatch(job.dtype, [&]<class Code>() {
    map_all<float, Code>(job, Dequantizer<Code>(job.quantization));
  });
}

}  // namespace tfops::TFOPS_ISA
