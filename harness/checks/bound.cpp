// No element may lie outside its worst-case interval. Where that is one number, it is "exact".
#include <cmath>
#include <format>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"

namespace guardbit::harness {
namespace {

void check_bound(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  for (size_t output = 0; output < seen.outputs.size(); ++output) {
    const std::vector<reference::Tracked>& right = oracle.outputs()[output].data;
    const reference::Format& format = oracle.format(output);
    const std::vector<double> got = seen.outputs[output].values();
    Offenders outside(oracle, output);
    Offenders inexact(oracle, output);
    for (int64_t i = 0; i < std::ssize(right); ++i) {
      const reference::Tracked& x = right[i];
      if (!std::isfinite(got[i]) || !std::isfinite(x.value)) continue;  // Left to `range`.
      if (Interval(x, x.radius, format).contains(got[i])) continue;
      const double severity = std::abs(got[i] - x.value) / (x.radius + format.ulp(x.value));
      (x.radius == 0 ? inexact : outside).add(i, severity);
    }
    if (!outside.empty()) {
      const int64_t i = outside.worst();
      const Interval allowed(right[i], right[i].radius, format);
      findings.push_back({"bound", std::format("{}; {} is {:.8g}, not within [{:.8g}, {:.8g}]",
                                               outside.summary("outside the worst-case bound"),
                                               element_name(oracle, output, i), got[i], allowed.low,
                                               allowed.high)});
    }
    if (!inexact.empty()) {
      const int64_t i = inexact.worst();
      findings.push_back(
          {"exact",
           std::format("{}; {} is {:.9g}, not {:.9g}",
                       inexact.summary("not the one result that the contract allows"),
                       element_name(oracle, output, i), got[i], format.round(right[i].value))});
    }
  }
}

const bool kRegistered = register_check({"bound", "exact"}, Stage::kValues, check_bound);

}  // namespace
}  // namespace guardbit::harness
