// All that a run holds besides its results, as results.json and the journal both store it.
#pragma once

#include <string>

#include "harness/results/result.h"

namespace guardbit::harness {

Json heading_of(const Run& run);

/// A run with no results. A newer format version is a UsageError that names `source`.
Run run_from_heading(const Json& heading, const std::string& source);

}  // namespace guardbit::harness
