// A quantiser that fails may follow another rule. Its results are choices, so a rule fits or not.
#include <fmt/format.h>
#include <algorithm>

#include "harness/causes/families.h"
#include "harness/ops/block_format.h"

namespace guardbit::harness::causes {
namespace {

// Settings that differ from the stated format, and the kind of cause that they are.
struct OtherRule {
  std::string settings;
  std::string kind;
};

std::vector<OtherRule> single_changes(const reference::BlockFormat& format) {
  std::vector<OtherRule> changes;
  const auto add = [&](const char* setting, const Names& values, auto own, const char* kind) {
    for (size_t n = 0; n < values.size(); ++n) {
      if (n != static_cast<size_t>(own))
        changes.push_back({fmt::format("{}={}", setting, values[n]), kind});
    }
  };
  add("ties", kTieRules, format.ties, "tie rule");
  add("rule", kScaleRules, format.rule, "scale rule");
  add("least_magnitude", {"0", "1e-4"}, format.least_magnitude == 0 ? 0 : 1, "scale rule");
  add("least_scale", {"0", "0.015625"}, format.least_scale == 0 ? 0 : 1, "scale rule");
  if (format.tensor_scale != reference::TensorScale::kNone) {
    const bool divides = format.tensor_scale == reference::TensorScale::kDivides;
    add("tensor_scale", {"multiplies", "divides"}, divides, "argument misread");
  }
  add("packing", {kPackings.begin(), kPackings.begin() + 5}, format.packing, "misplaced");
  add("swizzled", {"false", "true"}, format.swizzled, "misplaced");
  return changes;
}

bool follows(Analysis& analysis, const std::string& settings) {
  const auto alter = [&](Inputs& in) {
    in.scalars["format"] = plain(in.scalars["format"]) + " " + settings;
  };
  const std::optional<Arrays> right = analysis.predict(analysis.inputs, {alter});
  const Tensors& got = analysis.evidence.seen.outputs;
  if (!right || !std::ranges::equal(*right, got, {}, &Array::size, &HostTensor::size)) return false;
  return std::ranges::all_of(analysis.compare(got, *right),
                             [](const Output& o) { return o.wrong.empty(); });
}

Cause cause_of(const std::vector<OtherRule>& fitting, const Analysis& analysis) {
  Names all;
  for (const OtherRule& rule : fitting) all.push_back(rule.settings);
  return {fitting[0].kind,
          fmt::format("it follows {}; if that is meant, its format is \"{} {}\"",
                      join(all, ", or "), plain(analysis.inputs.scalars.at("format")), all[0])};
}

Explanation other_rule(Analysis& analysis) {
  if (analysis.is_diffuse()) return std::nullopt;
  const std::vector<OtherRule> changes =
      single_changes(parse_block_format(plain(analysis.inputs.scalars.at("format"))));
  std::vector<OtherRule> fitting;
  for (const OtherRule& change : changes) {
    if (follows(analysis, change.settings)) fitting.push_back(change);
  }
  for (const OtherRule& first : fitting.empty() ? changes : std::vector<OtherRule>()) {
    for (const OtherRule& ties : changes) {
      const OtherRule both{first.settings + " " + ties.settings, first.kind};
      if (first.kind != "tie rule" && ties.kind == "tie rule" && fitting.empty() &&
          follows(analysis, both.settings))
        fitting.push_back(both);
    }
  }
  return fitting.empty() ? std::nullopt : Explanation(cause_of(fitting, analysis));
}

const bool kOtherRules = register_mistakes({"quantize"}, {.test = other_rule});

}  // namespace
}  // namespace guardbit::harness::causes
