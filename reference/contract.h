// What a kernel states about its own precision.
#pragma once

#include <optional>

#include "reference/accumulator.h"
#include "reference/format.h"

namespace guardbit::reference {

/// Arithmetic is in float32, sums are in any order, and outputs are rounded once to nearest even.
/// Each op's reference marks the further places where a kernel may round to the working format.
struct Contract {
  Format working = kFloat32;
  /// The unit that matrix products may run on, besides float32 arithmetic.
  std::optional<TensorCore> tensor_core = std::nullopt;
  /// Whether float32 operands of matrix products may be cut to tf32.
  bool tf32 = false;
};

}  // namespace guardbit::reference
