#include <algorithm>
#include <numeric>

#include "harness/ops/catalogue/block_values.h"
#include "harness/ops/ggml/types.h"
#include "reference/ggml/ops.h"

namespace guardbit::harness {
namespace {

// In the family "large", every third token has one activation just past float16's range.
constexpr double kPastFloat16 = 70000;

Names families_of_products() {
  return {"normal", "positive", "codes", "zeros", "outliers", "uneven", "large"};
}

Names points_of_products() {
  Names points = reference::ggml::narrowing_points("x");
  points.insert(points.begin(), reference::ggml::kNarrowSums);
  points.insert(points.end(),
                {reference::ggml::kNarrowResult, "w to float16", reference::ggml::kBlockSums});
  return points;
}

Inputs generate_operands(const Recipe& r, const Shape& of_x, const Shape& of_w) {
  const int64_t terms = r["K"];
  const int64_t lines = reference::element_count(std::span(of_x).subspan(1)) / terms;
  const auto x = [&, usual = block_values(r, "x", Role::kLeftFactor, nullptr, terms)](int64_t i,
                                                                                      int64_t k) {
    const bool is_large = r.family == "large" && i / lines % 3 == 0 && k == i * 7 % terms;
    return is_large ? kPastFloat16 : usual(i, k);
  };
  // However short the rows, the true result of a large activation fits float16.
  const Values w = r.family == "large" ? normal(r, "w", 1 / 16.0)
                                       : block_values(r, "w", Role::kRightFactor, nullptr, terms);
  return {{{"x", HostTensor::generate(DType::kFloat32, of_x, x)},
           {"w", in_ggml_type(r, HostTensor::generate(DType::kFloat32, of_w, w))}},
          {{"type", r.parameters["type"]}, {"precise", r.parameters["precise"]}}};
}

// As a router gives them, a token's experts differ. Expert 1 is idle if it can be spared.
HostTensor different_experts(const Recipe& r) {
  const int64_t used = r["U"];
  if (used > r["E"]) throw std::invalid_argument("a token cannot use more experts than there are");
  std::vector<int64_t> experts(r["E"]);
  std::iota(experts.begin(), experts.end(), 0);
  if (r["E"] > std::max<int64_t>(used, 2)) experts.erase(experts.begin() + 1);
  const reference::Random random = r.random.fork("ids");
  std::vector<int64_t> ids;
  for (int64_t n = 0; n < r["t"] * used; ++n) {
    std::swap(experts[n % used], experts[random.integer(n, n % used, std::ssize(experts) - 1)]);
    ids.push_back(experts[n % used]);
  }
  return HostTensor::generate(DType::kInt32, {r["t"], used}, [&](int64_t token, int64_t slot) {
    return ids[token * used + slot];
  });
}

const Argument kTypeOfWeights{.name = "type", .kind = Kind::kText};
const Argument kPreciseProduct{.name = "precise", .kind = Kind::kFlag, .default_value = false};

const bool kMulMat = register_ggml_op({
    .kernel = "MUL_MAT",
    .dimensions = {"M", "N", "K", "B", "G", "R"},
    .row_noun = "token",
    .dtypes = {DType::kFloat32},
    .families = families_of_products(),
    .parameters = {ggml_type_parameter("K"), {"precise", false}},
    .arguments =
        {{.name = "x", .kind = Kind::kFloat32, .axes = {"M", "B", "G", "R", "K"}, .per_row = true},
         of_ggml_type("w", {"B", "G", "N", "row"}),
         kTypeOfWeights,
         kPreciseProduct},
    .rounding_points = points_of_products(),
    .generate =
        [](const Recipe& r) {
          return generate_operands(r, {r["M"], r["B"], r["G"], r["R"], r["K"]},
                                   {r["B"], r["G"], r["N"], r["K"]});
        },
    .reference =
        [](const Operands& in) { return std::vector{mul_mat(in["x"], ggml_matrices(in, "w"))}; },
});

const bool kMulMatId = register_ggml_op({
    .kernel = "MUL_MAT_ID",
    .dimensions = {"t", "U", "E", "N", "K"},
    .row_noun = "token",
    .dtypes = {DType::kFloat32},
    .families = families_of_products(),
    .parameters = {ggml_type_parameter("K"), {"precise", false}, {"shared_x", false}},
    .arguments =
        {{.name = "x", .kind = Kind::kFloat32, .axes = {"t", "slots", "K"}, .per_row = true},
         of_ggml_type("w", {"E", "N", "row"}),
         {.name = "ids",
          .kind = Kind::kIndices,
          .axes = {"t", "U"},
          .per_row = true,
          .has_structured_lines = true},
         kTypeOfWeights,
         kPreciseProduct},
    .rounding_points = points_of_products(),
    .generate =
        [](const Recipe& r) {
          HostTensor ids = different_experts(r);
          Inputs inputs = generate_operands(
              r, {r["t"], r.parameters["shared_x"] ? 1 : r["U"], r["K"]}, {r["E"], r["N"], r["K"]});
          inputs.tensors["ids"] = std::move(ids);
          return inputs;
        },
    .reference =
        [](const Operands& in) {
          return std::vector{mul_mat_id(in["x"], ggml_matrices(in, "w"), in["ids"])};
        },
});

}  // namespace
}  // namespace guardbit::harness
