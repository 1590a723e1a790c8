// NaN, infinity, zero rows and masked rows: made, lost or spread where they should not be.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/causes/families.h"

namespace guardbit::harness::causes {
namespace {

// A kind of input that needs care, and the ordinary input that can stand in for it.
struct Hazard {
  const char* words;
  Kind kind;
  double (*tame)(double);
};

constexpr std::array kHazards{
    Hazard{"infinities", Kind::kAnyFloat,
           [](double x) { return std::isinf(x) ? std::copysign(2.0, x) : x; }},
    Hazard{"NaNs", Kind::kAnyFloat, [](double x) { return std::isnan(x) ? 1 : x; }},
    Hazard{"masked positions", Kind::kMask, [](double) { return 1.0; }},
    Hazard{"zeros", Kind::kAnyFloat, [](double x) { return x == 0 ? 0.25 : x; }}};

bool is_spurious(const Output& output, int64_t i) { return !std::isfinite(output.got[i]); }

// Whether each line with a wrong element has the hazard in its line of this argument.
bool is_confined(const Analysis& analysis, const HostTensor& given, const HostTensor& tamed) {
  const int64_t rows = analysis.outputs[0].right.dim(0);
  if (given.shape.size() < 2 || given.shape[0] != rows) return false;
  std::vector<bool> hazardous(rows);
  for (int64_t i = 0; i < given.size(); ++i) {
    if (!std::ranges::equal(given.element_bytes(i), tamed.element_bytes(i)))
      hazardous[i / (given.size() / rows)] = true;
  }
  return std::ranges::count(hazardous, false) > 0 &&
         analysis.all_wrong([&](const Output& o, int64_t i) {
           return o.right.dim(0) == rows && hazardous[o.row_of(i)];
         });
}

Explanation made_from_hazards(Analysis& analysis) {
  for (const Hazard& hazard : kHazards) {
    for (const auto& [name, given] : analysis.inputs.tensors) {
      if (std::max(analysis.op.argument(name).kind, Kind::kAnyFloat) != hazard.kind) continue;
      const HostTensor tamed = given.map(given.dtype, hazard.tame);
      const std::vector<double> values = given.values();
      if (std::ranges::all_of(
              values, [&](double x) { return std::isnan(hazard.tame(x)) || hazard.tame(x) == x; }))
        continue;
      // A stray zero is ordinary, and other values in its place can cure an overflow.
      const bool of_zeros = hazard.tame(0) != 0 && hazard.kind != Kind::kMask;
      if (of_zeros &&
          (8 * std::ranges::count(values, 0) < given.size() ||
           !analysis.all_wrong([](const Output& o, int64_t i) { return std::isnan(o.got[i]); })))
        continue;
      Inputs inputs = analysis.inputs;
      inputs.tensors[name] = tamed;
      bool cured =
          !analysis.evidence.call_again && !of_zeros && is_confined(analysis, given, tamed);
      if (const std::optional<Tensors> got = analysis.call(inputs, analysis.evidence.c.layout)) {
        const std::optional<Arrays> right = analysis.predict(inputs, {});
        cured = right && std::ranges::all_of(analysis.compare(*got, *right),
                                             [](const Output& o) { return o.wrong.empty(); });
      }
      if (cured) {
        return Cause{"special value",
                     fmt::format("the {} in \"{}\" turn into NaN or infinity where they should "
                                 "not; without them the result is right",
                                 hazard.words, name)};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Explanation test_masked_rows(Analysis& analysis) {
  const auto masked = [&](const Output& o, int64_t i) { return is_masked(analysis, o, i); };
  if (!analysis.all_wrong(masked)) return std::nullopt;
  const Output& output = analysis.outputs[0];
  int64_t others = 0;
  for (int64_t i = 0; i < output.size(); i += output.right.dim(-1))
    others += masked(output, i) ? 0 : 1;
  if (others == 0) return std::nullopt;
  return Cause{"special value",
               fmt::format("a row that is fully masked gives {}, not zeros",
                           analysis.all_wrong(is_spurious) ? "NaN" : "other values")};
}

Explanation test_special_values(Analysis& analysis) {
  if (analysis.all_wrong(is_spurious)) return made_from_hazards(analysis);
  // A missing infinity proves less: a clamp at the wrong end of the range loses it too.
  const auto is_swallowed = [](const Output& o, int64_t i) {
    return std::isnan(o.right.data[i].value);
  };
  const auto is_finite = [](const Tracked& x) { return std::isfinite(x.value); };
  if (!analysis.all_wrong(is_swallowed) || analysis.failed("noise") || analysis.failed("bias") ||
      std::ranges::none_of(analysis.outputs[0].right.data, is_finite))
    return std::nullopt;
  return Cause{"special value", "a NaN does not reach the result; all else is right"};
}

}  // namespace guardbit::harness::causes
