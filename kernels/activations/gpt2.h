// GPT-2 as a model for `activations`.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "kernels/activations/model.h"

namespace guardbit {

struct Gpt2Checkpoint {
  int64_t heads = 0;
  double layer_norm_eps = 1e-5;
  /// Under Hugging Face's names and layouts, less "transformer.": "wte.weight", "wpe.weight",
  /// "h.0.ln_1.weight", "h.0.attn.c_attn.weight" ([in, out]), ..., "ln_f.bias".
  std::map<std::string, at::Tensor> weights;
};

struct Gpt2Sizes {
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t layers = 0;
  /// The width of the MLP; 0 means four times `width`.
  int64_t inner = 0;
};

/// The name and shape of each weight that a checkpoint of these sizes holds.
std::map<std::string, std::vector<int64_t>> gpt2_shapes(const Gpt2Sizes& sizes);

/// Makes weights on the host that keep activations near 1, with the same bits on every machine.
Gpt2Checkpoint random_gpt2(const Gpt2Sizes& sizes, uint64_t seed);

/// The same checkpoint with its tensors on `device`.
Gpt2Checkpoint to_device(Gpt2Checkpoint checkpoint, at::Device device);

/// Reads config.json and model.safetensors from a Hugging Face folder, as f32 on the host.
Gpt2Checkpoint read_gpt2(const std::filesystem::path& folder);

/// A model that shares the checkpoint's tensors, and so runs on their device.
c10::intrusive_ptr<Model> make_gpt2(Gpt2Checkpoint checkpoint);

}  // namespace guardbit
