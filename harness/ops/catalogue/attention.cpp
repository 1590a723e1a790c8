#include "reference/ops/attention.h"

#include <cmath>

#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

// Most families shape the scores through channel 0 of q and k alone.
Values queries(const Recipe& r) {
  const Values bell = normal(r, "q", r.family == "peaked" ? 6 : 1);
  const double root = std::sqrt(r["D"]);
  return [=, family = r.family](int64_t i, int64_t k) {
    if (family == "uniform") return 0.0;
    if (family == "nonfinite" && i % 7 == 1) return std::nan("");
    if (k != 0) return bell(i, k);
    if (family == "negative") return (i % 2 == 0 ? -1 : -12) * root;
    if (family == "outliers") return (i % 2 == 0 ? 320.0 : -320.0) * std::min(root, 16.0);
    return family == "offset" ? 10 * root : family == "sorted" ? root : bell(i, k);
  };
}

Values keys(const Recipe& r) {
  const Values bell = normal(r, "k");
  const int64_t length = r["Lk"];
  return [=, family = r.family](int64_t i, int64_t k) -> double {
    if (k != 0) return bell(i, k);
    if (family == "negative" || family == "offset") return 10;
    if (family == "sorted") return 8.0 * (i % length) / length;
    if (family == "outliers") return i % length == length / 2 ? 320 : 0;  // A score of ±102400.
    return bell(i, k);
  };
}

Values values(const Recipe& r) {
  const Values bell = normal(r, "v");
  return [=, family = r.family](int64_t i, int64_t k) {
    // Before it is divided by the sum of the weights, a sum of these passes 65504.
    if (family == "uniform" || family == "large") return 20000 + 4000 * bell(i, k);
    if (family == "nonfinite-v" && k == 0 && i % 7 == 0) return std::nan("");
    if (family == "positive") return std::abs(bell(i, k));
    return family == "tiny" ? 0x1p-20 * bell(i, k) : bell(i, k);
  };
}

HostTensor mask(const Recipe& r) {
  const std::string kind = r.parameters["mask"];
  const reference::Random random = r.random.fork("mask");
  const int64_t length = r["Lk"];
  return HostTensor::generate(DType::kBool, {r["Lq"], length}, [&](int64_t i, int64_t k) {
    if (kind == "causal") return k <= i + std::max<int64_t>(0, length - r["Lq"]);
    // Rows with nothing to attend to, and rows whose first tiles are all masked.
    if (i % 5 == 1) return false;
    return i % 5 == 2 ? k >= length * 4 / 5 : random.integer(position(i, k), 0, 3) != 0;
  });
}

Inputs generate_attention(const Recipe& r) {
  const auto heads = [&](const char* length, const Values& elements) {
    return HostTensor::generate(r.dtype, {r["B"], r["H"], r[length], r["D"]}, elements);
  };
  Inputs inputs{
      {{"q", heads("Lq", queries(r))}, {"k", heads("Lk", keys(r))}, {"v", heads("Lk", values(r))}}};
  if (r.parameters["mask"] != "none") inputs.tensors["mask"] = mask(r);
  return inputs;
}

const bool kAttention = register_op({
    .name = "attention",
    .kernel = "stock::attention",
    .dimensions = {"B", "H", "Lq", "Lk", "D"},
    .row_noun = "sequence",
    .families = {"normal", "peaked", "negative", "offset", "sorted", "uniform", "positive", "large",
                 "outliers", "tiny", "nonfinite", "nonfinite-v"},
    .parameters = {{"mask", "none", {"none", "causal", "random"}}},
    .arguments =
        {{.name = "q", .kind = Kind::kWorking, .axes = {"B", "H", "Lq", "D"}, .per_row = true},
         {.name = "k", .kind = Kind::kWorking, .axes = {"B", "H", "Lk", "D"}, .per_row = true},
         {.name = "v", .kind = Kind::kWorking, .axes = {"B", "H", "Lk", "D"}, .per_row = true},
         {.name = "mask", .kind = Kind::kMask, .axes = {"Lq", "Lk"}, .optional = true}},
    .rounding_points = {reference::kPartialSums, reference::kProducts, "log-sum-exp", "scores",
                        "scaled queries", "sum of exponentials", "weighted values"},
    .generate = generate_attention,
    .reference =
        [](const Operands& in) {
          return std::vector{attention(in["q"], in["k"], in["v"], in.optional("mask"))};
        },
    .kernel_is_pytorchs = true,
    // As PyTorch's own float32 attention does on a GPU.
    .usual_points = {reference::kSplitTf32},
});

}  // namespace
}  // namespace guardbit::harness
