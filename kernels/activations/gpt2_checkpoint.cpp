// Where GPT-2's weights come from: a Hugging Face folder, or a seed.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <span>
#include <utility>

#include "kernels/activations/gpt2.h"
#include "kernels/io/json.h"
#include "kernels/io/safetensors.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

nlohmann::json read_gpt2_config(const std::filesystem::path& path) {
  TORCH_CHECK_VALUE(std::filesystem::is_regular_file(path), "there is no such file");
  std::ifstream in(path);
  TORCH_CHECK_VALUE(in, "it cannot be opened");
  nlohmann::json config = parse_json_object(std::string(std::istreambuf_iterator<char>(in), {}));
  // The settings that would change the forward, with the values that it implements.
  const nlohmann::json supported = {
      {"model_type", {"gpt2"}},
      {"activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"}},
      {"scale_attn_weights", {true}},
      {"scale_attn_by_inverse_layer_idx", {false}}};
  for (const auto& item : supported.items()) {
    const nlohmann::json& values = item.value();
    const nlohmann::json value = config.value(item.key(), values.front());
    TORCH_CHECK_VALUE(std::find(values.begin(), values.end(), value) != values.end(), item.key(),
                      " must be one of ", values, ", got ", value);
  }
  return config;
}

// SplitMix64: the number at any place in the sequence, from integer arithmetic alone.
uint64_t random_bits(uint64_t seed, uint64_t counter) {
  uint64_t x = seed + (counter + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

}  // namespace

std::map<std::string, std::vector<int64_t>> gpt2_shapes(const Gpt2Sizes& sizes) {
  TORCH_CHECK_VALUE(sizes.vocabulary > 0 && sizes.positions > 0 && sizes.width > 0 &&
                        sizes.layers > 0 && sizes.inner >= 0,
                    "gpt2: vocabulary, positions, width and layers must be 1 or more, got ",
                    sizes.vocabulary, ", ", sizes.positions, ", ", sizes.width, " and ",
                    sizes.layers);
  TORCH_CHECK_VALUE(sizes.heads > 0 && sizes.width % sizes.heads == 0,
                    "gpt2: heads must divide the width ", sizes.width, ", got ", sizes.heads);
  const int64_t width = sizes.width;
  const int64_t inner = sizes.inner == 0 ? 4 * width : sizes.inner;
  std::map<std::string, std::vector<int64_t>> shapes = {{"wte.weight", {sizes.vocabulary, width}},
                                                        {"wpe.weight", {sizes.positions, width}}};
  const auto add_module = [&](const std::string& name, const std::vector<int64_t>& shape) {
    shapes[name + ".weight"] = shape;
    shapes[name + ".bias"] = {shape.back()};
  };
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const std::string block = c10::str("h.", layer, ".");
    add_module(block + "ln_1", {width});
    add_module(block + "attn.c_attn", {width, 3 * width});
    add_module(block + "attn.c_proj", {width, width});
    add_module(block + "ln_2", {width});
    add_module(block + "mlp.c_fc", {width, inner});
    add_module(block + "mlp.c_proj", {inner, width});
  }
  add_module("ln_f", {width});
  return shapes;
}

Gpt2Checkpoint random_gpt2(const Gpt2Sizes& sizes, uint64_t seed) {
  Gpt2Checkpoint checkpoint;
  checkpoint.heads = sizes.heads;
  uint64_t counter = 0;
  for (const auto& [name, shape] : gpt2_shapes(sizes)) {
    // Uniform in centre +- reach. A reach of sqrt(3 / inputs) keeps the variance of the input.
    const bool is_vector = shape.size() == 1;
    const float centre = is_vector && name.ends_with(".weight") ? 1 : 0;
    float reach = is_vector ? 0.125F : 1;
    if (!is_vector && name.starts_with("h.")) reach = std::sqrt(3.0F / shape[0]);
    const at::Tensor& weight = checkpoint.weights[name] = at::empty(shape, at::kFloat);
    for (float& value : std::span(weight.data_ptr<float>(), weight.numel())) {
      value =
          centre + reach * (static_cast<float>(random_bits(seed, counter++) >> 40) * 0x1p-23F - 1);
    }
  }
  return checkpoint;
}

Gpt2Checkpoint to_device(Gpt2Checkpoint checkpoint, at::Device device) {
  for (auto& [name, weight] : checkpoint.weights) weight = weight.to(device);
  return checkpoint;
}

Gpt2Checkpoint read_gpt2(const std::filesystem::path& folder) {
  Gpt2Checkpoint checkpoint;
  int64_t layers = 0;
  with_value_errors([&] {
    with_context("cannot read " + (folder / "config.json").string(), [&] {
      const nlohmann::json config = read_gpt2_config(folder / "config.json");
      checkpoint.heads = read_size(config, "n_head");
      checkpoint.layer_norm_eps = config.value("layer_norm_epsilon", checkpoint.layer_norm_eps);
      layers = read_size(config, "n_layer");
    });
  });

  constexpr std::string_view kPrefix = "transformer.";
  TensorFile file = read_safetensors(
      exists(folder / "model.safetensors.index.json") ? folder : folder / "model.safetensors");
  for (auto& [key, tensor] : file.tensors) {
    const std::string name = key.starts_with(kPrefix) ? key.substr(kPrefix.size()) : key;
    // Older files also hold each layer's causal mask.
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) continue;
    TORCH_CHECK_TYPE(tensor.is_floating_point(), "cannot read ", folder.string(), ": \"", key,
                     "\" must be floating point, got ", dtype_name(tensor.scalar_type()));
    checkpoint.weights[name] = std::exchange(tensor, {}).to(at::kFloat);
  }
  const auto has_layer = [&](int64_t layer) {
    return checkpoint.weights.contains(c10::str("h.", layer, ".ln_1.weight"));
  };
  TORCH_CHECK_VALUE(has_layer(layers - 1) && !has_layer(layers), "cannot read ", folder.string(),
                    ": model.safetensors does not hold the ", layers, " layers of config.json");
  return checkpoint;
}

}  // namespace guardbit
