#include "reference/ops/moe.h"

#include <algorithm>

#include "harness/ops/catalogue/stored.h"
#include "harness/ops/families.h"
#include "reference/execution/tiles.h"

namespace guardbit::harness {
namespace {

// Real models' SwiGLU values reach this, far past float16's 65504.
constexpr double kOutlier = 2.9e5;

// Random experts, with some slots unrouted and, if there are several, the second expert idle.
HostTensor expert_ids(const Recipe& r) {
  const reference::Random random = r.random.fork("ids");
  const int64_t experts = r["E"];
  return HostTensor::generate(parse_dtype(r.parameters["ids"].get<std::string>()), {r["t"], r["U"]},
                              [&](int64_t token, int64_t slot) -> int64_t {
                                if (token % 5 == 4 && slot == token % r["U"]) return -1;
                                const int64_t id =
                                    random.integer(position(token, slot), 0, experts - 1);
                                return id == 1 && experts > 2 ? 0 : id;
                              });
}

Values staged_values(const Recipe& r) {
  const int64_t width = r["K"];
  const Values bell = normal(r, "h");
  if (r.family == "outliers") {
    return [=](int64_t i, int64_t k) {
      const bool outlier = i % 3 == 0 && k == i * 7 % width;
      return outlier ? std::copysign(kOutlier, bell(i, k)) * (1 + bell(i, k) / 8) : bell(i, k);
    };
  }
  return activations(r, "h", width, /*top_exponent=*/24);
}

Inputs generate_expert_matmul(const Recipe& r) {
  const Values w = r.family == "outliers" ? normal(r, "w", 1 / 16.0) : weights(r, "w", r["K"]);
  return {{{"h", HostTensor::generate(DType::kFloat32, {r["t"], r["U"], r["K"]}, staged_values(r))},
           {"w", HostTensor::generate(r.dtype, {r["E"], r["N"], r["K"]}, w)},
           {"ids", expert_ids(r)}}};
}

Inputs generate_moe_ffn(const Recipe& r) {
  const int64_t width = r["H"];
  const int64_t inner = r["I"];
  const int64_t slots = r["U"];
  const bool outliers = r.family == "outliers";
  Recipe plain = r;
  if (outliers) plain.family = "normal";

  // With outliers, every third token drives hidden unit 0 to 24 * 22.5 squared, or 2.9e5. Output 0
  // of its experts then passes 65504 too, and only a small routing weight brings it back.
  const auto driven = [&](int64_t token) { return outliers && token % 3 == 0; };
  const auto x = [&, base = activations(plain, "x", width, 4)](int64_t i, int64_t k) {
    return outliers && k == 0 ? (driven(i) ? 24 : 0) : base(i, k);
  };
  const auto into_hidden = [&](std::string_view name) {
    return HostTensor::generate(r.dtype, {r["E"], inner, width},
                                [&, base = weights(plain, name, width)](int64_t i, int64_t k) {
                                  return outliers && i % inner == 0 && k == 0 ? 22.5 : base(i, k);
                                });
  };
  const auto down = [&, base = weights(plain, "down", inner)](int64_t i, int64_t k) {
    return outliers && k == 0 ? (i % width == 0 ? 0.5 : base(i, k) / 8) : base(i, k);
  };
  const auto shares = [&, random = r.random.fork("weights")](int64_t token, int64_t slot) {
    return (0.1 + 0.9 * random.uniform(position(token, slot))) / slots / (driven(token) ? 4 : 1);
  };
  return {{{"x", HostTensor::generate(r.dtype, {r["t"], width}, x)},
           {"gate", into_hidden("gate")},
           {"up", into_hidden("up")},
           {"down", HostTensor::generate(r.dtype, {r["E"], width, inner}, down)},
           {"ids", expert_ids(r)},
           {"weights", HostTensor::generate(DType::kFloat32, {r["t"], slots}, shares)}}};
}

Inputs generate_route(const Recipe& r) {
  const Values bell = normal(r, "logits", r.family == "peaked" ? 8 : 1);
  const auto logits = [&](int64_t token, int64_t expert) {
    const double x = bell(token, expert);
    if (r.family == "ties") return std::round(x);
    if (r.family == "masked" && expert >= r["U"] && expert % 2 == token % 2)
      return -reference::kInfinity;
    return x + (r.family == "offset" ? 96 : r.family == "negative" ? -16 : 0);
  };
  return {{{"logits", HostTensor::generate(r.dtype, {r["t"], r["E"]}, logits)}}, {{"k", r["U"]}}};
}

const bool kRoute = register_op({
    .name = "route",
    .kernel = "guardbit::route",
    .dimensions = {"t", "U", "E"},
    .row_noun = "token",
    .families = {"normal", "ties", "peaked", "negative", "offset", "masked"},
    .arguments = {{.name = "logits", .kind = Kind::kWorking, .axes = {"t", "E"}, .per_row = true},
                  {.name = "k", .kind = Kind::kInteger}},
    .outputs = {{"ids", DType::kInt64}, {"weights", DType::kFloat32}},
    .meaningful_options = {{"scoring", "softmax"}, {"renormalize", false}},
    .generate = generate_route,
    .reference =
        [](const Operands& in) {
          return route(in["logits"], in.scalar("k"), lowercase(plain(in.option("scoring"))),
                       in.option("renormalize"));
        },
});

const Argument kIds{
    .name = "ids", .kind = Kind::kIndices, .axes = {"t", "U"}, .per_row = true, .indexes = "E"};
const Parameter kIdType{"ids", "int64", {"int64", "int32"}};

const bool kExpertMatmul = register_op({
    .name = "expert_matmul",
    .kernel = "guardbit::expert_matmul",
    .dimensions = {"t", "U", "E", "N", "K"},
    .row_noun = "token",
    .families = {"normal", "integers", "positive", "constant", "offset", "outliers", "tiny",
                 "uneven", "zeros", "nonfinite"},
    .parameters = {kIdType},
    .arguments = {{.name = "h", .kind = Kind::kFloat32, .axes = {"t", "U", "K"}, .per_row = true},
                  {.name = "w", .kind = Kind::kWorking, .axes = {"E", "N", "K"}},
                  kIds},
    .outputs = {{.dtype = DType::kFloat32}},
    .rounding_points = {reference::kPartialSums, reference::kProducts, "result"},
    .generate = generate_expert_matmul,
    .reference =
        [](const Operands& in) {
          const reference::Array h = in["h"];
          return results(
              expert_matmul(h, stored(in.tensor("w"), in.evaluator()), in.indices("ids")));
        },
});

const bool kMoeFfn = register_op({
    .name = "moe_ffn",
    .kernel = "guardbit::moe_ffn",
    .dimensions = {"t", "U", "E", "H", "I"},
    .row_noun = "token",
    .families = {"normal", "positive", "offset", "outliers", "tiny", "uneven", "zeros",
                 "nonfinite"},
    .parameters = {kIdType},
    .arguments = {{.name = "x", .kind = Kind::kWorking, .axes = {"t", "H"}, .per_row = true},
                  {.name = "gate", .kind = Kind::kWorking, .axes = {"E", "I", "H"}},
                  {.name = "up", .kind = Kind::kWorking, .axes = {"E", "I", "H"}},
                  {.name = "down", .kind = Kind::kWorking, .axes = {"E", "H", "I"}},
                  kIds,
                  {.name = "weights", .kind = Kind::kFloat32, .axes = {"t", "U"}, .per_row = true}},
    .rounding_points = {reference::kPartialSums, reference::kProducts},
    .generate = generate_moe_ffn,
    .reference =
        [](const Operands& in) {
          const reference::Array x = in["x"];
          const auto experts = [&](const char* name) {
            return stored(in.tensor(name), in.evaluator());
          };
          return results(moe_ffn(x, experts("gate"), experts("up"), experts("down"),
                                 in.indices("ids"), in["weights"]));
        },
});

}  // namespace
}  // namespace guardbit::harness
