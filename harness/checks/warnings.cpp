// Warnings and notices come as often as the case says; by default, no warning is repeated.
#include <fmt/format.h>

#include "harness/checks/check.h"

namespace guardbit::harness {
namespace {

void check_warnings(const Observation& seen, const Expectation& expectation, Findings& findings) {
  const auto check_count = [&](Names CallRecord::* kind, std::string_view noun,
                               std::optional<int64_t> expected) {
    const Names all = collect(seen.calls, kind, expectation.counted_calls);
    if (!expected || std::ssize(all) == *expected) return;
    findings.push_back(
        {"warnings", fmt::format("{} in {}, expected {}{}", counted(std::ssize(all), noun),
                                 counted(expectation.counted_calls, "call"), *expected,
                                 all.empty() ? "" : fmt::format(": \"{:.300}\"", all[0]))});
  };
  check_count(&CallRecord::warnings, "warning", expectation.expected.warnings);
  if (seen.probes.contains(Probe::kCalls))
    check_count(&CallRecord::notices, "notice", expectation.expected.notices);
  if (expectation.expected.warnings) return;

  for (size_t call = 2; call < seen.calls.size(); ++call) {
    if (seen.calls[call].warnings.empty()) continue;
    findings.push_back({"warnings",
                        fmt::format("a repeat of the same call warns again: \"{:.300}\"",
                                    seen.calls[call].warnings[0]),
                        Finding::kGeneral, fmt::format("{:.300}", seen.calls[call].warnings[0])});
    return;
  }
}

const bool kWarnings = register_check({"warnings"}, Stage::kEffects, check_warnings);

}  // namespace
}  // namespace guardbit::harness
