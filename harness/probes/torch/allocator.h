// The allocator behind cpu and sim tensors: it poisons new memory and fences it with guard bands.
#pragma once

#include <c10/core/Allocator.h>

#include "harness/probes/torch/device.h"

namespace guardbit::harness {

/// Host memory, labelled as being on `device` (the CPU, or PrivateUse1 for sim).
c10::Allocator* guarded_allocator(c10::DeviceType device);

/// Poisons all guarded allocations from now on, and measures those on one device.
void watch_allocations(c10::DeviceType device, uint8_t poison);
DeviceRecord stop_watching_allocations();

}  // namespace guardbit::harness
