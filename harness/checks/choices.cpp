// An id or a code that a near-tie leaves open must still be one of the tied ones.
#include <algorithm>
#include <format>
#include <set>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"

namespace guardbit::harness {
namespace {

void check_choices(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  for (size_t output = 0; output < seen.outputs.size(); ++output) {
    const reference::Array& right = oracle.outputs()[output];
    const HostTensor& got = seen.outputs[output];
    const auto report = [&](const Offenders& offenders, std::string_view state) {
      if (offenders.empty()) return;
      findings.push_back({"exact", std::format("{}; {} is {}", offenders.summary(state),
                                               element_name(oracle, output, offenders.worst()),
                                               got.at(offenders.worst()))});
    };
    Offenders strangers(oracle, output);
    for (const auto& [index, choices] : right.open_choices) {
      if (std::ranges::count(choices, std::llround(got.at(index))) == 0) strangers.add(index);
    }
    report(strangers, "not among those that nearly tie");

    Offenders repeats(oracle, output);
    std::set<double> in_line;
    for (int64_t i = 0; right.distinct && i < right.size(); ++i) {
      if (i % right.dim(-1) == 0) in_line.clear();
      if (!in_line.insert(got.at(i)).second) repeats.add(i);
    }
    report(repeats, "chosen twice");
  }
}

const bool kRegistered = register_check({"exact"}, Stage::kValues, check_choices);

}  // namespace
}  // namespace guardbit::harness
