// Listens to one call: warnings, notices, paths, host transfers, syncs and memory.
#pragma once

#include <functional>

#include "harness/probes/observation.h"
#include "harness/probes/torch/device.h"

namespace guardbit::harness {

/// Runs `call` with fresh memory poisoned. `record` and `faults` are filled in even if it throws.
/// With `takes_printed`, standard error goes into the record, where a crash would lose it.
void probe_call(Device& device, uint8_t poison, bool takes_printed,
                const std::function<void()>& call, CallRecord& record, MemoryFaults& faults);

}  // namespace guardbit::harness
