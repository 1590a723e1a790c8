// What follows the listed cases on one worker or in one call: sweeps, and then searches.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "harness/run/runner.h"

namespace guardbit::harness {

struct SearchRequest {
  std::optional<double> seconds = std::nullopt;  ///< For all kernels together.
  std::optional<int64_t> cases = std::nullopt;   ///< For each.
  uint64_t seed = kDefaultSeed;
  std::function<bool(const SearchRecord&)> proceed = nullptr;  ///< As in SearchLimits.

  bool is_wanted() const { return seconds || cases; }
};

/// The listed cases of one kernel, and what they took.
struct Listed {
  std::vector<Case> cases;
  int64_t work = 0;
  bool is_swept = true;
};

/// Those of the kernels that no result shows to be wrong already.
std::vector<Listed> still_passing(const std::vector<Case>& cases,
                                  const std::vector<const Result*>& results);

std::vector<SearchOutcome> explore(Runner& runner, const std::vector<Listed>& kernels,
                                   uint64_t sweep_seed, const SearchRequest& request);

}  // namespace guardbit::harness
