#include "reference/ops/activations.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>
#include <utility>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/ops/norms.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

using Hooks = std::map<std::string, Array, std::less<>>;

Array layer_norm(const Gpt2& model, const std::string& name, const Array& x) {
  return standardise(x, model.layer_norm_eps) * model.weight(name + ".weight") +
         model.weight(name + ".bias");
}

// Autocast lowers a projection's input, weight and bias, and so its result.
Array project(const Gpt2& model, const std::string& name, const Array& x) {
  const Array weight = may_round(name + ".weight", transpose(model.weight(name + ".weight"), 0, 1));
  const Array bias = may_round(name + ".bias", model.weight(name + ".bias"));
  return may_round(name, linear(x, weight, bias));
}

// q, k and v are [batch, position, head, width], and so is the result.
Array causal_attention(const std::string& name, const Array& q, const Array& k, const Array& v) {
  const int64_t length = q.dim(1);
  Array future(q.evaluator, {length, length});
  for (int64_t i = 0; i < length; ++i) std::ranges::fill(future.line(i).subspan(i + 1), Tracked{1});

  const Array products = may_round(name + ".qk", linear(transpose(q, 1, 2), transpose(k, 1, 2)));
  const Array scores = may_round(name + ".scores", products * constant(q, 1 / std::sqrt(q.dim(3))));
  const Array pattern =
      may_round(name + ".pattern", softmax(masked_fill(scores, future, -kInfinity)));
  const Array mixed = linear(pattern, transpose(transpose(v, 1, 2), 2, 3));
  return may_round(name + ".z", transpose(mixed, 1, 2));
}

// One transformer block's activations, by hook name.
Hooks block(const Gpt2& model, int64_t layer, const Array& residual) {
  const std::string name = fmt::format("h.{}.", layer);
  const auto normalised = [&](const char* norm, const Array& x) {
    return may_round(name + norm, layer_norm(model, name + norm, x));
  };
  const int64_t width = residual.dim(2);
  const Array qkv = project(model, name + "attn.c_attn", normalised("ln_1", residual));
  const auto third = [&](int64_t i) {
    return reshape(slice(qkv, 2, i * width, (i + 1) * width),
                   {residual.dim(0), residual.dim(1), model.heads, width / model.heads});
  };

  Hooks h{{"hook_resid_pre", residual},
          {"attn.hook_q", third(0)},
          {"attn.hook_k", third(1)},
          {"attn.hook_v", third(2)}};
  h["attn.hook_z"] =
      causal_attention(name + "attn", h["attn.hook_q"], h["attn.hook_k"], h["attn.hook_v"]);
  h["hook_attn_out"] =
      project(model, name + "attn.c_proj", reshape(h["attn.hook_z"], residual.shape));
  h["hook_resid_mid"] = residual + h["hook_attn_out"];
  h["mlp.hook_pre"] = project(model, name + "mlp.c_fc", normalised("ln_2", h["hook_resid_mid"]));
  h["mlp.hook_post"] = may_round(name + "mlp.gelu", gelu_tanh(h["mlp.hook_pre"]));
  h["hook_mlp_out"] = project(model, name + "mlp.c_proj", h["mlp.hook_post"]);
  h["hook_resid_post"] = h["hook_resid_mid"] + h["hook_mlp_out"];
  return h;
}

Array activation_at(const Gpt2& model, const Array& tokens, std::string_view hook) {
  const Array positions = slice(model.weight("wpe.weight"), 0, 0, tokens.dim(1));
  const Shape shape{tokens.dim(0), tokens.dim(1), positions.dim(1)};
  Array embedded = reshape(take(model.weight("wte.weight"), indices_of(tokens)), shape);
  if (hook == "hook_embed") return embedded;
  if (hook == "hook_pos_embed") return expand(positions, shape);

  Array residual = embedded + positions;
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    Hooks hooks = block(model, layer, residual);
    const std::string prefix = fmt::format("blocks.{}.", layer);
    if (hook.starts_with(prefix)) {
      if (const auto found = hooks.find(hook.substr(prefix.size())); found != hooks.end()) {
        return std::move(found->second);
      }
      break;
    }
    residual = std::move(hooks["hook_resid_post"]);
  }
  throw std::invalid_argument(
      fmt::format("a GPT-2 of {} layers has no hook named \"{}\"", model.layers, hook));
}

}  // namespace

Array activations(const Gpt2& model, const Array& tokens, std::string_view hook,
                  const Selection& selection) {
  const int64_t length = tokens.dim(1);
  const auto position = [length](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
  };
  Array x = slice(activation_at(model, tokens, hook), 1, position(selection.start.value_or(0)),
                  position(selection.stop.value_or(length)), selection.step);
  if (selection.head) x = slice(x, 2, *selection.head, *selection.head + 1);
  const Shape shape{x.dim(0), x.dim(1), element_count(std::span(x.shape).subspan(2))};
  return reshape(std::move(x), shape);
}

}  // namespace guardbit::reference
