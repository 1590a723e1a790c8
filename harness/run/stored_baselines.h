// All of one device type's baselines, held against what a run was asked to cover.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "harness/results/baseline.h"

namespace guardbit::harness {

/// By id.
using StoredBaselines = std::map<std::string, Baseline>;

StoredBaselines read_all_baselines(const std::filesystem::path& root,
                                   const std::string& device_type);

/// "op/name/": what the ids of one entry of a case file have in common.
std::string entry_of(const std::string& id);

/// Whether an id is that of a case of a `nonfinite` family, which needs no baseline.
inline bool has_nan(const std::string& id) { return id.find("/nonfinite") != std::string::npos; }

/// Whether a baseline's case is of this tier or a quicker one, and of one of these dtypes, if any
/// are given.
bool is_selected(const std::string& id, const Baseline& baseline, bool nightly,
                 const Names& dtypes);

/// Whether a result was skipped although its kernel was judged on that case for the baseline.
bool is_no_longer_judged(const Result& result, const StoredBaselines& stored);

}  // namespace guardbit::harness
