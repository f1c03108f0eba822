// The run-time choice among the kernels' instruction sets.
#pragma once

#include <cstdint>

namespace tfops {

// In the order of INSTRUCTION_SETS in torch_tfops/_library.py.
enum class InstructionSet : int64_t { kBaseline, kAvx2, kAvx512 };

InstructionSet instruction_set();

namespace baseline {
template <class Job>
void run(const Job& job);
}
namespace avx2 {
template <class Job>
void run(const Job& job);
}
namespace avx512 {
template <class Job>
void run(const Job& job);
}

template <class Job>
void run_on_cpu(const Job& job) {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) return avx512::run(job);
  if (instruction_set() == InstructionSet::kAvx2) return avx2::run(job);
#endif
  baseline::run(job);
}

}  // namespace tfops
