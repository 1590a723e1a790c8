// Conversions between the harness's tensors and PyTorch's.
#pragma once

#include <ATen/core/Tensor.h>

#include "harness/tensors/host_tensor.h"
#include "kernels/io/safetensors.h"

namespace guardbit::harness {

/// A dense copy, from any device. The dtype is kept, so no device has to hold float64.
HostTensor to_host(const at::Tensor& tensor);

at::ScalarType to_torch(DType dtype);
/// A dtype that no op uses is a UsageError.
DType from_torch(at::ScalarType type);

/// A view of the same memory.
at::Tensor as_torch(const HostTensor& tensor);

/// A file's tensor by name; a missing one is a UsageError.
const at::Tensor& find_tensor(const TensorFile& contents, const std::string& name,
                              const std::filesystem::path& file);

}  // namespace guardbit::harness
