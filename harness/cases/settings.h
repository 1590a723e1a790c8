// Reading the keys of a case that say how its kernel is called and judged.
#pragma once

#include "harness/cases/case.h"
#include "harness/cases/node.h"
#include "harness/ops/op.h"

namespace guardbit::harness {

/// Reads "contract", "expect", "invariant", "calls", "train" and "timeout" into a case.
void read_settings(const Members& members, Case& c);

std::string read_layout(const Node& node);

/// One value of a generator's setting.
Json read_parameter(const Node& node, const Parameter& parameter);

}  // namespace guardbit::harness
