// Kernels for the op `linear`, sound and faulty, as `planted::NAME`.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/linear.h>
#include <torch/library.h>

namespace planted {

using Tensor = at::Tensor;
using Operand = const at::Tensor&;

inline Tensor wide(Operand x, Operand w) { return at::linear(x.to(at::kFloat), w.to(at::kFloat)); }

inline Tensor sound(Operand x, Operand w) { return wide(x, w).to(x.scalar_type()); }

}  // namespace planted
