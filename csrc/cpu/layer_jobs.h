// The jobs of convolution, normalization and recurrent layers. Tensors are dense float32 with their
// channels last, and filters are as TensorFlow stores them.
#pragma once

#include <array>

#include "common/window.h"

namespace tfops {

// As in torch_tfops/ops/_epilogue.py. The derivatives of the first three show in their results.
enum class Activation : int64_t { kNone, kRelu, kRelu6, kLeakyRelu, kSilu, kHardSwish };

// A vector with an entry for each channel must have room for this many more.
constexpr int64_t kSpareChannels = 16;

// What becomes of a sum: `activation((sum + bias) * scale + shift + residual)`. The bias stays
// apart from the shift, so that layers round the same whether or not they are fused.
struct Epilogue {
  const float *bias, *scale, *shift;
  const float* residual = nullptr;
  Activation activation = Activation::kNone;
  float slope = 0;
  float* preactivation = nullptr;  // If not null, it gets the activation's argument.
};

struct CorrelationJob {
  const float* images;
  int64_t count, depth, out_depth;
  WindowAxis slices, rows, columns;

  std::array<WindowAxis, 3> axes() const { return {slices, rows, columns}; }
  int64_t taps() const { return slices.taps * rows.taps * columns.taps; }
  int64_t pixels() const { return count * slices.size * rows.size * columns.size; }
  int64_t out_pixels() const { return count * slices.outputs * rows.outputs * columns.outputs; }
};

// Adds up each window's products one by one.
struct Correlate : CorrelationJob {
  const float* filter;
  Epilogue epilogue;
  float* output;
};

// Under the filter with each of its output channels multiplied by `scale`. It reads no images.
struct InputGradient : CorrelationJob {
  const float *grad, *filter, *scale;
  float* output;
};

struct FilterGradient : CorrelationJob {
  const float* grad;
  float* output;
};

// One of those by Winograd's method, for images, and strides and rates of 1. It mixes the pixels of
// a tile, so NaN and infinity spread too far: `is_finite` says whether the result can be used.
template <class Job>
struct Tiled : Job {
  bool* is_finite;
};

// One of those for images, with a filter of [rows, columns, depth] that keeps the channels apart.
template <class Job>
struct Depthwise : Job {};

struct ChannelJob {
  int64_t pixels, channels;
};

struct ApplyEpilogue : ChannelJob {
  const float* input;
  Epilogue epilogue;
  float* output;
};

struct Moments : ChannelJob {
  const float* input;
  float *mean, *variance;
};

// With `g` for the gradient of the activation's argument and `x` for `sums - center`. Whatever is
// null is left out.
struct EpilogueGradient : ChannelJob {
  const float* grad;
  Epilogue epilogue;
  const float* kept;  // That argument, or a result that shows as much. Or else `sums` give it.
  const float *sums, *center;
  float* of_preactivation;      // Gets `g`.
  double *of_shift, *of_scale;  // Have the totals of `g` and of `g * x` added to them.
  float* of_sums;               // Gets `g * scale + offset + x * factor`.
  const float *offset, *factor;
};

// Sequences are [steps, count, channels]. The gates are Keras's, with the reset after the product.
struct GruJob {
  int64_t steps, count, units;
  const float* matrix;  // The recurrent kernel, or for the gradient its transpose.
};

// What is kept for the gradient has this many planes of the outputs' shape, the states first.
constexpr int64_t kGruPlanes = 5;

struct Gru : GruJob {
  const float *inputs, *states, *bias;  // The inputs have been multiplied. The bias may be null.
  float *outputs, *kept;
};

struct GruGradient : GruJob {
  const float *grad, *kept;
  float *of_inputs, *of_terms, *of_states;
};

}  // namespace tfops
