#include "reference/softmax.h"

#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

using reference::kInfinity;

Values logits(const Recipe& r) {
  const int64_t width = r["N"];
  const Values bell = normal(r, "x");
  const std::string& family = r.family;
  if (family == "peaked") return normal(r, "x", 12);
  if (family == "negative") {  // Far enough down, in some rows, that exp underflows.
    return [=](int64_t i, int64_t k) { return bell(i, k) - (i % 2 == 0 ? 10 : 120); };
  }
  if (family == "offset") return [=](int64_t i, int64_t k) { return 2 * bell(i, k) + 96; };
  if (family == "constant") return [](int64_t i, int64_t) { return 0.75 * i; };
  if (family == "sorted") {  // A running maximum rises at every step, or at none.
    return [=](int64_t i, int64_t k) {
      return (i % 2 == 0 ? 12.0 : -12.0) * (k + bell(i, k) / 4) / width;
    };
  }
  if (family == "outliers") {  // One logit, somewhere else in each row, is far from all the others.
    return [=](int64_t i, int64_t k) {
      const bool chosen = k == (i % 3 == 0 ? width - 1 : i * 37 % width);
      return chosen ? (i % 2 == 0 ? 200 : -30000) : bell(i, k) - (i % 5 == 3 ? 20000 : 0);
    };
  }
  if (family == "masked") {  // Whole tiles are masked, at the start of a row or at its end.
    return [=](int64_t i, int64_t k) {
      const int64_t from_edge = i % 2 == 0 ? k : width - 1 - k;
      const bool masked = from_edge < width * 3 / 5 || from_edge % 4 == 0;
      return masked && from_edge != width - 1 ? -kInfinity : bell(i, k);
    };
  }
  return activations(r, "x", width, /*top_exponent=*/5);
}

Op softmax_op(const std::string& name, std::vector<reference::Array> (*evaluate)(const Operands&)) {
  return {
      .name = name,
      .kernel = "stock::" + name,
      .dimensions = {"M", "N"},
      .families = {"normal", "peaked", "negative", "offset", "constant", "sorted", "outliers",
                   "masked", "tiny", "uneven", "nonfinite"},
      .arguments = {{.name = "x", .kind = Kind::kWorking, .axes = {"M", "N"}, .per_row = true}},
      .rounding_points = {reference::kPartialSums, "log-sum-exp", "exponentials", "logarithm",
                          "sum of exponentials"},
      .generate =
          [](const Recipe& r) {
            return Inputs{{{"x", HostTensor::generate(r.dtype, {r["M"], r["N"]}, logits(r))}}};
          },
      .reference = evaluate,
      .kernel_is_pytorchs = true,
  };
}

const bool kSoftmax = register_op(softmax_op("softmax", [](const Operands& in) {
  return std::vector{could_round("exponentials", softmax(in_any_base(in["x"])))};
}));

const bool kLogSoftmax = register_op(softmax_op("log_softmax", [](const Operands& in) {
  return std::vector{log_softmax(in_any_base(in["x"]))};
}));

}  // namespace
}  // namespace guardbit::harness
