// A call returns. Signals and time-outs are seen from outside, by the worker's parent.
#include "harness/checks/check.h"

namespace guardbit::harness {
namespace {

void check_crash(const Observation& seen, const Expectation&, Findings& findings) {
  if (seen.crash) findings.push_back({"crash", *seen.crash, Finding::kThrew, seen.thrown});
}

const bool kCrash = register_check({"crash"}, Stage::kCall, check_crash);

}  // namespace
}  // namespace guardbit::harness
