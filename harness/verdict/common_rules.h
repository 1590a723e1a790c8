// The fixed tolerances that kernel tests commonly use, for the audit to compare with.
#pragma once

#include <map>
#include <string>

#include "harness/checks/oracle.h"
#include "harness/probes/observation.h"

namespace guardbit::harness {

/// torch.testing.assert_close with its defaults; atol = rtol = 1e-2; and a normalised mean squared
/// error of at most 5e-4.
inline const Names kCommonRules{"assert_close", "1e-2", "NMSE"};

/// Whether each rule accepts the outputs, against the correctly rounded reference. Equal NaNs and
/// infinities agree.
std::map<std::string, bool> apply_common_rules(const Observation& seen, const Oracle& oracle);

}  // namespace guardbit::harness
