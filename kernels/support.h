// What the backends of all kernels share: argument checks, and a few helpers on tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "kernels/simd/matrix.h"

namespace guardbit {

/// Checks one op's tensors. Each error names the op, the argument, what was wanted and what came.
class ArgumentCheck {
 public:
  /// Every tensor checked must be on the device of `first`.
  ArgumentCheck(std::string_view op, std::string_view first_name, const at::Tensor& first)
      : op_(op), first_name_(first_name), device_(first.device()) {}

  /// Wants an ordinary strided tensor on the op's device, with one of these dtypes.
  void dtype(std::string_view name, const at::Tensor& tensor,
             std::initializer_list<at::ScalarType> wanted) const;
  /// Wants the same, with a working dtype: float32, bfloat16 or float16.
  void floating(std::string_view name, const at::Tensor& tensor) const;
  /// Wants these sizes, where kAnySize and kPositiveSize are wildcards. `axes` is like "[t, H]".
  void shape(std::string_view name, const at::Tensor& tensor, std::string_view axes,
             at::IntArrayRef wanted) const;
  /// Wants this many elements, in any shape, for the reason given.
  void length(std::string_view name, const at::Tensor& tensor, int64_t wanted,
              std::string_view reason) const;

 private:
  std::string_view op_;
  std::string_view first_name_;
  at::Device device_;
};

inline constexpr int64_t kAnySize = -1;
inline constexpr int64_t kPositiveSize = -2;

/// While it lives, ATen ops ignore the caller's autocast and record no gradients.
class PlainMathScope {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset |
                                            c10::autograd_dispatch_keyset};
};

/// PyTorch's name for a dtype, such as "bfloat16".
std::string dtype_name(at::ScalarType dtype);

/// Whether the dtype is float32, bfloat16 or float16.
bool is_working_dtype(at::ScalarType dtype);

/// The values as row-major, aligned f32, so that a matrix product's bits do not follow the layout.
at::Tensor dense_f32(const at::Tensor& tensor);

/// Describes a 2-D host tensor of a working dtype to the vectorised loops.
simd::Matrix as_matrix(const at::Tensor& tensor);

/// How many items of `cost` elements each are worth a thread's while.
int64_t grain_size(int64_t cost);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

}  // namespace guardbit
