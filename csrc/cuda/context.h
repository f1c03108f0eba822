// What the CUDA kernels need from torch.
#pragma once

#include <cstdint>
#include <functional>

namespace tfops::cuda {

struct Context {
  void* stream;
  std::function<void*(int64_t bytes)> allocate;

  // Uninitialized device memory that lasts for this job.
  template <class T>
  T* workspace(int64_t count) const {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }
};

// Each kernel file specializes this for its jobs. It queues the work and does not wait for it.
template <class Job>
void run(const Job& job, const Context& context);

}  // namespace tfops::cuda
