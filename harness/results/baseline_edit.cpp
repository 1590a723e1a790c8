#include "harness/results/baseline_edit.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <fmt/format.h>
#include <cerrno>
#include <cstring>

namespace guardbit::harness {

namespace fs = std::filesystem;

namespace {

// What write_atomically had begun when an earlier `accept` was killed.
void remove_leftovers(const fs::path& file) {
  const std::string pattern = file.filename().string() + ".[0-9]*.tmp";
  for (const fs::path& other : std::set<fs::path>(fs::directory_iterator(file.parent_path()), {})) {
    if (matches_glob(pattern, other.filename())) remove(other);
  }
}

void take_what_was_not_observed(const Baseline& from, Baseline& into) {
  Json behaviour = into.behaviour;
  std::erase_if(into.not_observed, [&](const std::string& name) {
    if (!behaviour.contains(name) || std::ranges::count(from.not_observed, name) > 0) return false;
    behaviour[name] = Json(from.behaviour).at(name);
    return true;
  });
  into.behaviour = behaviour;
}

}  // namespace

BaselineEdit::~BaselineEdit() {
  if (lock_ >= 0) close(lock_);
}

void BaselineEdit::accept(Result result, const DeviceInfo& device) {
  BaselineFile& file = open(baseline_path(root_, device.type, result.op));
  const std::string machine = device.machine();
  Baseline fresh{result.kernel,
                 result.input_hash,
                 result.exact_hash,
                 result.behaviour,
                 {{machine, result.measured}},
                 result.contract,
                 result.source,
                 not_observed_in(result)};
  file.fingerprints[machine] = device.fingerprint;
  std::set<std::string>& accepted = accepted_[{device.type, result.id}];
  accepted.insert(machine);
  const auto old = file.cases.find(result.id);
  if (old == file.cases.end()) {
    list("add", device.type, result.id, {});
    file.cases[result.id] = fresh;
    return;
  }

  // The run may have seen other baselines than these, so the comparison is made again.
  result.status = Status::kPass;
  result.findings.clear();
  result.notes.clear();
  compare_with_baseline(result, file, device, kDefaultSeed);
  Names changes = result.notes;
  for (const Finding& finding : result.findings) changes.push_back(finding.message);
  if (old->second.kernel != fresh.kernel)
    changes.push_back(fmt::format("kernel: {} → {}", old->second.kernel, fresh.kernel));

  if (old->second.kernel == fresh.kernel) take_what_was_not_observed(old->second, fresh);
  if (changes.empty()) {
    take_what_was_not_observed(fresh, old->second);
    // What held within its margin stays as reviewed, so that small drifts cannot add up.
    const auto [record, is_new] = old->second.machines.emplace(machine, result.measured);
    if (is_new) ++new_machines_;
    if (!record->second.score) record->second = result.measured;
    if (result.source) old->second.source = result.source;
    if (old->second.contract.is_null()) old->second.contract = result.contract;
    return;
  }
  size_t others = 0;
  for (const auto& [name, measured] : old->second.machines) {
    if (accepted.contains(name)) {
      fresh.machines.emplace(name, measured);
    } else {
      ++others;
    }
  }
  if (others > 0)
    changes.push_back(
        fmt::format("drops the outdated records of {}", counted(others, "other machine")));
  list("change", device.type, result.id, changes);
  old->second = fresh;
}

void BaselineEdit::drop(const std::string& device_type, const std::string& id) {
  if (open(baseline_path(root_, device_type, id.substr(0, id.find('/')))).cases.erase(id) > 0)
    list("remove", device_type, id, {});
}

void BaselineEdit::prune(const std::function<Ids(const Ids&)>& dead_among) {
  if (!is_directory(root_)) return;
  for (const fs::path& path : std::set<fs::path>(fs::recursive_directory_iterator(root_), {})) {
    if (path.extension() != ".json" || path.filename() == "speed.json" ||
        path.filename().string().starts_with('.'))
      continue;
    Ids stored;
    for (const auto& [id, baseline] : open(path).cases) stored.insert(id);
    for (const std::string& id : dead_among(stored)) {
      list("remove", path.parent_path().filename(), id, {});
      open(path).cases.erase(id);
    }
  }
}

void BaselineEdit::finish(bool dry_run) {
  for (const auto& [path, file] : files_) {
    if (dry_run || file.edited.cases == file.stored.cases) continue;
    write_baselines(file.edited, path);
    remove_leftovers(path);
  }
  out_ << fmt::format("{} {}: {} added, {} changed, {} removed, {} recorded for a new machine\n",
                      dry_run ? "Would update" : "Updated", root_.string(), counts_["add"],
                      counts_["change"], counts_["remove"], new_machines_);
}

// The lock is on the folder itself, which leaves no file to commit, and ends with the process.
void BaselineEdit::lock() {
  create_directories(root_);
  lock_ = ::open(root_.c_str(), O_RDONLY | O_CLOEXEC);
  if (lock_ < 0 || flock(lock_, LOCK_EX) != 0)
    throw UsageError(fmt::format("{}: cannot lock: {}", root_.string(), std::strerror(errno)));
}

BaselineFile& BaselineEdit::open(const fs::path& path) {
  if (access_ == Access::kWrite && lock_ < 0) lock();
  if (!files_.contains(path)) {
    const BaselineFile stored = read_baselines(path);
    files_[path] = {stored, stored};
  }
  return files_[path].edited;
}

void BaselineEdit::list(const std::string& action, const std::string& device_type,
                        const std::string& id, const Names& details) {
  ++counts_[action];
  out_ << printable(fmt::format("{:7} {}  {}\n", action, id, device_type));
  for (const std::string& detail : details) out_ << "          " << printable(detail) << '\n';
}

}  // namespace guardbit::harness
