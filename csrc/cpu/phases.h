// A convolution's gradient by its input, as convolutions of stride 1: positions that are a stride
// apart meet the same taps.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/layer_jobs.h"
#include "cpu/simd.h"

namespace tfops::TFOPS_ISA {

// A convolution along one axis, which fills part of a result with part of a filter.
struct Phase {
  WindowAxis axis;  // It may have no taps, and a negative pad.
  int64_t first_output = 0, output_step = 1, first_tap = 0, tap_step = 1;

  int64_t output(int64_t i) const { return first_output + i * output_step; }
  int64_t tap(int64_t i) const { return first_tap + i * tap_step; }
};

inline std::vector<Phase> adjoint_phases(const WindowAxis& axis) {
  const int64_t common = std::gcd(axis.stride, axis.rate), period = axis.stride / common;
  std::vector<Phase> phases;
  for (int64_t first = 0; first < std::min(axis.stride, axis.size); ++first) {
    const auto reach = [&](int64_t tap) { return first + axis.pad - tap * axis.rate; };
    int64_t last = axis.taps - 1;
    while (last >= 0 && reach(last) % axis.stride != 0) --last;
    const WindowAxis own{axis.outputs,
                         ceil_div(axis.size - first, axis.stride),
                         last < 0 ? 0 : last / period + 1,
                         1,
                         axis.rate / common,
                         -reach(last) / axis.stride};
    phases.push_back({own, first, axis.stride, last, -period});
  }
  return phases;
}

}  // namespace tfops::TFOPS_ISA
