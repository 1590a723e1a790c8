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
/// For a product of quantised operands, against that of the unquantised ones: DeepGEMM's limits on
/// 1 - 2 Σxy / Σ(x² + y²), and FlashInfer's cosine of 0.97.
inline const Names kQuantizedRules{"DeepGEMM", "FlashInfer"};

/// Whether each rule accepts the outputs, against the correctly rounded reference. Equal NaNs and
/// infinities agree.
std::map<std::string, bool> apply_common_rules(const Observation& seen, const Oracle& oracle);

}  // namespace guardbit::harness
