// What the host side of the kernels needs from CUDA and cuBLAS. A test build supplies its own.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/cuda/types.h"

namespace guardbit::cuda {

/// PyTorch's current stream on `device`, and that GPU's size.
Queue current_queue(at::Device device);

/// out = a · b, or out += a · b, summed in f32 and rounded once whatever PyTorch's precision
/// switches say. `out` is row-major, and f32 or of the operands' dtype; each operand is row-major
/// or the transpose of that. No size is 0. Only an f32 `out` may be accumulated into: on Hopper
/// cuBLAS rounds the product to the dtype of `out` before it adds.
void matmul(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate);

}  // namespace guardbit::cuda
