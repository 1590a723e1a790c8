#include "harness/ops/catalogue/checkpoints.h"

#include <ATen/core/ivalue.h>

#include <format>

#include "harness/probes/torch/tensor.h"
#include "kernels/activations/gpt2.h"
#include "kernels/gemm_4bit/checkpoint.h"

namespace guardbit::harness {

Inputs load_gpt2(const std::filesystem::path& folder, const std::string& /*tensor*/) {
  const Gpt2Checkpoint checkpoint = read_gpt2(folder);
  Inputs inputs;
  for (const auto& [name, weight] : checkpoint.weights)
    inputs.tensors["model." + name] = to_host(weight);
  int64_t layers = 0;
  while (checkpoint.weights.contains(std::format("h.{}.ln_1.weight", layers))) ++layers;
  inputs.scalars["model"] = {{"layers", layers},
                             {"heads", checkpoint.heads},
                             {"layer_norm_eps", checkpoint.layer_norm_eps}};
  return inputs;
}

c10::IValue build_gpt2(const Json& description, const std::map<std::string, at::Tensor>& parts) {
  return make_gpt2({description.at("heads"), description.at("layer_norm_eps"), parts});
}

Inputs load_weight_4bit(const std::filesystem::path& file, const std::string& tensor) {
  constexpr std::string_view kSuffix = ".weight";
  const TensorFile contents = read_safetensors(file, [&](const std::string& name) {
    return lowercase(name) == lowercase(tensor) || name.starts_with(tensor + ".");
  });
  if (!tensor.ends_with(kSuffix)) {
    return {{{"packed", to_host(find_tensor(contents, tensor, file))}}};
  }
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

}  // namespace guardbit::harness
