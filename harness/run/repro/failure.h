// One failing call, whole.
#pragma once

#include <cstdint>

#include "harness/cases/case.h"
#include "harness/probes/observation.h"
#include "harness/results/result.h"

namespace guardbit::harness {

struct Failure {
  Case c;           ///< Its inputs are given.
  Tensors outputs;  ///< None, if the kernel crashed.
  Result result;
};

/// Gathers a failure, from the case's `extras.outputs_file` if the kernel got as far as outputs.
Failure failure_of(const Case& c, uint64_t seed, const Result& result);

}  // namespace guardbit::harness
