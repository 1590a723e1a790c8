// NaN and infinity must appear exactly where the reference has them.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/checks/check.h"
#include "harness/checks/elements.h"
#include "harness/checks/row_numbers.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

bool in_range(double got, const reference::Tracked& x, const reference::Format& format) {
  // Hardware and versions differ in what an overflow gives where there is no infinity.
  if (!format.has_infinity && std::isinf(format.round(x.value)))
    return std::isnan(got) || got == std::copysign(format.max(), x.value);
  if (std::isnan(x.value) || std::isnan(got)) return std::isnan(x.value) && std::isnan(got);
  if (std::isinf(x.value)) return got == x.value;
  // Near the largest finite number, a sound kernel's error can decide whether it overflows.
  const Interval plausible(x, std::min(x.radius, kMaxZ * std::sqrt(x.variance)), format);
  if (std::isinf(got)) return plausible.contains(got);
  return plausible.low != plausible.high || std::isfinite(plausible.low);
}

// Names the first intermediate that float16 cannot hold in a row that went wrong.
std::string overflow_cause(const Oracle& oracle, const WrongElements& wrong, int64_t rows) {
  if (oracle.contract().working != reference::kFloat16) return "";
  const double limit = reference::kFloat16.max();
  for (const reference::Intermediate& step : oracle.intermediates()) {
    if (std::ssize(step.largest) != rows) continue;
    const int64_t row =
        std::ranges::max(wrong.rows(), {}, [&](int64_t i) { return step.largest[i]; });
    if (step.largest[row] > limit)
      return "; " +
             past_float16(step.name, step.largest[row], oracle.op(), SampledRows::number_of(row));
  }
  return "";
}

void check_range(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const Oracle& oracle = expectation.oracle;
  const bool only_nan = expectation.expected.only_nan;
  for (size_t output = 0; output < seen.outputs.size(); ++output) {
    const reference::Array& right = oracle.outputs()[output];
    const HostTensor& got = seen.outputs[output];
    const reference::Format& format = oracle.format(output);
    const auto is_wrong = [&, largest = format.max()](int64_t i, double x) {
      const bool ordinary = std::isfinite(x) && std::abs(right.data[i].value) <= largest;
      const bool is_undefined = oracle.met_undefined() && std::isinf(right.data[i].radius);
      return !ordinary && !is_undefined && !in_range(x, right.data[i], format);
    };
    WrongElements spurious(oracle, output);
    WrongElements missing(oracle, output);
    for (const int64_t i :
         only_nan ? oracle.required_nans()[output] : positions_where(got, is_wrong)) {
      if (only_nan && std::isnan(got.at(i))) continue;
      (only_nan || std::isfinite(got.at(i)) ? missing : spurious).add(i);
    }
    const auto example = [&](int64_t i) {
      return fmt::format("; {} is {:.6g} where the reference is {:.6g}",
                         element_name(oracle, output, i), got.at(i), right.data[i].value);
    };
    if (!spurious.empty()) {
      findings.push_back({"range", spurious.summary("NaN or infinite") + example(spurious.worst()) +
                                       overflow_cause(oracle, spurious, right.dim(0))});
    }
    if (!missing.empty()) {
      findings.push_back({"range", missing.summary(only_nan ? "not NaN but should be"
                                                            : "finite but should not be") +
                                       example(missing.worst())});
    }
  }
}

const bool kRange = register_check({"range"}, Stage::kValues, check_range);

}  // namespace
}  // namespace guardbit::harness
