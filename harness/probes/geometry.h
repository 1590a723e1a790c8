// Where an argument's elements lie among their guard bands.
#pragma once

#include "harness/ops/op.h"
#include "harness/probes/observation.h"

namespace guardbit::harness {

inline constexpr int64_t kGuardElements = 256;  ///< Keeps a dense tensor as aligned as a fresh one.

/// Copying a bool keeps only whether it is 0.
inline uint8_t guard_byte(DType dtype) { return dtype == DType::kBool ? 1 : kPoison[0]; }

/// The image of that memory is dense: one piece, or a piece for each row if the rows lie far apart.
struct Geometry {
  /// Supplied strides are kept, unless a layout other than "contiguous" is asked for.
  Geometry(const Op& op, const Inputs& inputs, const std::string& name, const std::string& layout,
           bool is_on_host);

  Strides given;
  Strides in_image;  ///< Its offset, which is past the first guard band, holds for the memory too.
  int64_t pieces = 1;
  int64_t piece_size;
};

}  // namespace guardbit::harness
