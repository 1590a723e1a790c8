#include "kernels/support.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <string>

namespace guardbit {

void ArgumentCheck::dtype(std::string_view name, const at::Tensor& tensor,
                          std::initializer_list<at::ScalarType> wanted) const {
  TORCH_CHECK_VALUE(tensor.layout() == at::kStrided, op_, ": ", name,
                    " must be a strided tensor, got ", tensor.layout());
  TORCH_CHECK_VALUE(tensor.device() == device_, op_, ": ", name, " must be on ", device_, " like ",
                    first_name_, ", got ", tensor.device());
  if (std::ranges::find(wanted, tensor.scalar_type()) != wanted.end()) return;
  std::string names;
  for (const at::ScalarType dtype : wanted) {
    names.append(names.empty() ? "" : " or ").append(dtype_name(dtype));
  }
  TORCH_CHECK_TYPE(false, op_, ": ", name, " must be ", names, ", got ",
                   dtype_name(tensor.scalar_type()));
}

void ArgumentCheck::floating(std::string_view name, const at::Tensor& tensor) const {
  dtype(name, tensor, {at::kFloat, at::kBFloat16, at::kHalf});
}

void ArgumentCheck::shape(std::string_view name, const at::Tensor& tensor, std::string_view axes,
                          at::IntArrayRef wanted) const {
  const auto fits = [](int64_t size, int64_t want) {
    return want == kAnySize || (want == kPositiveSize ? size > 0 : size == want);
  };
  if (std::ranges::equal(tensor.sizes(), wanted, fits)) return;
  std::string sizes;
  for (const int64_t want : wanted) {
    if (!sizes.empty()) sizes += ", ";
    sizes += want == kAnySize ? "any" : want == kPositiveSize ? "1 or more" : std::to_string(want);
  }
  TORCH_CHECK_VALUE(false, op_, ": ", name, " must have shape ", axes, " = [", sizes, "], got ",
                    tensor.sizes());
}

void ArgumentCheck::length(std::string_view name, const at::Tensor& tensor, int64_t wanted,
                           std::string_view reason) const {
  TORCH_CHECK_VALUE(tensor.numel() == wanted, op_, ": ", name, " must have ", wanted, " elements (",
                    reason, "), got ", tensor.numel());
}

std::string dtype_name(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

bool is_working_dtype(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf;
}

at::Tensor dense_f32(const at::Tensor& tensor) {
  constexpr int64_t kFloatsPerCacheLine = 16;
  if (tensor.scalar_type() == at::kFloat && tensor.is_contiguous() &&
      tensor.storage_offset() % kFloatsPerCacheLine == 0) {
    // The round trip resets the stride of an axis of size 1, which BLAS would read as a transpose.
    return tensor.view({tensor.numel()}).view(tensor.sizes());
  }
  return at::empty(tensor.sizes(), tensor.options().dtype(at::kFloat)).copy_(tensor);
}

simd::Matrix as_matrix(const at::Tensor& tensor) {
  const at::ScalarType dtype = tensor.scalar_type();
  return {.data = tensor.data_ptr(),
          .format = dtype == at::kFloat  ? simd::Format::kF32
                    : dtype == at::kHalf ? simd::Format::kF16
                                         : simd::Format::kBf16,
          .rows = tensor.size(0),
          .columns = tensor.size(1),
          .row_stride = tensor.stride(0),
          .column_stride = tensor.size(1) == 1 ? 1 : tensor.stride(1)};
}

int64_t grain_size(int64_t cost) {
  constexpr int64_t kElementsPerTask = 32768;
  return ceil_div(kElementsPerTask, std::max<int64_t>(cost, 1));
}

}  // namespace guardbit
