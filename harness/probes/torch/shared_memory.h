#pragma once

#include <ATen/core/Tensor.h>

namespace guardbit::harness {

/// Whether some byte is part of an element of both. Two columns of one matrix share none.
bool share_memory(const at::Tensor& a, const at::Tensor& b);

}  // namespace guardbit::harness
