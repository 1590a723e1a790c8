#include "reports/overview.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <set>

#include "harness/results/coverage.h"

namespace guardbit::reports {
namespace {

using harness::counted;
using harness::Json;
using harness::plain;
using harness::Result;
using harness::Run;
using harness::Status;

// In the order of Status.
constexpr std::array<StatusWords, 11> kWords{{{"ERROR", "could not run"},
                                              {"FAIL", "wrong"},
                                              {"UNEXPECTED PASS", "passed unexpectedly"},
                                              {"INCONCLUSIVE", "inconclusive"},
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
          {"benchmark", fmt::format("the benchmark {} on {} {}", plain(outcome.at("id")),
                                    plain(outcome.at("device")), found->second)});
    }
  }
  return failed;
}

// A sentence for each device type and op.
harness::Names describe_unreached(const Run& run) {
  constexpr size_t kMostNamed = 3;
  harness::Names lines;
  for (const auto& [type, ids] : harness::unreached_baselines(run)) {
    std::map<std::string, harness::Names> by_op;
    for (const std::string& id : ids) by_op[id.substr(0, id.find('/'))].push_back(id);
    for (auto& [op, own] : by_op) {
      const size_t count = own.size();
      own.resize(std::min(count, kMostNamed));
      lines.push_back(
          fmt::format("{} of {} on {} that no case reached: {}{}", counted(count, "baseline"), op,
                      type, harness::join(own, "; "),
                      count > kMostNamed ? fmt::format("; and {} more", count - kMostNamed) : ""));
    }
  }
  return lines;
}

harness::Findings unjudged_kernels(const Run& run) {
  if (run.results.empty() && run.benchmarks.empty()) return {{"vacuous", "no case was judged"}};
  std::map<std::pair<std::string, std::string>, bool> judged;
  for (const Result& result : run.results)
    judged[{result.kernel, result.op}] |= result.status != Status::kSkipped;
  harness::Findings problems;
  for (const auto& [key, any] : judged) {
    if (!any)
      problems.push_back({"vacuous", fmt::format("no case was judged of {} as {}: all were skipped",
                                                 key.first, key.second)});
  }
  return problems;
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
    parts.push_back(fmt::format("{} {}", count, words(status).total));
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

bool fails(const Result& result, const Run& run) {
  if (result.status != Status::kNew) return result.status < Status::kNew;
  return run.require_baseline ||
         std::ranges::count(result.findings, "baseline", &harness::Finding::check) > 0;
}

harness::Findings problems_of(const Run& run) {
  harness::Findings problems = run.gaps;
  std::ranges::move(failed_benchmarks(run), std::back_inserter(problems));
  if (harness::is_one_of_several_shards(run)) return problems;
  for (const std::string& line : describe_unreached(run))
    problems.push_back({"baseline", line + ". If that is intended, accepting this run drops them"});
  std::ranges::move(unjudged_kernels(run), std::back_inserter(problems));
  return problems;
}

Verdict verdict_of(const Run& run) {
  Totals failed;
  for (const Result& result : run.results) failed[result.status] += fails(result, run) ? 1 : 0;
  std::map<std::string, int64_t> problems;
  for (const harness::Finding& problem : problems_of(run)) ++problems[problem.check];

  Verdict verdict{"passed", 0, ""};
  harness::Names reasons;
  const auto add = [&](int64_t count, const char* name, int status, std::string reason) {
    if (count == 0) return;
    if (reasons.empty()) verdict = {name, status, ""};
    reasons.push_back(std::move(reason));
  };
  const auto add_cases = [&](int64_t count, const char* name, int status, const char* words) {
    add(count, name, status, fmt::format("{} {}", words, counted(count, "case")));
  };
  add(std::ssize(run.gaps), "incomplete", 2, "these results are not those of a whole run");
  add_cases(failed[Status::kError], "incomplete", 2, "guardbit could not run");
  add_cases(failed[Status::kWrong], "wrong", 1, "a kernel is wrong in");
  add_cases(failed[Status::kUnexpectedPass], "changed", 1, "a known failure has gone from");
  add_cases(failed[Status::kLessAccurate] + failed[Status::kBehaviourChanged] +
                failed[Status::kBitsChanged],
            "changed", 1, "a kernel differs from its baseline in");
  add_cases(failed[Status::kNew], "changed", 1, "there is no baseline for");
  add(problems["baseline"], "changed", 1, "some baselines were reached by no case");
  add(problems["benchmark"], "changed", 1, "a benchmark failed");
  add_cases(failed[Status::kInconclusive], "inconclusive", 2,
            "guardbit could not tell whether a kernel is right in");
  add(problems["vacuous"], "inconclusive", 2,
      "guardbit could not tell, having judged nothing of a kernel");
  verdict.reason = harness::join(reasons, "; ");
  return verdict;
}

std::string judged_in_words(const Run& run) {
  constexpr size_t kMostNamed = 4;
  std::map<std::string, int64_t> kernels;
  int64_t total = 0;
  for (const Result& result : run.results) {
    if (!result.judged) return "";
    kernels[result.kernel] += *result.judged;
    total += *result.judged;
  }
  harness::Names each;
  for (const auto& [kernel, count] : kernels)
    each.push_back(fmt::format("{} of {}", count, kernel));
  const std::string judged = "Judged " + counted(total, "output element");
  if (kernels.size() == 1) return fmt::format("{} of {}.", judged, kernels.begin()->first);
  if (kernels.empty() || kernels.size() > kMostNamed)
    return fmt::format("{} of {}.", judged, counted(std::ssize(kernels), "kernel"));
  return fmt::format("{}: {}.", judged, harness::join(each));
}

harness::Names not_judged(const Run& run) {
  harness::Names lines = run.not_judged;
  if (!harness::is_one_of_several_shards(run)) return lines;
  for (const std::string& line : describe_unreached(run))
    lines.push_back(line + ". The merge of all shards fails for that");
  return lines;
}

std::string device_type(const Result& result, const Run& run) {
  const auto found = run.devices.find(result.device);
  if (found != run.devices.end()) return found->second.type;
  return result.device.empty() ? "dump" : result.device;
}

std::string name_of(const Result& result) {
  return result.seed ? fmt::format("{} (seed {})", result.id, *result.seed) : result.id;
}

}  // namespace guardbit::reports
