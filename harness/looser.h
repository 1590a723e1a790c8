// Finds the contract that a kernel keeps, when it does not keep the one that it was held to.
#pragma once

#include <optional>
#include <vector>

#include "harness/runner.h"

namespace guardbit::harness {

/// Whether a failure is only of precision or of repeatability, which a contract can give up.
bool may_be_precision(const Result& result);

/// Whether a cause was found for a failure that is no matter of precision.
bool is_a_mistake(const Result& result);

/// Changes to the cases' common contract under which they all pass, and of which none can be
/// taken back. The cases are of one op and one dtype. A 16-bit accumulator would excuse almost
/// anything, so it is tried only if `accumulator_suspected`.
std::optional<ContractChanges> find_looser_contract(const std::vector<Case>& cases,
                                                    const DeviceInfo& device,
                                                    bool accumulator_suspected,
                                                    const Invoker& invoke);

struct Failed {
  const Case* c;
  Result* result;
};

/// Sets `fits` in those of one device's wrong results that a looser contract would pass.
void name_looser_contracts(const std::vector<Failed>& failures, const DeviceInfo& device,
                           const Invoker& invoke);

}  // namespace guardbit::harness
