#include "harness/run/stored_baselines.h"

#include <algorithm>

#include "harness/cases/case.h"

namespace guardbit::harness {
namespace {

bool is_nightly(const std::string& id, const Baseline& baseline) {
  if (baseline.source) return baseline.source->tier == "nightly";
  const auto is_alike = [entry = entry_of(id)](const Case& c) {
    return c.tier == "nightly" && c.id.starts_with(entry);
  };
  return std::ranges::any_of(bundled_cases(), is_alike);
}

}  // namespace

StoredBaselines read_all_baselines(const std::filesystem::path& root,
                                   const std::string& device_type) {
  StoredBaselines all;
  for (const std::filesystem::path& file : baseline_files(root, device_type))
    all.merge(read_baselines(file).cases);
  return all;
}

std::string entry_of(const std::string& id) {
  return id.substr(0, id.find('/', id.find('/') + 1)) + "/";
}

bool is_selected(const std::string& id, const Baseline& baseline, bool nightly,
                 const Names& dtypes) {
  const auto is_its_dtype = [&](const std::string& dtype) {
    return id.starts_with(entry_of(id) + name_of(parse_dtype(dtype)) + "/");
  };
  return (nightly || !is_nightly(id, baseline)) &&
         (dtypes.empty() || std::ranges::any_of(dtypes, is_its_dtype));
}

bool is_no_longer_judged(const Result& result, const StoredBaselines& stored) {
  if (result.status != Status::kSkipped || result.seed) return false;
  const auto found = stored.find(result.id);
  return found != stored.end() && found->second.kernel == result.kernel && !has_nan(result.id);
}

}  // namespace guardbit::harness
