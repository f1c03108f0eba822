// The jobs that only the CPU has. On other devices Python composes these ops from others.
#pragma once

#include <vector>

#include "common/jobs.h"

namespace tfops {

// Each of `images` has `slices.size` planes. Patches are
// [images, slices, rows, columns, taps, channels].
struct ExtractVolumePatches : ExtractPatches {
  WindowAxis slices;
};

// Pooling along three axes, of dense [volumes, slices, rows, columns, channels] in float32 or
// float64. Every window covers some of the volume, and has at most kMaxByteTaps taps.
struct VolumePool {
  enum class Reduction {
    kMax,  // Writes `winners` unless that is null.
    kMean,
    kWinner,  // Takes the tap that `winners` names, which may be none.
  };

  ScalarType dtype;
  const void* input;
  void* output;
  uint8_t* winners;
  int64_t volumes, channels;
  std::array<WindowAxis, 3> axes;
  Reduction reduction;
  bool adjoint;  // Not with kMax.
};

// The means along the last axis, where the other two have one position. Windows may be longer.
struct SignalMeans : VolumePool {
  static constexpr int64_t kMostChannels = 8, kMostTaps = 1 << 13;
};

// A copy from a dense tensor into blocks, with zeros around it, or back. Steps are in bytes.
struct BlockCopy {
  // Position `p` of `size` is at `(p + pad) % block` in block `(p + pad) / block` of `blocks`.
  struct Axis {
    int64_t size, block, pad, blocks;
    int64_t block_step, step_in_block;  // In the tensor of blocks.
  };

  const void* input;
  void* output;
  std::vector<Axis> axes;
  int64_t run_bytes;  // What lies at each position of the last axis.
  bool to_blocks;
};

// Local response normalization of dense [images, channels, pixels] if `planar`, or else
// [images, pixels, channels]. With a `grad`, the result is the input's gradient.
struct Normalize {
  const float *input, *grad;
  float* output;
  int64_t images, pixels, channels, radius;
  bool planar;
  float bias, alpha, beta;
};

// Rounds dense [count / channels, channels] to the levels from `first` to `last` of each range.
struct FakeQuantJob {
  const float *input, *min, *max;
  float* output;
  int64_t count, channels;
  float first, last;
};
struct FakeQuant : FakeQuantJob {
  bool divides;  // By the step, which rounds differently from multiplying by its inverse.
};
struct FakeQuantGradient : FakeQuantJob {
  const float* grad;
  float *of_min, *of_max;
};

// Non-max suppression keeps up to `limit <= count` of `count` boxes.
struct SuppressionJob {
  const float *boxes, *scores;
  int64_t count, limit;
  float iou_threshold, score_threshold;
};
struct Suppress : SuppressionJob {
  float sigma;  // Above 0, overlaps lower scores and remove no box.
  int32_t* indices;
  float* kept_scores;
  int64_t* kept;
};
// Boxes are [images, count, box_classes, 4], and scores [images, count, classes]. Each image has
// `total` results, which start as zeros.
struct SuppressByClass : SuppressionJob {
  int64_t images, classes, box_classes, total;
  bool clips;
  float *kept_boxes, *kept_scores, *kept_classes;
  int32_t* kept;
};

}  // namespace tfops
