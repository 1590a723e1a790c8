// A kernel writes all of its outputs and nothing else, and its outputs are its caller's to keep.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

// The arguments that the reference was seen to write, that must change here, and that did not.
Names left_unwritten(const Observation& seen, const Oracle& oracle) {
  Names names;
  for (size_t n = 0; n < oracle.outputs().size(); ++n) {
    const OutputSpec& output = oracle.op().outputs[n];
    const std::string name = output.written.value_or("");
    if (!output.is_write_inferred || std::ranges::count(seen.memory.written_inputs, name) > 0)
      continue;
    const auto must_change = [&](int64_t i, double before) {
      const reference::Tracked& x = oracle.outputs()[n].data.at(i);
      return std::isfinite(x.value) && !Interval(x, x.radius, oracle.format(n)).contains(before);
    };
    const HostTensor& before = oracle.inputs().tensors.at(name);
    if (before.size() == oracle.outputs()[n].size() &&
        !positions_where(before, must_change).empty())
      names.push_back(name);
  }
  return names;
}

void check_memory(const Observation& seen, const Expectation& expectation, Findings& findings) {
  if (!seen.probes.contains(Probe::kMemory)) return;
  const MemoryFaults& faults = seen.memory;
  const auto report = [&](bool found, Finding::Kind kind, const std::string& words,
                          const Names& inputs = {}) {
    if (found) findings.push_back({"memory", words + join(inputs), kind, join(inputs)});
  };
  report(!faults.changed_inputs.empty(), Finding::kChangedInput, "the call changed its input ",
         faults.changed_inputs);
  if (const Names left = left_unwritten(seen, expectation.oracle); !left.empty()) {
    findings.push_back(
        {"memory",
         fmt::format("the reference writes {}, and the kernel does not; if it is not "
                     "meant to, pass writes=[], or list those that it does write",
                     join(left)),
         Finding::kUnwritten, join(left)});
  }
  report(!faults.trampled_inputs.empty(), Finding::kWroteOutside,
         "the call wrote outside the elements of ", faults.trampled_inputs);
  report(!faults.aliased_inputs.empty(), Finding::kAliasedInput, "an output shares memory with ",
         faults.aliased_inputs);
  report(faults.overrun_allocations > 0, Finding::kWroteOutside,
         "the call wrote outside a tensor that it allocated");
  report(faults.result_changed_later, Finding::kChangedLater,
         "a later call changed an earlier call's result");
  report(faults.result_was_late, Finding::kLate,
         "the result was still being written when the current stream had finished; the kernel "
         "leaves work on another stream");
  for (size_t i = 0; i < std::min(seen.outputs.size(), seen.repeat_outputs.size()); ++i) {
    const int64_t count = std::ssize(unwritten_elements(seen.outputs[i], seen.repeat_outputs[i]));
    report(
        count > 0, Finding::kUnwritten,
        fmt::format("{} of {} output elements were never written", count, seen.outputs[i].size()));
  }
}

const bool kMemory = register_check({"memory"}, Stage::kEffects, check_memory);

}  // namespace
}  // namespace guardbit::harness
