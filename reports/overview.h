// What every report says of a run as a whole, so that no two of them disagree.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "harness/result.h"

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

/// Whether a result of this status fails the run.
bool fails(harness::Status status, const harness::Run& run);
/// What fails the run besides its results: gaps, benchmarks, or that no case was judged.
harness::Findings problems_of(const harness::Run& run);
/// Whether the run's exit status is other than 0.
bool has_failed(const harness::Run& run);

/// The type of the device that gave a result.
std::string device_type(const harness::Result& result, const harness::Run& run);
/// Its id, with its seed if that is not the run's.
std::string name_of(const harness::Result& result);

}  // namespace guardbit::reports
