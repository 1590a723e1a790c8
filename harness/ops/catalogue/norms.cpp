#include "reference/ops/norms.h"

#include <algorithm>
#include <cmath>

#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

using reference::pow2;

Values rows(const Recipe& r) {
  const int64_t width = r["N"];
  const Values bell = normal(r, "x");
  if (r.family == "offset") {
    // As large as leaves the dtype a step of 1, so that E[x²] - E[x]² cancels to nothing.
    const double offset = 0.75 * pow2(std::min(format_of(r.dtype).precision, 12));
    return [=](int64_t i, int64_t k) { return offset + bell(i, k) * (i % 2 == 0 ? 1 : 0.375); };
  }
  if (r.family == "outliers") {  // Squares, and in some rows their mean, pass 65504.
    return [=](int64_t i, int64_t k) {
      return k == i * 37 % width ? 30000 : bell(i, k) * (i % 2 == 0 ? 1 : 1000);
    };
  }
  if (r.family == "small") {  // The mean square is near eps.
    const double size = std::sqrt(r.parameters["eps"].get<double>());
    return [=](int64_t i, int64_t k) { return size * pow2(i % 5 - 2) * bell(i, k); };
  }
  return activations(r, "x", width);
}

Inputs generate_norms(const Recipe& r, bool with_bias) {
  const auto weight = [bell = normal(r, "weight", 0.5)](int64_t i, int64_t k) {
    return 1 + bell(i, k);
  };
  Inputs inputs{{{"x", HostTensor::generate(r.dtype, {r["M"], r["N"]}, rows(r))},
                 {"weight", HostTensor::generate(r.dtype, {r["N"]}, weight)}},
                r.parameters};
  if (with_bias)
    inputs.tensors["bias"] = HostTensor::generate(r.dtype, {r["N"]}, normal(r, "bias", 0.5));
  return inputs;
}

const Names kFamilies{"normal", "positive", "constant", "offset", "outliers",
                      "small",  "tiny",     "uneven",   "zeros",  "nonfinite"};
const Parameter kEps{"eps", 1e-5};
const Argument kX{.name = "x", .kind = Kind::kWorking, .axes = {"M", "N"}, .per_row = true};
const Argument kWeight{.name = "weight", .kind = Kind::kWorking, .axes = {"N"}};
const Argument kBias{.name = "bias", .kind = Kind::kWorking, .axes = {"N"}};
const Argument kEpsArgument{.name = "eps", .kind = Kind::kNumber};

const bool kRmsNorm = register_op({
    .name = "rms_norm",
    .kernel = "stock::rms_norm",
    .dimensions = {"M", "N"},
    .families = kFamilies,
    .parameters = {kEps},
    .arguments = {kX, kWeight, kEpsArgument},
    .rounding_points = {reference::kPartialSums, "squares", "mean square", "scale"},
    .generate = [](const Recipe& r) { return generate_norms(r, /*with_bias=*/false); },
    .reference =
        [](const Operands& in) {
          return std::vector{rms_norm(in["x"], in["weight"], in.scalar("eps"))};
        },
    .kernel_is_pytorchs = true,
});

const bool kLayerNorm = register_op({
    .name = "layer_norm",
    .kernel = "stock::layer_norm",
    .dimensions = {"M", "N"},
    .families = kFamilies,
    .parameters = {kEps},
    .arguments = {kX, kWeight, kBias, kEpsArgument},
    .rounding_points = {reference::kPartialSums, "mean", "centred", "squares", "mean square",
                        "scale", "weighted"},
    .generate = [](const Recipe& r) { return generate_norms(r, /*with_bias=*/true); },
    .reference =
        [](const Operands& in) {
          return std::vector{layer_norm(in["x"], in["weight"], in["bias"], in.scalar("eps"))};
        },
    .kernel_is_pytorchs = true,
});

}  // namespace
}  // namespace guardbit::harness
