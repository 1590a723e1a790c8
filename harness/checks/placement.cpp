// Outputs have the right shape, dtype and device, and the call takes the path and the trips to the
// host that the case allows.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/checks/check.h"

namespace guardbit::harness {
namespace {

bool is_all_unknown(const Oracle& oracle, size_t output) {
  const auto is_unknown = [](const reference::Tracked& x) { return std::isinf(x.radius); };
  return oracle.met_undefined() && std::ranges::all_of(oracle.outputs()[output].data, is_unknown);
}

void check_outputs(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  const auto require = [&](Finding::Kind kind, const std::string& what, const std::string& got,
                           const std::string& wanted) {
    if (got != wanted)
      findings.push_back(
          {"placement", fmt::format("{} {}, expected {}", what, got, wanted), kind, what});
  };
  require(Finding::kOutputCount, "the number of outputs is", std::to_string(seen.outputs.size()),
          std::to_string(oracle.outputs().size()));
  for (size_t i = 0; i < std::min(seen.outputs.size(), oracle.outputs().size()); ++i) {
    const std::string& name = oracle.op().outputs[i].name;
    if (seen.outputs[i].shape != oracle.outputs()[i].shape && is_all_unknown(oracle, i)) {
      findings.push_back(
          {"vacuous", "rounding could turn a decision that sets the shape of " + name});
      return;
    }
    require(Finding::kShape, name + " has the shape", to_string(seen.outputs[i].shape),
            to_string(oracle.outputs()[i].shape));
    require(Finding::kDType, name + " is", name_of(seen.outputs[i].dtype),
            name_of(oracle.dtype(i)));
    if (seen.probes.contains(Probe::kOutputDevices))
      require(Finding::kDevice, name + " is on", seen.output_devices[i], expectation.output_device);
  }
}

void check_placement(const Observation& seen, const Expectation& expectation, Findings& findings) {
  check_outputs(seen, expectation, findings);
  if (!seen.probes.contains(Probe::kCalls)) return;
  // The last call is judged: a first one may well upload a table.
  const CallRecord& call = seen.calls.back();
  const Expected& expected = expectation.expected;
  if (call.transfers > expected.transfers) {
    findings.push_back(
        {"placement",
         fmt::format("each call makes {} between the host and the device; the case allows {}",
                     counted(call.transfers, "transfer"), expected.transfers),
         Finding::kTransfers});
  } else if (call.syncs > expected.syncs) {
    findings.push_back(
        {"placement",
         fmt::format("each call makes the host wait for the device {}; the case allows {}",
                     counted(call.syncs, "time"), expected.syncs),
         Finding::kSyncs});
  }
  // A kernel that announces no path cannot be held to one.
  if (expected.path && !call.paths.empty() && std::ranges::count(call.paths, *expected.path) == 0) {
    findings.push_back({"placement",
                        fmt::format("the call took the path \"{}\", expected \"{}\"",
                                    join(call.paths), *expected.path),
                        Finding::kPath});
  }
}

const bool kPlacement = register_check({"placement"}, Stage::kEffects, check_placement);

}  // namespace
}  // namespace guardbit::harness
