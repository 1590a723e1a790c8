#pragma once

#include "harness/ops/op.h"

namespace guardbit::harness {

/// For each output, where it is NaN because its value depends on an input that is. That leaves
/// out 0 times NaN, which a kernel that skips masked terms never computes.
std::vector<reference::Indices> find_required_nans(const Op& op, const Inputs& inputs,
                                                   const Json& options);

}  // namespace guardbit::harness
