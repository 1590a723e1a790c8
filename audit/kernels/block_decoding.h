// Decoders of some block formats, written apart from the reference's.
#pragma once

#include "audit/kernels/arithmetic.h"

namespace guardbit::audit {

/// A matrix [N, K] is (elements - zeros) × scales. Each of those has that shape, in float32.
struct Unpacked {
  Tensor elements;
  Tensor scales;
  Tensor zeros;
  int64_t block = 0;  ///< The terms that share a scale.

  Tensor values() const { return (elements - zeros) * scales; }
};

struct Packed {
  Tensor codes;
  std::optional<Tensor> scales;
  std::optional<Tensor> tensor_scale = std::nullopt;
  std::optional<Tensor> zeros = std::nullopt;
  std::optional<Tensor> groups = std::nullopt;
};

/// For the formats that the audit's kernels state, and no others.
Unpacked unpack(const Switches& has, const Packed& packed, std::string_view format);

}  // namespace guardbit::audit
