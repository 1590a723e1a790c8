// From what a case states to what the reference allows.
#pragma once

#include "harness/cases/case.h"
#include "reference/contract.h"

namespace guardbit::harness {

/// The contract for a call. Unless `changes` name an accumulator, it is the device's.
reference::Contract contract_for(DType working, const ContractChanges& changes,
                                 const std::optional<std::string>& device_core);

}  // namespace guardbit::harness
