#include "ops/tensors.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tfops {
namespace {

using Shape = std::array<int64_t, 4>;

// Fresh memory costs a page fault for every 4 KiB, which takes longer than most kernels take to
// fill it. Huge pages avoid that; where the system has none to give, nothing changes.
void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(data) + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (reinterpret_cast<uintptr_t>(data) + bytes) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

std::string describe(std::span<const int64_t> sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

Tensor allocate_strided(const Tensor& like, ScalarType dtype, std::span<const int64_t> sizes,
                        const int64_t* strides) {
  const auto code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(dtype));
  int64_t bytes = aoti_torch_dtype_element_size(code);
  for (const int64_t size : sizes) bytes = checked_product(bytes, size);
  int32_t device_type;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(like.get(), &device_type));
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(sizes.size(), sizes.data(), strides, code, device_type,
                               like.get_device_index(), &handle) != TORCH_SUCCESS) {
    throw std::runtime_error(std::string("torch_tfops: ") + (like.is_cuda() ? "CUDA " : "") +
                             "out of memory: cannot allocate " + std::to_string(bytes) +
                             " bytes for a tensor of shape " + describe(sizes));
  }
  Tensor tensor(handle);
  if (bytes >= 4 << 20 && tensor.is_cpu()) ask_for_huge_pages(tensor.mutable_data_ptr(), bytes);
  return tensor;
}

Shape strides_of(const Shape& sizes, Layout layout) {
  Shape strides;
  if (layout != Layout::kChannelsLast) {
    fill_contiguous_strides(sizes, strides.data());
    return strides;
  }
  fill_contiguous_strides(Shape{sizes[0], sizes[2], sizes[3], sizes[1]}, strides.data());
  return {strides[0], strides[3], strides[1], strides[2]};
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.element_size() == 0;
}

}  // namespace

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product;
  check(!__builtin_mul_overflow(a, b, &product), "the result's size overflows 64 bits");
  return product;
}

void fill_contiguous_strides(std::span<const int64_t> sizes, int64_t* strides) {
  int64_t stride = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    strides[i] = stride;
    stride = checked_product(stride, std::max<int64_t>(sizes[i], 1));
  }
}

Tensor allocate(const Tensor& like, ScalarType dtype, std::span<const int64_t> sizes) {
  Ints strides(sizes.size());
  fill_contiguous_strides(sizes, strides.data());
  return allocate_strided(like, dtype, sizes, strides.data());
}

void check_storage(const Tensor& tensor) {
  int64_t needed, held;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_offset(tensor.get(), &needed));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &held));
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) return;
    needed += (sizes[i] - 1) * strides[i];
  }
  if (needed < held / static_cast<int64_t>(tensor.element_size())) return;
  throw std::runtime_error("torch_tfops: the storage of a tensor of shape " + describe(sizes) +
                           " has only " + std::to_string(held) +
                           " bytes: it has been freed or resized");
}

Tensor packed(const Tensor& tensor) {
  check_storage(tensor);
  if (tensor.is_contiguous() && is_aligned(tensor)) return tensor;
  Tensor copy = allocate(tensor, tensor.scalar_type(), tensor.sizes());
  torch::stable::copy_(copy, tensor);
  return copy;
}

Tensor packed_argument(const Tensor& tensor, const Tensor& like, ScalarType dtype,
                       std::initializer_list<int64_t> sizes) {
  check(tensor.device() == like.device(), "tensors are on different devices");
  check(tensor.scalar_type() == dtype, "an argument has the wrong dtype");
  check(std::ranges::equal(tensor.sizes(), sizes), "an argument has the wrong shape");
  return packed(tensor);
}

Images Images::from(const Tensor& tensor, int64_t layout_index) {
  check(within(layout_index, 0, 2), "unknown layout");
  check(tensor.dim() == 4, "images must have 4 dimensions");
  check_storage(tensor);
  const auto layout = static_cast<Layout>(layout_index);
  Shape sizes;
  std::ranges::copy(tensor.sizes(), sizes.begin());
  const Shape strides = strides_of(sizes, layout);
  const auto actual = tensor.strides();
  bool dense = is_aligned(tensor);
  for (int i = 0; i < 4; ++i) dense &= sizes[i] == 1 || actual[i] == strides[i];
  Tensor data = tensor;
  if (!dense) {
    data = allocate_strided(tensor, tensor.scalar_type(), sizes, strides.data());
    copy_into(data, tensor);
  }
  if (layout == Layout::kNhwc) return {data, layout, sizes[0], sizes[1], sizes[2], sizes[3]};
  return {data, layout, sizes[0], sizes[2], sizes[3], sizes[1]};
}

Images Images::make(int64_t new_height, int64_t new_width, int64_t new_channels,
                    std::optional<ScalarType> dtype) const {
  const Shape sizes = layout == Layout::kNhwc ? Shape{count, new_height, new_width, new_channels}
                                              : Shape{count, new_channels, new_height, new_width};
  return {allocate_strided(tensor, dtype ? *dtype : tensor.scalar_type(), sizes,
                           strides_of(sizes, layout).data()),
          layout,
          count,
          new_height,
          new_width,
          new_channels};
}

void Images::check_size(int64_t expected_height, int64_t expected_width) const {
  if (height == expected_height && width == expected_width) return;
  throw std::invalid_argument(
      "torch_tfops: this call was made or traced for a height and width of " +
      describe(std::array{expected_height, expected_width}) + ", not " +
      describe(std::array{height, width}));
}

bool is_trivial(const Images& input, Images& output) {
  if (output.empty()) return true;
  if (input.empty()) torch::stable::zero_(output.tensor);
  return input.empty();
}

WindowAxis window_axis(std::span<const int64_t> fields) {
  check(fields.size() == 6, "a window axis has 6 fields");
  WindowAxis axis{fields[0], fields[1], fields[2], fields[3], fields[4], fields[5]};
  check(within(axis.size, 0, kMaxLength) && within(axis.outputs, 0, kMaxLength) &&
            within(axis.taps, 1, kMaxArgument) && within(axis.stride, 1, kMaxArgument) &&
            within(axis.rate, 1, kMaxArgument) && within(axis.pad, 0, (axis.taps - 1) * axis.rate),
        "a window axis is out of range");
  check(checked_product(axis.outputs - 1, axis.stride) <= axis.size + axis.pad,
        "a window starts past the image");
  return axis;
}

WindowAxis pool_axis(const Ints& fields) {
  const WindowAxis axis = window_axis(fields);
  check(axis.rate == 1, "pooling has no rate");
  check(axis.outputs == 0 || axis.covered(axis.outputs - 1).size() > 0,
        "a pooling window holds only padding");
  return axis;
}

}  // namespace tfops
