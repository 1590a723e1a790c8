#include "harness/probes/torch/shared_memory.h"

#include <algorithm>
#include <vector>

namespace guardbit::harness {
namespace {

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

}  // namespace guardbit::harness
