// Arguments that come from real checkpoints.
#pragma once

#include "harness/ops/op.h"

namespace guardbit::harness {

/// The "model" argument of activations, from a Hugging Face folder.
Inputs load_gpt2(const std::filesystem::path& folder, const std::string& tensor);
c10::IValue build_gpt2(const Json& description, const std::map<std::string, at::Tensor>& parts);

/// gemm_4bit's "packed" argument with its scales and settings, as bitsandbytes saves them.
Inputs load_weight_4bit(const std::filesystem::path& file, const std::string& tensor);

}  // namespace guardbit::harness
