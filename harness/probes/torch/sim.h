// sim, an accelerator for machines with none. Its tensors live in host memory and its ops run on
// the CPU, but to a kernel it is another device, with CUDA's rules and CUDA's autocast.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>

namespace guardbit::harness {

/// Registers sim, on the first call. It takes the process's only PrivateUse1 slot.
c10::Device enable_sim();

/// Gives sim the casts that autocast makes on CUDA. enable_sim calls it.
void register_sim_autocast();

/// How many float64 tensors have been made on sim. MPS cannot hold any.
int64_t sim_float64_tensors();

}  // namespace guardbit::harness
