#include "kernels/activations/activations.h"

#include <ATen/autocast_mode.h>

#include <stdexcept>

#include "kernels/activations/autocast_scope.h"
#include "kernels/activations/gpt2.h"
#include "kernels/io/safetensors.h"
#include "tests/kernels/support.h"

namespace guardbit::test {
namespace {

constexpr Gpt2Sizes kTiny{.vocabulary = 50, .positions = 12, .width = 24, .heads = 3, .layers = 2};

// Returns the same value at any hook.
class FixedModel final : public Model {
 public:
  explicit FixedModel(at::Tensor value) : value_(std::move(value)) {}
  at::Device device() const override { return at::kCPU; }
  int64_t width() const override { return 6; }
  at::Tensor run_to(const at::Tensor&, std::string_view) const override { return value_; }

 private:
  at::Tensor value_;
};

at::Tensor stage_fixed(const at::Tensor& value, const ActivationOptions& options) {
  return activations(c10::make_intrusive<FixedModel>(value), at::zeros({2, 7}, at::kLong), "hook",
                     options);
}

at::ScalarType product_dtype() { return at::ones({1, 1}).mm(at::ones({1, 1})).scalar_type(); }

}  // namespace

TEST_CASE("activations slices positions, and picks or flattens heads") {
  const at::Tensor value = normal({2, 7, 3, 2}, at::kBFloat16);
  const at::Tensor wide = value.to(at::kFloat);
  CHECK(same_bits(stage_fixed(value, {}), wide.flatten(2)));
  CHECK(same_bits(stage_fixed(value, {.d_in = 2, .head = 1}), wide.select(2, 1)));
  CHECK(same_bits(stage_fixed(value, {.start = 1, .stop = -1, .step = 2}),
                  wide.slice(1, 1, 6, 2).flatten(2)));
  CHECK(stage_fixed(value, {.start = 9}).sizes() == at::IntArrayRef{2, 0, 6});
  CHECK(!stage_fixed(wide, {}).is_alias_of(wide));
  CHECK(stage_fixed(value, {.store_device = at::kMeta}).is_meta());
}

TEST_CASE("activations refuses a wrong width, head, step, hook or tokens") {
  CHECK_THROWS_WITH(stage_fixed(normal({2, 7, 1}), {}), ContainsSubstring("d_in = 6, got 1"));
  CHECK_THROWS_WITH(stage_fixed(normal({2, 7, 6}), {.head = 0}), ContainsSubstring("heads, ..."));
  CHECK_THROWS_WITH(stage_fixed(normal({2, 7, 3, 6}), {.head = 3}),
                    ContainsSubstring("head must be in [0, 3), got 3"));
  CHECK_THROWS_WITH(stage_fixed(normal({2, 7, 6}), {.step = 0}), ContainsSubstring("step must be"));

  const auto model = make_gpt2(random_gpt2(kTiny, 0));
  const at::Tensor tokens = integers(0, 50, {1, 4});
  for (const char* hook : {"blocks.2.hook_resid_post", "blocks.0.hook_z", "blocks.", ""}) {
    CHECK_THROWS_WITH(activations(model, tokens, hook), ContainsSubstring("with N below 2, got"));
  }
  CHECK_THROWS_WITH(activations(model, integers(0, 50, {1, 13}), "hook_embed"),
                    ContainsSubstring("at most 12 positions, got 13"));
  CHECK_THROWS_WITH(activations(model, tokens.to(at::kFloat), "hook_embed"),
                    ContainsSubstring("tokens must be int64, got float32"));
  CHECK_THROWS_WITH(activations(model, tokens.to(at::kMeta), "hook_embed"),
                    ContainsSubstring("on cpu like the model, got meta"));
  CHECK_THROWS(activations(model, tokens.add(50), "hook_embed"));
}

TEST_CASE("GPT-2's hooks stand where their names say") {
  const Gpt2Checkpoint checkpoint = random_gpt2(kTiny, 0);
  const auto model = make_gpt2(checkpoint);
  const at::Tensor tokens = integers(0, 50, {2, 9});
  const auto at_hook = [&](const std::string& hook, int64_t d_in = 24) {
    return activations(model, tokens, hook, {.d_in = d_in});
  };
  const auto in_block = [&](const std::string& hook, int64_t d_in = 24) {
    return at_hook("blocks.1." + hook, d_in);
  };
  const auto project = [&](const at::Tensor& x, const std::string& name) {
    return x.matmul(checkpoint.weights.at(name + ".weight"))
        .add(checkpoint.weights.at(name + ".bias"));
  };
  const auto heads = [&](const char* hook) {
    return in_block(hook).view({2, 9, 3, 8}).transpose(1, 2);
  };
  CHECK(at_hook("hook_embed")
            .add(at_hook("hook_pos_embed"))
            .equal(at_hook("blocks.0.hook_resid_pre")));
  CHECK(at_hook("blocks.0.hook_resid_post").equal(in_block("hook_resid_pre")));
  CHECK(
      in_block("hook_resid_pre").add(in_block("hook_attn_out")).equal(in_block("hook_resid_mid")));
  CHECK(
      in_block("hook_resid_mid").add(in_block("hook_mlp_out")).equal(in_block("hook_resid_post")));
  const at::Tensor z = at::scaled_dot_product_attention(
      heads("attn.hook_q"), heads("attn.hook_k"), heads("attn.hook_v"), {}, 0, /*is_causal=*/true);
  CHECK(relative_error(heads("attn.hook_z"), z) < 1e-6);
  CHECK(relative_error(in_block("hook_attn_out"),
                       project(in_block("attn.hook_z"), "h.1.attn.c_proj")) < 1e-6);
  CHECK(in_block("mlp.hook_post", 96).equal(at::gelu(in_block("mlp.hook_pre", 96), "tanh")));
  CHECK(relative_error(in_block("hook_mlp_out"),
                       project(in_block("mlp.hook_post", 96), "h.1.mlp.c_proj")) < 1e-6);
  CHECK(activations(model, tokens.narrow(0, 0, 0), "blocks.1.hook_resid_post").size(1) == 9);
  CHECK(activations(model, tokens.narrow(1, 0, 0), "blocks.1.hook_resid_post").size(0) == 2);
}

TEST_CASE("the autocast option alone decides whether the forward is lowered") {
  const Gpt2Checkpoint checkpoint = random_gpt2(kTiny, 0);
  for (const auto& [name, weight] : checkpoint.weights) weight.requires_grad_();
  const auto model = make_gpt2(checkpoint);
  const at::Tensor tokens = integers(0, 50, {2, 9});
  const auto run = [&](bool autocast) {
    return activations(model, tokens, "blocks.1.hook_resid_post", {.autocast = autocast});
  };
  Recorder part_result;
  const at::Tensor full = run(false);
  const at::Tensor lowered = run(true);
  CHECK(!lowered.requires_grad());
  CHECK(relative_error(lowered, full) > 1e-4);
  CHECK(relative_error(lowered, full) < 3e-2);
  CHECK(product_dtype() == at::kFloat);

  const AutocastScope outer(GENERATE(at::kCPU, at::kCUDA), true);
  CHECK(same_bits(run(false), full));
  CHECK(same_bits(run(true), lowered));
  CHECK(part_result.warnings.empty());
}

TEST_CASE("the other kernels ignore the caller's autocast") {
  const Path path = GENERATE(Path::kCpu, Path::kPortable);
  const auto quantised = call_all(path, "quantize_4bit", {normal({8, 64}), 64, "nf4"});
  const at::Tensor x = normal({20, 64});
  const at::Tensor zeros = at::zeros({20}, at::kLong);
  const std::map<std::string, Arguments> calls = {
      {"gemm_4bit", {x, quantised[0], std::vector<int64_t>{8, 64}, quantised[1], 64, "nf4"}},
      {"expert_matmul", {x.unsqueeze(1), x.unsqueeze(0), zeros.unsqueeze(1)}},
      {"lm_head", {x, x.div(64), zeros, at::ones({20})}}};
  for (const auto& [op, arguments] : calls) {
    const at::Tensor expected = call(path, op, arguments);
    const AutocastScope scope(at::kCPU, true);
    CHECK(same_bits(call(path, op, arguments), expected));
  }
}

TEST_CASE("AutocastScope nests, sets bf16 for its device only, and restores after an exception") {
  const at::ScalarType cuda_dtype = at::autocast::get_autocast_dtype(at::kCUDA);
  const auto nest_and_throw = [] {
    const AutocastScope cuda(at::kCUDA, true);
    CHECK(at::autocast::get_autocast_dtype(at::kCUDA) == at::kBFloat16);
    CHECK(product_dtype() == at::kFloat);
    const AutocastScope cpu(at::kCPU, true);
    {
      const AutocastScope off(at::kCPU, false);
      CHECK(product_dtype() == at::kFloat);
    }
    CHECK(product_dtype() == at::kBFloat16);
    at::autocast::set_autocast_cache_enabled(false);
    throw std::runtime_error("from the model");
  };
  CHECK_THROWS_WITH(nest_and_throw(), "from the model");
  CHECK(product_dtype() == at::kFloat);
  CHECK(!at::autocast::is_autocast_enabled(at::kCUDA));
  CHECK(at::autocast::get_autocast_dtype(at::kCUDA) == cuda_dtype);
  CHECK(at::autocast::is_autocast_cache_enabled());
}

TEST_CASE("AutocastScope leaves no stale cast behind, and takes none of another dtype") {
  // Autocast caches the casts of leaves that require a gradient.
  const at::Tensor weight = at::full({1, 1}, 2.0).requires_grad_();
  const auto forward = [&] {
    const AutocastScope scope(at::kCPU, true);
    return at::ones({1, 1}).mm(weight);
  };
  CHECK(forward().item<float>() == 2);
  weight.detach().mul_(2);
  CHECK(forward().item<float>() == 4);

  const AutocastScope outer(at::kCPU, true);
  at::autocast::set_autocast_dtype(at::kCPU, at::kHalf);
  CHECK(weight.mm(weight).scalar_type() == at::kHalf);
  CHECK(forward().scalar_type() == at::kBFloat16);
  CHECK(weight.mm(weight).scalar_type() == at::kHalf);
}

TEST_CASE("a seed fixes GPT-2's weights") {
  const auto embedding = [](uint64_t seed) {
    return random_gpt2(kTiny, seed).weights["wte.weight"];
  };
  CHECK(same_bits(embedding(1), embedding(1)));
  CHECK(!same_bits(embedding(1), embedding(2)));
}

TEST_CASE("GPT-2 is read from a Hugging Face folder") {
  const TemporaryFolder folder;
  const Gpt2Checkpoint original = random_gpt2(kTiny, 0);
  TensorFile file;
  for (const auto& [name, weight] : original.weights) {
    file.tensors["transformer." + name] = weight.to(at::kHalf);
  }
  file.tensors["transformer.h.0.attn.bias"] = at::ones({1, 1, 12, 12}, at::kBool);
  write_safetensors(folder.path() / "model.safetensors", file);
  CHECK_THROWS_WITH(read_gpt2(folder.path()), ContainsSubstring("config.json: there is no such"));

  const auto read_with = [&](const std::string& config) {
    folder.write("config.json", "{" + config + "}");
    return read_gpt2(folder.path());
  };
  Gpt2Checkpoint read = read_with(R"("n_head": 3, "n_layer": 2, "layer_norm_epsilon": 0.25)");
  CHECK((read.heads == 3 && read.layer_norm_eps == 0.25));
  CHECK(read.weights.size() == original.weights.size());
  for (const auto& [name, weight] : original.weights) {
    CHECK(same_bits(read.weights.at(name), weight.to(at::kHalf).to(at::kFloat)));
  }
  CHECK_THROWS_WITH(read_with(R"("n_layer": 2)"), ContainsSubstring("\"n_head\" is missing"));
  CHECK_THROWS_WITH(read_with(R"("n_head": 3, "n_layer": 3)"), ContainsSubstring("the 3 layers"));
  CHECK_THROWS_WITH(read_with(R"("activation_function": "relu")"),
                    ContainsSubstring("got \"relu\""));
  CHECK_THROWS_WITH(make_gpt2(read_with(R"("n_head": 5, "n_layer": 2)")),
                    ContainsSubstring("heads must divide the width 24, got 5"));
  read.weights["h.1.mlp.c_fc.weight"].t_();
  CHECK_THROWS_WITH(make_gpt2(read), ContainsSubstring("[24, 96], got [96, 24]"));
  read.weights.erase("h.0.ln_2.bias");
  CHECK_THROWS_WITH(make_gpt2(read), ContainsSubstring("\"h.0.ln_2.bias\" is missing"));
}

}  // namespace guardbit::test
