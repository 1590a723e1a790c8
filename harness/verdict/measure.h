// What a result records of its outputs' values, besides the findings.
#pragma once

#include <vector>

#include "harness/checks/scores.h"
#include "harness/probes/observation.h"
#include "harness/results/result.h"

namespace guardbit::harness {

/// Counts the elements that were judged, that are undecided and that overflow.
void count_elements(const Oracle& oracle, Result& result);

/// The error score, and what it can be compared with.
void measure_errors(const std::vector<ScoresAndLimits>& scored, const Oracle& oracle,
                    Result& result);

/// How far from right the values of a known failure are, so that a baseline can tell if they get
/// worse.
void measure_failure(const Tensors& outputs, const Oracle& oracle, Result& result);

}  // namespace guardbit::harness
