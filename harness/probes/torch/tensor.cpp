#include "harness/probes/torch/tensor.h"

#include <ATen/ops/from_blob.h>

#include <fmt/format.h>
#include <algorithm>
#include <array>

#include "harness/base/names.h"

namespace guardbit::harness {
namespace {

// In the order of DType.
constexpr std::array kScalarTypes{at::kDouble,
                                  at::kFloat,
                                  at::kBFloat16,
                                  at::kHalf,
                                  at::kFloat8_e4m3fn,
                                  at::kFloat8_e5m2,
                                  at::kLong,
                                  at::kInt,
                                  at::kByte,
                                  at::kBool,
                                  at::kShort,
                                  at::kChar,
                                  at::kFloat8_e4m3fnuz,
                                  at::kFloat8_e5m2fnuz,
                                  at::kFloat8_e8m0fnu,
                                  at::kFloat4_e2m1fn_x2};

}  // namespace

DType from_torch(at::ScalarType type) {
  const auto found = std::ranges::find(kScalarTypes, type);
  if (found == kScalarTypes.end())
    throw UsageError(fmt::format("no op takes or gives {} tensors", toString(type)));
  return DType(found - kScalarTypes.begin());
}

at::Tensor copyable(const at::Tensor& tensor) {
  return is_opaque(from_torch(tensor.scalar_type())) ? tensor.view(at::kByte) : tensor;
}

HostTensor to_host(const at::Tensor& tensor) {
  const DType dtype = from_torch(tensor.scalar_type());
  const at::Tensor dense = copyable(tensor).detach().cpu().resolve_neg().contiguous();
  const auto* bytes = static_cast<const std::byte*>(dense.const_data_ptr());
  return {dtype, dense.sizes().vec(), {bytes, bytes + dense.nbytes()}};
}

GivenTensor as_given(const at::Tensor& tensor) {
  return {to_host(tensor),
          {tensor.device().str(),
           reinterpret_cast<intptr_t>(tensor.const_data_ptr()),
           tensor.element_size(),
           tensor.sizes().vec(),
           {tensor.strides().vec(), tensor.storage_offset()}},
          tensor.is_contiguous()};
}

at::ScalarType to_torch(DType dtype) { return kScalarTypes[static_cast<size_t>(dtype)]; }

at::Tensor as_torch(const HostTensor& tensor) {
  return at::from_blob(const_cast<std::byte*>(tensor.bytes.data()), tensor.shape,
                       to_torch(tensor.dtype));
}

}  // namespace guardbit::harness
