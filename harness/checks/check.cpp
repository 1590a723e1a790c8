#include "harness/checks/check.h"

#include <map>
#include <utility>

namespace guardbit::harness {
namespace {

struct Registry {
  std::map<std::pair<Stage, std::string>, Check> checks;
  std::map<std::string, Stage> stages;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

bool register_check(const Names& names, Stage stage, Check check) {
  for (const std::string& name : names) registry().stages[name] = stage;
  return registry().checks.emplace(std::pair(stage, names[0]), check).second;
}

bool related_checks(const std::string& a, const std::string& b) {
  const auto& stages = registry().stages;
  return a == b || (stages.at(a) == Stage::kValues && stages.at(b) == Stage::kValues);
}

bool comparable(const Observation& seen, const Oracle& oracle) {
  if (seen.crash || seen.outputs.size() != oracle.outputs().size()) return false;
  for (size_t i = 0; i < seen.outputs.size(); ++i) {
    const HostTensor& output = seen.outputs[i];
    if (output.shape != oracle.outputs()[i].shape || output.dtype != oracle.dtype(i)) return false;
  }
  return true;
}

Findings run_checks(const Observation& seen, const Expectation& expectation) {
  Findings findings;
  for (const auto& [key, check] : registry().checks) {
    if (key.first == Stage::kValues && !comparable(seen, expectation.oracle)) continue;
    if (key.first == Stage::kValues && expectation.expected.only_nan && key.second != "range")
      continue;
    if (key.first == Stage::kEffects && seen.crash) continue;
    check(seen, expectation, findings);
  }
  return findings;
}

}  // namespace guardbit::harness
