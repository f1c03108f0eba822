// Where the windows of a direct convolution lie, in chunks of output pixels that stay in cache.
#pragma once

#include <vector>

#include "cpu/product.h"

namespace tfops::TFOPS_ISA {

constexpr int64_t kChunkPixels = 16 * kBlockRows;

// Neighboring outputs in one row.
struct Piece {
  int64_t image, slice, row;
  Range columns;
};

// `pixels` are counted through the batch.
template <class Body>
TFOPS_INLINE void for_each_piece_of(const CorrelationJob& job, Range pixels, Body body) {
  const int64_t width = job.columns.outputs, height = job.rows.outputs;
  const int64_t row = pixels.begin / width, plane = row / height;
  Piece piece{plane / job.slices.outputs, plane % job.slices.outputs, row % height};
  for (int64_t x = pixels.begin % width, left = pixels.size(); left > 0; x = 0) {
    piece.columns = {x, std::min(x + left, width)};
    body(piece);
    left -= piece.columns.size();
    if (++piece.row == height) piece.row = 0, ++piece.slice;
    if (piece.slice == job.slices.outputs) piece.slice = 0, ++piece.image;
  }
}

// Windows are read in place unless some need padding. Then a chunk's are copied to strips, one for
// each row of taps, in which its pieces lie end to end.
class WindowReader {
 public:
  explicit WindowReader(const CorrelationJob& job)
      : job_(job), strip_(std::ranges::any_of(job.axes(), overhangs) ? strip_floats(job) : 0) {}

  // From a window's corner to one in every `step` of its values, in the filter's order.
  std::vector<int64_t> tap_offsets(int64_t step) const {
    const auto [slices, rows, columns] = job_.axes();
    const int64_t depth = job_.depth;
    std::vector<int64_t> offsets;
    offsets.reserve(job_.taps() * depth / step);
    for (int64_t a = 0; a < slices.taps * rows.taps; ++a) {
      const int64_t row = a / rows.taps * slices.rate * rows.size + a % rows.taps * rows.rate;
      const int64_t first = strip_ ? a * strip_ : row * columns.size * depth;
      for (int64_t b = 0; b < columns.taps; b += ceil_div(step, depth)) {
        for (int64_t c = 0; c < depth; c += step) {
          offsets.push_back(first + b * columns.rate * depth + c);
        }
      }
    }
    return offsets;
  }

  int64_t scratch_floats() const { return job_.slices.taps * job_.rows.taps * strip_; }

  // Calls `body(Range pixels, data, corners)` on chunks of `pixels`.
  template <class Body>
  void for_each_chunk(Range pixels, float* scratch, Body body) const {
    const int64_t step = job_.columns.stride * job_.depth;
    for (int64_t first = pixels.begin; first < pixels.end; first += kChunkPixels) {
      const Range chunk{first, std::min(first + kChunkPixels, pixels.end)};
      int64_t corners[kChunkPixels], count = 0, filled = 0;
      for_each_piece_of(job_, chunk, [&](const Piece& piece) {
        const int64_t corner = strip_ ? filled : offset(piece, 0, 0);
        if (strip_) filled += copy(scratch + filled, piece);
        for (int64_t i = 0; i < piece.columns.size(); ++i) corners[count++] = corner + i * step;
      });
      body(chunk, strip_ ? scratch : job_.images, std::span<const int64_t>(corners, count));
    }
  }

 private:
  // The positions under that many neighboring windows.
  static int64_t span(const WindowAxis& axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.rate + 1;
  }

  static bool overhangs(const WindowAxis& axis) {
    return axis.pad > 0 || span(axis, axis.outputs) - axis.pad > axis.size;
  }

  // An odd number of cache lines, so that the strips do not compete for the same sets.
  static int64_t strip_floats(const CorrelationJob& job) {
    const int64_t width = std::min(job.columns.outputs, kChunkPixels);
    const int64_t pieces = ceil_div(kChunkPixels - 1, job.columns.outputs) + 1;
    const int64_t most = std::min(pieces * span(job.columns, width),
                                  pieces * span(job.columns, 1) + span(job.columns, kChunkPixels));
    return (ceil_div(most * job.depth, 16) | 1) * 16;
  }

  // Of the first pixel in that row of taps, which may lie outside the image.
  int64_t offset(const Piece& piece, int64_t slice_tap, int64_t row_tap) const {
    const int64_t plane =
        piece.image * job_.slices.size + job_.slices.position(piece.slice, slice_tap);
    const int64_t row = plane * job_.rows.size + job_.rows.position(piece.row, row_tap);
    return (row * job_.columns.size + job_.columns.position(piece.columns.begin)) * job_.depth;
  }

  // Gives the number of floats that it has added to each strip.
  int64_t copy(float* target, const Piece& piece) const {
    const int64_t left = job_.columns.position(piece.columns.begin), depth = job_.depth;
    const int64_t width = span(job_.columns, piece.columns.size());
    const Range inside = Range{-left, job_.columns.size - left}.clipped(width);
    const Range slices = job_.slices.taps_inside(piece.slice),
                rows = job_.rows.taps_inside(piece.row);
    for (int64_t a = 0; a < job_.slices.taps; ++a) {
      for (int64_t b = 0; b < job_.rows.taps; ++b, target += strip_) {
        const Range xs = slices.contains(a) && rows.contains(b) ? inside : Range{0, 0};
        copy_between_zeros(target, job_.images, offset(piece, a, b),
                           {xs.begin * depth, xs.end * depth}, width * depth);
      }
    }
    return width * depth;
  }

  const CorrelationJob job_;
  const int64_t strip_;
};

}  // namespace tfops::TFOPS_ISA
