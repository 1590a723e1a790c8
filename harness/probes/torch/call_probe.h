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

/// Counts a warning from outside LibTorch, on any thread. Returns whether a call is being probed.
bool record_warning(const std::string& message);

/// Takes text that was meant for standard error. Returns whether a probed call wants it.
bool record_printed(const std::string& text);

/// Whether a call is under way on this thread, and its path is wanted.
bool records_path();
/// Tells that call which lines of Python ran.
void record_lines(uint64_t hash);

}  // namespace guardbit::harness
