#include "harness/run/selection.h"

#include <algorithm>

#include "harness/base/paths.h"
#include "harness/ops/op.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

bool has_own_cases() { return fs::is_directory("cases"); }

}  // namespace

fs::path default_cases() { return has_own_cases() ? "cases" : bundled("cases"); }

bool holds_bundled_baselines(const fs::path& folder) {
  return exists(folder) && canonical(folder) == bundled("baselines");
}

fs::path default_user_baselines() {
  return holds_bundled_baselines("baselines") ? "guest-baselines" : "baselines";
}

std::set<std::string> Selection::matching(std::set<std::string> ids) const {
  const std::string prefix = op ? find_op(*op).name + "/" : "";
  std::erase_if(ids, [&](const std::string& id) { return !id.starts_with(prefix); });
  if (!filter) return ids;
  if (ids.contains(*filter)) return {*filter};
  const bool is_pattern = filter->find_first_of("*?[") != std::string::npos;
  const std::string pattern = is_pattern ? *filter : "*" + *filter + "*";
  std::erase_if(ids, [&](const std::string& id) { return !matches_glob(pattern, id); });
  return ids;
}

Shard Selection::share() const {
  return shard ? parse_shard(*shard) : slurm_shard().value_or(Shard());
}

bool Selection::is_nightly() const { return pick("tier", tier, kTiers) == "nightly"; }

fs::path Selection::default_baselines(const std::vector<Case>& cases) const {
  if (std::ranges::none_of(cases, &Case::is_user_kernel)) return default_baselines();
  return default_user_baselines();
}

fs::path Selection::default_baselines() const {
  return paths.empty() && !has_own_cases() ? bundled("baselines") : "baselines";
}

}  // namespace guardbit::harness
