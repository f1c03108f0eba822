#include "cpu/dispatch.h"

#include <atomic>

#include "ops/tensors.h"

namespace tfops {
namespace {

InstructionSet detect() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with these two also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
#ifdef TFOPS_EMULATE_AVX512
    return InstructionSet::kAvx512;
#endif
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kBaseline;
}

const InstructionSet best = detect();
std::atomic<InstructionSet> current = best;

// Returns the one in use and the best that the processor has.
std::tuple<int64_t, int64_t> get_instruction_set() {
  return {static_cast<int64_t>(instruction_set()), static_cast<int64_t>(best)};
}

void set_instruction_set(int64_t index) {
  check(0 <= index && index <= static_cast<int64_t>(best), "unsupported instruction set");
  current = static_cast<InstructionSet>(index);
}

}  // namespace

InstructionSet instruction_set() {
  return current.load(std::memory_order_relaxed);
}

STABLE_TORCH_LIBRARY_IMPL(torch_tfops, CompositeExplicitAutograd, m) {
  m.impl("get_instruction_set", TORCH_BOX(&get_instruction_set));
  m.impl("set_instruction_set", TORCH_BOX(&set_instruction_set));
}

}  // namespace tfops
