// Conversions between the harness's tensors and PyTorch's.
#pragma once

#include <ATen/core/Tensor.h>

#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

/// A dense copy, from any device. The dtype is kept, so no device has to hold float64.
HostTensor to_host(const at::Tensor& tensor);

at::ScalarType to_torch(DType dtype);
/// A dtype that no op uses is a UsageError.
DType from_torch(at::ScalarType type);

/// A view of the same memory.
at::Tensor as_torch(const HostTensor& tensor);

/// Whether some byte is part of an element of both. Two columns of one matrix share none.
bool share_memory(const at::Tensor& a, const at::Tensor& b);

/// As bytes, if its dtype is one that PyTorch cannot copy with strides.
at::Tensor copyable(const at::Tensor& tensor);

}  // namespace guardbit::harness
