// Reruns a kernel on smaller shapes and simpler values, for as long as the same check fails.
#pragma once

#include "harness/repro/failure.h"
#include "harness/runner.h"
#include "harness/supports.h"

namespace guardbit::harness {

/// The smallest failure found in about `seconds`, which may be `failure` itself. `c` is the case
/// that gave it. The result's `shrunk` says what it shrank to, and the thresholds that it crossed.
Failure shrink(const Case& c, Failure failure, uint64_t seed, const Supports& supports,
               const Invoker& invoke, double seconds);

}  // namespace guardbit::harness
