// Checking and allocating tensors. Python has already given users the friendly errors; the checks
// in this folder keep memory safe when torch.ops is called directly.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/macros.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <array>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/jobs.h"

namespace tfops {

using torch::stable::Tensor;
using Ints = std::vector<int64_t>;

// The largest window, stride, rate, pad or target size, which is TensorFlow's limit too.
constexpr int64_t kMaxArgument = std::numeric_limits<int32_t>::max();
// The longest axis. It leaves room to multiply positions by small numbers.
constexpr int64_t kMaxLength = int64_t{1} << 48;

// Raises ValueError in Python.
inline void check(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(std::string("torch_tfops: ") + message);
}

inline bool within(int64_t value, int64_t least, int64_t most) {
  return least <= value && value <= most;
}

int64_t checked_product(int64_t a, int64_t b);

void fill_contiguous_strides(std::span<const int64_t> sizes, int64_t* strides);

// A contiguous tensor on the device of `like`.
Tensor allocate(const Tensor& like, ScalarType dtype, std::span<const int64_t> sizes);

// `target.copy_(source)`, but quicker where that transposes.
void copy_into(Tensor target, const Tensor& source);

// Raises if the memory under a tensor has been taken away, as FSDP does between uses.
void check_storage(const Tensor& tensor);

// `tensor`, or a copy if it is not contiguous and aligned.
Tensor packed(const Tensor& tensor);

// The same, for an argument that must be on the device of `like` and have this type and shape.
Tensor packed_argument(const Tensor& tensor, const Tensor& like, ScalarType dtype,
                       std::initializer_list<int64_t> sizes);

// As in torch_tfops/_layout.py. The last is NCHW in shape and NHWC in memory.
enum class Layout : int64_t { kNhwc, kNchw, kChannelsLast };

// A batch of images that is dense in its layout.
struct Images {
  Tensor tensor;
  Layout layout;
  int64_t count, height, width, channels;

  // Copies `tensor` if its strides are not those of `layout`.
  static Images from(const Tensor& tensor, int64_t layout);

  // Uninitialized images of the same number, layout and device, by default of the same type too.
  Images make(int64_t height, int64_t width, int64_t channels,
              std::optional<ScalarType> dtype = {}) const;

  bool empty() const { return count == 0 || height == 0 || width == 0 || channels == 0; }
  bool planar() const { return layout == Layout::kNchw; }

  void check_size(int64_t expected_height, int64_t expected_width) const;

  template <class Supported>
  void check_dtype() const {
    check(Supported::contain(tensor.scalar_type()), "unsupported dtype");
  }

  // A job that reads these images. `image_channels` does not count taps.
  template <class Axis>
  ImageJob<Axis> job(const Images& output, int64_t image_channels, const Axis& rows,
                     const Axis& columns) const {
    return {tensor.scalar_type(),
            static_cast<int64_t>(tensor.element_size()),
            tensor.const_data_ptr(),
            output.tensor.mutable_data_ptr(),
            count,
            planar() ? image_channels : 1,
            planar() ? 1 : image_channels,
            rows,
            columns};
  }
};

// Whether `output` is complete without a kernel. It is, as zeros, if either side is empty.
bool is_trivial(const Images& input, Images& output);

// Parses a WindowAxis of torch_tfops/_window.py.
WindowAxis window_axis(std::span<const int64_t> fields);

// The same, for a window without a rate that always covers some of the image.
WindowAxis pool_axis(const Ints& fields);

// For a job that sums floats: has it treat a complex number as two real channels.
template <class Axis>
void split_complex(ImageJob<Axis>& job) {
  for (const auto& [complex, real] : {std::pair{ScalarType::ComplexHalf, ScalarType::Half},
                                      std::pair{ScalarType::ComplexFloat, ScalarType::Float},
                                      std::pair{ScalarType::ComplexDouble, ScalarType::Double}}) {
    if (job.dtype != complex) continue;
    job.dtype = real;
    job.element_bytes /= 2;
    job.channels *= 2;
  }
  check(FloatTypes::contain(job.dtype), "unsupported dtype");
}

}  // namespace tfops
