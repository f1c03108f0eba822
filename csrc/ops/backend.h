// The files in this folder check arguments, allocate results and describe the work as jobs.
// This header joins them to the kernels that do the jobs.
#pragma once

#include "cpu/dispatch.h"
#include "ops/tensors.h"

#define TFOPS_REGISTER(m) STABLE_TORCH_LIBRARY_IMPL(torch_tfops, CPU, m)

namespace tfops {

// Runs `job` on the device of `output`.
template <class Job>
void launch(const Job& job, const Tensor&) {
  run_on_cpu(job);
}

}  // namespace tfops
