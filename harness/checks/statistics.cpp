// Errors must be no larger ("noise"), and no more one-sided ("bias"), than a sound kernel's.
#include <algorithm>
#include <cmath>
#include <format>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"
#include "harness/checks/scores.h"

namespace guardbit::harness {
namespace {

bool too_noisy(const Scores& scores, const Scores& limits) {
  return scores.rms > limits.rms || scores.max > limits.max;
}

bool biased(const Scores& scores, const Scores& limits) {
  return std::abs(scores.bias) > limits.bias;
}

// The fixed limits assume unrelated errors. On some inputs sound kernels break them too, so each
// limit rises to twice what the worst witness shows (for the RMS, twice its excess over 1).
// Limits only rise, so witnesses are called only while the kernel is past one.
Scores limits_for(const Scores& scores, const Oracle& oracle, size_t output) {
  const reference::Array& right = oracle.outputs()[output];
  Scores limits = fixed_limits(right.data);
  const auto rows = oracle.sample_rows({row_of(right, scores.worst)});
  for (int number = 0; number < oracle.witness_count(); ++number) {
    if (!too_noisy(scores, limits) && !biased(scores, limits)) break;
    const Scores witness = witness_scores(oracle, number, output, rows);
    limits.rms = std::max(limits.rms, 2 * witness.rms - 1);
    limits.max = std::max(limits.max, 2 * witness.max);
    limits.bias = std::max(limits.bias, 2 * std::abs(witness.bias));
  }
  return limits;
}

void check_statistics(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  for (size_t output = 0; output < seen.outputs.size(); ++output) {
    const std::vector<reference::Tracked>& right = oracle.outputs()[output].data;
    if (right.empty()) continue;
    const std::vector<double> got = seen.outputs[output].values();
    const Scores scores = score(got, right, oracle.format(output));
    const Scores limits = limits_for(scores, oracle, output);
    const std::string errors =
        seen.outputs.size() == 1 ? "errors" : "errors of " + oracle.op().outputs[output].name;
    if (too_noisy(scores, limits)) {
      findings.push_back(
          {"noise",
           std::format("{} are {:.3g} times their predicted size (limit {:.3g}); {} is {:.8g} "
                       "where the reference is {:.8g}, off by {:.3g} sigma (limit {:.3g})",
                       errors, scores.rms, limits.rms, element_name(oracle, output, scores.worst),
                       got[scores.worst], right[scores.worst].value, scores.max, limits.max)});
    }
    if (biased(scores, limits)) {
      findings.push_back(
          {"bias", std::format("{} lean {} zero by {:.3g} sigma on average (limit {:.3g})", errors,
                               scores.bias < 0 ? "toward" : "away from", std::abs(scores.bias),
                               limits.bias)});
    }
  }
}

const bool kRegistered = register_check({"noise", "bias"}, Stage::kValues, check_statistics);

}  // namespace
}  // namespace guardbit::harness
