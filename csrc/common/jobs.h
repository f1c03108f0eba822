// What the ops hand to the kernels: pointers, sizes and resolved geometry, all checked.
// A backend implements one function per job. No job has an empty output.
#pragma once

#include <array>

#include "common/crop.h"
#include "common/glimpse.h"
#include "common/quantize.h"
#include "common/resample.h"
#include "common/window.h"
#include "common/window_means.h"

namespace tfops {

// Tensors are dense [images, planes, height, width, channels]: NHWC has one plane, and NCHW has one
// channel. An adjoint keeps its forward op's axes, so its input is the one with `outputs` pixels.
template <class Axis>
struct ImageJob {
  ScalarType dtype;
  int64_t element_bytes;
  const void* input;
  void* output;
  int64_t images, planes, channels;
  Axis rows, columns;

  TFOPS_SHARED int64_t all_planes() const { return images * planes; }
};

// Every window covers some of the image, and rates are 1.
struct PoolJob : ImageJob<WindowAxis> {
  void* winners;
};
struct MaxPool : PoolJob {};         // Writes `winners` unless that is null.
struct ScatterWinners : PoolJob {};  // Reads `winners`, which may hold anything.
struct GatherWinners : PoolJob {};   // Likewise.

// Turns what MaxPool wrote into MaxPoolWithArgmax's results: the winners' own values, with nothing
// beating a first tap that is NaN. `argmax` counts within each image, in NHWC order.
struct LocateWinners : PoolJob {
  int64_t* argmax;
};

// Patches are [images, rows, columns, taps, channels], or if `planar`
// [images, taps, planes, rows, columns, channels].
struct PatchJob : ImageJob<WindowAxis> {
  bool planar;
};
struct ExtractPatches : PatchJob {};
struct SumPatches : PatchJob {};

struct Resize : ImageJob<ResizeAxis> {};

// On the side of the input pixels, each has [rows.taps, columns.taps, channels] values.
struct Resample : ImageJob<ResampleAxis> {};
struct ResampleAdjoint : ImageJob<ResampleAxis> {};

// Resampling by nearest neighbors, with one tap and no zeros, of any dtype.
struct Pick : ImageJob<ResampleAxis> {};

// Crops are [boxes, planes, rows, columns, channels]. On the CPU the indices have been checked.
struct CropJob : ImageJob<CropAxis> {
  int64_t boxes;
  const int64_t* box_indices;
};
struct Crop : CropJob {
  double fill;
};
struct CropAdjoint : CropJob {};

struct GlimpseJob : ImageJob<GlimpseAxis> {
  const float* offsets;  // [images, 2]

  TFOPS_SHARED bool overhangs(int64_t image) const {
    return !Overlap(rows, offsets[2 * image]).is_whole() ||
           !Overlap(columns, offsets[2 * image + 1]).is_whole();
  }
};
struct ExtractGlimpse : GlimpseJob {
  Noise noise;
  const int64_t* seeds;  // [images], unless the fill is zero.
};
struct PlaceGlimpse : GlimpseJob {};

// A strided copy of 2-byte or 4-byte elements, on the CPU. The third axis is dense in the input and
// the fourth in the output, and both have at least kLeastSide elements.
struct Transpose {
  static constexpr int kLeastSide = 8;
  struct Axis {
    int64_t size, input_step, output_step;
  };

  int64_t element_bytes;
  const void* input;
  void* output;
  std::array<Axis, 4> axes;
};

// Between float32 and codes of type `dtype`. `count` may be zero.
struct CodeJob {
  ScalarType dtype;
  const void* input;
  void* output;
  int64_t count;
  Quantization quantization;
};
struct Quantize : CodeJob {
  float *output_min, *output_max;
};
struct Dequantize : CodeJob {};

}  // namespace tfops
