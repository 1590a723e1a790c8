#include "harness/tensors/layout.h"

#include <fmt/format.h>
#include <algorithm>
#include <numeric>

namespace guardbit::harness {
namespace {

constexpr int64_t kLargestGaps = int64_t{1} << 27;

}  // namespace

Strides strides_for(const Shape& shape, const std::string& layout) {
  Strides result{Shape(shape.size()), layout == "offset" ? 1 : 0};
  std::vector<size_t> order(shape.size());  // Innermost axis first.
  std::iota(order.rbegin(), order.rend(), 0);
  if (layout == "transposed" && order.size() > 1) std::swap(order[0], order[1]);

  int64_t stride = layout == "strided" || (layout == "sliced" && order.size() == 1) ? 2 : 1;
  for (const size_t axis : order) {
    result.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
    if (layout == "sliced" && axis == order[0]) stride = 2 * stride + 3;
  }
  // With three rows or more the stride itself fits 32 bits, as BLAS libraries need it to.
  if (layout == "distant" && shape.size() > 1 && shape[0] > 2) {
    constexpr int64_t kAlignment = 1024;
    const int64_t apart = std::max((int64_t{1} << 31) / (shape[0] - 1), result.strides[0]);
    result.strides[0] = (apart / kAlignment + 2) * kAlignment;
  }
  return result;
}

int64_t extent_of(const Shape& shape, const Strides& strides) {
  bool valid = strides.strides.size() == shape.size() && strides.offset >= 0;
  auto extent = static_cast<double>(strides.offset) + 1;
  for (size_t axis = 0; valid && axis < shape.size(); ++axis) {
    valid = strides.strides[axis] >= 0;
    extent += std::max(shape[axis] - 1.0, 0.0) * static_cast<double>(strides.strides[axis]);
  }
  // Gaps are filled too, so a few bytes of metadata must not be able to ask for gigabytes of them.
  const int64_t limit = std::max(kLargestGaps, 16 * reference::element_count(shape));
  if (!valid || extent > static_cast<double>(limit)) {
    throw UsageError(fmt::format(
        "the strides {} and offset {} do not place a tensor of shape {} within {} elements",
        to_string(strides.strides), strides.offset, to_string(shape), limit));
  }
  return static_cast<int64_t>(extent);
}

}  // namespace guardbit::harness
