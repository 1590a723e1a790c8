// A case whose limits could not tell a right result from none must not pass.

#include <algorithm>
#include <cmath>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"
#include "harness/checks/scores.h"
#include "reference/graph/decisions.h"

namespace guardbit::harness {
namespace {

// With fewer elements, a result can be lost in its own error by mere chance of cancellation.
constexpr int64_t kFewElements = 8;
// A result within this many ulps of zero is held tightly, even if zero itself passes.
constexpr double kFewUlps = 16;

void check_vacuous(const Observation&, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  for (size_t output = 0; output < oracle.outputs().size(); ++output) {
    if (is_effective(oracle.outputs()[output], oracle.format(output))) return;
  }
  findings.push_back(
      {"vacuous",
       "on these inputs the reference is all NaN or undecided, or the contract allows errors so "
       "large that all zeros would pass; this says nothing about the kernel, but "
       "the case needs other inputs or a tighter contract"});
}

const bool kVacuous = register_check({"vacuous"}, Stage::kValues, check_vacuous);

}  // namespace

bool is_effective(const reference::Array& right, const reference::Format& format) {
  const auto allowance = [](const reference::Tracked& x) {
    return std::min(x.radius, kMaxZ * std::sqrt(x.variance));
  };
  const auto tight = [&](const reference::Tracked& x) {
    return right.size() < kFewElements ? std::isfinite(allowance(x))
                                       : allowance(x) <= kFewUlps * format.ulp(x.value);
  };
  const auto is_anything = [](const reference::Tracked& x) {
    return std::isnan(x.value) || (reference::is_undecided(x) && std::isinf(x.radius));
  };
  if (right.size() > 0 && std::ranges::all_of(right.data, is_anything)) return false;
  if (!bound_is_vacuous(right.data, format) || std::ranges::all_of(right.data, tight)) return true;
  const Scores zeros = score(std::vector<double>(right.size()), right.data, format);
  const Scores limits = fixed_limits(right.data);
  return zeros.rms > limits.rms || zeros.max > limits.max;
}

}  // namespace guardbit::harness
