// Reviewed records of what each case did: a folder per device type, and in it a file per op.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "harness/results/result.h"

namespace guardbit::harness {

struct Baseline {
  std::string kernel;
  std::string input_hash;
  std::optional<std::string> exact_hash;
  Behaviour behaviour;
  std::map<std::string, Measurement> machines;  ///< By DeviceInfo::machine.
  Json contract = {};                           ///< Null, if it is not recorded.
  std::optional<CaseSource> source = std::nullopt;
  Names not_observed = {};  ///< The members of `behaviour` that no probe saw.

  bool operator==(const Baseline&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Baseline, kernel, input_hash, exact_hash, behaviour,
                                                machines, contract, source, not_observed)

struct BaselineFile {
  std::map<std::string, Json> fingerprints;  ///< By DeviceInfo::machine.
  std::map<std::string, Baseline> cases;     ///< By id.

  bool operator==(const BaselineFile&) const = default;
};

std::filesystem::path baseline_path(const std::filesystem::path& root,
                                    const std::string& device_type, const std::string& op);

/// The files that hold one device type's baselines.
std::vector<std::filesystem::path> baseline_files(const std::filesystem::path& root,
                                                  const std::string& device_type);

/// An absent file reads as an empty one; a malformed one is a UsageError.
BaselineFile read_baselines(const std::filesystem::path& file);

/// Writes atomically, one case a line and sorted. A file with no cases is removed.
void write_baselines(const BaselineFile& baselines, const std::filesystem::path& file);

/// The members of a result's behaviour that are empty only for want of a probe.
Names not_observed_in(const Result& result);

/// Holds a result that passed its checks against its baseline, and updates its status.
void compare_with_baseline(Result& result, const BaselineFile& baselines, const DeviceInfo& device,
                           uint64_t seed);

}  // namespace guardbit::harness
