// Block formats as users write them: a preset, settings, or both, as in "mxfp4 rule=rceil
// swizzled".
#pragma once

#include <optional>
#include <string_view>

#include "harness/base/names.h"
#include "harness/tensors/host_tensor.h"
#include "reference/blocks/block_format.h"

namespace guardbit::harness {

/// A later setting overrides an earlier one. A mistake is a UsageError.
reference::BlockFormat parse_block_format(std::string_view text);

/// Each with its settings.
const std::vector<std::pair<std::string, std::string>>& block_presets();

// The values of three settings, in the order of their enums.
inline const Names kPackings{"none", "low_first", "high_first", "halves",
                             "awq",  "q4_k",      "q5_k",       "q6_k"};
inline const Names kScaleRules{"floor", "ceil",  "even",   "rceil", "nearest",
                               "max",   "range", "signed", "none"};
inline const Names kTieRules{"even", "away", "toward_zero", "up"};

/// The dtypes in which a format's tensors usually come. It may have no tensor of scales.
DType code_dtype(const reference::BlockFormat& format);
std::optional<DType> scale_dtype(const reference::BlockFormat& format, DType working);

}  // namespace guardbit::harness
