// Calls a kernel in a case's mode, and notices what it leaves changed in the process.
#pragma once

#include <c10/core/Device.h>

#include <string>

#include "harness/probes/observation.h"
#include "harness/probes/torch/kernel.h"

namespace guardbit::harness {

/// While it lives, it governs the calls of kernels that came through `watched`, on this thread.
struct ProcessWatch {
  ProcessWatch(const Case& watched_case, c10::Device where, CallRecord& into);
  ~ProcessWatch();
  ProcessWatch(const ProcessWatch&) = delete;
  ProcessWatch& operator=(const ProcessWatch&) = delete;

  const Case& c;
  c10::Device device;
  CallRecord& record;
};

/// Any other wrapper goes around this one, since it may set the thread's state and put it back.
Kernel watched(Kernel kernel);

}  // namespace guardbit::harness
