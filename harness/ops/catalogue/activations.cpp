#include "reference/ops/activations.h"

#include <fmt/format.h>
#include <cmath>

#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

Inputs generate_activations(const Recipe& r) {
  const int64_t width = r["heads"] * r["d_head"];
  Inputs inputs;
  const auto add = [&](const std::string& name, const Shape& shape, double deviation,
                       double mean = 0) {
    // Trained models have a few channels that are far larger than the rest.
    const bool has_outlier = r.family == "outliers" && name == "wte.weight";
    inputs.tensors["model." + name] = HostTensor::generate(
        DType::kFloat32, shape, [&, bell = normal(r, name, deviation)](int64_t i, int64_t k) {
          return mean + bell(i, k) * (has_outlier && k == 0 ? 100 : 1);
        });
  };
  const auto add_norm = [&](const std::string& name) {
    add(name + ".weight", {width}, 0.1, 1);
    add(name + ".bias", {width}, 0.1);
  };
  const auto add_projection = [&](const std::string& name, int64_t in, int64_t out, double gain) {
    add(name + ".weight", {in, out}, gain / std::sqrt(in));
    add(name + ".bias", {out}, 0.1);
  };

  add("wte.weight", {r["V"], width}, 1);
  add("wpe.weight", {r["S"] + 1, width}, 0.5);
  for (int64_t layer = 0; layer < r["layers"]; ++layer) {
    const std::string block = fmt::format("h.{}.", layer);
    add_norm(block + "ln_1");
    add_projection(block + "attn.c_attn", width, 3 * width, r.family == "peaked" ? 2.5 : 1);
    add_projection(block + "attn.c_proj", width, width, 0.5);
    add_norm(block + "ln_2");
    add_projection(block + "mlp.c_fc", width, 4 * width, 1);
    add_projection(block + "mlp.c_proj", 4 * width, width, 0.5);
  }
  add_norm("ln_f");

  inputs.tensors["tokens"] = HostTensor::generate(
      DType::kInt64, {r["B"], r["S"]}, [&, random = r.random.fork("tokens")](int64_t i, int64_t k) {
        return random.integer(position(i, k), 0, r["V"] - 1);
      });
  inputs.scalars["model"] = {
      {"layers", r["layers"]}, {"heads", r["heads"]}, {"layer_norm_eps", 1e-5}};
  inputs.scalars["hook"] = r.parameters["hook"];
  return inputs;
}

std::vector<reference::Array> evaluate_activations(const Operands& in) {
  const Json& config = in.scalar("model");
  const reference::Gpt2 model{config.at("layers"), config.at("heads"), config.at("layer_norm_eps"),
                              [&](const std::string& name) { return in["model." + name]; }};
  if (model.heads < 1) throw UsageError("activations: the model must have at least one head");
  in.option("autocast");  // Read for its type alone: it acts through the contract.
  using Index = std::optional<int64_t>;
  const reference::Selection selection{in.option("start").get<Index>(),
                                       in.option("stop").get<Index>(), in.option("step"),
                                       in.option("head").get<Index>()};
  return {activations(model, in["tokens"], in.scalar("hook").get<std::string>(), selection)};
}

const bool kActivations = register_op({
    .name = "activations",
    .kernel = "guardbit::activations",
    .dimensions = {"B", "S", "layers", "heads", "d_head", "V"},
    .row_noun = "sequence",
    .dtypes = {DType::kFloat32},
    .families = {"normal", "peaked", "outliers"},
    .parameters = {{"hook", "blocks.0.hook_resid_post"}},
    .arguments = {{.name = "model", .kind = Kind::kObject, .checkpoint = "gpt2"},
                  {.name = "tokens", .kind = Kind::kIndices, .axes = {"B", "S"}, .per_row = true},
                  {.name = "hook", .kind = Kind::kText}},
    .outputs = {{.dtype = DType::kFloat32}},
    .meaningful_options = {{"autocast", false},
                           {"head", nullptr},
                           {"start", nullptr},
                           {"stop", nullptr},
                           {"step", 1}},
    .autocast_option = "autocast",
    .device_option = "store_device",
    .generate = generate_activations,
    .reference = evaluate_activations,
});

}  // namespace
}  // namespace guardbit::harness
