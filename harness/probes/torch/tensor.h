// Conversions between the harness's tensors and PyTorch's.
#pragma once

#include <ATen/core/Tensor.h>

#include "harness/tensors/given_tensor.h"

namespace guardbit::harness {

/// A dense copy, from any device. The dtype is kept, so no device has to hold float64.
HostTensor to_host(const at::Tensor& tensor);

GivenTensor as_given(const at::Tensor& tensor);

at::ScalarType to_torch(DType dtype);
/// A dtype that no op uses is a UsageError.
DType from_torch(at::ScalarType type);

/// A view of the same memory.
at::Tensor as_torch(const HostTensor& tensor);

/// As bytes, if its dtype is one that PyTorch cannot copy with strides.
at::Tensor copyable(const at::Tensor& tensor);

}  // namespace guardbit::harness
