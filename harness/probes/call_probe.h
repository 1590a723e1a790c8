// Listens to one call: warnings, notices, paths, host transfers, syncs and memory.
#pragma once

#include <functional>

#include "harness/observation.h"
#include "harness/probes/device.h"

namespace guardbit::harness {

/// Runs `call` with fresh memory poisoned. `record` and `faults` are filled in even if it throws.
void probe_call(Device& device, uint8_t poison, const std::function<void()>& call,
                CallRecord& record, MemoryFaults& faults);

}  // namespace guardbit::harness
