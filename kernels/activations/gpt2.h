// GPT-2 as a model for `activations`.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "kernels/activations/model.h"

namespace guardbit {

struct Gpt2Checkpoint {
  int64_t heads = 0;
  double layer_norm_eps = 1e-5;
  /// Under Hugging Face's names and layouts, less "transformer.": "wte.weight", "wpe.weight",
  /// "h.0.ln_1.weight", "h.0.attn.c_attn.weight" ([in, out]), ..., "ln_f.bias".
  std::map<std::string, at::Tensor> weights;
};

/// Reads config.json and model.safetensors from a Hugging Face folder, as f32 on the host.
Gpt2Checkpoint read_gpt2(const std::filesystem::path& folder);

/// A model that shares the checkpoint's tensors, and so runs on their device.
c10::intrusive_ptr<Model> make_gpt2(Gpt2Checkpoint checkpoint);

}  // namespace guardbit
