// Looks beyond the listed cases for an input that breaks a kernel. Both stop at the first failure.
#pragma once

#include "harness/search/trials.h"

namespace guardbit::harness {

/// A short, fixed series: each scalar, other indices, many calls, and then declared sizes.
SearchOutcome sweep(const Domain& domain, const SearchLimits& limits, const Invoker& invoke);

/// Draws cases until a limit is reached. No choice depends on the time.
SearchOutcome search(const Domain& domain, const SearchLimits& limits, const Invoker& invoke);

}  // namespace guardbit::harness
