// Which cases a command works on, and where their files are.
#pragma once

#include <filesystem>
#include <set>

#include "harness/cases/case.h"
#include "harness/results/coverage.h"

namespace guardbit::harness {

/// cases/ in the current folder, or else the bundled cases.
std::filesystem::path default_cases();

/// Whether a folder is that of the bundled baselines, as baselines/ is in guardbit's own checkout.
bool holds_bundled_baselines(const std::filesystem::path& folder);

/// Where the baselines of loaded kernels on the bundled cases are, unless a flag says.
std::filesystem::path default_user_baselines();

struct Selection {
  std::vector<std::filesystem::path> paths = {};
  std::string tier = "quick";
  std::optional<std::string> op = {};
  std::optional<std::string> filter = {};
  std::optional<std::string> shard = {};

  /// Those of `ids` that pass `op` and `filter`. A filter that is not a whole id and has no
  /// wildcard matches any part of one.
  std::set<std::string> matching(std::set<std::string> ids) const;
  /// The shard that was asked for, or else that of a Slurm array's task, or else the whole.
  Shard share() const;
  bool is_nightly() const;
  /// baselines/ in the current folder, or beside the bundled cases when those are run.
  std::filesystem::path default_baselines() const;
  /// The same, except that those of a user's kernel never lie among the bundled ones.
  std::filesystem::path default_baselines(const std::vector<Case>& cases) const;
};

/// The ids of cases or of results.
template <typename Items>
std::set<std::string> ids_of(const Items& items) {
  std::set<std::string> ids;
  for (const auto& item : items) ids.insert(item.id);
  return ids;
}

}  // namespace guardbit::harness
