#include "harness/run/exploring.h"

#include <algorithm>

#include "harness/run/selection.h"

namespace guardbit::harness {
namespace {

// A sweep may double the time of the listed cases, and its cases are traced anew.
SearchLimits sweep_limits(const Listed& listed, uint64_t seed, const SearchRequest& request) {
  constexpr int64_t kLeastWork = 20'000'000;
  const int64_t count = std::ssize(listed.cases);
  return {.seed = seed,
          .cases = count / 2,
          .work = std::max(kLeastWork, listed.work / 2),
          .affords_many_calls = count >= kManyCalls || listed.work <= kLeastWork,
          .proceed = request.proceed};
}

}  // namespace

std::vector<Listed> still_passing(const std::vector<Case>& cases,
                                  const std::vector<const Result*>& results) {
  std::vector<Listed> all;
  for (std::vector<Case>& group : by_kernel(cases)) {
    const std::set<std::string> ids = ids_of(group);
    Listed listed{std::move(group)};
    bool is_wrong = false;
    for (const Result* result : results) {
      if (!ids.contains(result->id)) continue;
      listed.work += result->hints.work;
      is_wrong |= result->status <= Status::kWrong;
    }
    if (!is_wrong) all.push_back(std::move(listed));
  }
  return all;
}

std::vector<SearchOutcome> explore(Runner& runner, const std::vector<Listed>& kernels,
                                   uint64_t sweep_seed, const SearchRequest& request) {
  std::vector<SearchOutcome> outcomes;
  std::optional<double> left = request.seconds;
  for (int64_t remaining = std::ssize(kernels); const Listed& listed : kernels) {
    const auto add = [&](const SearchLimits& limits, bool is_sweep) {
      std::optional<SearchOutcome> outcome = runner.explore(listed.cases, limits, is_sweep);
      if (!outcome) return false;
      if (outcome->record.tried == 0 && outcome->record.end != "interrupt") return true;
      if (left && !is_sweep) *left -= outcome->record.seconds;
      return !outcomes.emplace_back(std::move(*outcome)).failure;
    };
    const auto is_interrupted = [&] {
      return !outcomes.empty() && outcomes.back().record.end == "interrupt";
    };
    // A kernel that runs over takes no more than half of another's time.
    std::optional<double> share;
    if (left) share = std::max(*left / remaining--, *request.seconds / std::ssize(kernels) / 2);
    if (is_interrupted() ||
        (listed.is_swept && !add(sweep_limits(listed, sweep_seed, request), true)))
      continue;
    if (request.is_wanted() && !is_interrupted())
      add({.seed = request.seed,
           .seconds = share,
           .cases = request.cases,
           .proceed = request.proceed},
          false);
  }
  return outcomes;
}

}  // namespace guardbit::harness
