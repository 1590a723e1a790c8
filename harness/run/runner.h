// Runs cases on one device, compares them with baselines, and follows up each failure.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "harness/base/paths.h"
#include "harness/cases/case.h"
#include "harness/results/baseline.h"
#include "harness/results/result.h"
#include "harness/run/repro/history.h"
#include "harness/search/trials.h"
#include "harness/verdict/follow_up_time.h"
#include "harness/verdict/judge.h"

namespace guardbit::harness {

/// How a bundle's kernel can be found again.
enum class Origin {
  kNamed,     ///< By its name, once its library is loaded.
  kCallable,  ///< Only by whoever holds the function.
  kNone       ///< There was no kernel, only its outputs.
};
NLOHMANN_JSON_SERIALIZE_ENUM(Origin, {{Origin::kNone, "none"},
                                      {Origin::kNamed, "named"},
                                      {Origin::kCallable, "callable"}})

struct RunSettings {
  std::string device = {};
  DeviceInfo info = {};
  uint64_t seed = kDefaultSeed;
  std::optional<std::filesystem::path> baselines = std::nullopt;
  /// Whether a user's kernel is held to a baseline that another kernel made.
  bool compares_across_kernels = true;
  /// Whether a case may lack a baseline though others on this type of device have one.
  bool allow_new = false;
  /// Each failure leaves a bundle in its folder repro/.
  std::optional<std::filesystem::path> out = std::nullopt;
  std::shared_ptr<FollowUpTime> time = std::make_shared<FollowUpTime>(kDefaultShrinkSeconds);
  Json supports = Json::object();  ///< The kernel's limits, within which shrinking stays.
  std::map<std::string, Json> supports_of = {};  ///< In place of those, for a declared kernel.
  Origin origin = Origin::kNamed;
  Names libraries = {};
  std::map<std::string, std::string> library_of = {};  ///< For each loaded kernel that runs.
  bool can_restart = false;                            ///< Whether the kernel runs in a worker.

  const Json& limits_of(const std::string& kernel) const {
    return supports_of.contains(kernel) ? supports_of.at(kernel) : supports;
  }
};

class Runner {
 public:
  /// Reads the baselines of `cases`; a malformed file is a UsageError.
  Runner(Invoker invoke, RunSettings settings, const std::vector<Case>& cases);

  Result run(const Case& c);

  /// Sweeps, or else searches, around the listed cases of one kernel, and follows up a failure.
  /// Nothing, if they leave nothing to vary.
  std::optional<SearchOutcome> explore(const std::vector<Case>& cases, const SearchLimits& limits,
                                       bool is_sweep);

  /// Sets `fits` in the results of this runner that a looser contract would pass. Returns one that
  /// passes them all, or null.
  Json name_looser_contracts(std::span<Result> results) const;

  /// Takes a case that has run among the earlier calls that a failure may hang on.
  void remember(const Case& c, const Result& result);

 private:
  Case with_extras(Case c) const;
  Result invoke_and_record(const Case& c);
  void conclude_case(const Case& c, Result& result);
  void show_known_failure(const Case& c, Result& result);
  void compare(const Case& c, Result& result) const;
  CaseSource source_of(const Case& c) const;
  void follow_up(const Case& c, bool is_first_of_its_kind, Result& result);

  Invoker invoke_;
  RunSettings settings_;
  std::map<std::string, BaselineFile> baselines_;  // By op.
  std::map<std::string, Case> failed_;             // By id.
  bool has_baselines_ = false;                     // For this type of device, of any op.
  std::set<std::string> shrunk_kinds_;
  std::map<Names, History> histories_;  // By kernel_key.
  ScratchFolder scratch_;
};

}  // namespace guardbit::harness
