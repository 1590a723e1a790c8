// What every report says of a run as a whole, so that no two of them disagree.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "harness/results/result.h"

namespace guardbit::reports {

struct StatusWords {
  std::string_view headline;  ///< "FAIL"
  std::string_view total;     ///< "wrong", as in "3 wrong"
};
const StatusWords& words(harness::Status status);

using Totals = std::map<harness::Status, int64_t>;
Totals totals_of(const harness::Run& run);
/// "2 wrong, 14 passed"
std::string in_words(const Totals& totals);

/// What two failures share when one example tells the story of both.
std::string kind_of(const harness::Result& result);

/// Whether a result fails the run.
bool fails(const harness::Result& result, const harness::Run& run);
/// What fails the run besides its results: gaps, benchmarks, baselines that no case reached, or a
/// kernel that no case judged.
harness::Findings problems_of(const harness::Run& run);

struct Verdict {
  /// "passed"; "wrong" or "changed", with status 1; "inconclusive" or "incomplete", with 2.
  std::string name;
  int exit_status;
  std::string reason;  ///< Empty, if it passed.
};
Verdict verdict_of(const harness::Run& run);

/// "Judged 1024 output elements of linear."
std::string judged_in_words(const harness::Run& run);
/// What the run was given and did not judge, and does not fail for.
harness::Names not_judged(const harness::Run& run);

/// The type of the device that gave a result.
std::string device_type(const harness::Result& result, const harness::Run& run);
/// Its id, with its seed if that is not the run's.
std::string name_of(const harness::Result& result);

}  // namespace guardbit::reports
