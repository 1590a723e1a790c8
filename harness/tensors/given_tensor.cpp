#include "harness/tensors/given_tensor.h"

#include <algorithm>

namespace guardbit::harness {
namespace {

intptr_t end_of(const TensorPlace& tensor) {
  int64_t last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    last += (tensor.shape[axis] - 1) * tensor.strides.strides[axis];
  return tensor.address + (last + 1) * tensor.element_size;
}

// Where each element starts, in ascending order.
std::vector<intptr_t> addresses_of(const TensorPlace& tensor) {
  const Shape& shape = tensor.shape;
  std::vector<intptr_t> addresses(reference::element_count(shape), tensor.address);
  for (int64_t i = 0; i < std::ssize(addresses); ++i) {
    for (int64_t axis = std::ssize(shape) - 1, rest = i; axis >= 0; rest /= shape[axis--])
      addresses[i] += rest % shape[axis] * tensor.strides.strides[axis] * tensor.element_size;
  }
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace

bool share_memory(const TensorPlace& a, const TensorPlace& b) {
  if (reference::element_count(a.shape) == 0 || reference::element_count(b.shape) == 0 ||
      a.device != b.device || end_of(a) <= b.address || end_of(b) <= a.address)
    return false;
  if (a.address == b.address) return true;
  const std::vector<intptr_t> others = addresses_of(b);
  return std::ranges::any_of(addresses_of(a), [&](intptr_t address) {
    const auto next = std::ranges::upper_bound(others, address - b.element_size);
    return next != others.end() && *next < address + a.element_size;
  });
}

}  // namespace guardbit::harness
