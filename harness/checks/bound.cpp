// No element may lie outside its worst-case interval. Where that is one number, it is "exact".
#include <fmt/format.h>
#include <cmath>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

void check_bound(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  for (size_t output = 0; output < seen.outputs.size(); ++output) {
    const std::vector<reference::Tracked>& right = oracle.outputs()[output].data;
    const reference::Format& format = oracle.format(output);
    const HostTensor& got = seen.outputs[output];
    const auto is_outside = [&](int64_t i, double y) {
      const reference::Tracked& x = right[i];
      if (!std::isfinite(y) || !std::isfinite(x.value)) return false;  // Left to `range`.
      // Rounding keeps order, so these two lie within the interval, and are cheaper to test.
      if (y == format.round(x.value)) return false;
      if (x.value - x.radius <= y && y <= x.value + x.radius) return false;
      return !Interval(x, x.radius, format).contains(y);
    };
    WrongElements outside(oracle, output);
    WrongElements inexact(oracle, output);
    for (const int64_t i : positions_where(got, is_outside)) {
      const reference::Tracked& x = right[i];
      const double severity = std::abs(got.at(i) - x.value) / (x.radius + format.ulp(x.value));
      (x.radius == 0 ? inexact : outside).add(i, severity);
    }
    if (!outside.empty()) {
      const int64_t i = outside.worst();
      const Interval allowed(right[i], right[i].radius, format);
      findings.push_back({"bound", fmt::format("{}; {} is {:.8g}, not within [{:.8g}, {:.8g}]",
                                               outside.summary("outside the worst-case bound"),
                                               element_name(oracle, output, i), got.at(i),
                                               allowed.low, allowed.high)});
    }
    if (!inexact.empty()) {
      const int64_t i = inexact.worst();
      findings.push_back(
          {"exact",
           fmt::format("{}; {} is {:.9g}, not {:.9g}",
                       inexact.summary("not the one result that the contract allows"),
                       element_name(oracle, output, i), got.at(i), format.round(right[i].value))});
    }
  }
}

const bool kBound = register_check({"bound", "exact"}, Stage::kValues, check_bound);

}  // namespace
}  // namespace guardbit::harness
