// Listens to one call: warnings, notices, paths, host transfers, syncs and memory.
#pragma once

#include <functional>

#include "harness/observation.h"
#include "harness/probes/device.h"

namespace guardbit::harness {

/// Runs `call` with fresh memory poisoned. `record` and `faults` are filled in even if it throws.
void probe_call(Device& device, uint8_t poison, const std::function<void()>& call,
                CallRecord& record, MemoryFaults& faults);

/// Counts a warning from outside LibTorch, on any thread. Returns whether a call is being probed.
bool record_warning(const std::string& message);

}  // namespace guardbit::harness
