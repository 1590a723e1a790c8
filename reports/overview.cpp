#include "reports/overview.h"

#include <algorithm>
#include <array>
#include <format>

namespace guardbit::reports {
namespace {

using harness::Result;
using harness::Run;
using harness::Status;

// In the order of Status.
constexpr std::array<StatusWords, 10> kWords{{{"ERROR", "could not run"},
                                              {"FAIL", "wrong"},
                                              {"UNEXPECTED PASS", "passed unexpectedly"},
                                              {"LESS ACCURATE", "less accurate"},
                                              {"BEHAVIOUR CHANGED", "with changed behaviour"},
                                              {"BITS CHANGED", "with changed bits"},
                                              {"NEW", "new"},
                                              {"SKIPPED", "skipped"},
                                              {"KNOWN FAILURE", "failed as expected"},
                                              {"PASS", "passed"}}};

}  // namespace

const StatusWords& words(Status status) { return kWords[static_cast<size_t>(status)]; }

Totals totals_of(const Run& run) {
  Totals totals;
  for (const Result& result : run.results) ++totals[result.status];
  return totals;
}

std::string in_words(const Totals& totals) {
  harness::Names parts;
  for (const auto& [status, count] : totals)
    parts.push_back(std::format("{} {}", count, words(status).total));
  return parts.empty() ? "none" : harness::join(parts);
}

std::string kind_of(const Result& result) {
  if (result.status == Status::kError && !result.findings.empty())
    return result.findings[0].message;
  return harness::join({result.op, result.kernel, result.device,
                        std::string(words(result.status).total),
                        result.findings.empty() ? "" : result.findings[0].check,
                        result.cause ? result.cause->kind : ""});
}

bool fails(Status status, const Run& run) {
  return status < Status::kNew || (status == Status::kNew && run.require_baseline);
}

harness::Findings problems_of(const Run& run) {
  harness::Findings problems = run.gaps;
  if (std::ranges::all_of(run.results,
                          [](const Result& r) { return r.status == Status::kSkipped; }))
    problems.push_back({"usage", "no case was judged"});
  return problems;
}

bool has_failed(const Run& run) {
  return !problems_of(run).empty() ||
         std::ranges::any_of(run.results, [&](const Result& r) { return fails(r.status, run); });
}

std::string device_type(const Result& result, const Run& run) {
  const auto found = run.devices.find(result.device);
  if (found != run.devices.end()) return found->second.type;
  return result.device.empty() ? "dump" : result.device;
}

std::string name_of(const Result& result) {
  return result.seed ? std::format("{} (seed {})", result.id, *result.seed) : result.id;
}

}  // namespace guardbit::reports
