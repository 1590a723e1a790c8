// Where a tensor's elements lie in memory.
#pragma once

#include <cstdint>
#include <string>

#include "harness/base/names.h"
#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

/// In elements, as PyTorch counts them.
struct Strides {
  Shape strides;
  int64_t offset = 0;

  bool operator==(const Strides&) const = default;
};

/// The strides that a named layout gives a shape.
Strides strides_for(const Shape& shape, const std::string& layout);

/// One more than the largest offset of an element. Strides that do not fit the shape, or that
/// leave gaps of gigabytes, are a UsageError.
int64_t extent_of(const Shape& shape, const Strides& strides);

inline const Names kLayouts{"contiguous", "transposed", "sliced", "strided", "offset"};

/// Rows so far apart that the last one's offset is past 2^31. "all" layouts do not include it.
inline const std::string kDistantLayout = "distant";

}  // namespace guardbit::harness
