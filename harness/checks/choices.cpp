// An id or a code that a near-tie leaves open must still be one of the tied ones.
#include <fmt/format.h>
#include <algorithm>
#include <set>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"
#include "reference/blocks/scale_link.h"

namespace guardbit::harness {
namespace {

reference::Indices codes_of_other_scales(const Observation& seen, const Oracle& oracle,
                                         size_t output) {
  const auto& of_codes = oracle.outputs()[output].link;
  for (size_t n = 0; of_codes && of_codes->x && n < seen.outputs.size(); ++n) {
    if (const auto& other = oracle.outputs()[n].link; other && other->has_scales_for(*of_codes))
      return codes_of_other_scales(*of_codes, seen.outputs[output].values(), *other,
                                   seen.outputs[n].values());
  }
  return {};
}

void check_choices(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  for (size_t output = 0; output < seen.outputs.size(); ++output) {
    const reference::Array& right = oracle.outputs()[output];
    const HostTensor& got = seen.outputs[output];
    const auto report = [&](const WrongElements& wrong, std::string_view state) {
      if (wrong.empty()) return;
      findings.push_back({"exact", fmt::format("{}; {} is {}", wrong.summary(state),
                                               element_name(oracle, output, wrong.worst()),
                                               got.at(wrong.worst()))});
    };
    WrongElements untied(oracle, output);
    for (const auto& [index, choices] : right.open_choices) {
      if (std::ranges::count(choices, std::llround(got.at(index))) == 0) untied.add(index);
    }
    report(untied, "not among those that nearly tie");

    WrongElements misfits(oracle, output);
    for (const int64_t i :
         findings.empty() ? codes_of_other_scales(seen, oracle, output) : reference::Indices())
      misfits.add(i);
    report(misfits, "not right for the scale that the kernel gave");

    WrongElements repeats(oracle, output);
    std::set<double> in_line;
    for (int64_t i = 0; right.distinct && i < right.size(); ++i) {
      if (i % right.dim(-1) == 0) in_line.clear();
      if (!in_line.insert(got.at(i)).second) repeats.add(i);
    }
    report(repeats, "chosen twice");
  }
}

const bool kChoices = register_check({"exact"}, Stage::kValues, check_choices);

}  // namespace
}  // namespace guardbit::harness
