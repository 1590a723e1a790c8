// How two runs differ: two commits, two GPUs, or two versions of torch.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/results/result.h"

namespace guardbit::reports {

struct Difference {
  std::string subject;  ///< A case and its device type, or a part of the environment.
  std::string before;
  std::string after;
  std::string op = {};
  double weight = 0;  ///< More for a change that is worse.
};

/// One thing that is compared in every case which both runs hold.
struct Aspect {
  std::string name;
  int64_t same = 0;
  std::vector<Difference> differences = {};          ///< Worst first.
  std::map<std::string, int64_t> not_compared = {};  ///< By the reason.
};

struct Comparison {
  harness::Names device_pairs;
  std::vector<Difference> environment;
  int64_t common_cases = 0;
  std::vector<Aspect> aspects;
  std::array<harness::Names, 2> only_in;  ///< The cases of the first run alone, and of the second.
  std::array<harness::Findings, 2> gaps;

  /// Whether the results differ, or a run is not whole. The environment does not count.
  bool differs() const;
};

/// Compares the results of each device type with those of the same type; or, if each run has just
/// one, with the other's. `types` names one of each run instead. A UsageError if no case is in
/// both.
Comparison compare_runs(const harness::Run& before, const harness::Run& after,
                        const harness::Names& types = {});

/// For a terminal, or as Markdown. Each list is cut at `most_listed` items.
std::string describe(const Comparison& comparison, size_t most_listed);
std::string as_markdown(const Comparison& comparison, size_t most_listed);

/// In how many of their common cases two device types of one run give the same bits.
struct Agreement {
  std::array<std::string, 2> types;
  int64_t same = 0;
  int64_t different = 0;
  int64_t not_compared = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Agreement, types, same, different, not_compared)
std::vector<Agreement> agreement_within(const harness::Run& run);

}  // namespace guardbit::reports
