// Where a case requires lowering, a result that is too good shows that it never happened.

#include <fmt/format.h>

#include "harness/checks/check.h"
#include "harness/checks/scores.h"

namespace guardbit::harness {
namespace {

// Lowering to float16 in place of bfloat16 gives 1/8; lowering only the operands, more than 1/2.
constexpr double kLeastShare = 0.25;

void check_engaged(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  if (!expectation.expected.engaged) return;
  if (oracle.contract().working == reference::kFloat32) {
    findings.push_back(
        {"engaged", "the case requires lowering, but all of this call is in float32"});
    return;
  }
  const Scores scores = score(seen.outputs[0], oracle.outputs()[0].data, oracle.format(0));
  const Scores lowered = witness_scores(oracle, 0, 0, oracle.sample_rows({}));
  if (scores.rms >= kLeastShare * lowered.rms) return;
  findings.push_back(
      {"engaged",
       fmt::format("the case requires lowering to {}, but the error is only {:.2g} of what "
                   "that gives; is autocast on for the device that runs the kernel?",
                   oracle.contract().working.name, scores.rms / lowered.rms)});
}

const bool kEngaged = register_check({"engaged"}, Stage::kValues, check_engaged);

}  // namespace
}  // namespace guardbit::harness
