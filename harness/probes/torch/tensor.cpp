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

intptr_t start_of(const at::Tensor& tensor) {
  return reinterpret_cast<intptr_t>(tensor.const_data_ptr());
}

intptr_t end_of(const at::Tensor& tensor) {
  int64_t last = 0;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis)
    last += (tensor.size(axis) - 1) * tensor.stride(axis);
  return start_of(tensor) + (last + 1) * tensor.element_size();
}

// Where each element starts, in ascending order.
std::vector<intptr_t> addresses_of(const at::Tensor& tensor) {
  std::vector<intptr_t> addresses(tensor.numel(), start_of(tensor));
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    for (int64_t axis = tensor.dim() - 1, rest = i; axis >= 0; rest /= tensor.size(axis--))
      addresses[i] += rest % tensor.size(axis) * tensor.stride(axis) * tensor.element_size();
  }
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace

bool share_memory(const at::Tensor& a, const at::Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0 || a.device() != b.device() || end_of(a) <= start_of(b) ||
      end_of(b) <= start_of(a))
    return false;
  if (start_of(a) == start_of(b)) return true;
  const std::vector<intptr_t> others = addresses_of(b);
  return std::ranges::any_of(addresses_of(a), [&](intptr_t address) {
    const auto next = std::ranges::upper_bound(others, address - b.element_size());
    return next != others.end() && *next < address + a.element_size();
  });
}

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

at::ScalarType to_torch(DType dtype) { return kScalarTypes[static_cast<size_t>(dtype)]; }

at::Tensor as_torch(const HostTensor& tensor) {
  return at::from_blob(const_cast<std::byte*>(tensor.bytes.data()), tensor.shape,
                       to_torch(tensor.dtype));
}

}  // namespace guardbit::harness
