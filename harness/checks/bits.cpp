// A repeated call, or one changed in a way that the case declares harmless, gives the same bits.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/checks/check.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

std::optional<std::string> difference(const HostTensor& before, const HostTensor& after) {
  if (before.shape != after.shape || before.dtype != after.dtype) {
    return fmt::format("{} {} becomes {} {}", name_of(before.dtype), to_string(before.shape),
                       name_of(after.dtype), to_string(after.shape));
  }
  if (same_bytes(before, after)) return std::nullopt;
  int64_t count = 0;
  int64_t first = 0;
  for (int64_t i = before.size() - 1; i >= 0; --i) {
    if (std::ranges::equal(before.element_bytes(i), after.element_bytes(i))) continue;
    if (std::isnan(before.at(i)) && std::isnan(after.at(i))) continue;
    ++count;
    first = i;
  }
  if (count == 0) return std::nullopt;
  return fmt::format("{} of {} elements change; the first, number {}, from {:.9g} to {:.9g}", count,
                     before.size(), first, before.at(first), after.at(first));
}

void check_bits(const Observation& seen, const Expectation&, Findings& findings) {
  for (const Rerun& rerun : seen.reruns) {
    std::optional<std::string> found;
    if (rerun.before.size() != rerun.after.size()) found = "the number of outputs changes";
    for (size_t i = 0; !found && i < rerun.before.size(); ++i) {
      found = difference(rerun.before[i], rerun.after[i]);
    }
    const auto kind =
        rerun.kind == Rerun::kInvariance ? Finding::kGeneral : Finding::kRepeatDiffers;
    if (found) findings.push_back({"bits", fmt::format("{}, {}", rerun.change, *found), kind});
  }
}

const bool kBits = register_check({"bits"}, Stage::kEffects, check_bits);

}  // namespace
}  // namespace guardbit::harness
