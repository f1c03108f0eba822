// The files in this folder check arguments, allocate results and describe the work as jobs. They
// are built into both libraries, and this header joins them to the kernels of each.
#pragma once

#include "ops/tensors.h"

#ifdef TFOPS_CUDA
#include <torch/csrc/stable/accelerator.h>

#include "cuda/context.h"
#else
#include "cpu/dispatch.h"
#endif

// The tests also build the CUDA kernels for the host, where they take CPU tensors.
#if defined(TFOPS_CUDA) && !defined(TFOPS_CUDA_ON_HOST)
#define TFOPS_REGISTER(m) STABLE_TORCH_LIBRARY_IMPL(torch_tfops, CUDA, m)
#else
#define TFOPS_TAKES_CPU_TENSORS
#define TFOPS_REGISTER(m) STABLE_TORCH_LIBRARY_IMPL(torch_tfops, CPU, m)
#endif

namespace tfops {

// Runs `job` on the device of `output`.
template <class Job>
void launch(const Job& job, [[maybe_unused]] const Tensor& output) {
#ifdef TFOPS_CUDA
  // torch reuses freed memory only for later work on the same stream, so these need not outlive
  // the launches.
  std::vector<Tensor> workspaces;
  cuda::Context context{
      nullptr, [&](int64_t bytes) {
        workspaces.push_back(allocate(output, ScalarType::Byte, std::array{bytes}));
        return workspaces.back().mutable_data_ptr();
      }};
#ifndef TFOPS_CUDA_ON_HOST
  check(output.is_cuda(), "tensors are on different devices");
  const torch::stable::accelerator::DeviceGuard guard(output.get_device_index());
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_get_current_cuda_stream(output.get_device_index(), &context.stream));
#endif
  cuda::run(job, context);
#else
  run_on_cpu(job);
#endif
}

}  // namespace tfops
