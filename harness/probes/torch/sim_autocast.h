#pragma once

namespace guardbit::harness {

/// Gives sim the casts that autocast makes on CUDA. Call it once.
void register_sim_autocast();

}  // namespace guardbit::harness
