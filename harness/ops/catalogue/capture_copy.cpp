#include "reference/ops/capture_copy.h"

#include <array>
#include <limits>

#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

using reference::pow2;

// Sums that land on, just above and just below the midpoints of each dtype.
Values sums_near_ties(const Recipe& recipe, std::string_view name) {
  const reference::Random random = recipe.random.fork(name);
  return [random, is_residual = name == "residual"](int64_t i, int64_t k) {
    const auto draw = [&](std::string_view what, int64_t low, int64_t high) {
      return random.fork(what).integer(position(i, k), low, high);
    };
    const double half_ulp = pow2(-std::array{8, 11, 24}[draw("dtype", 0, 2)]);
    const double sign = 2 * draw("sign", 0, 1) - 1;
    return is_residual ? sign * half_ulp * (1 + draw("side", -1, 1) / 128.0)
                       : sign * (1 + half_ulp * draw("steps", 0, 15));
  };
}

Values addend_values(const Recipe& recipe, std::string_view name) {
  if (recipe.family == "ties") return sums_near_ties(recipe, name);
  if (recipe.family == "outliers") return normal(recipe, name, 40000);
  if (recipe.family == "nonfinite") {
    return [bell = normal(recipe, name)](int64_t i, int64_t k) {
      const double x = bell(i, k);
      if (std::abs(x) < 0.1) return std::numeric_limits<double>::quiet_NaN();
      return std::abs(x) > 1 ? x * reference::kInfinity : x;
    };
  }
  return activations(recipe, name, recipe["H"]);
}

Inputs generate_capture_copy(const Recipe& r) {
  const int64_t spare_rows = r.parameters["spare_rows"];
  Inputs inputs;
  inputs.tensors["buffer"] =
      HostTensor::generate(r.dtype, {r["t"] + spare_rows, r["L"] * r["H"]}, normal(r, "buffer"));
  for (const std::string name : {"hidden", "residual"}) {
    const std::string dtype = r.parameters[name];
    if (dtype == "none") continue;
    inputs.tensors[name] = HostTensor::generate(dtype == "same" ? r.dtype : parse_dtype(dtype),
                                                {r["t"], r["H"]}, addend_values(r, name));
  }
  inputs.scalars["slot"] = r.parameters["slot"];
  return inputs;
}

std::vector<reference::Array> evaluate_capture_copy(const Operands& in) {
  const std::optional<reference::Array> residual = in.optional("residual");
  const DType hidden = in.tensor("hidden").dtype;
  const bool mixed = residual && in.tensor("residual").dtype != hidden;
  return {reference::capture_copy(in["buffer"], in["hidden"], residual, in.scalar("slot"),
                                  mixed ? reference::kFloat32 : format_of(hidden))};
}

const bool kCaptureCopy = register_op({
    .name = "capture_copy",
    .kernel = "guardbit::capture_copy",
    .dimensions = {"t", "H", "L"},
    .row_noun = "token",
    .families = {"normal", "ties", "outliers", "tiny", "uneven", "zeros", "nonfinite"},
    .parameters = {{"hidden", "same", {"same", "float32", "bfloat16", "float16"}},
                   {"residual", "same", {"none", "same", "float32", "bfloat16", "float16"}},
                   {"slot", 0},
                   {"spare_rows", 2}},
    .arguments =
        {{.name = "buffer", .kind = Kind::kWorking, .axes = {"Tmax", "L*H"}},
         {.name = "hidden", .kind = Kind::kFloating, .axes = {"t", "H"}},
         {.name = "residual", .kind = Kind::kFloating, .axes = {"t", "H"}, .optional = true},
         {.name = "slot", .kind = Kind::kInteger}},
    .outputs = {{.written = "buffer"}},
    .generate = generate_capture_copy,
    .reference = evaluate_capture_copy,
});

}  // namespace
}  // namespace guardbit::harness
