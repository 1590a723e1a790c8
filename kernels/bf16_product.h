// The products of simd/bf16.h, on tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/simd/bf16.h"

namespace guardbit {

/// Whether the tensor is in bf16, on a CPU that multiplies that without widening it.
bool multiplies_in_bf16(const at::Tensor& tensor);

/// Pairs the rows of bf16 `x` with those of f32 `out`. Both are dense along their last axis.
std::vector<simd::Bf16Row> bf16_rows(const at::Tensor& x, const at::Tensor& out);

/// out = x · weightᵀ, for such `x` and `out` and a bf16 weight.
void multiply_bf16(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out);

/// The same, or out += x · weightᵀ, where `x` too may have any strides. It takes the weight a panel
/// at a time, and uses AMX if there is any. No size may be 0.
void multiply_bf16_in_panels(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out,
                             bool adds);

}  // namespace guardbit
