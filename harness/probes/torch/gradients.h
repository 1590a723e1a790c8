// Calling a kernel so that its results, and their gradients, are the op's outputs.
#pragma once

#include "harness/probes/torch/kernel.h"

namespace guardbit::harness {

using Results = std::vector<at::Tensor>;

/// A kernel's results as the harness holds them: each with an axis, and in memory of its own.
Results as_held(const Op& op, Results results);

/// The kernel's results, and then the arguments that the op says it writes.
Results with_writes(const Op& op, const Kernel& kernel, const std::vector<c10::IValue>& arguments,
                    const Json& options);

/// Those, and then the gradients of the arguments that the op differentiates.
Results with_gradients(const Op& op, const Kernel& kernel, std::vector<c10::IValue> arguments,
                       const Json& options);

}  // namespace guardbit::harness
