// Finds the contract that a kernel keeps, when it does not keep the one that it was held to.
#pragma once

#include <vector>

#include "harness/verdict/follow_up_time.h"
#include "harness/verdict/judge.h"

namespace guardbit::harness {

struct Failed {
  const Case* c;
  Result* result;
};

/// Sets `fits` in those of one device's wrong results that passed under a looser contract. Returns
/// one contract under which all of them passed, or null.
Json name_looser_contracts(const std::vector<Failed>& failures, const DeviceInfo& device,
                           const Invoker& invoke, FollowUpTime& time);

}  // namespace guardbit::harness
