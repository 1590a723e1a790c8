// Helpers for the host code that hands tensors to the kernels.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "kernels/cuda/runtime.h"
#include "kernels/support.h"

namespace guardbit::cuda {

/// Whether an environment variable is set to anything but "" or "0".
inline bool is_switched_on(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

/// Makes a tensor's device the current one for the length of a call.
class CallScope {
 public:
  explicit CallScope(const at::Tensor& tensor)
      : device_(tensor.device()), queue_(current_queue(tensor.device())) {
    static const bool is_tuned = is_switched_on("GUARDBIT_CUDA_TUNED");
    queue_.is_tuned = is_tuned;
  }

  const Queue& queue() const { return queue_; }

 private:
  PlainMathScope plain_;
  c10::DeviceGuard device_;
  Queue queue_;
};

inline DType dtype_of(at::ScalarType dtype) {
  if (dtype == at::kFloat) return DType::kF32;
  return dtype == at::kHalf ? DType::kF16 : DType::kBf16;
}

inline DType dtype_of(const at::Tensor& tensor) { return dtype_of(tensor.scalar_type()); }

inline bool is_aligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % sizeof(Vec16) == 0;
}

/// The tensor if it is row-major and starts at a 16-byte boundary, and otherwise such a copy.
inline at::Tensor dense(const at::Tensor& tensor) {
  if (tensor.is_contiguous() && is_aligned(tensor)) return tensor;
  return tensor.clone(at::MemoryFormat::Contiguous);
}

/// A dense tensor as a matrix, with the plain strides even where a size is 1.
inline at::Tensor matrix(const at::Tensor& tensor, int64_t rows, int64_t columns) {
  return tensor.as_strided({rows, columns}, {columns, 1});
}

/// An uninitialised tensor on the device of `beside`.
inline at::Tensor scratch(const at::Tensor& beside, at::IntArrayRef shape, at::ScalarType dtype) {
  return beside.new_empty(shape, beside.options().dtype(dtype));
}

/// The length of a row that is padded to whole 16-byte accesses in every dtype.
constexpr int64_t padded_length(int64_t length) { return (length + 7) / 8 * 8; }

}  // namespace guardbit::cuda
