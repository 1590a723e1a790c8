// Arguments that come from real checkpoints.

#include <fmt/format.h>

#include "harness/ops/op.h"
#include "harness/probes/torch/tensor.h"
#include "kernels/activations/gpt2.h"
#include "kernels/gemm_4bit/checkpoint.h"

namespace guardbit::harness {
namespace {

// The model of `activations`, from a Hugging Face folder.
std::optional<Inputs> load_gpt2(const std::filesystem::path& folder,
                                const std::string& /*tensor*/) {
  const Gpt2Checkpoint checkpoint = read_gpt2(folder);
  Inputs inputs;
  for (const auto& [name, weight] : checkpoint.weights)
    inputs.tensors["model." + name] = to_host(weight);
  int64_t layers = 0;
  while (checkpoint.weights.contains(fmt::format("h.{}.ln_1.weight", layers))) ++layers;
  inputs.scalars["model"] = {{"layers", layers},
                             {"heads", checkpoint.heads},
                             {"layer_norm_eps", checkpoint.layer_norm_eps}};
  return inputs;
}

// A packed weight with its scales and settings, as bitsandbytes saves them.
std::optional<Inputs> load_weight_4bit(const std::filesystem::path& file,
                                       const std::string& tensor) {
  constexpr std::string_view kSuffix = ".weight";
  const TensorFile contents = read_safetensors(file, [&](const std::string& name) {
    return name == tensor || name.starts_with(tensor + ".");
  });
  const Weight4bit weight =
      read_weight_4bit(contents, tensor.substr(0, tensor.size() - kSuffix.size()));
  Inputs inputs{{{"packed", to_host(weight.packed)}, {"absmax", to_host(weight.absmax)}},
                {{"shape", weight.shape},
                 {"blocksize", weight.blocksize},
                 {"quant_type", weight.quant_type}}};
  if (weight.absmax_8bit) {
    inputs.tensors["absmax_8bit"] = to_host(*weight.absmax_8bit);
    inputs.tensors["absmax_code"] = to_host(weight.absmax_code.value());
    inputs.tensors["absmax_offset"] = to_host(weight.absmax_offset.value());
  }
  return inputs;
}

const bool kReadersRegistered = [] {
  checkpoint_readers().insert(
      {{"gpt2 in LibTorch", load_gpt2}, {"bitsandbytes in LibTorch", load_weight_4bit}});
  return true;
}();

}  // namespace
}  // namespace guardbit::harness
