// Errors must be no larger ("noise"), and no more one-sided ("bias"), than a sound kernel's.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <map>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"
#include "harness/checks/scores.h"
#include "reference/product/bracket.h"

namespace guardbit::harness {
namespace {

bool too_noisy(const Scores& scores, const Scores& limits) {
  return scores.rms > limits.rms || scores.max > limits.max;
}

bool biased(const Scores& scores, const Scores& limits) {
  return std::abs(scores.bias) > limits.bias;
}

// One output's scores and their limits.
struct Trial {
  Scores scores;
  Scores limits;
  std::optional<reference::Indices> rows;  // Those that witnesses compute.

  bool fails() const { return too_noisy(scores, limits) || biased(scores, limits); }
};

// The fixed limits assume unrelated errors. On some inputs sound kernels break them too, so each
// limit rises to twice what the worst witness shows (for the RMS, twice its excess over 1).
// Limits only rise, so a witness is called only while the kernel is past one.
void run_witness(const Oracle& oracle, int number, std::vector<Trial>& trials) {
  std::map<std::optional<reference::Indices>, std::vector<reference::Array>> results;
  for (size_t output = 0; output < trials.size(); ++output) {
    Trial& trial = trials[output];
    if (!trial.fails()) continue;
    if (!results.contains(trial.rows)) results[trial.rows] = oracle.witness(number, trial.rows);
    const Scores witness = witness_scores(oracle, results[trial.rows][output], output, trial.rows);
    trial.limits.rms = std::max(trial.limits.rms, 2 * witness.rms - 1);
    trial.limits.max = std::max(trial.limits.max, 2 * witness.max);
    trial.limits.bias = std::max(trial.limits.bias, 2 * std::abs(witness.bias));
  }
}

// No witness can clear a kernel that broke its bound, so the few that round for real are enough.
int witnesses_to_run(const Oracle& oracle, const Findings& findings) {
  // Lower bounds would raise the witnesses' scores, and so the limits.
  if (oracle.understates()) return 0;
  const auto is_final = [](const Finding& f) { return f.check == "bound" || f.check == "exact"; };
  return std::ranges::any_of(findings, is_final) ? reference::Witness::kRealRoundings
                                                 : oracle.witness_count();
}

void check_statistics(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  std::vector<Trial> trials(seen.outputs.size());
  for (size_t output = 0; output < trials.size(); ++output) {
    const reference::Array& right = oracle.outputs()[output];
    if (right.size() == 0) continue;
    const Scores scores = score(seen.outputs[output], right.data, oracle.format(output));
    trials[output] = {scores, fixed_limits(right.data),
                      oracle.sample_rows({row_of(right, scores.worst)})};
    // Lower bounds only raise the RMS and the maximum, but may move the bias either way.
    if (oracle.understates())
      trials[output].limits.bias -= reference::kMostUnderstatement * scores.unsigned_bias;
  }
  for (int number = 0; number < witnesses_to_run(oracle, findings); ++number)
    run_witness(oracle, number, trials);

  for (size_t output = 0; output < trials.size(); ++output) {
    const auto& [scores, limits, rows] = trials[output];
    if (expectation.scored != nullptr) expectation.scored->push_back({scores, limits});
    const std::vector<reference::Tracked>& right = oracle.outputs()[output].data;
    const std::string errors =
        seen.outputs.size() == 1 ? "errors" : "errors of " + oracle.op().outputs[output].name;
    if (too_noisy(scores, limits)) {
      findings.push_back(
          {"noise",
           fmt::format("{} are {:.3g} times their predicted size (limit {:.3g}); {} is {:.8g} "
                       "where the reference is {:.8g}, off by {:.3g} sigma (limit {:.3g})",
                       errors, scores.rms, limits.rms, element_name(oracle, output, scores.worst),
                       seen.outputs[output].at(scores.worst), right[scores.worst].value, scores.max,
                       limits.max)});
    }
    if (biased(scores, limits)) {
      findings.push_back(
          {"bias", fmt::format("{} lean {} zero by {:.3g} sigma on average (limit {:.3g})", errors,
                               scores.bias < 0 ? "toward" : "away from", std::abs(scores.bias),
                               limits.bias)});
    }
  }
}

const bool kStatistics = register_check({"noise", "bias"}, Stage::kValues, check_statistics);

}  // namespace
}  // namespace guardbit::harness
