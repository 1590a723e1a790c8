// Times work on a device.
#pragma once

#include <functional>

#include "benchmarks/statistics.h"
#include "harness/probes/torch/device.h"

namespace guardbit::bench {

/// Makes `calls` calls, and gives the time of one: by the wall clock on the CPU, and elsewhere by
/// the device's events.
Sample take_sample(harness::Device& device, int calls, const std::function<void()>& call);

}  // namespace guardbit::bench
