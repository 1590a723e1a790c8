// What `run` was given, and no case will use.
#pragma once

#include <vector>

#include "harness/run/plan.h"
#include "harness/run/stored_baselines.h"

namespace guardbit::harness {

struct IdleBaselines {
  Names unreached;        ///< Within what the run was asked to cover, so that it fails.
  int64_t of_others = 0;  ///< Of case files or kernels that it was not asked for.
};

/// The baselines that none of `cases` has. Those are all that exist for the device, before any is
/// left out by a filter, a tier, a dtype or a shard.
IdleBaselines find_idle_baselines(const StoredBaselines& stored, const std::vector<Case>& cases,
                                  const Request& request);

/// A sentence for each case file, loaded file and loaded kernel that none of `selected` uses.
Names find_unused_inputs(const std::vector<Case>& selected, const Request& request,
                         const std::map<std::string, Names>& kernels_by_library);

}  // namespace guardbit::harness
