// A call leaves the process as it found it: its switches, its random numbers and its memory.
#include <fmt/format.h>
#include <algorithm>

#include "harness/checks/check.h"

namespace guardbit::harness {
namespace {

void check_process(const Observation& seen, const Expectation&, Findings& findings) {
  const Names changed = collect(seen.calls, &CallRecord::changed_switches, std::ssize(seen.calls));
  if (!changed.empty())
    findings.push_back({"process", fmt::format("a call left {} changed", changed[0])});
  // The first call may compile or tune the kernel on random data.
  if (!seen.calls.empty() && seen.calls.back().changed_random_state)
    findings.push_back({"process", "each call changes the state of PyTorch's random numbers"});
  if (seen.memory.leaked_bytes > 0) {
    findings.push_back({"process", fmt::format("each call leaves {} more of tensors alive",
                                               counted(seen.memory.leaked_bytes, "byte"))});
  }
}

const bool kProcess = register_check({"process"}, Stage::kEffects, check_process);

}  // namespace
}  // namespace guardbit::harness
