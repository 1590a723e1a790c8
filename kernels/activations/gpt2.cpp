// The forward of GPT-2. The residual stream stays in f32, whatever autocast does to the rest.
#include "kernels/activations/gpt2.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/ones.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/support.h"

namespace guardbit {
namespace {

constexpr auto kBlockHooks = std::to_array<std::string_view>(
    {"hook_resid_pre", "attn.hook_q", "attn.hook_k", "attn.hook_v", "attn.hook_z", "hook_attn_out",
     "hook_resid_mid", "mlp.hook_pre", "mlp.hook_post", "hook_mlp_out", "hook_resid_post"});

at::Tensor weight_named(const Gpt2Checkpoint& checkpoint, const std::string& name) {
  const auto found = checkpoint.weights.find(name);
  TORCH_CHECK_VALUE(found != checkpoint.weights.end(), "gpt2: the weight \"", name,
                    "\" is missing");
  return found->second;
}

// Reads the sizes off a few weights, and holds all the others to them.
Gpt2Sizes check_checkpoint(const Gpt2Checkpoint& checkpoint) {
  const at::Tensor tokens = weight_named(checkpoint, "wte.weight");
  const at::Tensor positions = weight_named(checkpoint, "wpe.weight");
  const ArgumentCheck check("gpt2", "wte.weight", tokens);
  check.shape("wte.weight", tokens, "[vocabulary, width]", {kPositiveSize, kPositiveSize});
  check.shape("wpe.weight", positions, "[positions, width]", {kPositiveSize, kPositiveSize});
  Gpt2Sizes sizes{tokens.size(0), positions.size(0), tokens.size(1), checkpoint.heads};
  while (checkpoint.weights.contains(c10::str("h.", sizes.layers, ".ln_1.weight"))) ++sizes.layers;
  sizes.inner = weight_named(checkpoint, "h.0.mlp.c_fc.bias").numel();
  for (const auto& [name, shape] : gpt2_shapes(sizes)) {
    // The last hook comes before the final norm.
    if (name.starts_with("ln_f.")) continue;
    check.dtype(name, weight_named(checkpoint, name), {at::kFloat});
    check.shape(name, weight_named(checkpoint, name), shape.size() == 1 ? "[size]" : "[in, out]",
                shape);
  }
  return sizes;
}

class Gpt2 final : public Model {
 public:
  explicit Gpt2(Gpt2Checkpoint checkpoint)
      : checkpoint_(std::move(checkpoint)), sizes_(check_checkpoint(checkpoint_)) {}

  at::Device device() const override { return weight("wte.weight").device(); }
  int64_t width() const override { return sizes_.width; }

  at::Tensor run_to(const at::Tensor& tokens, std::string_view hook) const override {
    const auto [last_layer, name] = parse_hook(hook);
    TORCH_CHECK_VALUE(tokens.size(1) <= sizes_.positions, "activations: tokens must have at most ",
                      sizes_.positions, " positions, got ", tokens.size(1));
    at::Tensor residual = at::embedding(weight("wte.weight"), tokens);
    if (name == "hook_embed") return residual;
    const at::Tensor positions = weight("wpe.weight").narrow(0, 0, tokens.size(1));
    if (name == "hook_pos_embed") return positions.expand_as(residual).contiguous();

    residual.add_(positions);
    for (int64_t layer = 0; layer < last_layer; ++layer) {
      residual = run_block(layer, residual, "hook_resid_post");
    }
    return run_block(last_layer, residual, name).contiguous();
  }

 private:
  const at::Tensor& weight(const std::string& name) const { return checkpoint_.weights.at(name); }

  // The layer, and the hook's name within it.
  std::pair<int64_t, std::string_view> parse_hook(std::string_view hook) const {
    if (hook == "hook_embed" || hook == "hook_pos_embed") return {0, hook};
    for (int64_t layer = 0; layer < sizes_.layers; ++layer) {
      const std::string prefix = c10::str("blocks.", layer, ".");
      if (!hook.starts_with(prefix)) continue;
      const std::string_view name = hook.substr(prefix.size());
      if (std::ranges::find(kBlockHooks, name) != kBlockHooks.end()) return {layer, name};
    }
    TORCH_CHECK_VALUE(false, "activations: hook must be hook_embed, hook_pos_embed or blocks.N.{",
                      c10::Join(", ", kBlockHooks), "} with N below ", sizes_.layers, ", got \"",
                      hook, "\"");
  }

  at::Tensor normalise(const std::string& name, const at::Tensor& x) const {
    return at::layer_norm(x, {sizes_.width}, weight(name + ".weight"), weight(name + ".bias"),
                          checkpoint_.layer_norm_eps);
  }

  at::Tensor project(const std::string& name, const at::Tensor& x) const {
    const at::Tensor& w = weight(name + ".weight");
    return at::addmm(weight(name + ".bias"), x.flatten(0, 1), w)
        .view({x.size(0), x.size(1), w.size(1)});
  }

  // Causal attention, with all four tensors as [B, S, heads, d_head].
  static at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
    const int64_t length = q.size(1);
    const at::Tensor future = at::ones({length, length}, q.options().dtype(at::kBool)).triu_(1);
    const at::Tensor scores = q.transpose(1, 2).matmul(k.permute({0, 2, 3, 1}));
    scores.div_(std::sqrt(static_cast<double>(q.size(3))));
    scores.masked_fill_(future, -std::numeric_limits<float>::infinity());
    return scores.softmax(-1).matmul(v.transpose(1, 2)).transpose(1, 2);
  }

  at::Tensor run_attention(const std::string& block, const at::Tensor& residual,
                           std::string_view hook) const {
    const at::Tensor qkv = project(block + "attn.c_attn", normalise(block + "ln_1", residual))
                               .unflatten(2, {3, sizes_.heads, sizes_.width / sizes_.heads});
    if (hook == "attn.hook_q") return qkv.select(2, 0);
    if (hook == "attn.hook_k") return qkv.select(2, 1);
    if (hook == "attn.hook_v") return qkv.select(2, 2);
    at::Tensor z = attend(qkv.select(2, 0), qkv.select(2, 1), qkv.select(2, 2));
    if (hook == "attn.hook_z") return z;
    return project(block + "attn.c_proj", z.flatten(2));
  }

  at::Tensor run_mlp(const std::string& block, const at::Tensor& residual,
                     std::string_view hook) const {
    at::Tensor inner = project(block + "mlp.c_fc", normalise(block + "ln_2", residual));
    if (hook == "mlp.hook_pre") return inner;
    inner = at::gelu(inner, "tanh");
    if (hook == "mlp.hook_post") return inner;
    return project(block + "mlp.c_proj", inner);
  }

  at::Tensor run_block(int64_t layer, const at::Tensor& residual, std::string_view hook) const {
    if (hook == "hook_resid_pre") return residual;
    const std::string block = c10::str("h.", layer, ".");
    at::Tensor attention = run_attention(block, residual, hook);
    if (hook.starts_with("attn.") || hook == "hook_attn_out") return attention;
    at::Tensor middle = residual.add(attention);
    if (hook == "hook_resid_mid") return middle;
    at::Tensor mlp = run_mlp(block, middle, hook);
    return hook == "hook_resid_post" ? middle.add(mlp) : mlp;
  }

  Gpt2Checkpoint checkpoint_;
  Gpt2Sizes sizes_;
};

}  // namespace

c10::intrusive_ptr<Model> make_gpt2(Gpt2Checkpoint checkpoint) {
  return c10::make_intrusive<Gpt2>(std::move(checkpoint));
}

}  // namespace guardbit
