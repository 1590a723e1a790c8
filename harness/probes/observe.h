// Calls a kernel as a case says, under every probe.
#pragma once

#include "harness/case.h"
#include "harness/observation.h"
#include "harness/probes/device.h"
#include "harness/probes/kernel.h"

namespace guardbit::harness {

/// An exception from the kernel ends the observation and is recorded as its crash.
Observation observe(const Case& c, const Inputs& inputs, const Kernel& kernel, Device& device);

}  // namespace guardbit::harness
