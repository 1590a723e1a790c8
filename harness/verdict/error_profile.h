// A small record of a call's errors, from which a report draws its histogram and its map.
#pragma once

#include <optional>
#include <vector>

#include "harness/checks/scores.h"
#include "harness/probes/observation.h"
#include "harness/results/result.h"

namespace guardbit::harness {

/// The budget of errors for which no room is allowed at all, such as a NaN.
inline constexpr double kBeyondMeasure = 1e9;

/// The profile of the output that uses most of its limits; nothing if all are empty. `scored`
/// and `findings` are what the checks made of these outputs.
std::optional<ErrorProfile> profile_errors(const Tensors& outputs, const Oracle& oracle,
                                           const std::vector<ScoresAndLimits>& scored,
                                           const Findings& findings);

}  // namespace guardbit::harness
