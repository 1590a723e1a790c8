// Calling the kernel of a traced op, with the backward pass if its gradients are verified.
#pragma once

#include <vector>

#include "harness/ops/traced/signature.h"
#include "harness/probes/torch/kernel.h"

namespace guardbit::harness {

/// Takes all of the signature's arguments, and gives all of its outputs.
std::vector<at::Tensor> call_traced(const Signature& signature, const Kernel& kernel,
                                    std::vector<c10::IValue> arguments, const Json& options);

/// The results as the harness holds them. A result that should have no axes, and has, gets one too
/// many, and so fails for its shape.
std::vector<at::Tensor> as_held(const Signature& signature, std::vector<at::Tensor> results);

}  // namespace guardbit::harness
