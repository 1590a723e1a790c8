#include "harness/results/merge.h"

#include <fmt/format.h>
#include <algorithm>
#include <tuple>

#include "harness/base/hash.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

// As the run called it, before any merge.
std::string own_name(const std::string& key) { return key.substr(0, key.find('@')); }

template <typename Items, typename Item>
void add_once(Items& items, const Item& item) {
  if (std::find(items.begin(), items.end(), item) == items.end()) items.push_back(item);
}

bool same_device(const DeviceInfo& a, const DeviceInfo& b) {
  return a.type == b.type && a.fingerprint == b.fingerprint;
}

bool same_result(Result a, Result b) {
  a.bundle = b.bundle = std::nullopt;
  return Json(a) == Json(b);
}

// Two machines give the same failure's bundles the same name.
void copy_bundle(Result& result, const fs::path& out) {
  const fs::path from = *result.bundle;
  if (!is_regular_file(symlink_status(from))) {
    result.bundle.reset();
    result.notes.emplace_back("its bundle was not among the files that were merged");
    return;
  }
  std::string name = from.stem();
  const std::string mark = fmt::format("-{:.8}", Hash().add(result.device).hex());
  if (result.device != own_name(result.device) && !name.ends_with(mark)) name += mark;
  const fs::path to = out / "repro" / (name + ".safetensors");
  create_directories(to.parent_path());
  if (!exists(to) || !equivalent(from, to)) {
    remove(to);
    copy_file(from, to);
  }
  result.bundle = to;
}

}  // namespace

void Merge::add(const Run& run, const fs::path& folder) {
  Coverage coverage = run.coverage;
  if (coverage.parts.empty() && !run.devices.empty())
    throw UsageError("it has no \"coverage\", so a shard of it could be missing; run it again");
  // The one result of `check` or `repro` is all that was asked for.
  if (coverage.parts.empty() && !run.results.empty())
    coverage.parts.push_back({"", "", "", {}, run.seed, std::nullopt, run.commit, "", true});
  for (const std::string& line : run.not_judged) add_once(run_.not_judged, line);
  for (const SearchRecord& record : run.searches) add_once(run_.searches, record);
  coverage_.requests.merge(coverage.requests);
  coverage_.unread.merge(coverage.unread);
  for (const Part& part : coverage.parts) add_once(coverage_.parts, part);
  for (const std::string& pattern : coverage.expected_devices) expect_device(pattern);
  for (const Json& document : run.benchmarks) add_benchmarks(document);
  if (coverage.parts.empty()) return;

  if (std::exchange(empty_, false)) {
    run_.seed = run.seed;
    run_.commit = run.commit;
    run_.baselines = run.baselines;
  }
  if (run_.commit != run.commit) run_.commit.reset();
  if (run_.baselines != run.baselines) run_.baselines.clear();
  run_.require_baseline |= run.require_baseline;
  for (Result result : run.results) {
    const auto device = run.devices.find(result.device);
    result.device = own_name(result.device);
    if (!result.seed && run.seed != run_.seed) result.seed = run.seed;
    if (result.bundle) result.bundle = folder / "repro" / fs::path(*result.bundle).filename();
    const DeviceInfo unknown{result.device, result.device, Json(), true, std::nullopt};
    place(std::move(result), device == run.devices.end() ? unknown : device->second);
  }
}

void Merge::add_benchmarks(const Json& document) { add_once(run_.benchmarks, document); }

void Merge::set_unread(const std::string& input, const std::optional<std::string>& reason) {
  inputs_[input] = reason;
}

void Merge::expect_device(const std::string& pattern) {
  add_once(coverage_.expected_devices, lowercase(pattern));
}

void Merge::place(Result result, const DeviceInfo& info) {
  const std::pair key(result.id, result.seed);
  for (Column& column : columns_) {
    if (column.name != result.device || !same_device(column.info, info)) continue;
    const auto [there, fresh] = column.results.try_emplace(key, result);
    if (fresh || same_result(there->second, result)) return;
  }
  columns_.push_back({result.device, info});
  columns_.back().results.emplace(key, std::move(result));
}

std::string Merge::key_of(const Column& column) const {
  if (std::ranges::count(columns_, column.name, &Column::name) == 1) return column.name;
  const auto earlier = std::count_if(columns_.data(), &column, [&](const Column& other) {
    return other.name == column.name && other.info.machine() == column.info.machine();
  });
  return fmt::format("{}@{}{}", column.name, column.info.machine(),
                     earlier == 0 ? "" : fmt::format("-{}", earlier + 1));
}

// As one run would have them: by device, the fixed seed first, and then as the case files list
// them.
void Merge::sort(std::vector<Result>& results) const {
  std::map<std::string, size_t> types;
  for (const Part& part : coverage_.parts) types.emplace(part.device_type, types.size());
  std::map<std::string, size_t> positions;
  for (const auto& [request, ids] : coverage_.requests) {
    for (const std::string& id : ids) positions.emplace(id, positions.size());
  }
  std::ranges::stable_sort(results, {}, [&](const Result& result) {
    return std::tuple(types[run_.devices.at(result.device).type], own_name(result.device),
                      result.seed.has_value(), positions[result.id]);
  });
}

Run Merge::finish(const fs::path& out) {
  for (Column& column : columns_) {
    const std::string key = key_of(column);
    run_.devices[key] = column.info;
    for (auto& [id, result] : column.results) {
      result.device = key;
      if (result.bundle) copy_bundle(result, out);
      run_.results.push_back(std::move(result));
    }
  }
  sort(run_.results);
  for (const auto& [input, reason] : inputs_) {
    coverage_.unread.erase(input);
    if (reason) coverage_.unread[input] = *reason;
  }
  run_.coverage = coverage_;
  run_.gaps = find_gaps(coverage_, run_);
  if (run_.gaps.empty()) require_something_judged(run_.results);
  return std::move(run_);
}

}  // namespace guardbit::harness
