// Launcher of the CUDA capture_copy kernel.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace guardbit::cuda {

/// A matrix in device memory, with strides in elements.
struct StridedMatrix {
  void* data;
  DType dtype;
  int64_t row_stride, column_stride;
};

/// target = hidden + residual, with the sum rounded to `sum_type` first. residual.data may be null.
struct CaptureCopy {
  StridedMatrix target, hidden, residual;
  DType sum_type;
  int64_t rows, columns;
};

/// Copies in one pass, 16 bytes at a time if every row of every matrix allows it.
void launch_capture_copy(const Queue& queue, const CaptureCopy& copy);

}  // namespace guardbit::cuda
