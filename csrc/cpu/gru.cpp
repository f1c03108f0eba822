// The steps of a GRU and their gradient. Sequences do not meet, so each thread takes some of them
// from end to end.
#include <vector>

#include "cpu/epilogue.h"
#include "cpu/product.h"

namespace tfops::TFOPS_ISA {
namespace {

// Near zero a series stands in for the difference, which would lose its digits.
TFOPS_INLINE Floats tanh(Floats x) {
  const Floats s = x * x;
  const Floats series = 1 + s * (-1.f / 3 + s * (2.f / 15 + s * (-17.f / 315 + s * (62.f / 2835))));
  return s < 0.0625f ? x * series : 2 * sigmoid(2 * x) - 1;
}

// Calls `step(time, Range sequences, times_matrix)` for each time in turn. `times_matrix(rows)`
// multiplies a row for each of those sequences, and gives products `whole_vectors(width)` apart.
template <class Step>
void for_each_step(const GruJob& job, int64_t depth, int64_t width, const Step& step) {
  const Panels panels(depth, width);
  const Scratch<float> matrix(panels.size());
  pack(matrix, panels, job.matrix, width, width);
  parallel_flushing(job.count, job.steps * panels.size(), [&](Range part) {
    const Scratch<float> products(part.size() * panels.columns);
    std::vector<int64_t> offsets(part.size());
    for (int64_t i = 0; i < part.size(); ++i) offsets[i] = i * depth;
    const auto times_matrix = [&](const float* rows) {
      multiply({rows, offsets, std::array<int64_t, 1>{}, depth}, matrix, panels,
               [pitch = panels.columns, target = products.data()](int64_t i, int64_t o, Floats v) {
                 store(target + i * pitch + o, v);
               });
      return products.data();
    };
    for (int64_t time = 0; time < job.steps; ++time) step(time, part, times_matrix);
  });
}

// The planes of `kept`.
enum Kept { kPrevious, kKeep, kReset, kCandidate, kTerm };

TFOPS_KERNEL void advance(const Gru job, int64_t row, const float* previous,
                          const float* products) {
  const int64_t units = job.units, plane = job.steps * job.count * units;
  for_each_floats(units, [&](int64_t u, auto lanes) {
    const auto input = [&](int gate) {
      return load_some(job.inputs + (3 * row + gate) * units + u, lanes);
    };
    const auto term = [&](int gate) {
      const Floats bias = job.bias ? load_some(job.bias + gate * units + u, lanes) : Floats{};
      return load<kFloats>(products + gate * units + u) + bias;
    };
    const Floats keep = sigmoid(input(0) + term(0)), reset = sigmoid(input(1) + term(1));
    const Floats candidate = tanh(input(2) + reset * term(2)),
                 state = load_some(previous + u, lanes);
    store_some(job.outputs + row * units + u, keep * state + (1 - keep) * candidate, lanes);
    const Floats kept[] = {state, keep, reset, candidate, term(2)};
    for (int i = 0; i < kGruPlanes; ++i)
      store_some(job.kept + i * plane + row * units + u, kept[i], lanes);
  });
}

// `carried` is the gradient of the step's output from later steps, and becomes part of its state's.
TFOPS_KERNEL void retreat(const GruGradient job, int64_t row, float* carried) {
  const int64_t units = job.units, plane = job.steps * job.count * units;
  for_each_floats(units, [&](int64_t u, auto lanes) {
    const auto kept = [&](Kept i) {
      return load_some(job.kept + i * plane + row * units + u, lanes);
    };
    const Floats keep = kept(kKeep), reset = kept(kReset), candidate = kept(kCandidate);
    const Floats total =
        load_some(job.grad + row * units + u, lanes) + load_some(carried + u, lanes);
    const Floats of_candidate = total * (1 - keep) * (1 - candidate * candidate);
    const Floats of_sums[] = {total * (kept(kPrevious) - candidate) * keep * (1 - keep),
                              of_candidate * kept(kTerm) * reset * (1 - reset),
                              of_candidate * reset};
    for (int gate = 0; gate < 3; ++gate) {
      const int64_t at = (3 * row + gate) * units + u;
      store_some(job.of_terms + at, of_sums[gate], lanes);
      store_some(job.of_inputs + at, gate < 2 ? of_sums[gate] : of_candidate, lanes);
    }
    store_some(carried + u, total * keep, lanes);
  });
}

}  // namespace

template <>
void run(const Gru& job) {
  const int64_t units = job.units;
  for_each_step(job, units, 3 * units, [&](int64_t time, Range part, const auto& times_matrix) {
    const float* states = time ? job.outputs + (time - 1) * job.count * units : job.states;
    const float* products = times_matrix(states + part.begin * units);
    for (int64_t i = part.begin; i < part.end; ++i, products += whole_vectors(3 * units)) {
      advance(job, time * job.count + i, states + i * units, products);
    }
  });
}

template <>
void run(const GruGradient& job) {
  const int64_t units = job.units;
  std::fill_n(job.of_states, job.count * units, 0.f);
  for_each_step(job, 3 * units, units, [&](int64_t done, Range part, const auto& times_matrix) {
    const int64_t first = (job.steps - 1 - done) * job.count;
    for (int64_t i = part.begin; i < part.end; ++i)
      retreat(job, first + i, job.of_states + i * units);
    const float* products = times_matrix(job.of_terms + (first + part.begin) * 3 * units);
    for (int64_t i = part.begin; i < part.end; ++i, products += whole_vectors(units)) {
      for (int64_t u = 0; u < units; ++u) job.of_states[i * units + u] += products[u];
    }
  });
}

}  // namespace tfops::TFOPS_ISA
