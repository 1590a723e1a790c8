// Keeps what a caller has switched on around a call away from the harness and the reference.
#pragma once

#include <memory>

#include "harness/probes/torch/kernel.h"

namespace guardbit::harness {

/// While it lives, this thread has PyTorch's default state: no autocast, inference mode, default
/// device, dispatch mode or function mode, and no flushing of subnormals.
class CallerState {
 public:
  CallerState();
  ~CallerState();
  CallerState(const CallerState&) = delete;
  CallerState& operator=(const CallerState&) = delete;

  /// The kernel, called in the state that the caller had: it is judged as it will run.
  Kernel applied_to(Kernel kernel) const;

 private:
  struct Saved;
  std::unique_ptr<Saved> saved_;
};

}  // namespace guardbit::harness
