// Reruns a kernel on smaller shapes and simpler values, for as long as the same check fails.
#pragma once

#include "harness/cases/supports.h"
#include "harness/run/repro/failure.h"
#include "harness/run/runner.h"

namespace guardbit::harness {

/// Not if the check can fail on a small case for reasons of its own, or may not fail twice.
bool can_shrink(const Finding& finding, const Case& c);

/// The smallest failure found in about `seconds`, which may be `failure` itself. `c` is the case
/// that gave it. The result's `shrunk` says what it shrank to, and the thresholds that it crossed.
Failure shrink(const Case& c, Failure failure, uint64_t seed, const Supports& supports,
               const Invoker& invoke, double seconds);

}  // namespace guardbit::harness
