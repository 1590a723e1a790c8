#include "reports/overview.h"

#include <algorithm>
#include <array>
#include <format>
#include <set>

namespace guardbit::reports {
namespace {

using harness::Json;
using harness::plain;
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

harness::Findings failed_benchmarks(const Run& run) {
  static const std::map<std::string, std::string> failing{{"error", "could not run"},
                                                          {"wrong", "is wrong"},
                                                          {"more_memory", "takes more memory"},
                                                          {"slower", "is slower"}};
  harness::Findings failed;
  for (const Json& document : run.benchmarks) {
    for (const Json& outcome : document.at("results")) {
      const auto found = failing.find(plain(outcome.at("status")));
      if (found == failing.end()) continue;
      failed.push_back(
          {"benchmark", std::format("the benchmark {} on {} {}", plain(outcome.at("id")),
                                    plain(outcome.at("device")), found->second)});
    }
  }
  return failed;
}

// Such a shard may have had no case to judge.
bool is_one_of_several_shards(const Run& run) {
  std::set<Json> shards;
  for (const Json& part : run.coverage.value("parts", Json::array()))
    shards.insert(part.at("shard"));
  return shards.size() == 1 && shards.begin()->at("count") > 1;
}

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
  std::ranges::move(failed_benchmarks(run), std::back_inserter(problems));
  const auto is_skipped = [](const Result& result) { return result.status == Status::kSkipped; };
  const bool only_timed = run.results.empty() && !run.benchmarks.empty();
  if (std::ranges::all_of(run.results, is_skipped) && !only_timed && !is_one_of_several_shards(run))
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
