// Runs drawn cases, tells a failure from a declined case or chance, and keeps the record.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "harness/cases/domain.h"
#include "harness/results/result.h"
#include "harness/verdict/judge.h"

namespace guardbit::harness {

struct SearchLimits {
  uint64_t seed = kDefaultSeed;
  std::optional<double> seconds = std::nullopt;
  std::optional<int64_t> cases = std::nullopt;
  std::optional<int64_t> work = std::nullopt;  ///< In the units of SearchHints::work.
  bool affords_many_calls = true;
  /// It is told of each case, and returns false if the user wants to stop.
  std::function<bool(const SearchRecord&)> proceed = nullptr;
};

struct SearchOutcome {
  SearchRecord record;
  std::optional<std::pair<Case, Result>> failure;  ///< It is the last case that was invoked.
};

class Trials {
 public:
  Trials(const Domain& domain, const SearchLimits& limits, const Invoker& invoke);

  /// Whether a failure was found or a limit reached. From then on, nothing is run.
  bool is_over() const { return !outcome_.record.end.empty(); }

  /// What was learnt from the case, and whether it passed.
  std::pair<SearchHints, bool> run(Case c);
  /// As run, even past a limit on the count or the work.
  bool run_regardless(const Case& c);

  SearchRecord& record() { return outcome_.record; }
  SearchOutcome finish();

 private:
  bool is_promised(const Case& c) const;
  bool is_known(const Case& c, const Result& result) const;
  Result invoke(const Case& c) const;
  void count_pass(const Case& c, const Result& result);
  void count_failure(Case c, Result result);
  void check_limits();

  const Domain& domain_;
  const SearchLimits& limits_;
  const Invoker& invoke_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int64_t work_ = 0;
  SearchOutcome outcome_;
};

}  // namespace guardbit::harness
