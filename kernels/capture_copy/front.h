// What every backend of capture_copy calls first.
#pragma once

#include "kernels/capture_copy/capture_copy.h"

namespace guardbit {

struct CaptureSizes {
  int64_t tokens;
  int64_t width;
  /// The slot's first column in the buffer.
  int64_t column;
  /// The promoted dtype of hidden and residual, to which their sum is rounded first.
  at::ScalarType sum_dtype;
};

/// Checks the arguments.
CaptureSizes check_capture_copy(const at::Tensor& buffer, const at::Tensor& hidden,
                                const std::optional<at::Tensor>& residual, int64_t slot);

/// The source itself, or a copy of it if writing the buffer could change it.
at::Tensor apart_from(const at::Tensor& buffer, const at::Tensor& source);

/// The dtype of `hidden + residual`.
at::ScalarType sum_dtype(const at::Tensor& hidden, const std::optional<at::Tensor>& residual);

}  // namespace guardbit
