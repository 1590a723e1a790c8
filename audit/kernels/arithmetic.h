// Roundings, sums and products, each with the switches that belong to it.
#pragma once

#include <ATen/TensorOperators.h>

#include <limits>

#include "audit/kernels/paths.h"

namespace guardbit::audit {

using DType = at::ScalarType;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kLog2E = 1.4426950408889634;

/// A dense copy in the dtype of the arithmetic: float32, unless "float64" is on.
Tensor widened(const Switches& has, In x);

/// x rounded to `dtype` and widened again. What `dtype` cannot hold is kept as it is.
Tensor rounded(In x, DType dtype);

/// As `rounded`, if `asked`.
inline Tensor rounded_if(bool asked, In x, DType dtype) { return asked ? rounded(x, dtype) : x; }

/// x stored as `dtype` and widened again, overflow included, if `asked`.
inline Tensor stored_if(bool asked, In x, DType dtype) {
  return asked ? x.to(dtype).to(x.scalar_type()) : x;
}

/// float32 values with only the leading bits of their significands.
Tensor truncated(In x, int bits);

/// The last rounding of a result.
Tensor store(const Switches& has, In x, DType dtype);

/// `size` without its last partial tile, unless that is all of it.
inline int64_t whole_tiles(int64_t size, int64_t tile) {
  return size < tile ? size : size / tile * tile;
}

/// x with its last axis filled up to whole tiles.
Tensor padded(In x, int64_t tile, double filling);

/// The sums along the last axis, which is kept.
Tensor row_sum(const Switches& has, In x, DType working);

/// a times the transpose of b.
Tensor product(const Switches& has, In a, In b, DType working);

}  // namespace guardbit::audit
