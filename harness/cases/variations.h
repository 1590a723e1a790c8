// The cases that a traced op's example inputs give rise to.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/cases/case.h"

namespace guardbit::harness {

struct Variation {
  std::vector<Case> cases;
  /// Those on which the reference itself throws or overflows, each with the reason.
  std::vector<std::pair<Case, std::string>> left_out;
};

/// Varies a case with given inputs through the families, layouts and named sizes, within the
/// kernel's limits.
Variation vary(const Case& example, const Json& supports, const std::string& tier, uint64_t seed);

}  // namespace guardbit::harness
