// Calls a kernel as a case says, under every probe.
#pragma once

#include "harness/cases/case.h"
#include "harness/probes/observation.h"
#include "harness/probes/torch/device.h"
#include "harness/probes/torch/kernel.h"

namespace guardbit::harness {

/// An argument as a kernel takes it. `tensors` are those of `inputs`, on the device.
c10::IValue argument_value(const Argument& argument, const Inputs& inputs,
                           const std::map<std::string, at::Tensor>& tensors);

/// An exception from the kernel ends the observation and is recorded as its crash.
Observation observe(const Case& c, const Inputs& inputs, const Kernel& kernel, Device& device);

}  // namespace guardbit::harness
