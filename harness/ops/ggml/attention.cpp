#include <cmath>

#include "harness/ops/ggml/types.h"
#include "reference/ggml/ops.h"

namespace guardbit::harness {
namespace {

// As llama's, it is 0 or -inf, or with ALiBi the distance to the key. No row is all masked.
HostTensor additive_mask(const Recipe& r, DType dtype, int64_t rows, int64_t width) {
  const bool is_causal = r.parameters["mask"] == "causal";
  const bool has_distances = r.parameters["max_bias"] > 0;
  const reference::Random random = r.random.fork("mask");
  return HostTensor::generate(dtype, {rows, width}, [&](int64_t i, int64_t k) {
    const int64_t own = std::min(i + std::max<int64_t>(width - rows, 0), width - 1);
    // Some rows start with whole tiles that are masked.
    const bool is_dropped =
        i % 5 == 2 ? k < width * 4 / 5 : random.integer(position(i, k), 0, 3) == 0;
    if (is_causal ? k > own : is_dropped && k != own) return -reference::kInfinity;
    return has_distances ? -std::min<double>(std::abs(own - k), 2048) : 0;
  });
}

void add_softening(const Recipe& r, DType of_mask, int64_t width, const Shape& heads,
                   Inputs& inputs) {
  const int64_t rows = r.sizes.at(r.sizes.contains("Lq") ? "Lq" : "M");
  if (r.parameters["mask"] != "none")
    inputs.tensors["mask"] = additive_mask(r, of_mask, rows, width);
  if (r.parameters["sinks"])
    inputs.tensors["sinks"] = HostTensor::generate(DType::kFloat32, heads, normal(r, "sinks", 3));
  inputs.scalars["max_bias"] = r.parameters["max_bias"];
}

reference::ggml::Softening softening_in(const Operands& in) {
  const double max_bias = in.scalar("max_bias");
  if (max_bias < 0 || max_bias > 64 || (max_bias > 0 && !in.inputs().tensors.contains("mask")))
    throw std::invalid_argument("max_bias must be from 0 to 64, and needs a mask");
  return {in.scalar("scale"), in.optional("mask"), max_bias, in.optional("sinks")};
}

constexpr const char* kAsKeys = "same";

Parameter type_of_values() {
  Parameter type = ggml_type_parameter("D");
  type.name = "v_type";
  type.default_value = type.choices.emplace_back(kAsKeys);
  type.multiples = [of_type = type.multiples](const std::string& name) {
    return of_type(name == kAsKeys ? "f32" : name);
  };
  return type;
}

Inputs generate_flash_attention(const Recipe& r) {
  Recipe unmasked = r;
  unmasked.parameters["mask"] = "none";
  const auto of_size = [&](int64_t size) {
    return inputs_like(
        "attention", unmasked,
        {{"B", r["B"]}, {"H", r["G"]}, {"Lq", r["Lq"] * r["R"]}, {"Lk", r["Lk"]}, {"D", size}});
  };
  const Inputs plain = of_size(r["D"]);
  const int64_t v_size = r.parameters["v_size"];
  Recipe of_v = r;
  if (r.parameters["v_type"] != kAsKeys) of_v.parameters["type"] = r.parameters["v_type"];
  Inputs inputs{
      {{"q", with_shape(plain.tensors.at("q"), {r["Lq"], r["B"], r["G"], r["R"], r["D"]})},
       {"k", in_ggml_type(r, plain.tensors.at("k"))},
       {"v", in_ggml_type(of_v, (v_size > 0 ? of_size(v_size) : plain).tensors.at("v"))}},
      {{"type", r.parameters["type"]},
       {"v_type", of_v.parameters["type"]},
       {"scale", reference::kFloat32.round(1 / std::sqrt(r["D"]))},
       {"softcap", r.parameters["softcap"]},
       {"precise", r.parameters["precise"]}}};
  add_softening(r, DType::kFloat16, r["Lk"], {r["G"], r["R"]}, inputs);
  return inputs;
}

Inputs generate_soft_max(const Recipe& r) {
  const Inputs logits = inputs_like("softmax", r, {{"M", r["M"] * r["B"] * r["H"]}, {"N", r["N"]}});
  Inputs inputs{{{"x", with_shape(logits.tensors.at("x"), {r["M"], r["B"], r["H"], r["N"]})}},
                {{"scale", r.parameters["scale"]}}};
  add_softening(r, parse_dtype(plain(r.parameters["mask_type"])), r["N"], {r["H"]}, inputs);
  return inputs;
}

Argument mask_argument(Names axes) {
  return {.name = "mask",
          .kind = Kind::kFloating,
          .axes = std::move(axes),
          .per_row = true,
          .optional = true,
          .is_fixed = true,
          .is_limited = true};
}

Names points_of_attention() {
  Names points = reference::ggml::narrowing_points("q");
  points.insert(points.end(), {reference::ggml::kNarrowScores, reference::ggml::kNarrowSums,
                               "scaled q to float16", "k to float16", "v to float16",
                               "probabilities to float16"});
  return points;
}

const Parameter kMaskPattern{"mask", "causal", {"none", "causal", "random"}};

const bool kFlashAttention = register_ggml_op({
    .kernel = "FLASH_ATTN_EXT",
    .dimensions = {"Lq", "Lk", "D", "B", "G", "R"},
    .row_noun = "token",
    .dtypes = {DType::kFloat32},
    .families = {"normal", "peaked", "negative", "offset", "sorted", "positive", "large"},
    .parameters = {ggml_type_parameter("D"),
                   type_of_values(),
                   {"v_size", 0},
                   kMaskPattern,
                   {"max_bias", 0.0},
                   {"softcap", 0.0},
                   {"sinks", false},
                   {"precise", true}},
    .arguments =
        {{.name = "q", .kind = Kind::kFloat32, .axes = {"Lq", "B", "G", "R", "D"}, .per_row = true},
         of_ggml_type("k", {"B", "G", "Lk", "k_row"}),
         of_ggml_type("v", {"B", "G", "Lk", "v_row"}),
         mask_argument({"Lq", "Lk"}),
         {.name = "sinks", .kind = Kind::kFloat32, .axes = {"G", "R"}, .optional = true},
         {.name = "type", .kind = Kind::kText},
         {.name = "v_type", .kind = Kind::kText},
         ggml_setting("scale", 1),
         ggml_setting("max_bias", 0),
         ggml_setting("softcap", 0),
         {.name = "precise", .kind = Kind::kFlag, .default_value = true}},
    .rounding_points = points_of_attention(),
    .generate = generate_flash_attention,
    .reference =
        [](const Operands& in) {
          return std::vector{flash_attn_ext(in["q"], ggml_matrices(in, "k"),
                                            ggml_matrices(in, "v", "v_type"), in.scalar("softcap"),
                                            softening_in(in))};
        },
});

const bool kSoftMax = register_ggml_op({
    .kernel = "SOFT_MAX",
    .dimensions = {"M", "N", "B", "H"},
    .dtypes = {DType::kFloat32},
    .families = {"normal", "peaked", "negative", "offset", "constant", "sorted", "outliers",
                 "tiny"},
    .parameters = {kMaskPattern,
                   {"mask_type", "f32", {"f32", "f16"}},
                   {"scale", 1.0},
                   {"max_bias", 0.0},
                   {"sinks", false}},
    .arguments =
        {{.name = "x", .kind = Kind::kFloat32, .axes = {"M", "B", "H", "N"}, .per_row = true},
         mask_argument({"M", "N"}),
         {.name = "sinks", .kind = Kind::kFloat32, .axes = {"H"}, .optional = true},
         ggml_setting("scale", 1),
         ggml_setting("max_bias", 0)},
    .generate = generate_soft_max,
    .reference =
        [](const Operands& in) { return std::vector{soft_max(in["x"], softening_in(in))}; },
});

}  // namespace
}  // namespace guardbit::harness
